"""The horizon, drawn over a photo."""

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.geometry.rays import pixel_rays

_GRID = 49
_COLOUR = (255, 200, 0)
_FRACTION_BITS = 4


def horizon_points(camera: Camera) -> NDArray:
    """(n, 2) pixels along the horizon, from edge to edge of the image. None if it lies outside."""
    sides = [np.linspace(-0.5, side - 0.5, _GRID) for side in camera.image_size]
    pixels = np.stack(np.meshgrid(*sides), -1)
    # Going from pixels to rays, since a lens model may fold far-off directions back into the picture.
    up = camera.R[:, 1]
    height = (pixel_rays(camera, pixels.reshape(-1, 2)) @ up).reshape(_GRID, _GRID)
    crossings = []
    for at, h in ((pixels, height), (pixels.swapaxes(0, 1), height.T)):
        crossed = (h[:-1] * h[1:] <= 0) & (h[:-1] != h[1:])
        share = h[:-1][crossed] / (h[:-1] - h[1:])[crossed]
        crossings.append(at[:-1][crossed] + share[:, None] * (at[1:] - at[:-1])[crossed])
    points = np.concatenate(crossings)
    return points[np.argsort(points @ (-up[1], up[0]))]


def draw_horizon(rgb: NDArray[np.uint8], camera: Camera) -> NDArray[np.uint8]:
    """A copy of `rgb`, which may be the camera's image at any scale, with the horizon on it.

    Where the horizon is outside the picture, an arrow at the centre points towards it.
    """
    drawn = np.array(rgb, order="C")
    size = np.array(rgb.shape[1::-1])
    thickness = max(1, round(size.max() / 400))
    line = (horizon_points(camera) + 0.5) * size / camera.image_size - 0.5
    if not len(line):
        up = camera.R[:, 1]
        way = -np.copysign(1, up[2]) * up[:2] / max(np.hypot(*up[:2]), 1e-9)
        side = np.array([-way[1], way[0]])
        line = size / 2 + size.min() / 40 * np.array([-3 * way, 3 * way, way + side, 3 * way, way - side])
    points = np.rint(line * 2**_FRACTION_BITS).astype(np.int32)
    for colour, width in (((0, 0, 0), thickness + 2), (_COLOUR, thickness)):
        cv2.polylines(drawn, [points], False, colour, width, cv2.LINE_AA, _FRACTION_BITS)
    return drawn
