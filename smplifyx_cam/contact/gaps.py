"""The solver's term for contact: gaps between pairs of points, each along a fixed direction."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from smplifyx_cam.body.kinematics import Rig, rig_for
from smplifyx_cam.body.model import Body
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.terms import Bodies, Residuals


@dataclass(frozen=True, eq=False)
class Skeleton:
    rig: Rig
    """Its landmarks are the joints themselves."""
    below: Tensor
    """(J, J): 1 where turning the row's joint turns the column's."""
    less_children: Tensor
    """(J, J): the inverse of that."""

    def frames(self, rotations: Tensor) -> Tensor:
        """(J, 3, 3, B): each joint's rotation in the root's frame."""
        return self.rig.world_rotations(_without_root(rotations))

    def positions(self, bodies: Bodies) -> Tensor:
        """(J, 3, B), in the root's frame, from the origin."""
        return self.rig.pose(_without_root(bodies.rotations), bodies.shape[: self.rig.shapes]).points

    def rest_positions(self, betas: Tensor) -> Tensor:
        """The same in the canonical rest pose, with no placement to move the origin."""
        rig = self.rig
        table = torch.cat([rig.rest.view(rig.count, -1, 1), rig.shape_table], 2).unflatten(1, (-1, 3)).sum(1)
        return table[..., :1] + table[..., 1 : 1 + len(betas)] @ betas


def _without_root(rotations: Tensor) -> Tensor:
    return torch.cat([bl.identity(rotations).expand_as(rotations[:1]), rotations[1:]])


def in_root_frame(bodies: Bodies) -> Bodies:
    return Bodies(_without_root(bodies.rotations), bodies.shape, torch.zeros_like(bodies.origin))


@lru_cache(maxsize=16)
def skeleton_of(body: Body, device: torch.device, joints: tuple[int, ...]) -> Skeleton:
    less_children = np.eye(len(joints))
    less_children[[joints.index(body.parents[joint]) for joint in joints[1:]], range(1, len(joints))] = -1
    matrices = (np.linalg.inv(less_children).round(), less_children)
    rig = rig_for(body, tuple(f"joint:{body.joint_names[joint]}" for joint in joints), device, joints)
    return Skeleton(rig, *(torch.tensor(m, dtype=torch.float32, device=device) for m in matrices))


def _over_joints(matrix: Tensor, vectors: Tensor) -> Tensor:
    return (matrix @ vectors.flatten(2)).view_as(vectors)


@dataclass(frozen=True)
class Gaps:
    """R rows a person. It is exact at the pose that it was made for, and is made anew between runs of the solver.

    Only the joints below the root bear on it: a body does not slim down to get out of its own way.
    """

    skeleton: Skeleton
    table: Tensor
    """(R, J, 3, B): each joint's share, in its own axes, of the vector between the two points."""
    direction: Tensor
    """(R, 3, B), in the root's frame: the way in which the gap opens."""
    slack_m: Tensor
    """(R, B): the gap is the distance in that direction, less this."""
    push: Tensor
    """(R, B): one over the standard deviation of a negative gap. Rows of padding have zero here and below."""
    pull: Tensor
    """(R, B): the same for a positive gap."""
    fade: Tensor
    """(R, B): one over the gap beyond which the pull lets go."""

    @staticmethod
    def tabulate(
        skeleton: Skeleton, frames: Tensor, joints: Tensor, points: Tensor, weights: Tensor
    ) -> Tensor:
        """The table for pairs of points (R, 2, 3, B) in the root's frame, with skinning weights (R, 2, J, B)."""
        first, second = (skeleton.below @ weights)[..., None, :].unbind(1)
        levers = first * (points[:, :1] - joints) - second * (points[:, 1:] - joints)
        return bl.apply(bl.transpose(frames), _over_joints(skeleton.less_children, levers))

    def __call__(self, bodies: Bodies) -> Residuals:
        frames = self.skeleton.frames(bodies.rotations)
        turned = bl.apply(frames, self.table)
        gap_m = (turned.sum(1) * self.direction).sum(1) - self.slack_m
        hold = 1 / (1 + (gap_m.clamp_min(0) * self.fade).square())  # Geman-McClure
        weight = torch.where(gap_m < 0, self.push, self.pull * hold)
        values = weight * gap_m

        def jacobian(chart: Tensor) -> Tensor:
            levers = _over_joints(self.skeleton.below, turned)[:, 1:]
            torque = bl.cross(levers, (self.direction * weight[:, None])[:, None])
            by_turn = bl.apply(bl.transpose(bl.compose(frames, chart)[1:]), torque).flatten(1, 2)
            return torch.nn.functional.pad(by_turn, (0, 0, 3, len(bodies.shape) + 3))

        return Residuals(values, (values.square() / hold).sum(0), jacobian)
