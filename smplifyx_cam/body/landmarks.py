"""Where each named keypoint lies on any body: a blend of its joints and vertices, plus an offset."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.files import surface_vertex_ids
from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import JOINT, SURFACE_POINTS
from smplifyx_cam.body.spin_regressors import EXTRA_HIPS

# Offsets are in metres, for the left side, by the joint that carries them.
Offsets = dict[str, dict[str, tuple[float, float, float]]]

# People mark keypoints a little away from the joints. These follow the COCO regressor of the `anny` package.
_MARKS: Offsets = {
    "shoulder": {"collar": (-0.020, 0.021, -0.003), "shoulder": (0.003, 0.007, 0.001)},
    "elbow": {"shoulder": (-0.013, 0, 0.006)},
    "wrist": {"elbow": (-0.003, -0.004, 0.004)},
    "hip": {"pelvis": (-0.010, -0.004, -0.009), "hip": (-0.001, -0.017, 0.027)},
    "knee": {"hip": (0.003, -0.003, 0.006), "knee": (0.001, -0.023, -0.006)},
    "ankle": {"knee": (0.002, 0.017, 0.001)},
}
# Detectors and annotators disagree on those marks. Each placement moves left and right together by one standard
# deviation of that disagreement, and is fitted per person, so that the body's shape need not absorb it.
PLACEMENTS: dict[str, Offsets] = {
    "towards_joints": {
        point: {carrier: (-x / 2, -y / 2, -z / 2) for carrier, (x, y, z) in offsets.items()}
        for point, offsets in _MARKS.items()
    },
    "hip_width": {"hip": {"pelvis": (0.016, 0, 0)}},
    "hip_height": {"hip": {"pelvis": (0, 0.022, 0)}},
    "hip_forward": {"hip": {"pelvis": (0, 0, 0.010)}},
    "shoulder_width": {"shoulder": {"collar": (0.013, 0, 0)}},
    "shoulder_height": {"shoulder": {"collar": (0, 0.012, 0)}},
    "elbow_reach": {"elbow": {"shoulder": (0.012, 0, 0)}, "wrist": {"shoulder": (0.006, 0, 0)}},
    "wrist_reach": {"wrist": {"elbow": (0.012, 0, 0)}},
    "knee_height": {"knee": {"hip": (0, 0.012, 0)}},
}
# SMPL's hip joints are lower and closer together than a person's. The marks are measured from hips with this
# half width and this drop below the shoulders, as shares of the drop from shoulder to ankle.
_HIP_HALF_WIDTH, _HIP_DROP = 0.0875, 0.362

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
    if name == "origin":  # the mid-hip, less whatever moves with the thighs
        left, right = (Landmark({JOINT[hip]: 1.0}, offsets={0: _offsets(body, hip)[0]}) for hip in EXTRA_HIPS)
        return left.midpoint(right)
    if name in EXTRA_HIPS and "J_regressor_extra" in body.extras:
        shares = body.extras["J_regressor_extra"][EXTRA_HIPS[name]]
        placements = {
            joint: offset * (np.arange(offset.shape[1]) > 0) for joint, offset in _offsets(body, name).items()
        }
        return Landmark(vertices={int(v): float(shares[v]) for v in shares.nonzero()[0]}, offsets=placements)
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


def hip_correction(body: Body, side: str) -> NDArray:
    """(3,): from this body's hip joint to a hip of ordinary proportions."""
    rest = body.joint_basis[..., 0]
    hip, shoulder, ankle = (
        (rest[JOINT[f"left_{part}"]] + rest[JOINT[f"right_{part}"]]) / 2
        for part in ("hip", "shoulder", "ankle")
    )
    drop = shoulder[1] - ankle[1]
    half_width = _HIP_HALF_WIDTH * drop * (1 if side == "left" else -1)
    return (hip[0] + half_width, shoulder[1] - _HIP_DROP * drop, hip[2]) - rest[JOINT[f"{side}_hip"]]


def _offsets(body: Body, name: str) -> dict[int, NDArray]:
    side, _, point = name.partition("_")
    offsets: dict[int, NDArray] = {}
    for column, moves in enumerate([_MARKS, *PLACEMENTS.values()]):
        for carrier, (x, y, z) in moves.get(point, {}).items():
            joint = JOINT.get(f"{side}_{carrier}", 0)
            offsets.setdefault(joint, np.zeros((3, 1 + len(PLACEMENTS))))
            offsets[joint][:, column] = (x if side == "left" else -x, y, z)
    if point == "hip":
        offsets[0][:, 0] += hip_correction(body, side)
    return offsets


def _face_landmark(body: Body, index: int) -> Landmark | None:
    prefix = "dynamic_" if index < 17 else ""
    if f"{prefix}lmk_faces_idx" not in body.extras:
        return None
    slot = (0, index) if prefix else (index - 17,)  # row 0 is the outline seen from the front
    corners = body.faces[body.extras[f"{prefix}lmk_faces_idx"][slot]]
    shares = body.extras[f"{prefix}lmk_bary_coords"][slot]
    return Landmark(vertices={int(v): float(w) for v, w in zip(corners, shares, strict=True) if w})
