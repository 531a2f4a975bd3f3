"""A level floor: where pixels meet it, its checks, and the shadows that bodies cast on it."""

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.geometry.rays import pixel_rays

_FAR_M = 1e4
_SHADOW_CELL_M, _SHADOW_CELLS = 0.025, 640
_SKY, _FLOOR, _CHECK_CONTRAST, _CHECK_M = 246, 212, 15, 0.5


def floor_height(floor_y: NDArray, vertices: NDArray) -> float:
    """The fits' floor or, where no feet were seen, just under the lowest vertex."""
    known = floor_y[np.isfinite(floor_y)]
    return float(np.median(known) if len(known) else vertices[..., 1].min() - 0.002)


def floor_quad(under: NDArray, floor_y: float) -> tuple[NDArray, NDArray]:
    """Vertices and faces of a floor that reaches two metres beyond the points (n, 3)."""
    (left, _, back), (right, _, front) = under.min(0) - 2, under.max(0) + 2
    corners = [(x, floor_y, z) for x, z in ((left, back), (left, front), (right, front), (right, back))]
    return np.array(corners, np.float32), np.array([[0, 1, 2], [0, 2, 3]])


def world_rays(camera: Camera) -> NDArray:
    """(3, height, width): each pixel's direction in the world, of length one along the camera's axis."""
    width, height = camera.image_size
    if camera.dist.any() or camera.dist_model == "fisheye":
        pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).reshape(-1, 2)
        return (camera.R.T @ pixel_rays(camera, pixels).T).astype(np.float32).reshape(3, height, width)
    per_x, per_y, first = (camera.R.T @ np.linalg.inv(camera.K)).T.astype(np.float32)[..., None, None]
    return per_x * np.arange(width, dtype=np.float32) + (
        per_y * np.arange(height, dtype=np.float32)[:, None] + first
    )


def floor_points(rays: NDArray, position: NDArray, floor_y: float) -> tuple[NDArray, NDArray, NDArray]:
    """World x and z where the rays meet the floor, and the depth there; very far for those that miss it."""
    x, y, z = position.tolist()
    depth = 1 / np.maximum(rays[1] / np.float32(min(floor_y - y, -1e-6)), np.float32(1 / _FAR_M))
    return x + depth * rays[0], z + depth * rays[2], depth


def stripes(along: NDArray, duty: float = 0.5) -> NDArray:
    """1 within `duty / 2` of whole numbers and 0 elsewhere, averaged over each pixel so that it does not alias."""
    per_x, per_y = (np.abs(cv2.Sobel(along, -1, *axis, ksize=1, scale=0.5)) for axis in ((1, 0), (0, 1)))
    blur = per_x + per_y + 1e-6
    sharp = ((duty / 2 - np.abs(along - np.rint(along))) / blur + 0.5).clip(0, np.minimum(duty / blur, 1))
    return sharp + (duty - sharp) * (3 * blur - 0.5).clip(0, 1)


def shadows(vertices: NDArray, floor_y: float, to_light: NDArray, x: NDArray, z: NDArray) -> NDArray:
    """How much light, 0 to 1, the bodies take from those floor points: a cast shadow, and more by the feet."""
    px, py, pz = vertices.reshape(-1, 3).T
    above = (py - floor_y).clip(0)
    low = np.flatnonzero(above < 0.08)
    cast = np.stack([px - above * (to_light[0] / to_light[1]), pz - above * (to_light[2] / to_light[1])])
    corner = cast.min(1) - 0.5
    extent = cast.max(1) + 0.5 - corner
    cell = max(_SHADOW_CELL_M, float(extent.max()) / _SHADOW_CELLS)
    dark = np.zeros(np.ceil(extent[::-1] / cell).astype(int) + 1, np.float32)
    # A mesh's vertices are dense enough to stand for its surface, once the gaps are closed.
    for points, strength, blur_m in ((cast, 0.3, 0.035), (np.stack([px[low], pz[low]]), 0.4, 0.045)):
        column, row = np.rint((points - corner[:, None]) / cell).astype(np.intp)
        marks = np.zeros_like(dark)
        marks[row.clip(0, len(dark) - 1), column.clip(0, dark.shape[1] - 1)] = strength
        marks = cv2.morphologyEx(marks, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
        dark += cv2.GaussianBlur(marks, (0, 0), blur_m / cell)
    return cv2.remap(dark, (x - float(corner[0])) / cell, (z - float(corner[1])) / cell, cv2.INTER_LINEAR)


def checkered_floor(camera: Camera, floor_y: float, vertices: NDArray) -> NDArray:
    """Half-metre checks that fade into a plain sky, with the shadows of `vertices` (N, V, 3)."""
    x, z, depth = floor_points(world_rays(camera), camera.position, floor_y)
    across, along = (2 * stripes(axis / (2 * _CHECK_M)) - 1 for axis in (x, z))
    grey, clear_m = _FLOOR + _CHECK_CONTRAST * across * along, 4.0
    if len(vertices):
        grey *= 1 - shadows(vertices, floor_y, camera.R[0] * -0.45 - camera.R[2] * 0.4 + (0, 1, 0), x, z)
        clear_m = float(camera.to_camera_frame(vertices[:, 0])[:, 2].max())
    haze = (1 - 1.4 * clear_m / depth).clip(0, 1)
    grey += (_SKY - grey) * haze
    return cv2.merge([cv2.convertScaleAbs(grey, beta=tint) for tint in (-2, 0, 3)])
