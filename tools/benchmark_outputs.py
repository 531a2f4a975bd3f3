"""CPU time of overlays, of exports, and of writing and opening the report of a run made large by repetition."""

import argparse
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from smplifyx_cam.export.command import export_fits
from smplifyx_cam.export.formats import FORMATS
from smplifyx_cam.export.options import Options
from smplifyx_cam.fits import FILE_NAME, Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.report import write_report
from smplifyx_cam.report.results import read_fits

_ALL_IN_VIEW_DRAWN = """() => [...document.querySelectorAll(".card:not(.drawn)")]
  .every((card) => card.getBoundingClientRect().top > innerHeight)"""


def cpu_s(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def time_overlays(fits: Fits) -> None:
    best, rgb = fits[np.argsort(-fits.quality)[:6]], np.zeros((1080, 1920, 3), np.uint8)
    for count, distance_m, dist in (
        (1, 2.2, None),
        (1, 2.2, [-0.2, 0.03]),
        (1, 0.7, None),
        (1, 0.35, None),
        (3, 2.6, None),
        (6, 3.6, None),
    ):
        camera = Camera.from_opencv(1920, 1080, Camera.from_angles(1920, 1080, 50).K, dist=dist)
        places = np.outer(np.arange(count) - (count - 1) / 2, (0.9, 0, 0)) - (0, 0, distance_m)
        some, cameras = best[:count], vars(camera.broadcast_to((count,)))
        some = some.with_arrays(
            transl=some.transl - some.joints[:, 0] + places, image=[""] * count, **cameras
        )
        covered = some.overlay(rgb).any(-1).mean()
        each_s = np.median([cpu_s(partial(some.overlay, rgb)) for _ in range(9)])
        lens = ", distorted" if dist else ""
        print(
            f"overlay at 1080p, {count} at {distance_m} m ({covered:.0%} of it{lens}): {1000 * each_s:.0f} ms"
        )


def repeated(fits: Fits, people: int, folder: Path) -> Fits:
    """Each repetition's photos have their own names, so that none is decoded once for several."""
    repetition, row = np.divmod(np.arange(people), len(fits))
    for number in range(repetition[-1] + 1):
        (folder / str(number)).symlink_to(str(fits.input_root))
    quality = fits.quality[row] * np.random.default_rng(0).random(people, np.float32)
    image = np.char.add(np.char.add(repetition.astype(str), "/"), fits.image[row])
    return fits[row].with_arrays(
        image=image, quality=quality, person_id=np.arange(people), input_root=str(folder)
    )


def time_opening(report: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, session = (
            browser.new_page(viewport={"width": 1440, "height": 900}),
            browser.new_browser_cdp_session(),
        )

        def browser_cpu_s() -> float:
            return sum(
                process["cpuTime"] for process in session.send("SystemInfo.getProcessInfo")["processInfo"]
            )

        page.wait_for_timeout(8000)  # until the browser has finished starting
        began, began_wall = browser_cpu_s(), time.perf_counter()
        for moment, wait in (
            ("takes input", partial(page.goto, report.as_uri(), timeout=0)),
            (
                "has drawn its first screen",
                partial(page.wait_for_function, _ALL_IN_VIEW_DRAWN, polling=100, timeout=0),
            ),
        ):
            wait()
            wall_s = time.perf_counter() - began_wall
            print(
                f"  {moment} after {browser_cpu_s() - began:.2f} s of Chromium's CPU ({wall_s:.2f} s of wall time)"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="of a run on photos that are still at hand")
    parser.add_argument("--people", type=int, default=150_000)
    args = parser.parse_args()
    fits = read_fits(args.results)
    time_overlays(fits)
    with TemporaryDirectory() as name:
        folder, some = Path(name), fits[fits.ok][:50]
        for format in ("glb", "obj", "ply"):
            each_s = cpu_s(partial(export_fits, some, format, folder / format)) / len(some)
            print(f"{format}: {1000 * each_s:.0f} ms a person")
        large = repeated(fits[fits.ok], args.people, folder)
        for format in ("csv", "spec", "bedlam"):  # past the check of the body, which does not change the time
            print(
                f"{format} of {len(large):,}: {cpu_s(partial(FORMATS[format].write, large, folder, Options())):.1f} s"
            )
        large.save(folder / FILE_NAME)
        report_s, report = cpu_s(partial(write_report, folder)), folder / "report.html"
        print(f"report of {len(large):,}: {report_s:.1f} s, {report.stat().st_size / 1e6:.0f} MB")
        time_opening(report)


if __name__ == "__main__":
    main()
