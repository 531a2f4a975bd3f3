"""Where one shot ends and the next begins."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, repeat

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.io.video import Frame

Glimpse = tuple[Frame, NDArray]
"""A frame with a small copy of it."""

_GLIMPSE_SIDE_PX, _COMPARED_SIZE = 320, (24, 24)
_NEIGHBOURS = 3
# Unrelated pictures differ by about 1. A pan or a flash changes as much, but in several frames running.
_LEAST_CHANGE, _TIMES_THE_NEIGHBOURS = 0.45, 2.0
_BLACK, _LEAST_CONTRAST = 12, 8


def even_size(size: tuple[int, int], longest_side: int) -> tuple[int, int]:
    """No larger than `size`, and with the even sides that video needs."""
    scale = min(1, longest_side / max(size))
    return max(2, int(size[0] * scale / 2) * 2), max(2, int(size[1] * scale / 2) * 2)


def shots_of(frames: Iterable[Frame]) -> Iterator[Iterator[Glimpse]]:
    """Use up each shot before asking for the next."""
    for _, shot in groupby(_numbered(frames), lambda item: item[0]):
        yield (glimpse for _, glimpse in shot)


def _numbered(frames: Iterable[Frame]) -> Iterator[tuple[int, Glimpse]]:
    nothing: tuple[Glimpse | None, float] = (None, 0.0)
    window, shot = deque([nothing] * (2 * _NEIGHBOURS + 1), 2 * _NEIGHBOURS + 1), 0
    for item in chain(_changes(frames), repeat(nothing, _NEIGHBOURS)):
        window.append(item)
        glimpse, change = window[_NEIGHBOURS]
        if glimpse is not None:
            others = chain(islice(window, _NEIGHBOURS), islice(window, _NEIGHBOURS + 1, None))
            shot += change >= max(_LEAST_CHANGE, _TIMES_THE_NEIGHBOURS * max(other for _, other in others))
            yield shot, glimpse


def _changes(frames: Iterable[Frame]) -> Iterator[tuple[Glimpse, float]]:
    """How much each frame differs from the one before."""
    before, size = None, None
    for frame in frames:
        small = frame.resized(even_size(frame.size, _GLIMPSE_SIDE_PX))
        now = cv2.resize(small, _COMPARED_SIZE, interpolation=cv2.INTER_AREA).reshape(-1, 3)
        yield (
            (frame, small),
            0.0 if before is None else _change(before, now) if frame.size == size else np.inf,
        )
        before, size = now, frame.size


def _change(before: NDArray, now: NDArray) -> float:
    """In standard deviations of the pictures, so that exposure does not count. Nor do black bars."""
    shown = np.maximum(before, now).max(1) > _BLACK
    if not shown.any():
        return 0.0
    pair = np.stack([before[shown], now[shown]], dtype=np.float32)
    pair -= pair.mean(1, keepdims=True)
    pair /= np.hypot(pair.std((1, 2), keepdims=True), _LEAST_CONTRAST)
    return float(np.abs(pair[0] - pair[1]).mean())
