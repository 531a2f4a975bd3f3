"""The photos and video frames that results came from, read again by name."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.images import read_photo
from smplifyx_cam.io.inputs import PHOTO_SUFFIXES
from smplifyx_cam.io.paths import path_inside

PictureKey = tuple[str, int]
"""A row's `image` and `frame`."""


def is_photo(name: str | Path) -> bool:
    return Path(name).suffix.lower() in PHOTO_SUFFIXES


def source_path(input_root: str, name: str) -> Path | None:
    """None if the file is gone, or if its name leads out of the input's folder."""
    with suppress(InputError, OSError):
        if input_root and (path := path_inside(Path(input_root), name)).is_file():
            return path
    return None


def source_pictures(input_root: str, wanted: Iterable[PictureKey]) -> Iterator[tuple[PictureKey, NDArray]]:
    """Those that can still be read, one at a time. Each video is decoded once."""
    frames_of: dict[str, set[int]] = {}
    for name, frame in wanted:
        frames_of.setdefault(name, set()).add(frame)
    for name, frames in frames_of.items():
        if path := source_path(input_root, name):
            with suppress(InputError):
                yield from (((name, frame), rgb) for frame, rgb in _frames(path, frames))


def _frames(path: Path, frames: set[int]) -> Iterator[tuple[int, NDArray]]:
    if is_photo(path):
        rgb = read_photo(path).rgb
        yield from ((frame, rgb) for frame in frames)
        return
    from smplifyx_cam.io.video import Video

    last = max(frames)
    for frame in Video(path).frames():
        if frame.number in frames:
            yield frame.number, frame.rgb
        if frame.number >= last:
            return
