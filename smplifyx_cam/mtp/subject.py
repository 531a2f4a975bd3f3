"""Which detection of each frame is the subject, and whether its left and right are swapped."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.keypoints.people import boxes_around

MOST_CANDIDATES = 3
# Energies, on the scale of the data term's.
_SWAP, _LESS_PROMINENT, _JUMP = 4.0, 6.0, 6.0
_LEAST_STEP = 0.25
"""In distances to the subject: the camera may always move this far between frames."""
_LEAP = 1.5


def candidates(people: Sequence[NDArray], image_size: NDArray) -> NDArray:
    """From each frame's (people, K, 3) to (F, M, K, 3): the large and central first, padded with zeros."""
    most = min(MOST_CANDIDATES, max(1, *map(len, people)))
    ranked = np.zeros((len(people), most, *people[0].shape[1:]), np.float32)
    for frame, (keypoints, size) in enumerate(zip(people, image_size, strict=True)):
        boxes = boxes_around(keypoints)
        off_centre = np.square((boxes[:, :2] + boxes[:, 2:] / 2) / size - 0.5).sum(1)
        order = np.argsort(-boxes[:, 2:].max(1) * np.exp(-off_centre / 0.15), kind="stable")[:most]
        ranked[frame, : len(order)] = keypoints[order]
    return ranked


def _long_step(position: NDArray) -> float:
    radius = np.median(np.linalg.norm(position, axis=1))
    return max(2 * np.median(np.linalg.norm(np.diff(position, axis=0), axis=1)), _LEAST_STEP * radius)


def detours(position: NDArray) -> NDArray:
    """(F,): where the camera (F, 3), seen from the subject, leaps away for a frame or two and comes back.

    That is a bystander in a like pose, taken for a subject whom the detector missed.
    """
    found = np.zeros(len(position), bool)
    steps = np.linalg.norm(np.diff(position, axis=0), axis=1)
    for away, back in pairwise(np.flatnonzero(steps > _LEAP * _long_step(position))):
        direct = np.linalg.norm(position[away] - position[back + 1])
        if back - away <= 2 and direct < min(steps[away], steps[back]):
            found[away + 1 : back + 1] = True
    return found


def best_path(energy: NDArray, position: NDArray) -> NDArray:
    """One option a frame, by Viterbi's algorithm.

    Option 2 m + s is candidate m, with its sides swapped if s is 1. `energy` (F, O) is of the fit under it,
    and `position` (F, O, 3) where it puts the camera, from the subject. A symmetric pose looks the same from
    behind with its sides swapped, and then only the camera's path tells.
    """
    frames, options = np.arange(len(energy)), np.arange(energy.shape[1])
    energy = energy + _SWAP * (options % 2) + _LESS_PROMINENT * (options // 2)
    step = _long_step(position[frames, energy.argmin(1)])
    total, came_from = energy[0], []
    for frame in frames[1:]:
        jump = np.square(position[frame, :, None] - position[frame - 1]).sum(2) / step**2
        routes = total + _JUMP * np.log1p(np.nan_to_num(jump))
        came_from.append(routes.argmin(1))
        total = routes.min(1) + energy[frame]
    path = [total.argmin()]
    for previous in reversed(came_from):
        path.append(previous[path[-1]])
    return np.array(path[::-1])
