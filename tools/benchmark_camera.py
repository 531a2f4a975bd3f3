"""Accuracy, two-sigma coverage and CPU time of `estimate_camera`.

OMP_NUM_THREADS=1 python tools/benchmark_camera.py DATA_FOLDER [--method lines] [--sets views york ...]
"""

import argparse
import csv
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.estimate import GivenCamera, estimate_camera
from smplifyx_cam.geometry.camera import Camera, angles_from_up
from smplifyx_cam.geometry.pitch_then_roll import from_pitch_then_roll
from smplifyx_cam.io.images import read_photo
from smplifyx_cam.io.video import Video
from smplifyx_cam.render.panorama import view_of_panorama


class Case(NamedTuple):
    group: str
    rgb: NDArray
    truth: Camera
    boxes: NDArray | None = None


def _rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def _camera(width: int, height: int, row: dict[str, str]) -> Camera:
    angles = from_pitch_then_roll(*np.radians([float(row["pitch"]), float(row["roll"])]))
    return Camera.from_angles(width, height, float(row["vfov"]), *np.degrees(angles))


def views(data: Path) -> Iterator[Case]:
    rows = _rows(data / "panoramas/views.csv")
    for scene in _rows(data / "panoramas/scenes.csv"):
        panorama = read_photo(data / "panoramas" / f"{scene['scene']}.jpg").rgb
        for row in (row for row in rows if row["scene"] == scene["scene"]):
            truth = _camera(int(row["width"]), int(row["height"]), row)
            # The table's yaw is that of the optical axis, which a camera with no yaw of its own has off -z.
            yaw = np.radians(float(row["yaw"])) - np.arctan2(truth.R[2, 0], -truth.R[2, 2])
            yield Case(scene["kind"], view_of_panorama(panorama, truth, yaw), truth)


def york(data: Path) -> Iterator[Case]:
    for row in _rows(data / "panoramas/york/cameras.csv"):
        photo = read_photo(data / "panoramas/york" / row["image"])
        yield Case("", photo.rgb, _camera(*photo.size, row))


def pose2sim(data: Path) -> Iterator[Case]:
    """Every tenth frame, with its people's boxes."""
    folder = data / "multiview/pose2sim_balancing"
    with np.load(folder / "keypoints.npz") as file:
        people = np.concatenate([file["keypoints2d"][:, :, None], file["other_people2d"]], 2)
    for view, known in enumerate(json.loads((folder / "cameras.json").read_text())["cameras"]):
        angles = np.degrees(angles_from_up(np.array(known["R"])[:, 2]))
        truth = Camera.from_angles(known["width"], known["height"], known["vfov_deg"], *angles)
        for frame in Video(folder / f"{known['name']}.mp4").frames():
            if frame.number % 10 == 0:
                seen = [person[person[:, 2] > 0, :2] for person in people[view, frame.number]]
                boxes = [[*(p.min(0) - 0.1 * np.ptp(p, 0)), *(1.2 * np.ptp(p, 0))] for p in seen if len(p)]
                yield Case(known["name"], frame.rgb, truth, np.array(boxes))


def large(data: Path) -> Iterator[Case]:
    """York's photos enlarged to 48 megapixels, for the time."""
    for case in list(york(data))[::4]:
        yield case._replace(rgb=cv2.resize(case.rgb, (8000, 6000)))


SETS = {make.__name__: make for make in (views, york, pose2sim, large)}


def _measure(case: Case, method: str, known_focal: bool) -> list[float]:
    given = GivenCamera(vfov_deg=float(case.truth.vfov_deg) if known_focal else None)
    start = time.process_time()
    estimate = estimate_camera(case.rgb, given=given, boxes=case.boxes, method=method)
    seconds = time.process_time() - start
    found, truth = estimate.camera, case.truth
    errors = np.abs(
        [getattr(found, name) - getattr(truth, name) for name in ("pitch_deg", "roll_deg", "vfov_deg")]
    )
    gravity = np.degrees(np.arccos(min(found.R[:, 1] @ truth.R[:, 1], 1)))
    return [*errors, gravity, *(errors <= 2 * estimate.sigma_deg + 1e-9), 1000 * seconds]


def _line(name: str, table: NDArray) -> str:
    errors = " | ".join(f"{np.median(column):.2f} / {column.mean():.2f}" for column in table.T[:4])
    covered = ", ".join(f"{column.mean():.0%}" for column in table.T[4:7])
    return f"| {name} ({len(table)}) | {errors} | {covered} | {table[:, 7].mean():.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--method", choices=list(CameraMethod), default=CameraMethod.LINES)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--known-focal", action="store_true")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    print("Errors in degrees, median / mean.")
    print("| set | pitch | roll | vfov | gravity | within two sigma | CPU ms |\n" + "|---" * 7 + "|")
    for name in arguments.sets:
        results = [
            (c.group, _measure(c, arguments.method, arguments.known_focal))
            for c in SETS[name](arguments.data)
        ]
        groups, table = (np.array(part) for part in zip(*results, strict=True))
        print(_line(name, table))
        for group in sorted(set(groups) - {""}):
            print(_line(f"- {group}", table[groups == group]))


if __name__ == "__main__":
    main()
