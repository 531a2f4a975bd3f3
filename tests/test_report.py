import base64
import io
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial import KDTree
from typer.testing import CliRunner

from smplifyx_cam.cli.app import app
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.report import write_report
from tests.drawn import HOSTILE_NAME, clip, photo, unfitted
from tools.stand_ins import stand_in


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], {}
        self.feed(path.read_text("utf-8"))
        self.data = json.loads(self.text["data"])

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes).get("id")))

    def handle_data(self, text):
        self.text.setdefault(self.tags[-1][1] if self.tags else None, text)

    def vertices(self, slot):
        mesh = self.data["people"][slot]["mesh"]
        steps = np.frombuffer(base64.b64decode(self.text[mesh["blob"]]), "<u2").reshape(-1, 3)
        return mesh["low"] + mesh["step"] * steps

    def photo(self, slot):
        url = self.text[self.data["people"][slot]["views"][0]["photo"]]
        return (
            np.array(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))
            if url[:5] == "data:"
            else url
        )


def page_of(fits, folder, **options):
    return Page(write_report(folder, fits, **options))


def test_users_text_cannot_become_markup(tmp_path):
    hostile = f"</script>{HOSTILE_NAME}\udcff"
    record = {
        "command": hostile,
        "used": {hostile: float("nan")},
        "failures": [{"input": hostile, "reason": 1}],
    }
    (tmp_path / "run.json").write_text(json.dumps(record))
    page = page_of(photo(name=hostile), tmp_path)
    assert page.data["people"][0]["views"][0]["image"] == page.data["failures"][0][0] == hostile
    assert page.tags == page_of(photo(), tmp_path / "plain").tags


def test_a_large_run_shows_its_worst_fits_and_says_so(tmp_path, any_body):
    quality = np.random.default_rng(0).permutation(3000) / 3000
    pair = photo(any_body)
    fits = unfitted(pair[np.arange(3000) % 2].with_arrays(quality=quality, person_id=np.arange(3000)), 5)
    page = page_of(fits, tmp_path, max_shown=50)
    rows = [person["row"] for person in page.data["people"]]
    assert len(set(rows)) == 50 and {5, quality.argmax(), *quality.argsort()[:30]} <= set(rows)
    assert "sample of 50 of the 3,000" in page.data["sampling"]
    assert [sum(chart["counts"]) for chart in page.data["histograms"]] == [2999] * 4

    coarse, whole = page.vertices(0), pair.vertices()[rows[0] % 2]
    assert len(coarse) < 0.6 * len(whole) and KDTree(whole).query(coarse)[0].max() < 1e-4


@pytest.mark.parametrize("suffix", [".jpg", ".webp"])
def test_a_turned_photo_is_included_upright(tmp_path, suffix):
    upright = np.zeros((2000, 3000, 3), np.uint8)
    upright[:1000, :1000, 0] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / f"a{suffix}", exif=exif, method=0)
    fits = photo(count=1).with_arrays(
        image=[f"a{suffix}"], input_root=str(tmp_path), image_size=[[3000, 2000]]
    )
    included = page_of(fits, tmp_path).photo(0)
    assert included.shape == (853, 1280, 3)
    assert_allclose(included[[200, 200, 700], [200, 1000, 200]], [[255, 0, 0], [0, 0, 0], [0, 0, 0]], atol=6)


def test_a_run_links_a_heavy_photo_and_the_command_includes_it(tmp_path):
    fits = photo(name="a #1.png", folder=tmp_path / "in")
    write_picture(
        tmp_path / "in/a #1.png", np.random.default_rng(0).integers(0, 255, (1200, 1800, 3), np.uint8)
    )
    fits.save(tmp_path / "out/fits.npz")
    assert Page(write_report(tmp_path / "out")).photo(0) == "../in/a%20%231.png"
    assert CliRunner().invoke(app, ["report", str(tmp_path / "out")]).exit_code == 0
    assert Page(tmp_path / "out/report.html").photo(0).shape == (853, 1280, 3)


def test_a_videos_rows_show_their_own_frames(tmp_path):
    page = page_of(clip(folder=tmp_path)[[3, 9]], tmp_path)
    assert_allclose([page.photo(0).mean(), page.photo(1).mean()], [30, 90], atol=3)


def test_a_photo_outside_the_input_folder_is_not_included(tmp_path):
    fits = photo(folder=tmp_path).with_arrays(input_root=str(tmp_path / "in"), image=["../a.png"] * 2)
    (tmp_path / "in").mkdir()
    assert page_of(fits, tmp_path).data["people"][0]["views"][0]["photo"] is None


def test_missing_photos_bodies_or_people_still_give_a_report(tmp_path):
    photo(stand_in("smpl")).save(tmp_path / "fits.npz")
    notes = " ".join(Page(write_report(tmp_path)).data["notes"])
    assert "bodies are not drawn" in notes and "1 of the 1 pictures shown are not at hand" in notes
    assert page_of(photo()[:0], tmp_path).data["headline"].startswith("0 of 0")
