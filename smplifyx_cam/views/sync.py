"""The whole-frame offset between two videos: the one at which moving people obey one epipolar geometry."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.optimize import linear_sum_assignment

from smplifyx_cam.devices import chunks
from smplifyx_cam.layouts import LIMB_POINTS, point_names, take_points
from smplifyx_cam.video.repair import unswapped

_LEAST_FRAMES, _LEAST_POINTS, _OFFSETS_AT_ONCE = 12, 6, 256
_COARSE_FRAMES, _FINE_FRAMES, _FINE_REACH, _CANDIDATES = 24, 100, 2, 5
# Each is the log of a ratio of misses.
_CLEAR_DIP, _BETTER_THAN_NONE, _BETTER_THAN_NEARER = np.log([1.3, 1.15, 1.05])
_JOINT_PEOPLE, _USUAL_FPS = 3, 30


def _normalised(tracks: Sequence[NDArray], layout: str) -> NDArray:
    """(people, T, 12, 3): homogeneous limb points of unit spread, zero where unseen or where too few are seen."""
    points = np.array(tracks, float)
    for track in points:
        if len(frames := np.flatnonzero(track[..., 2].any(1))) >= _LEAST_FRAMES:
            track[frames] = unswapped(track[frames], layout, frames / _USUAL_FPS)
    points = take_points(points, point_names(layout), LIMB_POINTS)
    seen = points[..., 2] > 0.1
    seen &= seen.sum(-1, keepdims=True) >= _LEAST_POINTS
    if seen.any():
        points[..., :2] -= points[seen, :2].mean(0)
        points[..., :2] /= points[seen, :2].std().clip(1e-9)
    points[..., 2] = 1
    return points * seen[..., None]


def _epipolar_miss(pairs: NDArray) -> NDArray:
    """(D, G): each group's typical distance from the lines of one fundamental matrix, for points (D, G, 2, n, 3)."""
    first, second = (pairs[:, :, side].reshape(len(pairs), -1, 3) for side in range(2))
    design = (first[..., None] * second[..., None, :]).reshape(*first.shape[:2], 9)
    weight = seen = pairs[:, :, 0, :, 2] * pairs[:, :, 1, :, 2]
    for _ in range(4):
        F = np.linalg.eigh(design.mT * weight.reshape(len(pairs), 1, -1) @ design)[1][..., 0].reshape(
            -1, 3, 3
        )
        lines, back = second @ F.mT, first @ F
        slope = sum(np.einsum("dni,dni->dn", own[..., :2], own[..., :2]) for own in (lines, back))
        squared = (np.einsum("dni,dni->dn", first, lines) ** 2 / (slope + 1e-12)).reshape(seen.shape)
        # The mean of the root is little moved by a few wild points.
        typical = (np.sqrt(np.sqrt(squared)).sum(-1) / seen.sum(-1).clip(1)) ** 2
        weight = seen / (1 + squared / (9 * typical[..., None] ** 2 + 1e-18)) ** 2
    return typical + 1e-6


