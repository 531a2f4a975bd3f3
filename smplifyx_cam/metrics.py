"""Errors between fitted and true points. Points are (N, K, 3) in metres; NaN in the truth is not scored."""

import numpy as np
from numpy.typing import NDArray


def best_rotation(source: NDArray, target: NDArray) -> NDArray:
    """The proper rotation (..., 3, 3) that best takes the vectors `source` (..., K, 3) onto `target`."""
    left, _, right = np.linalg.svd(target.mT @ source)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def procrustes(points: NDArray, truth: NDArray) -> NDArray:
    """`points` after the scale, rotation and shift that bring them nearest to `truth`."""
    known = np.isfinite(truth + points).all(-1, keepdims=True)
    count = np.maximum(known.sum(-2, keepdims=True), 1)
    own_centre, true_centre = (np.where(known, p, 0).sum(-2, keepdims=True) / count for p in (points, truth))
    source, target = np.where(known, points - own_centre, 0), np.where(known, truth - true_centre, 0)
    rotation = best_rotation(source, target)
    scale = ((source @ rotation.mT) * target).sum((-2, -1)) / np.maximum(
        np.square(source).sum((-2, -1)), 1e-18
    )
    return scale[..., None, None] * (points - own_centre) @ rotation.mT + true_centre


def mean_distance_m(points: NDArray, truth: NDArray) -> NDArray:
    """(N,): over the points whose truth is known. NaN where none is, or where there is no fit."""
    known = np.isfinite(truth).all(-1)
    with np.errstate(invalid="ignore"):
        return np.linalg.norm(points - truth, axis=-1).sum(-1, where=known) / known.sum(-1)


def centred_error_m(points: NDArray, truth: NDArray, centre: list[int]) -> NDArray:
    """With each body centred on the mean of its `centre` points, and nothing rotated."""
    return mean_distance_m(*(p - p[..., centre, :].mean(-2, keepdims=True) for p in (points, truth)))


def aligned_error_m(points: NDArray, truth: NDArray) -> NDArray:
    return mean_distance_m(procrustes(points, truth), truth)


def reprojection_error(keypoints: NDArray, projected: NDArray, boxes: NDArray) -> NDArray:
    """(N,): the mean miss of the seen keypoints, as a share of the box's longer side."""
    truth = np.where(keypoints[..., 2:] > 0, keypoints[..., :2], np.nan)
    return mean_distance_m(projected, truth) / boxes[..., 2:].max(-1)
