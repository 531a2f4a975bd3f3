"""Terms on the joints' rotations alone."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor

from smplifyx_cam.body.kinematics import Rig
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.batch import SHARED
from smplifyx_cam.solver.terms import Bodies, Residuals


def turn_columns(by_turn: Tensor, bodies: Bodies, first_joint: int = 0) -> Tensor:
    """A term's whole Jacobian, from its rows (R, joints, 3, B) for a run of joints."""
    after = 3 * (len(bodies.rotations) - first_joint - by_turn.shape[1]) + len(bodies.shape) + 3
    return torch.nn.functional.pad(by_turn.flatten(1, 2), (0, 0, 3 * first_joint, after))


@dataclass(frozen=True)
class BendLimits:
    """Each row keeps one angle in its range: how far a joint swings `axis` in the direction `towards`."""

    joints: Tensor = field(metadata=SHARED)
    """(R,)."""
    axis: Tensor = field(metadata=SHARED)
    """(R, 3, 1), and at right angles to it:"""
    towards: Tensor = field(metadata=SHARED)
    low_rad: Tensor = field(metadata=SHARED)
    """(R, 1)."""
    high_rad: Tensor = field(metadata=SHARED)
    sigma_rad: float

    def __call__(self, bodies: Bodies) -> Residuals:
        rotations = bodies.rotations[self.joints]
        swung = bl.apply(rotations, self.axis)
        cos, sin = (swung * self.axis).sum(1), (swung * self.towards).sum(1)
        angle = torch.atan2(sin, cos)
        values = (angle - angle.clamp(self.low_rad, self.high_rad)) / self.sigma_rad

        def jacobian(chart: Tensor) -> Tensor:
            gain = (values != 0) / (self.sigma_rad * (cos.square() + sin.square()).clamp_min(1e-3))
            by_swung = (cos * gain)[:, None] * self.towards - (sin * gain)[:, None] * self.axis
            torque = bl.cross(self.axis, bl.apply(bl.transpose(rotations), by_swung))
            by_turn = values.new_zeros(len(values), len(chart), 3, values.shape[-1])
            rows = torch.arange(len(values), device=values.device)
            by_turn[rows, self.joints] = bl.apply(bl.transpose(chart[self.joints]), torque)
            return turn_columns(by_turn, bodies)

        return Residuals(values, values.square().sum(0), jacobian)


@dataclass(frozen=True)
class Orientations:
    """Some joints' rotations in the problem's frame are known."""

    rig: Rig
    joints: Tensor = field(metadata=SHARED)
    """(R,)."""
    turned_by: Tensor = field(metadata=SHARED)
    """(R, J): 1 for each joint that turns this one."""
    targets: Tensor
    """(R, 3, 3, B)."""
    weight: Tensor
    """(R, B): one over the standard deviation in radians; zero where nothing is known."""

    def __call__(self, bodies: Bodies) -> Residuals:
        frames = self.rig.world_rotations(bodies.rotations)
        miss = bl.matrix_to_rotvec(bl.compose(frames[self.joints], bl.transpose(self.targets)))
        values = (miss * self.weight[:, None]).flatten(0, 1)

        def jacobian(chart: Tensor) -> Tensor:
            # The logarithm's own Jacobian is left out: it changes the curvature, and not the gradient.
            gain = self.turned_by[:, None, :, None, None] * self.weight[:, None, None, None]
            return turn_columns((bl.compose(frames, chart).transpose(0, 1) * gain).flatten(0, 1), bodies)

        return Residuals(values, values.square().sum(0), jacobian)
