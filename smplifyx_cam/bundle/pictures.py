"""The picture of the cameras round the people, and small copies of frames to draw overlays on later."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.render.floor import checkered_floor, floor_height
from smplifyx_cam.render.framing import looking_at, shrunk
from smplifyx_cam.render.pictures import SUMMARY_SIDE, Figures

_SIZE, _HEADING, _PITCH = (1280, 900), np.radians(25), np.radians(32)
_PYRAMID_M, _INK = 0.2, (40, 50, 70)
_MOST_NAMED = 12


def cameras_picture(people: Fits, cameras: Camera, names: list[str]) -> NDArray:
    """The bodies of one instant on their floor, with a pyramid for each camera (V,)."""
    figures = Figures.of(people)
    half = cameras.image_size / (2 * cameras.K[:, 1, 1, None])
    corners = np.insert(half[:, None] * [(-1, -1), (1, -1), (1, 1), (-1, 1)], 2, 1, 2) * _PYRAMID_M
    pyramids = cameras.position[:, None] + np.insert(corners, 0, 0, 1) @ cameras.R
    floor_y = floor_height(people.floor_y, figures.vertices)
    underfoot = cameras.position * (1, 0, 1) + (0, floor_y, 0)
    points = np.concatenate([figures.vertices[:, ::16].reshape(-1, 3), pyramids.reshape(-1, 3), underfoot])
    viewer = looking_at(points, _HEADING, _PITCH, _SIZE)
    rgb = np.ascontiguousarray(figures.paint(checkered_floor(viewer, floor_y, figures.vertices), viewer))
    outlines = viewer.project(np.concatenate([pyramids, underfoot[:, None]], 1)).round().astype(np.int32)
    cv2.polylines(rgb, list(outlines[:, [0, 5]].copy()), False, (150, 155, 165), 1, cv2.LINE_AA)
    cv2.polylines(
        rgb, list(outlines[:, [0, 1, 2, 0, 3, 4, 0, 1, 4, 3, 2]].copy()), False, _INK, 1, cv2.LINE_AA
    )
    step = -(-len(names) // _MOST_NAMED)
    for name, (x, y) in zip(names[::step], outlines[::step, :5].min(1).tolist(), strict=True):
        cv2.putText(rgb, name, (x, y - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _INK, 1, cv2.LINE_AA)
    return rgb


class Thumbnails:
    """Compressed, so that a long clip's overlays need neither its pixels in memory nor a second decoding."""

    def __init__(self) -> None:
        self._jpegs: dict[tuple[str, int], NDArray] = {}

    def __len__(self) -> int:
        return len(self._jpegs)

    def add(self, image: str, frame: int, rgb: NDArray) -> None:
        self._jpegs[image, frame] = cv2.imencode(".jpg", shrunk(rgb, SUMMARY_SIDE))[1]

    def __call__(self, rows: Fits) -> NDArray | None:
        jpeg = self._jpegs.get((str(rows.image[0]), int(rows.frame[0])))
        return None if jpeg is None else cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
