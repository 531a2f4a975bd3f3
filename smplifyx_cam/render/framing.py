"""Cameras for a part of a picture, a smaller copy of it, or a look from elsewhere."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry.camera import Camera, rotation_from_angles


def window(camera: Camera, box: ArrayLike, size: ArrayLike) -> Camera:
    """The camera of the picture made by cutting out `box` (x, y, width, height) and resizing it to `size`."""
    box, size = np.asarray(box, float), np.asarray(size, np.int64)
    scale = size / box[2:]
    change = np.diag([*scale, 1.0])
    change[:2, 2] = scale * (0.5 - box[:2]) - 0.5
    return replace(camera, K=change @ camera.K, image_size=size)


def camera_for(camera: Camera, rgb: NDArray, name: str = "the picture") -> Camera:
    """The camera of a picture that may be a resized copy of the camera's own."""
    size, (width, height) = np.array(rgb.shape[1::-1]), camera.image_size
    if abs(size[0] * height - size[1] * width) > max(width, *size) + max(height, *size):
        raise InputError(f"The size of {name} is {size[0]}x{size[1]}, but its fits are for {width}x{height}.")
    return window(camera, (0, 0, width, height), size)


def shrunk(rgb: NDArray, longest_side: int) -> NDArray:
    """The picture itself if it is small enough."""
    scale = longest_side / max(rgb.shape[:2])
    if scale >= 1:
        return rgb
    size = [max(1, round(side * scale)) for side in rgb.shape[1::-1]]
    while min(rgb.shape[1] / size[0], rgb.shape[0] / size[1]) >= 2:  # exact halving has a quick path
        rgb = cv2.resize(rgb, (rgb.shape[1] // 2, rgb.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(rgb, size, interpolation=cv2.INTER_LINEAR)


def looking_at(points: NDArray, heading: float, pitch: float, size: tuple[int, int]) -> Camera:
    """A camera that just holds the points (n, 3). Heading 0 looks along -z, and a positive one turns left."""
    cos, sin = np.cos(heading), np.sin(heading)
    R = rotation_from_angles(pitch, 0.0) @ np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    camera = Camera.from_angles(*size, vfov_deg=np.degrees(2 * np.arctan(0.36 * size[1] / max(size))))
    turned = points @ R.T
    middle = (turned.min(0) + turned.max(0)) / 2
    turned -= middle
    reach = 0.42 * np.array(size) / camera.K[0, 0]
    distance = ((np.abs(turned[:, :2]) / reach).max(1) - turned[:, 2]).max()
    return replace(camera, R=R, t=np.array([0, 0, distance]) - middle)


def gl_pose(camera: Camera) -> NDArray:
    """(..., 4, 4) camera to world, for the camera of OpenGL, glTF and Blender: y up, looking along -z."""
    pose = np.tile(np.eye(4), (*camera.shape, 1, 1))
    pose[..., :3, :3], pose[..., :3, 3] = camera.R.mT * (1, -1, -1), camera.position
    return pose
