"""Gathering views of a board from photos and videos."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.calibrate.boards import Board, Corners
from smplifyx_cam.errors import InputError
from smplifyx_cam.io.exif import quarter_turns
from smplifyx_cam.io.images import photo_size_and_orientation, read_photo
from smplifyx_cam.io.inputs import find_photos, is_video
from smplifyx_cam.io.video import Video

_FRAMES_SEARCHED = 90
_SHORTEST_INTERVAL_S = 0.1
# Views whose outlines are nearer than this, in image diagonals, repeat each other's errors.
_MIN_DIFFERENCE = 0.002


@dataclass
class Views:
    size: tuple[int, int]
    turns: int
    """Clockwise quarter turns from the stored pixels to the orientation that all the views are in."""
    corners: dict[str, Corners] = field(default_factory=dict)
    without_board: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)


def gather_views(paths: Sequence[Path], board: Board, exclude: Path | None = None) -> Views:
    """A phone tags each photo by how it was held, so all are turned to the commonest orientation."""
    root, names = find_photos(paths)
    shapes, failed = {}, {}
    for name in names:
        if exclude and (root / name).resolve() == exclude.resolve():
            continue
        try:
            shapes[name] = _size_and_turns(root / name)
        except InputError as error:
            failed[str(name)] = str(error)
    if not shapes:
        raise InputError(next(iter(failed.values()), "No picture of a board was given."))
    views = Views(*Counter(shapes.values()).most_common(1)[0][0], failed=failed)
    for name, (size, turns) in shapes.items():
        try:
            if size[:: -1 if (turns - views.turns) % 2 else 1] != views.size:
                raise InputError(
                    f"It is {size[0]}x{size[1]}, and the others {views.size[0]}x{views.size[1]}."
                )
            for label, rgb in _pictures(root, name):
                grey = np.ascontiguousarray(
                    np.rot90(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), turns - views.turns)
                )
                if min(grey.shape) >= 32 and (corners := board.find(grey)):
                    views.corners[label] = corners
                else:
                    views.without_board.append(label)
        except InputError as error:
            views.failed[str(name)] = str(error)
    return views


def most_varied(views: Views, count: int) -> dict[str, Corners]:
    """Up to `count` views, each as unlike those before it as can be, in their original order."""
    names = list(views.corners)
    outlines = np.array([_outline(views.corners[name]) for name in names]) / np.hypot(*views.size)
    chosen: set[int] = set()
    nearest = np.linalg.norm(outlines - outlines.mean(0), axis=-1).mean(-1) + 1
    while len(chosen) < count and nearest.max() > _MIN_DIFFERENCE:
        chosen.add(index := int(nearest.argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(outlines - outlines[index], axis=-1).mean(-1))
    return {names[index]: views.corners[names[index]] for index in sorted(chosen)}


def _outline(corners: Corners) -> NDArray:
    """The outermost corners along the image's axes and diagonals, whichever way the board is numbered."""
    angles = np.arange(8) * np.pi / 4 + 0.1
    return corners.pixels[(corners.pixels @ [np.cos(angles), np.sin(angles)]).argmax(0)]


def _size_and_turns(path: Path) -> tuple[tuple[int, int], int]:
    if is_video(path):
        video = Video(path)
        return video.size, video.turns
    size, orientation = photo_size_and_orientation(path)
    return size, quarter_turns(orientation)


def _pictures(root: Path, name: Path) -> Iterator[tuple[str, NDArray]]:
    if not is_video(name):
        yield str(name), read_photo(root / name).rgb
        return
    video = Video(root / name)
    for frame in video.sharpest(max(video.duration_s / _FRAMES_SEARCHED, _SHORTEST_INTERVAL_S)):
        yield f"{name} frame {frame.number}", frame.rgb
