"""The whole-frame offset between two videos: the one at which a moving person obeys one epipolar geometry."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.layouts import LIMB_POINTS, point_names, take_points

_LEAST_FRAMES, _OFFSETS_AT_ONCE = 12, 256
_COARSE_FRAMES, _FINE_FRAMES, _FINE_REACH = 24, 200, 3
_CLEAR_DIP, _BETTER_THAN_NONE = 1.3, 1.15


def _normalised(track: NDArray, layout: str) -> tuple[NDArray, NDArray]:
    """(T, 12, 3) homogeneous limb points of unit spread, zero where unseen; and the frames that show enough."""
    points = take_points(track, point_names(layout), LIMB_POINTS).astype(float)
    seen = points[..., 2] > 0.1
    if seen.any():
        points[..., :2] -= points[seen, :2].mean(0)
        points[..., :2] /= points[seen, :2].std().clip(1e-9)
    points[..., 2] = 1
    return points * seen[..., None], seen.sum(1) >= 6


def _epipolar_miss(first: NDArray, second: NDArray) -> NDArray:
    """(D,): the typical distance from the best fundamental matrix's lines, for D sets of point pairs (D, n, 3)."""
    design, seen = (
        (first[..., None] * second[..., None, :]).reshape(*first.shape[:2], 9),
        first[..., 2] * second[..., 2],
    )
    weight = seen
    for _ in range(4):
        F = np.linalg.eigh(design.mT * weight[:, None] @ design)[1][..., 0].reshape(-1, 3, 3)
        lines, back = second @ F.mT, first @ F
        slope = np.einsum("dni,dni->dn", lines[..., :2], lines[..., :2]) + np.einsum(
            "dni,dni->dn", back[..., :2], back[..., :2]
        )
        squared = np.einsum("dni,dni->dn", first, lines) ** 2 / (slope + 1e-12)
        # The mean of the root is little moved by the few frames whose sides are swapped.
        typical = (np.sqrt(np.sqrt(squared)).sum(1) / seen.sum(1).clip(1)) ** 2
        weight = seen / (1 + squared / (9 * typical[:, None] ** 2 + 1e-18)) ** 2
    return typical + 1e-6


def _misses(first: NDArray, second: NDArray, layout: str, offsets: NDArray, count: int) -> NDArray:
    """For each offset; NaN where the tracks then share less than half of the shorter one."""
    (first, shown), (second, also) = _normalised(first, layout), _normalised(second, layout)
    least, frames = max(_LEAST_FRAMES, min(shown.sum(), also.sum()) // 2), np.flatnonzero(shown)
    count = min(count, len(frames))
    misses, sampled = np.full(len(offsets), np.nan), {}
    for slot, offset in enumerate(offsets):
        shared = frames[(frames + offset >= 0) & (frames + offset < len(second))]
        shared = shared[also[shared + offset]]
        if len(shared) >= least:
            sampled[slot] = shared[np.linspace(0, len(shared) - 1, count).astype(int)]
    for start in range(0, len(sampled), _OFFSETS_AT_ONCE):
        slots = list(sampled)[start : start + _OFFSETS_AT_ONCE]
        at = np.array([sampled[slot] for slot in slots])
        pairs = first[at], second[at + offsets[slots, None]]
        misses[slots] = _epipolar_miss(*(points.reshape(len(slots), -1, 3) for points in pairs))
    return misses


def find_offset(first: Sequence[NDArray], second: Sequence[NDArray], layout: str, most: int) -> int:
    """The frame of `second` that shows frame 0 of `first`. Each is a few people's tracks (T, K, 3).

    It is 0 unless somebody's motion clearly says otherwise.
    """
    offsets, found, clearest = np.arange(-most, most + 1), 0, _CLEAR_DIP
    for a, b in product(first, second):
        misses = _misses(a, b, layout, offsets, _COARSE_FRAMES)
        if np.isnan(misses).all() or (dip := np.nanmedian(misses) / np.nanmin(misses)) < clearest:
            continue
        tried = np.append(offsets[np.abs(offsets - offsets[np.nanargmin(misses)]) <= _FINE_REACH], 0)
        misses = _misses(a, b, layout, tried, _FINE_FRAMES)
        good_enough = misses[-1] < _BETTER_THAN_NONE * np.nanmin(misses)
        found, clearest = 0 if good_enough else int(tried[np.nanargmin(misses)]), dip
    return found


def shifted(values: NDArray, offset: int, frames: int, fill: float = 0) -> NDArray:
    """`values[offset : offset + frames]`, filled where that runs off either end."""
    at = np.arange(frames) + offset
    inside = (at >= 0) & (at < len(values))
    result = np.full((frames, *values.shape[1:]), fill, values.dtype)
    result[inside] = values[at[inside]]
    return result
