"""What stands behind and under rendered people. A backdrop is fixed in the world, so any camera can see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.render.floor import floor_points, stripes, world_rays
from smplifyx_cam.render.panorama import view_of_panorama

Backdrop = Callable[[Camera], NDArray]
"""Gives (3, height, width) floats from 0 to 255."""
KINDS = ("room", "street", "plain")


def draw_backdrop(
    kind: str | NDArray, held: NDArray, floor_y: float, random: np.random.Generator
) -> Backdrop:
    """One of `KINDS`, or an equirectangular RGB panorama. Walls leave room for the points `held` (n, 3)."""
    heading = random.uniform(0, 2 * np.pi)
    ground = random.uniform(110, 185) * np.array([1, 1, 1]) + random.uniform(0, 22) * np.array([1, 0, -1.2])
    if not isinstance(kind, str):
        centre = held.mean(0)
        reach_m = float(np.linalg.norm(held - centre, axis=1).max()) + 2
        return _Panorama(kind, heading, floor_y, centre, reach_m, ground)
    if kind not in KINDS:
        raise InputError(f"Unknown backdrop {kind!r}; choose one of {', '.join(KINDS)}, or give a panorama.")
    wall = random.uniform(165, 220) + random.normal(0, 7, 3) + random.uniform(0, 16) * np.array([1, 0, -1])
    if kind == "plain":
        return lambda camera: _mix(wall, ground, (world_rays(camera)[1] < 0).astype(np.float32))
    cos, sin = np.cos(heading), np.sin(heading)
    turn = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    inside = held @ turn.T
    low, high = inside.min(0) - random.uniform(1.5, 3, 3), inside.max(0) + random.uniform(1.5, 3, 3)
    low[1], high[1] = floor_y, max(floor_y + random.uniform(3.1, 3.8), inside[:, 1].max() + 0.5)
    if kind == "street":
        low[2], high[2], high[1] = low[2] - 40, high[2] + 40, high[1] + random.uniform(6, 10)
    return _Box(
        turn, low, high, kind == "street", wall, ground, random.uniform(0.5, 0.9), random.uniform(2.2, 3)
    )


@dataclass(frozen=True)
class _Panorama:
    panorama: NDArray
    heading: float
    floor_y: float
    centre: NDArray
    reach_m: float
    ground: NDArray

    def __call__(self, camera: Camera) -> NDArray:
        x, z, _ = floor_points(world_rays(camera), camera.position, self.floor_y)
        paved = (self.reach_m + 1 - np.hypot(x - float(self.centre[0]), z - float(self.centre[2]))).clip(0, 1)
        view = view_of_panorama(self.panorama, camera, self.heading).transpose(2, 0, 1)
        return _mix(view, _colour(self.ground) * _tiles(x, z, 0.6), paved)


@dataclass(frozen=True)
class _Box:
    """A room or, open to the sky, a street: straight edges along three axes, as buildings have."""

    turn: NDArray
    """From the world's axes to the box's."""
    low: NDArray
    high: NDArray
    outdoors: bool
    wall: NDArray
    ground: NDArray
    tile_m: float
    bay_m: float

    def __call__(self, camera: Camera) -> NDArray:
        rays = np.tensordot(self.turn.astype(np.float32), world_rays(camera), 1)
        eye, low, high = (_colour(a) for a in (self.turn @ camera.position, self.low, self.high))
        depths = np.abs(np.where(rays > 0, high - eye, low - eye)) / (np.abs(rays) + 1e-9)
        depth = depths.min(0)
        x, y, z = eye + depth * rays - low
        level, side = depths[1] == depth, depths[0] == depth

        walls = self._walls(np.where(side, z, x), y) * np.where(side, np.float32(0.86), np.float32(1))
        floor = _colour(self.ground) * _tiles(x, z, self.tile_m)
        if self.outdoors:
            above = _mix(np.array([214, 226, 238]), np.array([128, 170, 222]), rays[1].clip(0, 1))
        else:
            lamps = stripes(x / 2.4, 0.25) * stripes(z / 2.4, 0.25)
            above = _mix(205 * _tiles(x + 0.3, z + 0.3, 0.6)[None], np.full(3, 255), lamps)
        return np.where(level, np.where(rays[1] < 0, floor, above), walls)

    def _walls(self, along: NDArray, up: NDArray) -> NDArray:
        bay, storey = along / self.bay_m, (up - 1.8) / 3.2
        frame, glass = (
            stripes(bay, 0.5 - 2 * m / self.bay_m) * stripes(storey, 0.52 - m / 1.6) for m in (0, 0.07)
        )
        glass *= (1 - stripes(bay, 0.02)) * (1 - stripes(storey - 0.1, 0.014))
        plaster = _colour(self.wall)
        if self.outdoors:  # a colour for each house
            house = np.floor(bay / 3 + 1 / 6)
            plaster = plaster * (0.86 + 0.13 * np.sin(2.4 * house + _colour(np.array([0, 0.35, 0.6]))))
        trim = np.maximum(stripes(up / 3.2, 0.08), stripes(bay / 3 + 1 / 6, 0.02))
        pane = np.array([62, 78, 96] if self.outdoors else [176, 204, 228])
        surround = np.full(3, 236 if self.outdoors else 70)
        return _mix(_mix(plaster * (1 - 0.3 * trim), surround, frame), pane, glass)


def _tiles(x: NDArray, z: NDArray, side_m: float) -> NDArray:
    """Brightness about 1: slabs of slightly unequal tone, with dark joints."""
    x, z = x / side_m, z / side_m
    tone = 0.035 * np.sin(12.9 * np.floor(x) + 4.1 * np.floor(z) ** 2)
    return (1 + tone) * (1 - 0.4 * stripes(x, 0.03)) * (1 - 0.4 * stripes(z, 0.03))


def _colour(values: NDArray) -> NDArray:
    """A triple as (3, 1, 1); a picture as it is."""
    return np.asarray(values, np.float32).reshape(values.shape if values.ndim > 1 else (3, 1, 1))


def _mix(first: NDArray, second: NDArray, share: NDArray) -> NDArray:
    return _colour(first) + (_colour(second) - _colour(first)) * share
