"""The video again with the bodies drawn on it, and stills with a side view."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.io.video import Frame, write_video
from smplifyx_cam.render.framing import window
from smplifyx_cam.render.pictures import SUMMARY_SIDE, Figures, summary_picture
from smplifyx_cam.run.folder import RunFolder, picture_stem
from smplifyx_cam.video.cuts import even_size
from smplifyx_cam.video.footage import evenly

OVERLAY_NAME = "overlay.mp4"
_BRIDGED_OPACITY = 0.45
_ABOVE_HEAD_M = (0, 0.25, 0)
_FONT = (cv2.FONT_HERSHEY_SIMPLEX, 0.7)
_STILL_EVERY_S = 1.0
_SKINNED_AT_ONCE = 16


def write_overlay(folder: RunFolder, fits: Fits, frames: Iterable[Frame], fps: float) -> None:
    """Every frame at its own time. `fits` are in the order of their frames."""

    def drawn() -> Iterator[tuple[float, NDArray]]:
        size = None
        for batch, some in groupby(frames, lambda frame: frame.number // _SKINNED_AT_ONCE):
            rows = _rows_of(fits, batch * _SKINNED_AT_ONCE, _SKINNED_AT_ONCE)
            vertices = rows.vertices()
            for frame in some:
                size, own = size or even_size(frame.size, SUMMARY_SIDE), rows.frame == frame.number
                yield frame.time_s, _draw(rows[own], vertices[own], frame.resized(size))

    write_video(folder.file(OVERLAY_NAME), drawn(), fps)


def with_stills(folder: RunFolder, fits: Fits, frames: Iterable[Frame], most: int) -> Iterator[Frame]:
    """Passes the frames on, and writes a picture for each second, or for fewer, spread over the clip."""
    fitted = np.flatnonzero(fits.ok)
    firsts = fitted[np.unique(fits.time_s[fitted] // _STILL_EVERY_S, return_index=True)[1]]
    wanted = set(fits.frame[evenly(firsts, most)].tolist())
    for frame in frames:
        if frame.number in wanted:
            rows = _rows_of(fits, frame.number, 1)
            path = folder.file(f"pictures/{picture_stem(rows.image[0], frame.number)}.jpg")
            write_picture(path, summary_picture(rows, frame.rgb))
        yield frame


def _rows_of(fits: Fits, first: int, frames: int) -> Fits:
    rows = np.arange(*fits.frame.searchsorted([first, first + frames]))
    return fits[rows[fits.status[rows] == "ok"]]


def _draw(rows: Fits, vertices: NDArray, rgb: NDArray) -> NDArray:
    """Each body under its id. One that only bridges a gap is translucent."""
    if not len(rows):
        return rgb
    camera = window(rows.camera[0], (0, 0, *rows.image_size[0]), rgb.shape[1::-1])
    if rows.bridged.any():
        ghosts = Figures.of(rows[rows.bridged], vertices[rows.bridged]).paint(rgb.copy(), camera)
        rgb = cv2.addWeighted(ghosts, _BRIDGED_OPACITY, rgb, 1 - _BRIDGED_OPACITY, 0)
    if not rows.bridged.all():
        Figures.of(rows[~rows.bridged], vertices[~rows.bridged]).paint(rgb, camera)
    above_heads = np.nan_to_num(camera.project(rows.joints[:, JOINT["head"]] + _ABOVE_HEAD_M))
    for person, place in zip(rows.person_id, above_heads.clip(30, camera.image_size - 30), strict=True):
        (width, height), _ = cv2.getTextSize(str(person), *_FONT, 1)
        left, bottom = round(place[0] - width / 2), round(place[1])
        cv2.rectangle(rgb, (left - 4, bottom - height - 2), (left + width + 4, bottom + 4), (30, 34, 40), -1)
        cv2.putText(rgb, str(person), (left, bottom), *_FONT, (255, 255, 255), 1, cv2.LINE_AA)
    return rgb
