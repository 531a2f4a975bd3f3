"""Refine each picture's pitch and roll by its people: most are upright, and those who stand share a floor.

The camera's own estimate is the prior, at its own covariance, and people's evidence has heavy tails. So one
person who lies, leans or jumps cannot tilt a camera that the lines are sure of.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import rotation_from_angles
from smplifyx_cam.scene.floor import SIZE_SPREAD, is_standing, lowest_foot
from smplifyx_cam.scene.survey import Survey

_STEPS, _NUDGE = 8, 1e-5
_PERSON_DOF, _FOOT_DOF = 4.0, 2.0
_FOOT_NOISE_M = 0.04
# The start network errs alike for everybody in a picture, so no crowd makes it surer than this.
_SHARED_ERROR = np.radians(2.0)


def _up(angles: NDArray) -> tuple[NDArray, NDArray]:
    """The up direction in the camera's axes (P, 3), and its derivative by pitch and roll (P, 3, 2)."""
    up, *nudged = (rotation_from_angles(*(angles + d).T)[..., 1] for d in (0, (_NUDGE, 0), (0, _NUDGE)))
    return up, (np.stack(nudged, -1) - up[..., None]) / _NUDGE


def _summed(values: NDArray, picture: NDArray, pictures: int) -> NDArray:
    total = np.zeros((pictures, *values.shape[1:]))
    np.add.at(total, picture, values)
    return total


def refine_gravity(
    angles: NDArray, covariance: NDArray, people: Survey, has_feet: NDArray, picture: NDArray
) -> tuple[NDArray, NDArray]:
    """New pitch and roll (P, 2) in radians and their covariance (P, 2, 2). `picture` (N,) places the people."""
    pictures, estimate, posterior = len(angles), angles, covariance
    standing = has_feet & is_standing(people.stance, people.up)
    feet = lowest_foot(people.stance, people.up)
    on_floor = standing.astype(float)
    for step in range(_STEPS):
        up, by_angle = (part[picture] for part in _up(estimate))
        # The first steps are not robust, so that a far-off estimate does not make outliers of everybody.
        widen = max(1.0, 4.0 - step) ** 2
        miss, slope = (people.across @ up[..., None])[..., 0], people.across @ by_angle
        weight = (_PERSON_DOF + 2) / (_PERSON_DOF + np.square(miss).sum(1) / widen)
        weight = np.minimum(weight, 1.0)[:, None, None]
        information = _summed(weight * slope.mT @ slope, picture, pictures)
        pull = _summed(weight * slope.mT @ miss[..., None], picture, pictures)
        discount = np.linalg.inv(np.eye(2) + _SHARED_ERROR**2 * information)
        information, pull = discount @ information, discount @ pull

        # The floor's own height is eliminated by measuring each foot from the weighted mean of them all.
        rows = np.concatenate([(feet * up).sum(1, keepdims=True), (feet[:, None] @ by_angle)[:, 0]], 1)
        precision = 1 / (np.square(SIZE_SPREAD * rows[:, 0]) + _FOOT_NOISE_M**2)
        weight = (on_floor * precision)[:, None]
        mean = _summed(weight * rows, picture, pictures) / (_summed(weight, picture, pictures) + 1e-12)
        rows = rows - mean[picture]
        on_floor = standing * np.minimum(1, (_FOOT_DOF + 1) / (_FOOT_DOF + rows[:, 0] ** 2 * precision))
        if step >= 2:
            products = _summed(weight[..., None] * rows[:, 1:, None] * rows[:, None], picture, pictures)
            information, pull = information + products[..., 1:], pull + products[..., :1]

        # In this form a zero covariance, which is an angle that the user fixed, needs no special case.
        posterior = np.linalg.solve(np.eye(2) + covariance @ information, covariance)
        estimate = angles + (posterior @ (information @ (estimate - angles)[..., None] - pull))[..., 0]
    return estimate, posterior
