"""What the neighbouring frames say of one person's keypoints (T, K, 3), before any body is fitted."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from smplifyx_cam.fitting.config import part_of
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import LIMB_POINTS, mirrored, point_names

_ARMS = ("shoulder", "elbow", "wrist")
_LEGS = ("hip", "knee", "ankle", "heel", "big_toe", "small_toe", "foot_tip")
# In shares of the person's size. Legs that pass each other look like a swap, but only by a little.
_SWITCH_COST, _SWAPPED_COST_PER_S = 0.01, 0.15
_CAUTION = 1.25
_SPIKE = 0.12
_BLINK_S = 0.1


def _sizes_px(keypoints: NDArray) -> NDArray:
    return boxes_around(keypoints)[:, 2:].max(1).clip(1)


def unswapped(keypoints: NDArray, layout: str, time_s: NDArray) -> NDArray:
    """With left and right put back where a detector has exchanged the arms, or the legs, for a while.

    Every frame must have keypoints.
    """
    names, keypoints = point_names(layout), keypoints.copy()
    limbs = [name for name in names if part_of(name) in (*_ARMS, *_LEGS)]
    size_px = _sizes_px(keypoints)[1:]
    for parts in (_ARMS, _LEGS):
        own = [name for name in limbs if part_of(name) in parts]
        slots, twins = [names.index(name) for name in own], mirrored(own)
        points, judged = keypoints[:, slots], np.isin(own, LIMB_POINTS)
        same, other = (
            _moved_px(points[:-1, judged], later[1:, judged]) / size_px
            for later in (points, points[:, twins])
        )
        swapped = _cheapest_states(
            _CAUTION * other + _SWITCH_COST - same, _SWAPPED_COST_PER_S * np.diff(time_s)
        )
        keypoints[:, slots] = np.where(swapped[:, None, None], points[:, twins], points)
    return keypoints


def _moved_px(before: NDArray, after: NDArray) -> NDArray:
    """Apart from the points' common shift. NaN where the frames have no point in common."""
    weight, step = before[..., 2] * after[..., 2], (after - before)[..., :2]
    with np.errstate(invalid="ignore"):
        weight = weight / weight.sum(1, keepdims=True)
    return (weight * np.linalg.norm(step - weight[:, None] @ step, axis=-1)).sum(1)


def _cheapest_states(switch_cost: NDArray, swapped_cost: NDArray) -> NDArray:
    """Viterbi's path through two states, from the cost of changing state and of being in the second."""
    plain, swapped, switches = 0.0, 0.0, []
    for switch, dwell in zip(np.nan_to_num(switch_cost, nan=0).tolist(), swapped_cost.tolist(), strict=True):
        switches.append((swapped + switch < plain, plain + switch < swapped))
        plain, swapped = min(plain, swapped + switch), min(swapped, plain + switch) + dwell
    states = [swapped < plain]
    for switched in reversed(switches):
        states.append(states[-1] != switched[states[-1]])
    return np.array(states[::-1])


def filled(keypoints: NDArray, time_s: NDArray, bridged: NDArray, longest_bridge_s: float) -> NDArray:
    """For the start network, which sees one frame at a time: without spikes, blinks or empty frames."""
    result, size_px = np.zeros_like(keypoints), np.median(_sizes_px(keypoints[~bridged]))
    for slot in np.flatnonzero(keypoints[..., 2].any(0)):
        seen = keypoints[:, slot, 2] > 0
        seen_s, points = time_s[seen], keypoints[seen, slot]
        usual = median_filter(points, (5, 1), mode="nearest")
        spiked = np.linalg.norm((points - usual)[:, :2], axis=1) > _SPIKE * size_px
        # At the turn of a swing the median lags too, but there the point has a near neighbour.
        step_px = np.pad(np.linalg.norm(np.diff(points[:, :2], axis=0), axis=1), 1)
        spiked &= np.maximum(step_px[1:], step_px[:-1]) > 2 * _SPIKE * size_px
        seen_s, points = seen_s[~spiked], points[~spiked]
        edges = np.concatenate([[-np.inf], seen_s, [np.inf]])
        since_s = time_s - edges[np.searchsorted(seen_s, time_s, "right")]
        until_s = edges[1 + np.searchsorted(seen_s, time_s)] - time_s
        near = np.minimum(since_s, until_s) <= longest_bridge_s
        known = seen | (since_s + until_s <= _BLINK_S + 1e-3) | (bridged & near)
        result[known, slot] = np.stack([np.interp(time_s[known], seen_s, axis) for axis in points.T], -1)
    return result
