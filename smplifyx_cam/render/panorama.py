"""Views cut from a level equirectangular panorama."""

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.geometry.rays import pixel_rays


def view_of_panorama(panorama: NDArray, camera: Camera, yaw: float = 0.0) -> NDArray:
    """What `camera` sees. The world's -z is the panorama's middle column, plus `yaw` radians to the right."""
    width, height = camera.image_size
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).reshape(-1, 2)
    x, y, z = (camera.R.T @ pixel_rays(camera, pixels).T).astype(np.float32).reshape(3, height, width)
    longitude, latitude = np.arctan2(x, -z) + np.float32(yaw), np.arctan2(y, np.sqrt(x * x + z * z))
    rows, columns = panorama.shape[:2]
    column = (longitude / (2 * np.pi) + 0.5) * columns - 0.5
    row = np.clip((0.5 - latitude / np.pi) * rows - 0.5, 1, rows - 2)
    return cv2.remap(panorama, column, row, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
