"""Body shape in terms that no body model owns: ten distances between keypoints in the canonical rest pose."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.folding import fold
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.model import Body

_X, _Y, _Z = range(3)
# (from, to, axis). The body is symmetric, so the left side stands for both.
PROPORTIONS = (
    ("right_hip", "left_hip", _X),
    ("right_shoulder", "left_shoulder", _X),
    ("mid_hip", "neck", _Y),
    ("mid_hip", "neck", _Z),
    ("left_shoulder", "left_elbow", _X),
    ("left_elbow", "left_wrist", _X),
    ("left_knee", "left_hip", _Y),
    ("left_ankle", "left_knee", _Y),
    ("neck", "left_ear", _Y),
    ("right_ear", "left_ear", _X),
)
_TOLERANCE_M = 0.004


@lru_cache(maxsize=8)
def proportion_basis(body: Body) -> NDArray:
    """(10, 1 + S): the distances in metres, as a linear function of [1, shape]."""
    names = sorted({name for *ends, _ in PROPORTIONS for name in ends})
    rest = dict(zip(names, fold(body, names, MAIN_JOINTS).shape.sum(1), strict=True))
    return np.stack([rest[end][axis] - rest[start][axis] for start, end, axis in PROPORTIONS])


def condition(
    mean: NDArray, covariance: NDArray, basis: NDArray, tolerance: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Observe `basis @ [1, shape]` for a Gaussian shape.

    The likeliest shape is then `offset + gain @ observed`. Gives offset, gain and the covariance that is left.
    """
    slope = basis[:, 1:]
    gain = (
        covariance @ slope.T @ np.linalg.inv(slope @ covariance @ slope.T + tolerance**2 * np.eye(len(slope)))
    )
    return mean - gain @ (basis[:, 0] + slope @ mean), gain, covariance - gain @ slope @ covariance


def shape_from_proportions(body: Body, mean: NDArray, covariance: NDArray) -> tuple[NDArray, NDArray]:
    """Offset (S,) and gain (S, 10) from distances to the body's likeliest shape under that prior."""
    return condition(mean, covariance, proportion_basis(body), _TOLERANCE_M)[:2]
