"""Draw canonical poses from a motion-capture bank, varied the way that people in photos vary."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from smplifyx_cam.body.skeleton import BODY_JOINTS, JOINT
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import mirrored

TEST_SUBJECTS = (5, 7, 13, 33, 54, 69, 86)
"""CMU subjects that are kept out of all training."""

_TWINS = mirrored(BODY_JOINTS)


def _joints(*words: str) -> list[int]:
    return [index for name, index in JOINT.items() if any(word in name for word in words)]


LEGS, _ARMS = _joints("hip", "knee", "ankle", "foot"), _joints("shoulder", "elbow", "wrist")
_LEFT_ARM, _HEAD = _joints("left_shoulder", "left_elbow", "left_wrist"), _joints("neck", "head")
_SPINE = _joints("spine")


def chance(probability: float, *shape: int) -> Tensor:
    return torch.rand(*shape) < probability


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(*shape)


def about(axis: int, angle: Tensor) -> Tensor:
    """Rotations (3, 3, B) about a coordinate axis."""
    return bl.rotvec_to_matrix(bl.identity(angle)[axis] * angle)


def from_mocap(rotvec: np.ndarray, joint_names: Collection[str]) -> Tensor:
    """The bank's (N, 17, 3) to the body's (N, 22, 3). Its one lower-spine joint is shared between two."""
    source = dict(zip(joint_names, torch.tensor(rotvec, dtype=torch.float32).unbind(1), strict=True))
    source |= {"spine1": source["spine"] / 2, "spine2": source["spine"] / 2, "spine3": source["chest"]}
    return torch.stack([source.get(name, torch.zeros(len(rotvec), 3)) for name in BODY_JOINTS], 1)


@dataclass(frozen=True)
class PoseBank:
    rotvec: Tensor
    """(N, 22, 3), with still collars. The root's is its tilt against gravity."""
    frames: Tensor
    """(N,): how many frames of motion each pose stands for."""

    @classmethod
    def read(cls, path: Path, test_subjects: bool) -> PoseBank:
        """Either the test subjects alone, or everybody else."""
        with np.load(path) as bank:
            keep = np.isin(bank["subject"], TEST_SUBJECTS) == test_subjects
            frames = torch.tensor(bank["count"][keep].astype(np.float32))
            return cls(from_mocap(bank["rotvec"][keep], bank["joint_names"].tolist()), frames)

    def draw(self, count: int, by_duration: bool = False) -> Tensor:
        """(22, 3, count). Evenly, or as often as people hold each pose."""
        if by_duration:
            return bl.first_to_last(self.rotvec[torch.multinomial(self.frames, count, replacement=True)])
        return bl.first_to_last(self.rotvec[torch.randint(len(self.rotvec), (count,))])


def with_any_heading(rotations: Tensor) -> Tensor:
    heading = about(1, uniform(-np.pi, np.pi, rotations.shape[-1]))
    return torch.cat([bl.compose(heading, rotations[0])[None], rotations[1:]])


def varied(rotvec: Tensor) -> Tensor:
    """Rotations (22, 3, 3, B) from (22, 3, B): mirrored, and mostly with limbs traded between people and jittered."""
    people = rotvec.shape[-1]
    rotvec = torch.where(chance(0.5, people), rotvec[_TWINS] * torch.tensor([1.0, -1, -1])[:, None], rotvec)
    return torch.where(chance(0.3, people), bl.rotvec_to_matrix(rotvec), _disturbed(rotvec.clone()))


def _disturbed(rotvec: Tensor) -> Tensor:
    people = rotvec.shape[-1]
    for shift, (joints, share) in enumerate(((_ARMS, 0.2), (_LEFT_ARM, 0.08), (_HEAD, 0.3)), 1):
        rotvec[joints] = torch.where(chance(share, people), rotvec[joints].roll(shift, -1), rotvec[joints])
    # Motion capture rarely straightens a limb, and people who pose for photos often do.
    for joints, share in (([0, *_SPINE, *LEGS], 0.1), (_joints("elbow"), 0.1)):
        rotvec[joints] *= torch.where(chance(share, people), uniform(0, 0.8, people), 1.0)
    lower_back = (rotvec[_SPINE[0]] + rotvec[_SPINE[1]]) * uniform(-0.2, 0.5, people)
    rotvec[_SPINE[0]] += lower_back
    rotvec[_SPINE[1]] -= lower_back

    looseness = torch.ones(len(BODY_JOINTS), 3, 1)
    looseness[_SPINE], looseness[_joints("collar")], looseness[_joints("foot")] = 0.5, 0.6, 0.2
    looseness[_joints("knee")] = torch.tensor([1, 0.5, 0.25])[:, None]
    looseness[_joints("elbow")] = torch.tensor([0.3, 1, 0.3])[:, None]
    rotvec += torch.randn_like(rotvec) * looseness * uniform(0, 0.14, people) * chance(0.7, people)
    for joint, axis, sign in (
        ("left_knee", 0, 1),
        ("right_knee", 0, 1),
        ("left_elbow", 1, -1),
        ("right_elbow", 1, 1),
    ):
        rotvec[JOINT[joint], axis] = sign * (sign * rotvec[JOINT[joint], axis]).clamp(-0.03, 2.7)

    rotations = bl.rotvec_to_matrix(rotvec)
    tumble = torch.randn(3, people) * chance(0.025, people)  # lying, diving, upside down
    rotations[0] = bl.compose(bl.rotvec_to_matrix(tumble), rotations[0])
    _lift_collars(rotations, uniform(0, 0.25, people) * chance(0.8, people))
    return rotations


def _lift_collars(rotations: Tensor, share: Tensor) -> None:
    """The shoulder follows the arm up and forward. The bank has no collars, so this is a model of that."""
    for side, out in (("left", 1.0), ("right", -1.0)):
        collar, shoulder = JOINT[f"{side}_collar"], JOINT[f"{side}_shoulder"]
        arm = out * rotations[shoulder, :, 0]
        raised = (-arm[1]).clamp(-1, 1).acos() - 0.5
        lift = bl.rotvec_to_matrix(out * share * torch.stack([torch.zeros_like(raised), -arm[2], raised]))
        rotations[collar] = bl.compose(lift, rotations[collar])
        rotations[shoulder] = bl.compose(bl.transpose(lift), rotations[shoulder])
