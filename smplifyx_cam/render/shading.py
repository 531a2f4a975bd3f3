"""Bodies in smooth, plain colours, painted over a picture."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.render.framing import window
from smplifyx_cam.render.raster import Raster, rasterise, screen_points

PALETTE = np.array(
    [
        *((126, 178, 236), (244, 170, 110), (134, 208, 160), (232, 142, 170), (180, 156, 232)),
        *((236, 212, 112), (110, 208, 214), (226, 128, 112), (184, 210, 116), (138, 150, 230)),
    ],
    np.uint8,
)
_KEY_LIGHT_CAM = np.array([-0.42, -0.62, -0.66])
_SUPERSAMPLED_PIXELS = 350_000
"""Up to this area, each pixel is sampled four times. Larger bodies' edges are only softened."""


def person_colours(person_id: NDArray) -> NDArray:
    """(N, 3). A person keeps a colour from frame to frame, unless it is taken by someone in the same one."""
    slots: list[int] = []
    for wanted in person_id.tolist():
        choices = [(wanted + shift) % len(PALETTE) for shift in range(len(PALETTE))]
        slots.append(next((slot for slot in choices if slot not in slots), choices[0]))
    return PALETTE[slots]


def vertex_normals(vertices: NDArray, faces: NDArray) -> NDArray:
    """(V, 3) unit normals, weighted by area."""
    corners = np.ascontiguousarray(faces.T, np.intp)
    first, second, third = (vertices.T.take(corner, 1) for corner in corners)
    (ax, ay, az), (bx, by, bz) = second - first, third - first
    across = (ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)
    sums = np.stack([np.bincount(corners.ravel(), np.tile(along, 3), len(vertices)) for along in across])
    return (sums / np.sqrt((sums * sums).sum(0) + 1e-30)).astype(np.float32).T


def paint(
    rgb: NDArray, vertices: NDArray, faces: NDArray, camera: Camera, shade: Callable[[Raster], NDArray]
) -> Raster | None:
    """Draw meshes (N, V, 3) onto `rgb` in place, with smooth edges. `shade` gives opaque RGBA bytes (n, 4).

    Returns what was drawn, if anything: a raster of the part of the picture that holds the meshes.
    """
    points = screen_points(vertices, camera)[:2].reshape(2, len(vertices), -1)
    low, high = (
        np.nan_to_num(extreme.reduce(points, 2) + margin).clip(0, camera.image_size[:, None])
        for extreme, margin in ((np.fmin, -2), (np.fmax, 3))
    )
    (left, top), (right, bottom) = low.min(1).astype(int), high.max(1).astype(int)
    if right <= left or bottom <= top:
        return None
    size = np.array([right - left, bottom - top])
    samples = 2 if size.prod() < _SUPERSAMPLED_PIXELS else 1
    raster = rasterise(vertices, faces, window(camera, (left, top, *size), samples * size))
    if not len(raster.pixel):
        return None
    layer: NDArray = raster.image(shade(raster).view(np.uint32)[:, 0])[..., None].view(np.uint8)
    if samples > 1:
        layer = cv2.resize(layer, size.tolist(), interpolation=cv2.INTER_AREA)
    else:
        layer = cv2.GaussianBlur(layer, (3, 3), 0.55)
    behind = rgb[top:bottom, left:right]
    clear = cv2.cvtColor(255 - cv2.extractChannel(layer, 3), cv2.COLOR_GRAY2RGB)
    behind[:] = cv2.add(cv2.multiply(behind, clear, scale=1 / 255), cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB))
    return raster


def studio_shading(normals: NDArray, colours: NDArray, camera: Camera) -> Callable[[Raster], NDArray]:
    """A colour for each mesh, under lights that follow the camera."""
    lights = (camera.R.T @ np.stack([_KEY_LIGHT_CAM, (0, 0, -1)], 1)).astype(np.float32)
    key, facing = np.moveaxis(normals @ lights, -1, 0)
    light = 0.2 + 0.5 * (0.5 + 0.5 * key) ** 2 + 0.22 * facing.clip(0) + 0.08 * key.clip(0) ** 8

    def shade(raster: Raster) -> NDArray:
        level = raster.interpolate(255 * light).clip(0, 255).astype(np.intp)
        return _ramps(colours).take(raster.mesh * 256 + level)[:, None].view(np.uint8)

    return shade


def opaque(colours: NDArray) -> NDArray:
    """(..., 3) from 0 to 255 to RGBA bytes."""
    rgba = np.full((*colours.shape[:-1], 4), 255, np.uint8)
    rgba[..., :3] = colours.clip(0, 255)
    return rgba


def _ramps(colours: NDArray) -> NDArray:
    """(N, 256) RGBA, packed in 32 bits: each colour from dark, through itself, to a highlight."""
    light = np.linspace(0, 1, 256)[:, None]
    return opaque(colours[:, None] * (light / 0.85) ** 0.8 + 260 * (light - 0.85).clip(0)).view(np.uint32)
