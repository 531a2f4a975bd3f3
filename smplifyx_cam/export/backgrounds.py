"""The photo or the frames behind a scene, as the pinhole of a 3D program would have taken them."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.export.clips import Clip
from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.io.source_pictures import PictureKey, is_photo, source_pictures
from smplifyx_cam.render.framing import camera_for
from smplifyx_cam.render.raster import screen_points

_PIXELS_AT_ONCE = 250_000


def write_background(rows: Fits, clip: Clip, stem: Path) -> str | None:
    """`rows` has one camera's for each instant. Gives the first file, from the scene's folder, if there is any."""
    numbers: dict[PictureKey, list[int]] = {}
    for number, key in enumerate(_picture_at_each_frame(rows, clip), 1):
        numbers.setdefault(key, []).append(number)
    written = []
    for key, rgb in pinhole_pictures(str(rows.input_root), dict.fromkeys(numbers, rows.camera[0])):
        for number in numbers[key]:
            written.append(f"{stem.name}/{number:06}.jpg" if clip.moves else f"{stem.name}.jpg")
            write_picture(stem.parent / written[-1], rgb)
    return min(written, default=None)


def pinhole_pictures(
    input_root: str, cameras: Mapping[PictureKey, Camera]
) -> Iterator[tuple[PictureKey, NDArray]]:
    """Those that can still be read, each as a pinhole with its camera's focal lengths and centre would see it."""
    lens, maps = None, np.zeros(0)
    for key, rgb in source_pictures(input_root, cameras):
        camera = camera_for(cameras[key], rgb, key[0])
        if camera.dist.any() or camera.dist_model == "fisheye" or camera.K[0, 1]:
            if lens != (lens := (camera.K.tobytes(), camera.dist.tobytes(), rgb.shape)):
                maps = _undistortion(camera)
            rgb = cv2.remap(rgb, maps[0], maps[1], cv2.INTER_CUBIC)
        yield key, rgb


def _picture_at_each_frame(rows: Fits, clip: Clip) -> list[PictureKey]:
    """For the scene's even frames. A video also has those in which nobody was fitted."""
    even = np.arange(clip.frame_count) / clip.fps
    if not any(map(is_photo, rows.image)):
        return [
            (str(rows.image[0]), round(frame)) for frame in np.interp(even, clip.times_s, rows.frame).tolist()
        ]
    nearest = np.interp(even, clip.times_s, np.arange(len(rows))).round().astype(int)
    return list(zip(rows.image[nearest].tolist(), rows.frame[nearest].tolist(), strict=True))


def _undistortion(camera: Camera) -> NDArray:
    """(2, height, width): where the lens put each pixel of the pinhole with the same focal and centre."""
    width, height = camera.image_size.tolist()
    maps = np.empty((2, height * width), np.float32)
    for first in range(0, height * width, _PIXELS_AT_ONCE):
        row, column = np.divmod(np.arange(first, min(first + _PIXELS_AT_ONCE, height * width)), width)
        xy = (np.stack([column, row], 1) - camera.K[:2, 2]) / camera.K.diagonal()[:2]
        points = (np.pad(xy, ((0, 0), (0, 1)), constant_values=1) - camera.t) @ camera.R
        maps[:, first : first + len(row)] = np.nan_to_num(screen_points(points, camera)[:2], nan=-9)
    return maps.reshape(2, height, width)