def _paired(track: NDArray, other: NDArray, offsets: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """The slots of the offsets at which two tracks share half of the shorter; and their points there (D, 2, n, 3)."""
    frames, shown = np.flatnonzero(track.any((1, 2))), np.asarray(other.any((1, 2)))
    least, sampled = max(_LEAST_FRAMES, min(len(frames), shown.sum()) // 2), {}
    for slot, offset in enumerate(offsets):
        shared = frames[(frames + offset >= 0) & (frames + offset < len(other))]
        if len(shared := shared[shown[shared + offset]]) >= least:
            sampled[slot] = shared[np.arange(count) * len(shared) // count]
    slots, at = np.array(list(sampled), int), np.array(list(sampled.values()), int).reshape(-1, count)
    points = np.stack([track[at], other[at + offsets[slots, None]]], 1)
    return slots, points.reshape(len(slots), 2, count * len(LIMB_POINTS), 3)


def _misses(track: NDArray, other: NDArray, offsets: NDArray) -> NDArray:
    misses = np.full(len(offsets), np.nan)
    for rows in chunks(np.arange(len(offsets)), _OFFSETS_AT_ONCE):
        slots, points = _paired(track, other, offsets[rows], _COARSE_FRAMES)
        if len(slots):
            misses[rows[slots]] = _epipolar_miss(points[:, None])[:, 0]
    return misses


def _joint_dip(first: NDArray, second: NDArray, offset: int, dips: NDArray, usual: NDArray) -> float:
    """Summed over those who suit one geometry. A stride later a walker suits another, and the others do not."""
    people = [
        (a, b) for a, b in zip(*linear_sum_assignment(dips, maximize=True), strict=True) if dips[a, b] > 0
    ]
    people = sorted(people, key=lambda pair: -dips[pair])[:_JOINT_PEOPLE]
    if not people:
        return 0.0
    points = np.concatenate(
        [_paired(first[a], second[b], np.array([offset]), _FINE_FRAMES)[1] for a, b in people]
    )
    own = np.array([usual[pair] for pair in people])
    groups = (np.array(list(combinations(range(len(people)), n + 1))) for n in range(len(people)))
    return max(np.log(own[group] / _epipolar_miss(points[group])).sum(1).max() for group in groups)


def _offset(first: NDArray, second: NDArray, most: int) -> int:
    """The frame of `second` that shows frame 0 of `first`. It is 0 unless the motion clearly says otherwise."""
    offsets = np.arange(-most, most + 1)
    dips, usual = np.zeros((len(offsets), len(first), len(second))), np.ones((len(first), len(second)))
    for a, b in np.ndindex(usual.shape):
        if np.isfinite(misses := _misses(first[a], second[b], offsets)).any():
            usual[a, b] = np.nanmedian(misses)
            dips[:, a, b] = np.fmax(np.log(usual[a, b] / misses), 0)
    if dips.max() < _CLEAR_DIP:
        return 0
    support = dips.max(2).sum(1)
    peaks = np.flatnonzero(support == maximum_filter1d(support, 4 * _FINE_REACH + 1))
    peaks = peaks[np.argsort(-support[peaks])[:_CANDIDATES]]
    peaks = peaks[support[peaks] > support.max() / 2]
    tried = np.flatnonzero((np.abs(offsets[:, None] - offsets[peaks]) <= _FINE_REACH).any(1) | (offsets == 0))
    joint = np.array([_joint_dip(first, second, offsets[slot], dips[slot], usual) for slot in tried])
    offsets = offsets[tried]
    if joint.max() - joint[offsets == 0].item() < _BETTER_THAN_NONE:
        return 0
    nearest = min(offsets[joint.max() - joint < _BETTER_THAN_NEARER], key=abs)
    return int(offsets[np.argmax(np.where(np.abs(offsets - nearest) <= _FINE_REACH, joint, -np.inf))])


def find_offsets(views: Sequence[Sequence[NDArray]], layout: str, most: int) -> NDArray:
    """(V,): each view's frame that shows the first view's frame 0, from a few people's tracks (T, K, 3) in each."""
    found = np.zeros(len(views), np.int64)
    tracks = {view: _normalised(own, layout) for view, own in enumerate(views) if len(own) and most}
    leader = max(tracks, key=lambda view: tracks[view].any((2, 3)).sum(1).max(), default=0)
    for view in tracks.keys() - {leader}:
        found[view] = _offset(tracks[leader], tracks[view], most)
    return found - found[0]


def shifted(values: NDArray, offset: int, frames: int, fill: float = 0) -> NDArray:
    """`values[offset : offset + frames]`, filled where that runs off either end."""
    at = np.arange(frames) + offset
    inside = (at >= 0) & (at < len(values))
    result = np.full((frames, *values.shape[1:]), fill, values.dtype)
    result[inside] = values[at[inside]]
    return result
