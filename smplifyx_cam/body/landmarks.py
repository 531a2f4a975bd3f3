"""Where each named keypoint lies on any body: a blend of its joints and vertices, plus an offset."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.files import surface_vertex_ids
from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import JOINT, SURFACE_POINTS

# Detectors and annotators disagree on where a hip or a shoulder is. Each of these moves a left and right pair
# by one standard deviation of that disagreement, so that the body's shape need not absorb it.
# Name: (point, the joint that carries the offset, metres for the left side).
PLACEMENTS = {
    "hip_width": ("hip", "pelvis", (0.018, 0, 0)),
    "hip_height": ("hip", "pelvis", (0, 0.025, 0)),
    "hip_forward": ("hip", "pelvis", (0, 0, 0.012)),
    "shoulder_width": ("shoulder", "{side}_collar", (0.015, 0, 0)),
    "shoulder_height": ("shoulder", "{side}_collar", (0, 0.018, 0)),
    "knee_height": ("knee", "{side}_hip", (0, 0.018, 0)),
}
# SMPL's hip joints are lower and closer together than the hips that people mark. These are the marked hips'
# half width and drop below the shoulders, as shares of the drop from shoulder to ankle.
HIP_HALF_WIDTH, HIP_DROP = 0.0875, 0.362

_MIDPOINTS = {
    "neck": ("left_shoulder", "right_shoulder"),
    "mid_hip": ("left_hip", "right_hip"),
    "upper_neck": ("joint:neck", "joint:head"),
    **{f"{side}_foot_tip": (f"{side}_big_toe", f"{side}_small_toe") for side in ("left", "right")},
}


@dataclass(frozen=True)
class Landmark:
    joints: dict[int, float] = field(default_factory=dict)
    vertices: dict[int, float] = field(default_factory=dict)
    offsets: dict[int, NDArray] = field(default_factory=dict)
    """By the joint that carries it: (3, 1 + placements) in rest axes, a linear function of [1, placements]."""

    def midpoint(self, other: Landmark) -> Landmark:
        def mean(a: dict, b: dict) -> dict:
            return {key: (a.get(key, 0) + b.get(key, 0)) / 2 for key in a | b}

        return Landmark(*(mean(a, b) for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


def landmark(body: Body, name: str) -> Landmark | None:
    """The keypoint `name`, the skeleton's own `joint:NAME`, or `vertex:ID`. None if this body lacks it."""
    if name.startswith("joint:"):
        return Landmark(joints={body.joint_names.index(name.removeprefix("joint:")): 1.0})
    if name.startswith("vertex:"):
        return Landmark(vertices={int(name.removeprefix("vertex:")): 1.0})
    if name in _MIDPOINTS:
        a, b = (landmark(body, end) for end in _MIDPOINTS[name])
        return a.midpoint(b) if a and b else None
    if name in SURFACE_POINTS:
        if name.endswith("4") and body.family == "smpl":
            return None
        return Landmark(vertices={surface_vertex_ids(body.family)[SURFACE_POINTS[name]]: 1.0})
    if name == "head_top":
        return Landmark(vertices={int(body.template[:, 1].argmax()): 1.0})
    if name.startswith("face"):
        return _face_landmark(body, int(name.removeprefix("face")))
    joint = name.replace("hand_root", "wrist")
    if joint not in body.joint_names:
        return None
    return Landmark(joints={body.joint_names.index(joint): 1.0}, offsets=_offsets(body, name))


def _offsets(body: Body, name: str) -> dict[int, NDArray]:
    side, _, point = name.partition("_")
    mirror = np.array([1 if side == "left" else -1, 1, 1])
    offsets: dict[int, NDArray] = {}
    for column, (moved, carrier, shift_m) in enumerate(PLACEMENTS.values(), 1):
        if moved == point:
            offset = offsets.setdefault(JOINT[carrier.format(side=side)], np.zeros((3, 1 + len(PLACEMENTS))))
            offset[:, column] = mirror * shift_m
    if point == "hip":
        rest = body.joint_basis[..., 0]
        hip, shoulder, ankle = (
            (rest[JOINT[f"left_{part}"]] + rest[JOINT[f"right_{part}"]]) / 2
            for part in ("hip", "shoulder", "ankle")
        )
        drop = shoulder[1] - ankle[1]
        marked = (hip[0] + mirror[0] * HIP_HALF_WIDTH * drop, shoulder[1] - HIP_DROP * drop, hip[2])
        offsets[0][:, 0] = marked - rest[JOINT[name]]
    return offsets


def _face_landmark(body: Body, index: int) -> Landmark | None:
    prefix = "dynamic_" if index < 17 else ""
    if f"{prefix}lmk_faces_idx" not in body.extras:
        return None
    slot = (0, index) if prefix else (index - 17,)  # row 0 is the outline seen from the front
    corners = body.faces[body.extras[f"{prefix}lmk_faces_idx"][slot]]
    shares = body.extras[f"{prefix}lmk_bary_coords"][slot]
    return Landmark(vertices={int(v): float(w) for v, w in zip(corners, shares, strict=True) if w})
