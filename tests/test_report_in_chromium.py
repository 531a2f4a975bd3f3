"""The report as a reviewer uses it. Every test also checks that the page logs nothing and asks for nothing."""

import base64
import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image

from smplifyx_cam import Fits
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.render.framing import window
from smplifyx_cam.render.raster import rasterise
from smplifyx_cam.report import write_report
from tests.commands import run
from tests.drawn import BARREL, FISHEYE, HOSTILE_NAME, OFF_CENTRE, photo, two_views, unfitted

pytestmark = pytest.mark.external

LONG_ID = 2**60 + 1


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    complaints, requests, pages = [], [], []

    def show(fits, width=1280, height=800):
        fits.save(tmp_path / "out/fits.npz")
        pages.append(page := browser.new_page(viewport={"width": width, "height": height}))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(write_report(tmp_path / "out").as_uri())
        return page

    yield show
    for page in pages:
        page.close()
    assert not complaints
    assert requests and all(url.startswith((tmp_path.as_uri(), "data:", "blob:")) for url in requests)


@pytest.fixture
def people(tmp_path):
    pictures = [
        photo(name=name, seed=seed, folder=tmp_path) for seed, name in enumerate(["a.png", HOSTILE_NAME])
    ]
    fits = Fits.concatenate(pictures).with_arrays(
        quality=np.float32([0.6, 0.9, 0, 0.3]), person_id=[1, 2, 3, LONG_ID]
    )
    return unfitted(fits, 2)


def listed(page):
    return [int(text.split()[1]) for text in page.locator(".card > :last-child").all_text_contents()]


def canvas(page, name):
    url = page.locator(f"#{name}").evaluate("canvas => canvas.toDataURL()")
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))[..., :3].astype(int)


def settle(page):
    """The photo's panels are drawn once it is decoded."""
    page.evaluate("photoOf(state.current.views[state.view].photo).then(() => {})")


def test_sort_and_filter(show, people):
    page = show(people)
    assert listed(page) == [LONG_ID, 1, 2, 3]
    for order, expected in (("best", [2, 1, LONG_ID, 3]), ("input", [1, 2, 3, LONG_ID])):
        page.select_option("#sort", order)
        assert listed(page) == expected
    page.select_option("#status", "too_few_keypoints")
    assert listed(page) == [3]
    page.select_option("#status", "ok")
    page.fill("#most", "0.6")
    assert listed(page) == [1, LONG_ID]
    page.fill("#search", "<img")
    assert listed(page) == [LONG_ID]
    page.fill("#least", "0.5")
    assert listed(page) == [] and page.text_content("#count") == "0 of 4 listed"


def test_a_review_by_keyboard_is_saved_and_export_honours_it(show, people, tmp_path):
    page = show(people)
    for key in (
        "ArrowRight",
        "x",
        "Enter",
        "ArrowRight",
        "x",
        "ArrowRight",
        "x",
        "x",
        "ArrowRight",
        "x",
        "Escape",
    ):
        page.keyboard.press(key)
    page.reload()
    page.select_option("#status", "rejected")
    assert listed(page) == [LONG_ID, 1]
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(tmp_path / "out" / download.value.suggested_filename)

    assert "2 rejected" in run("export", tmp_path / "out", "-f", "csv").out
    with (tmp_path / "out/export/csv/joints.csv").open(encoding="utf-8") as file:
        assert [row["person_id"] for row in csv.DictReader(file)] == ["2"]
    assert show(people).text_content("#save") == "Save 2 rejected"


def test_markup_in_a_name_stays_text(show, people):
    page = show(people)
    page.locator(".card.drawn").first.wait_for()
    page.locator(".card").first.click()
    assert page.text_content("#name") == f"{HOSTILE_NAME}, person {LONG_ID}"
    assert page.locator("img").count() == 0


def test_the_3d_view_turns_and_zooms(show, people):
    page = show(people)
    page.locator(".card").first.click()
    seen = [canvas(page, "world")]
    page.locator("#world").drag_to(page.locator("#world"), target_position={"x": 20, "y": 200})
    seen.append(canvas(page, "world"))
    page.keyboard.press("d")
    seen.append(canvas(page, "world"))
    assert all((np.ptp(rgb, axis=-1) > 40).mean() > 0.01 for rgb in seen)
    assert all((np.abs(a - b).max(-1) > 40).mean() > 0.01 for a, b in (seen[:2], seen[1:]))
    page.keyboard.press("a")
    assert np.abs(canvas(page, "world") - seen[1]).mean() < 0.1
    page.locator("#world").dispatch_event("wheel", {"deltaY": -1})
    assert (np.ptp(canvas(page, "world"), axis=-1) > 40).sum() > 1.1 * (np.ptp(seen[1], axis=-1) > 40).sum()


@pytest.mark.parametrize("camera", [OFF_CENTRE, BARREL, FISHEYE], ids=["off-centre", "barrel", "fisheye"])
def test_the_pages_overlay_is_ours(show, tmp_path, camera):
    fits = photo(camera=camera, folder=tmp_path)
    write_picture(tmp_path / "a.png", np.zeros((320, 480, 3), np.uint8))
    page = show(fits)
    page.locator(".card").first.click()
    page.keyboard.press("z")
    settle(page)
    bare, drawn = canvas(page, "photo"), canvas(page, "overlay")
    height, width = bare.shape[:2]
    box = (0, (320 - 480 * height / width) / 2, 480, 480 * height / width)
    raster = rasterise(fits.vertices(), fits.body().faces, window(camera, box, (width, height)))
    ours, theirs = raster.image(np.ones(len(raster.pixel), bool)), (drawn != bare).any(-1)
    assert (ours & theirs).sum() > 0.99 * (ours | theirs).sum()
    x, y = np.rint((fits.keypoints2d[0, 13, :2] + 0.5 - box[:2]) * width / 480).astype(int)
    assert canvas(page, "keypoints")[y, x].argmax() == 1  # the left knee is green


def test_each_view_opens_with_its_own_photo_even_when_that_is_linked(show, tmp_path):
    fits = two_views(tmp_path)
    noise = np.random.default_rng(0).integers(0, 255, (1600, 2400, 3), np.uint8)
    write_picture(tmp_path / "right.png", noise // np.uint8([1, 1, 4]))
    page = show(fits)
    assert "1 large photos are linked" in page.text_content("#notes")
    page.locator(".card").first.click()
    page.keyboard.press("v")
    settle(page)
    assert page.text_content("#name").startswith("right.png")
    shown = np.array(Image.open(io.BytesIO(page.locator("#photo").screenshot())))
    np.testing.assert_allclose(np.median(shown[..., :3], (0, 1)), (127, 127, 31), atol=12)


def test_nothing_overflows_a_phone(show, people):
    page = show(people, 360, 740)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator(".card").first.click()
    assert page.evaluate("detail.scrollWidth <= detail.clientWidth")
    page.click("#reject")
    assert page.text_content("#save") == "Save 1 rejected"
