"""Turn solved bodies into the arrays of a result."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import MAIN_JOINTS, rig_for
from smplifyx_cam.body.landmarks import landmark
from smplifyx_cam.body.model import BETAS, EXPRESSIONS, Body
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.fits import CAMERA_KEYS, FORMAT_VERSION, Fits
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import point_names, take_points
from smplifyx_cam.solver.terms import Bodies

_HEAD = ("nose", "left_eye", "right_eye", "left_ear", "right_ear")
_SHOULDERS, _HIPS = ("left_shoulder", "right_shoulder"), ("left_hip", "right_hip")
# A joint with no keypoint of its own counts as seen when any of these is. Other joints go by their own name.
_SEEN_THROUGH = {
    "pelvis": _HIPS,
    "spine1": _HIPS,
    "spine2": _HIPS,
    "spine3": _SHOULDERS,
    "neck": _SHOULDERS,
    "head": _HEAD,
    "jaw": ("face8", "face57", "face66"),
    **{
        f"{side}_{joint}": tuple(f"{side}_{point}" for point in points)
        for side in ("left", "right")
        for joint, points in {
            "collar": ("shoulder",),
            "wrist": ("wrist", "hand_root"),
            "foot": ("big_toe", "small_toe", "foot_tip"),
            "eyeball": ("eye",),
        }.items()
    },
}


@lru_cache(maxsize=32)
def points_on(body: Body, layout: str) -> tuple[str, ...]:
    """The layout's keypoints that this body has a place for."""
    return tuple(name for name in point_names(layout) if landmark(body, name))


def to_world(bodies: Bodies, R_world_frame: Tensor, frame_origin: Tensor) -> Bodies:
    root = bl.compose(R_world_frame, bodies.rotations[0])
    origin = bl.apply(R_world_frame, bodies.origin) + frame_origin
    return Bodies(torch.cat([root[None], bodies.rotations[1:]]), bodies.shape, origin)


def body_rows(
    body: Body, layout: str, world: Bodies, joints: tuple[int, ...] = MAIN_JOINTS
) -> dict[str, NDArray]:
    """The parameters, `joints` and `keypoints3d` of world-frame bodies whose `joints` were fitted."""
    device, names = world.origin.device, points_on(body, layout)
    skeleton = tuple(f"joint:{name}" for name in body.joint_names)
    rig = rig_for(body, skeleton + names, device, joints, len(world.shape) > SHAPE)
    points = bl.last_to_first(rig.pose(world.rotations, world.shape).points + world.origin).cpu().numpy()
    return parameter_map(body, device, joints).arrays(world.rotations, world.shape, world.origin) | {
        "joints": points[:, : len(skeleton)],
        "keypoints3d": take_points(points[:, len(skeleton) :], names, point_names(layout), np.nan),
    }


def observed_joints(body: Body, names: tuple[str, ...], seen: NDArray) -> NDArray:
    """(N, J) from (N, K): whether a fitted keypoint bears on each joint, or only the prior does."""
    bears = [[name in _SEEN_THROUGH.get(joint, (joint,)) for joint in body.joint_names] for name in names]
    return seen.astype(np.float32) @ np.array(bears, np.float32) > 0


def blank_fits(body: Body, layout: str, keypoints: NDArray, camera: Camera, status: NDArray) -> Fits:
    """Rows with their inputs and no body yet. `keypoints` and `camera` may have a views axis after the rows."""
    count, per_view, joints = len(status), camera.shape, len(body.parents)

    def unknown(*shape: int) -> NDArray:
        return np.full((count, *shape), np.nan, np.float32)

    arrays: Mapping[str, NDArray | str | int] = {
        "format_version": FORMAT_VERSION,
        "layout": layout,
        "input_root": "",
        "body_model": body.name,
        "body_gender": body.gender,
        "body_sha256": body.sha256,
        "image": np.full(per_view, ""),
        "frame": np.zeros(per_view, np.int64),
        "time_s": np.zeros(count),
        "person_id": np.arange(count, dtype=np.int64),
        "bbox": boxes_around(keypoints),
        "status": status,
        "quality": np.zeros(count, np.float32),
        "expected_error_m": unknown(),
        **body.split_pose(unknown(joints, 3)),
        "betas": unknown(BETAS),
        **({"expression": unknown(EXPRESSIONS)} if body.family == "smplx" else {}),
        "transl": unknown(3),
        "placement": unknown(SHAPE - BETAS),
        **{key: np.array(getattr(camera, key)) for key in CAMERA_KEYS},
        "camera_source": np.full(per_view, "given"),
        "camera_sigma_deg": np.zeros((*per_view, 3), np.float32),
        "start_source": np.full(count, "network", "U16"),
        "scale_source": np.full(count, "prior"),
        "joints": unknown(joints, 3),
        "observed": np.zeros((count, joints), bool),
        "keypoints2d": keypoints,
        "keypoints3d": unknown(keypoints.shape[-2], 3),
        "floor_y": unknown(),
    }
    return Fits(arrays, body)
