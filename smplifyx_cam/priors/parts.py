"""A hand or the face as a small body of its own, with its own rig and prior, for the same solver."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE, Tables, fold
from smplifyx_cam.body.kinematics import Rig
from smplifyx_cam.body.landmarks import landmark
from smplifyx_cam.body.model import Body
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.body.skeleton import FINGER_JOINTS, JOINT
from smplifyx_cam.layouts import FACE_POINTS, FINGERS, HAND_POINTS
from smplifyx_cam.priors.anatomy import face_identities, hand_anatomy, jaw_anatomy
from smplifyx_cam.solver.turn_terms import BendLimits

_PLAY_DEG = 1.5
"""Of every joint about every axis, since no body's axes are exactly anatomy's."""


@dataclass(frozen=True)
class Part:
    name: str
    root: str
    """The body's joint that carries it."""
    joints: tuple[str, ...]
    points: tuple[str, ...]
    rough: tuple[str, ...]
    """Those that detectors and bodies agree on only loosely."""
    anchors: tuple[str, ...]
    """Those that move with the root alone, and so can guide the rest of the body."""


def _hand(side: str) -> Part:
    def own(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name.startswith(side))

    rough, knuckles = (f"{side}_hand_root", f"{side}_thumb1"), (f"{side}_{f}1" for f in FINGERS[1:])
    return Part(f"{side}_hand", f"{side}_wrist", own(FINGER_JOINTS), own(HAND_POINTS), rough, tuple(knuckles))


_NOSE_AND_EYES = tuple(FACE_POINTS[n] for n in (31, 33, 35, 36, 39, 42, 45))
FACE = Part("face", "head", ("jaw",), FACE_POINTS, FACE_POINTS[:17], _NOSE_AND_EYES)


@lru_cache(maxsize=8)
def parts_of(body: Body) -> tuple[Part, ...]:
    """Those that this body can move, in the order of its joints. Plain SMPL has none."""
    parts = (FACE, _hand("left"), _hand("right"))
    return tuple(p for p in parts if p.joints[0] in body.joint_names and landmark(body, p.points[-1]))


def chain_to(body: Body, joint: int) -> list[int]:
    """From the pelvis to this joint."""
    return [*chain_to(body, body.parents[joint]), joint] if joint else [0]


def _tables(body: Body, part: Part, joints: list[int]) -> Tables:
    """From the part's root, as if every joint above it were at rest."""
    whole = fold(body, (f"joint:{part.root}", *part.points), joints, part is FACE)
    root = len(joints) - len(part.joints) - 1
    shape, pose = whole.shape[1:] - whole.shape[:1], None
    if whole.pose is not None:
        shape[..., 0] += whole.pose[1:, ..., : 9 * (root + 1)] @ np.tile(np.eye(3).ravel(), root + 1)
        pose = whole.pose[1:, ..., 9 * root :] * (np.arange(9 * (len(joints) - root)) >= 9)

    def lumped(table: NDArray) -> NDArray:
        return np.concatenate([table[:, : root + 1].sum(1, keepdims=True), table[:, root + 1 :]], 1)

    shape = lumped(shape)
    if part is FACE:
        identities = face_identities(shape[..., 0].sum(1))[:, None]
        shape = np.concatenate(
            [shape, np.pad(identities, ((0, 0), (0, len(part.joints)), (0, 0), (0, 0)))], -1
        )
    parents = (-1, *(parent - root for parent in whole.parents[root + 1 :]))
    return Tables(shape, None if pose is None else lumped(pose), parents)


class PartModel:
    """Its first joint is the root, whose rotation is in the problem's frame, and its origin is that joint."""

    def __init__(self, body: Body, part: Part, device: torch.device) -> None:
        def floats(values: NDArray | Sequence) -> Tensor:
            return torch.tensor(np.array(values), dtype=torch.float32, device=device)

        own = [body.joint_names.index(name) for name in part.joints]
        joints = [*chain_to(body, JOINT[part.root]), *own]
        tables = _tables(body, part, joints)
        self.rig = Rig(tables, device)
        frames, zeros = parameter_map(body, device, tuple(joints)), floats(np.zeros((SHAPE, 1)))
        self.relaxed = frames.from_smplx(frames.relaxed, zeros, zeros[:3])[0][-len(own) :]
        self.shape_axes = floats(np.eye(self.rig.shapes)[:, SHAPE:])
        """What is free of the shape: the face's expression and then its identity, and nothing of a hand."""

        side = part.root.partition("_")[0]
        flat = zip(part.points, tables.shape[..., 0].sum(1), strict=True)
        self.anatomy = anatomy = (
            jaw_anatomy() if part is FACE else hand_anatomy(side, {n.partition("_")[2]: p for n, p in flat})
        )
        movements = [*({name: bend.spread_deg} for name, bend in anatomy.bends.items()), *anatomy.synergies]
        factors = np.zeros((len(own), 3, len(movements)))
        for column, movement in enumerate(movements):
            for name, degrees in movement.items():
                bend = anatomy.bends[name]
                factors[part.joints.index(bend.joint), :, column] += np.radians(degrees) * bend.turn
        free = self.shape_axes.shape[1]
        self.sigma = floats([*[np.radians(_PLAY_DEG)] * (3 * len(own)), *[1.0] * free])
        """With `factors`, the prior over the turns of the joints below the root, and the free shape."""
        self.factors = floats(np.pad(factors.reshape(-1, len(movements)), ((0, free), (0, 0))))

        limited = [bend for bend in anatomy.bends.values() if bend.range_deg]
        range_rad = floats([bend.range_deg for bend in limited]).deg2rad()
        self.limits = BendLimits(
            torch.tensor([1 + part.joints.index(bend.joint) for bend in limited], device=device),
            floats([bend.axis for bend in limited])[..., None],
            floats([bend.towards for bend in limited])[..., None],
            range_rad[:, :1],
            range_rad[:, 1:],
            np.radians(anatomy.limit_sigma_deg).item(),
        )


@lru_cache(maxsize=16)
def part_model(body: Body, part: Part, device: torch.device) -> PartModel:
    return PartModel(body, part, device)
