"""Which detection of each frame is the subject, and whether its left and right are swapped."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.keypoints.people import boxes_around

MOST_CANDIDATES = 3
# Energies, on the scale of the data term's.
_SWAP, _LESS_PROMINENT, _JUMP = 4.0, 6.0, 6.0
_LEAST_STEP = 0.25
"""In distances to the subject: the camera may always move this far between frames."""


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


def best_path(energy: NDArray, position: NDArray) -> NDArray:
    """One option a frame, by Viterbi's algorithm.

    Option 2 m + s is candidate m, with its sides swapped if s is 1. `energy` (F, O) is of the fit under it,
    and `position` (F, O, 3) where it puts the camera, from the subject. A symmetric pose looks the same from
    behind with its sides swapped, and then only the camera's path tells.
    """
    frames, options = np.arange(len(energy)), np.arange(energy.shape[1])
    energy = energy + _SWAP * (options % 2) + _LESS_PROMINENT * (options // 2)
    likeliest = position[frames, energy.argmin(1)]
    radius = np.median(np.linalg.norm(likeliest, axis=1))
    step = max(2 * np.median(np.linalg.norm(np.diff(likeliest, axis=0), axis=1)), _LEAST_STEP * radius)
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
