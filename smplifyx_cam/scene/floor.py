"""One floor for each picture, and the size that it implies for those who stand on it.

One view fixes a body only up to scale about the camera. If two people stand on one floor, that ratio is settled:
whoever's feet seem lower is nearer and smaller than the shape prior guessed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.layouts import point_names, take_points

STANCE_POINTS = (
    *(f"{side}_{part}" for part in ("heel", "big_toe", "small_toe") for side in ("left", "right")),
    "mid_hip",
    "neck",
    "left_knee",
    "right_knee",
)
_SOLES, _HEELS, _HIP, _NECK, _KNEES = slice(0, 6), slice(0, 2), 6, 7, slice(8, 10)
SOLE_M = 0.015
"""How far the heel and toe landmarks are above the sole."""

SIZE_SPREAD = 0.056
"""Of adults' stature, as a share of it."""
_FOOT_NOISE_M = 0.012
# The shares of people in photos who are children, or who seem to stand but are not on the others' floor.
_CHILDREN, _ELSEWHERE, _ELSEWHERE_RANGE_M = 0.07, 0.08, 3.0
_CHILD_SCALES = (0.62, 0.88)
_CANDIDATES = 65
_WORTH_RESIZING, _HEIGHTS_M = 0.004, (0.8, 2.15)


def feet_seen(keypoints: NDArray, layout: str) -> NDArray:
    ankles = take_points(keypoints, point_names(layout), ("left_ankle", "right_ankle"))
    return np.asarray((ankles[..., 2] > 0.3).any(-1))


def lowest_foot(stance: NDArray, up: NDArray) -> NDArray:
    """(N, 3): the lowest point of the soles, from stance points (N, P, 3) and up directions (N, 3)."""
    soles = stance[:, _SOLES]
    return soles[np.arange(len(soles)), (soles @ up[..., None])[..., 0].argmin(1)] - SOLE_M * up


def is_standing(stance: NDArray, up: NDArray) -> NDArray:
    """Whether the trunk is about upright, over a leg that is about straight down."""
    foot, trunk = lowest_foot(stance, up), stance[:, _NECK] - stance[:, _HIP]
    knees = stance[:, _KNEES]
    thigh_m, shin_m = (
        np.linalg.norm(end - knees, axis=2) for end in (stance[:, _HIP, None], stance[:, _HEELS])
    )
    hip_m, rise_m = ((vector * up).sum(1) for vector in (stance[:, _HIP] - foot, trunk))
    return (rise_m > 0.75 * np.linalg.norm(trunk, axis=1)) & (hip_m > 0.8 * (thigh_m + shin_m).mean(1))


@dataclass(frozen=True)
class Floors:
    height_m: NDArray
    """(pictures,): above the camera, so mostly negative. NaN where nobody stands."""
    scale: NDArray
    """(N,): how much larger and farther each person is than they were fitted. 1 for those off the floor."""


def worth_resizing(scale: NDArray, new_height_m: NDArray) -> NDArray:
    """Whether the floor changes each person's size noticeably, and to one that people have."""
    return (np.abs(scale - 1) > _WORTH_RESIZING) & (new_height_m == new_height_m.clip(*_HEIGHTS_M))


def _per_picture(reduce: np.ufunc, values: NDArray, picture: NDArray, pictures: int, empty: float) -> NDArray:
    result = np.full((pictures, *values.shape[1:]), empty)
    reduce.at(result, picture, values)
    return result


def find_floors(feet: NDArray, picture: NDArray, gravity_sigma: NDArray) -> Floors:
    """From standing people's lowest points (N, 3), about a camera at the origin of a y-up world.

    `picture` (N,) numbers their pictures, and `gravity_sigma` (pictures,) is in radians.
    """
    pictures, seen_y = len(gravity_sigma), feet[:, 1:2]
    count = np.bincount(picture, minlength=pictures)
    middle = _per_picture(np.add, feet, picture, pictures, 0.0) / np.maximum(count, 1)[:, None]
    # A tilted floor is higher under one person than under another.
    lever_m = np.linalg.norm((feet - middle[picture])[:, ::2], axis=1, keepdims=True)
    noise_m = np.hypot(_FOOT_NOISE_M, gravity_sigma[picture, None] * lever_m)
    size_m = SIZE_SPREAD * np.abs(seen_y)
    spread_m = np.hypot(noise_m, size_m)

    def likelihoods(floor_y: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Of each person's foot height, as an adult on the floor, a child on it, or somebody elsewhere."""
        adult = np.exp(-np.square((seen_y - floor_y) / spread_m) / 2) / (np.sqrt(2 * np.pi) * spread_m)
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = floor_y / seen_y
        is_small = (scale > _CHILD_SCALES[0]) & (scale < _CHILD_SCALES[1]) & (noise_m < 1.5 * size_m)
        child = is_small / (np.ptp(_CHILD_SCALES) * np.abs(seen_y) + noise_m)
        elsewhere = np.full_like(adult, _ELSEWHERE / _ELSEWHERE_RANGE_M)
        return (1 - _CHILDREN - _ELSEWHERE) * adult, _CHILDREN * child, elsewhere

    low = _per_picture(np.minimum, seen_y, picture, pictures, np.inf)
    high = _per_picture(np.maximum, seen_y, picture, pictures, -np.inf)
    low[count == 0] = high[count == 0] = np.nan
    candidates = low + (high - low) * np.linspace(0, 1, _CANDIDATES)
    score = _per_picture(np.add, np.log(sum(likelihoods(candidates[picture]))), picture, pictures, 0.0)
    floor_y = np.take_along_axis(candidates, score.argmax(1)[:, None], 1)

    kind = np.concatenate(likelihoods(floor_y[picture]), 1).argmax(1)
    # Where somebody is off the floor, as on stands or steps, a low foot is more likely another level than a child.
    is_level = np.bincount(picture, kind == 2, pictures)[picture] == 0
    share = np.choose(kind, [np.square(size_m / spread_m)[:, 0], is_level, 0.0])
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = 1 + share * (floor_y[picture] / seen_y - 1)[:, 0]
    return Floors(floor_y[:, 0], np.nan_to_num(scale, nan=1.0))
