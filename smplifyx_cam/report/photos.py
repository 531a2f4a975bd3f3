"""Small copies of the photos for the page or, where making them would hold up a run, links to the originals."""

import base64
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.io.source_pictures import PictureKey, source_path, source_pictures
from smplifyx_cam.render.framing import shrunk

_PIXELS_IN_ALL, _SIDE_RANGE, _QUALITY = 60e6, (480, 1280), 80
# Decoding takes 10 to 30 ms a megabyte.
_DECODED_BYTES, _DECODED_BYTES_A_PHOTO = 5e6, 0.5e6
_BROWSERS_READ = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".avif")
_JPEG_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}


def photo_urls(
    input_root: str, sides: Mapping[PictureKey, int], folder: Path, link_large: bool
) -> Iterator[tuple[PictureKey, str]]:
    """For the pictures that are at hand. `sides` has the longer side of each, most wanted first."""
    side = int(np.clip(np.sqrt(_PIXELS_IN_ALL / max(len(sides), 1)), *_SIDE_RANGE))
    budget = _DECODED_BYTES + _DECODED_BYTES_A_PHOTO * len(sides)
    others = []
    for key, own_side in sides.items():
        if not (path := source_path(input_root, key[0])):
            continue
        if link_large and path.suffix.lower() in _BROWSERS_READ:
            if path.stat().st_size > budget:
                yield key, _link(path, folder)
                continue
            budget -= path.stat().st_size
        if (rgb := _reduced_jpeg(path, own_side / side)) is None:
            others.append(key)
        else:
            yield key, _data_url(rgb, side)
    yield from ((key, _data_url(rgb, side)) for key, rgb in source_pictures(input_root, others))


def _reduced_jpeg(path: Path, spare: float) -> NDArray | None:
    """A JPEG decodes several times faster at a fraction of its size."""
    flag = next((flag for factor, flag in _JPEG_REDUCTIONS.items() if factor <= 1.3 * spare), None)
    if flag is None or path.suffix.lower() not in (".jpg", ".jpeg") or not path.stat().st_size:
        return None
    bgr = cv2.imdecode(np.fromfile(path, np.uint8), flag)
    return None if bgr is None else cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def _data_url(rgb: NDArray, side: int) -> str:
    bgr = cv2.cvtColor(shrunk(rgb, side), cv2.COLOR_RGB2BGR)
    jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.data).decode()}"


def _link(path: Path, folder: Path) -> str:
    path, folder = path.resolve(), folder.resolve()
    if path.anchor != folder.anchor:
        return path.as_uri()
    return quote(os.fsencode(Path(os.path.relpath(path, folder)).as_posix()))
