"""Pose folded landmarks, with exact Jacobians. People are on the last axis throughout."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from smplifyx_cam.body.folding import Tables, fold
from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.geometry import batch_last as bl

MAIN_JOINTS = tuple(range(len(BODY_JOINTS)))


class Rig:
    """K landmarks on J joints. Each landmark is moved by a chain of at most C of them."""

    def __init__(self, tables: Tables, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        def floats(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=dtype, device=device)

        def indices(array: np.ndarray) -> Tensor:
            return torch.tensor(np.ravel(array), dtype=torch.long, device=device)

        count, joints = tables.shape.shape[:2]
        below = np.eye(joints, dtype=bool)  # below[m, j]: turning m turns j
        for joint in range(joints - 1, 0, -1):
            below[tables.parents[joint]] |= below[joint]
        carries = np.abs(tables.shape).max((2, 3)) > 1e-9
        moves = carries @ below.T
        # Joints that move a landmark come first; the rest of its row is padding with zero tables.
        chain = np.argsort(~moves, axis=1, kind="stable")[:, : max(1, moves.sum(1).max())]
        rows = np.arange(count)[:, None]
        self.count, self.joints, self.shapes = count, joints, tables.shape.shape[-1] - 1
        self.chain = indices(chain)
        self.slots = indices(rows * joints + chain)
        self.below = floats(below[chain[:, :, None], chain[:, None, :]])
        table = tables.shape[rows, chain].reshape(count, -1, 1 + self.shapes)
        self.rest, self.shape_table = floats(table[..., :1]).flatten(0, 1), floats(table[..., 1:])

        self.corrected: Tensor | None = None
        if tables.pose is not None:
            corrected = np.flatnonzero(tables.pose.any((1, 2, 3)))
            self.corrected = indices(corrected)
            self.pose_table = floats(tables.pose[rows, chain][corrected]).flatten(1, 2)

        # World rotations by pointer doubling: three rounds reach eight joints deep. Slot J is the identity.
        jump = np.array([joints, *tables.parents[1:], joints])
        self.jumps = []
        while (jump < joints).any():
            self.jumps.append(indices(jump))
            jump = jump[jump]

    def world_rotations(self, rotations: Tensor) -> Tensor:
        world = torch.cat([rotations, bl.identity(rotations).expand(1, 3, 3, rotations.shape[-1])])
        for jump in self.jumps:
            world = bl.compose(world.index_select(0, jump), world)
        return world[:-1]

    def pose(self, rotations: Tensor, shape: Tensor) -> Posed:
        """From canonical local rotations (J, 3, 3, B) and shape vectors (S, B)."""
        people = shape.shape[-1]
        vectors = torch.addmm(self.rest, self.shape_table.flatten(0, 1), shape).view(self.count, -1, people)
        if self.corrected is not None:
            vectors = vectors.index_add_(0, self.corrected, self.pose_table @ rotations.flatten(0, 2))
        frames = self.world_rotations(rotations).index_select(0, self.chain).unflatten(0, (self.count, -1))
        turned = bl.apply(frames, vectors.view(self.count, -1, 3, people))
        return Posed(self, rotations, frames, turned, turned.sum(1))


@dataclass(frozen=True)
class Posed:
    rig: Rig
    rotations: Tensor
    frames: Tensor
    """(K, C, 3, 3, B): the world rotation of each joint of each landmark's chain."""
    turned: Tensor
    """(K, C, 3, B): each such joint's share of the landmark."""
    points: Tensor
    """(K, 3, B), from the origin."""

    def jacobian(self, covectors: Tensor, chart: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Derivatives of `covectors[r, k] . points[k]`, for covectors (R, K, 3, B).

        Gives (R, K, J, 3, B) for turning each joint about its own axes, or about the columns of its
        `chart` (J, 3, 3, B), and (R, K, S, B) for the shape.
        """
        rig, (rows, count, _, people) = self.rig, covectors.shape
        inverse = bl.transpose(self.frames)
        lever = bl.apply(inverse, (rig.below @ self.turned.flatten(2)).view_as(self.turned))
        local = bl.apply(inverse, covectors[:, :, None])
        torque = bl.cross(lever, local).flatten(1, 2)
        if chart is not None:
            torque = bl.apply(bl.transpose(chart.index_select(0, rig.chain)), torque)
        by_turn = torque.new_zeros(rows, count * rig.joints, 3, people).index_copy_(1, rig.slots, torque)
        by_turn = by_turn.view(rows, count, rig.joints, 3, people)
        local = local.flatten(2, 3)
        if rig.corrected is not None:
            by_entry = (rig.pose_table.mT @ local.index_select(1, rig.corrected)).unflatten(2, (-1, 3, 3))
            extra = bl.axial(bl.compose(bl.transpose(self.rotations), by_entry))
            by_turn.index_add_(
                1, rig.corrected, extra if chart is None else bl.apply(bl.transpose(chart), extra)
            )
        return by_turn, rig.shape_table.mT @ local


@lru_cache(maxsize=64)
def rig_for(
    body: Body,
    names: tuple[str, ...],
    device: torch.device,
    joints: tuple[int, ...] = MAIN_JOINTS,
    expression: bool = False,
) -> Rig:
    return Rig(fold(body, names, joints, expression), device)
