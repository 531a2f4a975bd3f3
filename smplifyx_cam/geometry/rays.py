"""Pixels to rays, for code that must start quickly."""

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import Camera


def pixel_rays(camera: Camera, pixels: NDArray) -> NDArray:
    """`Camera.rays` for one camera and (n, 2) pixels, without the import of torch where it is a pinhole."""
    if camera.dist.any() or camera.dist_model == "fisheye":
        return camera.rays(pixels)
    K_inverse = np.linalg.inv(camera.K)
    return pixels @ K_inverse[:, :2].T + K_inverse[:, 2]
