"""A scan-line rasteriser in NumPy: which triangle each pixel sees, how far away, and where in it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smplifyx_cam.geometry.camera import Camera

_NEAREST_M = 0.02
_FRAGMENTS_AT_ONCE = 1 << 17  # keeps the working arrays in cache


@dataclass(frozen=True)
class _Triangles:
    """Those that may cover a pixel. Per-corner arrays are (3, triangles)."""

    index: NDArray
    corners: NDArray
    x: NDArray
    y: NDArray
    nearness: NDArray
    """1 / depth, which is linear across a triangle's picture."""

    def slopes(self, values: NDArray) -> tuple[NDArray, NDArray]:
        """Per pixel along x and y, of what is linear on the screen and has these values at the corners."""
        (x1, x2), (y1, y2), (v1, v2) = (a[1:] - a[0] for a in (self.x, self.y, values))
        area = x1 * y2 - x2 * y1
        return (v1 * y2 - v2 * y1) / area, (v2 * x1 - v1 * x2) / area


@dataclass(frozen=True)
class Raster:
    """The covered pixels alone, in reading order. `image` spreads any of their values over the picture."""

    camera: Camera
    pixel: NDArray
    """(n,): row * width + column."""
    depth: NDArray
    """(n,) along the camera's axis."""
    _slot: NDArray
    _triangles: _Triangles
    _faces_per_mesh: int

    @property
    def triangle(self) -> NDArray:
        """(n,) rows of `faces`."""
        return (self._triangles.index % self._faces_per_mesh).take(self._slot)

    @property
    def mesh(self) -> NDArray:
        """(n,): which of the meshes."""
        return (self._triangles.index // self._faces_per_mesh).take(self._slot)

    @property
    def barycentrics(self) -> NDArray:
        """(n, 3) weights of the triangle's corners, correct in perspective."""
        return np.stack([self._blend(corner[:, None]) for corner in np.eye(3, dtype=np.float32)], -1)

    def interpolate(self, values: NDArray) -> NDArray:
        """One value a vertex, shaped as the vertices less their last axis, to one a pixel."""
        return self._blend(values.astype(np.float32).take(self._triangles.corners))

    def image(self, values: ArrayLike, fill: float = 0) -> NDArray:
        """(n, ...) to (height, width, ...)."""
        values = np.asarray(values)
        width, height = self.camera.image_size
        flat = np.full((height * width, *values.shape[1:]), fill, values.dtype)
        flat[self.pixel] = values
        return flat.reshape(height, width, *values.shape[1:])

    @cached_property
    def _from_first_corner(self) -> tuple[NDArray, NDArray]:
        width = int(self.camera.image_size[0])
        row = self.pixel // width
        x, y = (self.pixel - row * width).astype(np.float32), row.astype(np.float32)
        return x - self._triangles.x[0].take(self._slot), y - self._triangles.y[0].take(self._slot)

    def _blend(self, at_corners: NDArray) -> NDArray:
        over_depth = at_corners * self._triangles.nearness
        first, along_x, along_y = (
            a.take(self._slot) for a in (over_depth[0], *self._triangles.slopes(over_depth))
        )
        dx, dy = self._from_first_corner
        return (first + along_x * dx + along_y * dy) * self.depth


def rasterise(vertices: NDArray, faces: NDArray, camera: Camera, two_sided: bool = False) -> Raster:
    """World-frame (V, 3), or (meshes, V, 3) that share `faces`, through one camera.

    Fronts are counter-clockwise. Triangles should be small: a lens bends only their corners, and one that
    reaches behind the camera is left out.
    """
    width, height = map(int, camera.image_size)
    triangles = _in_view(vertices.reshape(-1, *vertices.shape[-2:]), faces, camera, two_sided)
    slot, row, first, length = _spans(triangles, width, height)
    along_x, along_y = (slope.take(slot) for slope in triangles.slopes(triangles.nearness))
    start = (
        triangles.nearness[0].take(slot)
        + along_x * (first - triangles.x[0].take(slot))
        + along_y * (row - triangles.y[0].take(slot))
    )
    start_pixel = row.astype(np.int64) * width + first.astype(np.int64)

    # Positive floats order as their bits do, so one maximum picks the nearest depth and its triangle.
    nearest = np.zeros(width * height, np.int64)
    cuts = np.searchsorted(length.cumsum(), np.arange(0, length.sum(), _FRAGMENTS_AT_ONCE), "right")
    for part in map(slice, cuts, [*cuts[1:], None]):
        span, step = _runs(length[part])
        nearness = start[part].take(span) + along_x[part].take(span) * step.astype(np.float32)
        packed = nearness.view(np.int32).astype(np.int64) << 32 | slot[part].take(span)
        np.maximum.at(nearest, start_pixel[part].take(span) + step, packed)

    pixel = np.flatnonzero(nearest > 0)
    packed = nearest.take(pixel)
    depth = 1 / (packed >> 32).astype(np.int32).view(np.float32)
    return Raster(camera, pixel, depth, packed & 0xFFFFFFFF, triangles, len(faces))


def screen_points(points_world: NDArray, camera: Camera) -> NDArray:
    """(..., 3) to (3, points): pixel x and y, and depth. x and y are NaN where the lens shows nothing."""
    points_cam = camera.R @ points_world.reshape(-1, 3).T + camera.t[:, None]
    depth = np.where(points_cam[2] > _NEAREST_M, points_cam[2], np.nan)
    if camera.dist.any() or camera.dist_model == "fisheye":
        pixels = camera.project(points_world.reshape(-1, 3)).T
        pixels[:, ~(np.hypot(*points_cam[:2]) < _fold_radius(camera) * depth)] = np.nan
    else:
        pixels = camera.K[:2] @ points_cam / depth
    return np.concatenate([pixels, points_cam[2:]], dtype=np.float32)


def _fold_radius(camera: Camera) -> float:
    """Beyond this tangent a barrel model turns back, and would bring things from outside into the picture."""
    tangent = np.tan(np.radians(np.arange(0, 89.5, 0.25)))
    along_x = (np.stack([tangent, 0 * tangent, np.ones_like(tangent)], -1) - camera.t) @ camera.R
    rising = np.diff(camera.project(along_x)[:, 0]) > 0
    return float(tangent[np.append(rising, False).argmin()])


def _in_view(meshes: NDArray, faces: NDArray, camera: Camera, two_sided: bool) -> _Triangles:
    count, per_mesh = meshes.shape[:2]
    corners = (faces.T[:, None] + per_mesh * np.arange(count)[:, None]).reshape(3, -1)
    pixel_x, pixel_y, depth = screen_points(meshes, camera)
    x, y = pixel_x.take(corners), pixel_y.take(corners)
    area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
    keep = (np.abs(area) if two_sided else -area) > 1e-7
    for along, size in zip((x, y), camera.image_size.tolist(), strict=True):
        keep &= np.ceil(along.min(0)).clip(0, size) < np.ceil(along.max(0)).clip(0, size)
    index = np.flatnonzero(keep)
    corners = corners.take(index, 1)
    return _Triangles(index, corners, x.take(index, 1), y.take(index, 1), 1 / depth.take(corners))


def _spans(triangles: _Triangles, width: int, height: int) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """For each row of pixels in each triangle: the triangle's slot, the row, the first column, the length."""
    order = triangles.y.argsort(0)
    x, y = (np.take_along_axis(along, order, 0) for along in (triangles.x, triangles.y))
    top, bottom = np.ceil(y[::2]).clip(0, height)
    slot, step = _runs((bottom - top).astype(np.int64))
    row = top.take(slot) + step.astype(np.float32)

    # Each edge is followed from its upper end, so that neighbours agree on it to the bit and leave no crack.
    upper, lower = [0, 0, 1], [2, 1, 2]
    slope = (x[lower] - x[upper]) / np.maximum(y[lower] - y[upper], np.float32(1e-12))
    from_x, from_y = x[upper], y[upper]
    short_edge = slot + len(top) * (1 + (row >= y[1].take(slot)))
    a, b = (
        np.ceil(from_x.take(edge) + slope.take(edge) * (row - from_y.take(edge))).clip(0, width)
        for edge in (slot, short_edge)
    )
    return slot, row, np.minimum(a, b), np.abs(a - b).astype(np.int64)


def _runs(lengths: NDArray) -> tuple[NDArray, NDArray]:
    """[2, 3] gives each item's run, [0, 0, 1, 1, 1], and its place in the run, [0, 1, 0, 1, 2]."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (lengths.cumsum() - lengths).take(run)
