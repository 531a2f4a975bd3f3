"""Terms of the energy. Each is a residual with a tolerance in physical units, beside its Jacobian.

Jacobians are (rows, columns, B). The columns are each joint's turn, then the shape, then the origin.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import torch
from torch import Tensor

from smplifyx_cam.body.kinematics import Posed, Rig
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.geometry import batch_last as bl


@dataclass(frozen=True)
class Bodies:
    """What the solver is after, in whichever frame the problem is set."""

    rotations: Tensor
    """(J, 3, 3, B), canonical and local."""
    shape: Tensor
    """(S, B)."""
    origin: Tensor
    """(3, B): the point between the hips."""


@dataclass(frozen=True)
class Residuals:
    values: Tensor
    """(rows, B), in standard deviations, times the square root of any robust weight."""
    energy: Tensor
    jacobian: Callable[[Tensor], Tensor]
    """Takes the chart (J, 3, 3, B): the axes, in each joint's frame, that its three columns turn it about."""


class Term(Protocol):
    def __call__(self, bodies: Bodies) -> Residuals: ...


def student_t(squared: Tensor, dof: float | Tensor, dimensions: int = 2) -> tuple[Tensor, Tensor]:
    """The energy of squared errors under a Student t, and the square root of their reweighting."""
    return (dof + dimensions) * (squared / dof).log1p(), ((dof + dimensions) / (dof + squared)).sqrt()


def landmark_jacobian(posed: Posed, covectors: Tensor, chart: Tensor) -> Tensor:
    """The rows of `covectors[r, k] . (origin + points[k])`, for covectors (R, K, 3, B)."""
    by_turn, by_shape = posed.jacobian(covectors, chart)
    return torch.cat([by_turn.flatten(2, 3), by_shape, covectors], 2).flatten(0, 1)


@dataclass(frozen=True)
class Reprojection:
    """The data term: how far the projected landmarks fall from the keypoints, in the photo's own pixels."""

    rig: Rig
    plane: Tensor
    """(K, 2, B): the keypoints in the view's image plane."""
    whiten: Tensor
    """(K, 2, 2, B): from a miss in that plane, through the lens, to standard deviations. Zero where unseen."""
    dof: float | Tensor
    """One, or one for each person."""

    def __call__(self, bodies: Bodies) -> Residuals:
        posed = self.rig.pose(bodies.rotations, bodies.shape)
        points = posed.points + bodies.origin
        projected = bl.to_plane(points)
        miss = bl.apply(self.whiten, projected - self.plane)
        energy, weight = student_t(miss.square().sum(1, keepdim=True), self.dof)

        def jacobian(chart: Tensor) -> Tensor:
            across = self.whiten * (weight / (-points[:, 2:]).clamp_min(1e-3))[:, None]
            covectors = torch.cat([across, bl.apply(across, projected)[:, :, None]], 2)
            return landmark_jacobian(posed, covectors.transpose(0, 1), chart)

        return Residuals((miss * weight).transpose(0, 1).flatten(0, 1), energy.sum((0, 1)), jacobian)


# Joint: (the bone that it turns, the direction in which that bone must not point), in canonical axes.
_HINGES = {
    "left_knee": ((0, -1, 0), (0, 0, 1)),
    "right_knee": ((0, -1, 0), (0, 0, 1)),
    "left_elbow": ((1, 0, 0), (0, 0, -1)),
    "right_elbow": ((-1, 0, 0), (0, 0, -1)),
}


@cache
def _hinges(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    bones, forbidden = torch.tensor(list(_HINGES.values()), device=device).float()[..., None].unbind(1)
    return torch.tensor([JOINT[name] for name in _HINGES], device=device), bones, forbidden


def backward_bend(rotations: Tensor) -> Tensor:
    """(4, B): the sine of the angle by which each knee and elbow is past straight; negative when flexed."""
    joints, bones, forbidden = _hinges(rotations.device)
    return (bl.apply(rotations[joints], bones) * forbidden).sum(1)


@dataclass(frozen=True)
class JointLimits:
    """Knees and elbows do not bend backwards."""

    sigma_rad: float

    def __call__(self, bodies: Bodies) -> Residuals:
        values = backward_bend(bodies.rotations).clamp_min(0) / self.sigma_rad

        def jacobian(chart: Tensor) -> Tensor:
            joints, bones, forbidden = _hinges(values.device)
            torque = bl.cross(bones, bl.apply(bl.transpose(bodies.rotations[joints]), forbidden))
            torque = bl.apply(bl.transpose(chart[joints]), torque) * ((values > 0) / self.sigma_rad)[:, None]
            rows = values.new_zeros(len(joints), 3 * len(chart) + len(bodies.shape) + 3, values.shape[-1])
            turns = rows[:, : 3 * len(chart)].unflatten(1, (-1, 3))
            turns[torch.arange(len(joints), device=joints.device), joints] = torque
            return rows

        return Residuals(values, values.square().sum(0), jacobian)
