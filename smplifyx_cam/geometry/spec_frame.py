"""SPEC's conventions: a y-down world without yaw, SPIN's 24 keypoints, and boxes as a centre and a scale."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.geometry.camera import Camera, angles_from_up, rotation_from_angles

BOX_UNIT_PX, BOX_MARGIN = 200.0, 1.2
"""A crop's side is 200 times its `scale`, and 1.2 times the longer side of the person's box."""
Y_FLIP = np.diag([1.0, -1, -1])
"""Between our y-up world and SPEC's y-down one, either way."""
SPIN24 = (
    *("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle"),
    *("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist"),
    *("neck", "head_top", "mid_hip", "thorax", "spine", "jaw", "head"),
    *("nose", "left_eye", "right_eye", "left_ear", "right_ear"),
)


def without_yaw(R: NDArray) -> NDArray:
    """The world-to-camera rotations with the same pitch and roll, looking along -z of a y-up world."""
    return rotation_from_angles(*angles_from_up(R[..., 1]))


def spec_rotation(camera: Camera) -> NDArray:
    """`cam_rotmat`: Rx(pitch) Rz(roll)."""
    return without_yaw(camera.R) @ Y_FLIP


def with_root_turned(pose: NDArray, rotation: NDArray) -> NDArray:
    """Axis-angle poses (N, 3 J), with each root turned by (N, 3, 3)."""
    root = Rotation.from_matrix(rotation) * Rotation.from_rotvec(pose[:, :3].astype(float))
    return np.concatenate([root.as_rotvec(), pose[:, 3:]], 1).astype(np.float32)


def boxes_to_crops(boxes: NDArray) -> tuple[NDArray, NDArray]:
    """x, y, width, height to `center` and `scale`."""
    return boxes[:, :2] + boxes[:, 2:] / 2, BOX_MARGIN * boxes[:, 2:].max(1) / BOX_UNIT_PX


def crops_to_boxes(centre: NDArray, scale: NDArray) -> NDArray:
    side = np.repeat(BOX_UNIT_PX * scale[:, None] / BOX_MARGIN, 2, 1)
    return np.concatenate([centre - side / 2, side], 1).astype(np.float32)
