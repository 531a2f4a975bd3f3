"""Lines of sight from placed cameras: where they meet, and which views have left and right the wrong way round."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.layouts import LIMB_POINTS, mirrored, point_names, take_points

RAY_POINTS = (*LIMB_POINTS, "nose")
TWINS = mirrored(RAY_POINTS)
_LEG_WORDS = ("hip", "knee", "ankle", "toe", "heel", "foot")
_HALVES = ((True, True), (True, False), (False, True))
_SIGMA_M = 0.025
_SWAP_ENERGY, _FACING_ENERGY = 12.0, 2.0
_VIEWS_FOR_PAIRS = range(4, 7)


def _of_legs(names: tuple[str, ...]) -> NDArray:
    return np.array([any(word in name for word in _LEG_WORDS) for name in names])


def unit(vectors: NDArray) -> NDArray:
    """Zero where a vector is unknown."""
    return np.nan_to_num(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12))


def world_rays(keypoints: NDArray, layout: str, camera: Camera) -> NDArray:
    """(..., K, 3) under one camera to (..., 13, 4): the RAY_POINTS' unit directions, then their confidence."""
    points = take_points(keypoints, point_names(layout), RAY_POINTS)
    rays = camera.rays(points[..., :2].reshape(-1, 2)).reshape(points.shape) @ camera.R
    return np.concatenate([unit(rays), points[..., 2:] * np.isfinite(rays[..., :1])], -1)


@dataclass(frozen=True)
class Rays:
    rays: NDArray
    """(V, P, 13, 4), as `world_rays` gives them."""
    eyes: NDArray
    """(V, 3)."""

    @classmethod
    def of(cls, keypoints: NDArray, layout: str, camera: Camera) -> Rays:
        rays = [world_rays(points, layout, camera[view]) for view, points in enumerate(keypoints)]
        return cls(np.stack(rays), camera.position)

    def meet(self) -> tuple[NDArray, NDArray]:
        """The nearest points (P, 13, 3), NaN with fewer than two rays; and their summed squared misses."""
        along, weight = self.rays[..., :3], self.rays[..., 3] ** 2
        across = (np.eye(3) - along[..., None] * along[..., None, :]) * weight[..., None, None]
        pull = across @ self.eyes[:, None, None, :, None]
        points = np.linalg.solve(across.sum(0) + 1e-9 * np.eye(3), pull.sum(0))
        offset = points - self.eyes[:, None, None, :, None]
        squared = (offset * (across @ offset)).sum((0, -2, -1))
        return np.where((weight > 0).sum(0)[..., None] > 1, points[..., 0], np.nan), squared

    def energy(self) -> NDArray:
        """(P,). Between two views that disagree the misses tie, so a body should also face where its nose is."""
        points, squared = self.meet()
        left_shoulder, right_shoulder, left_hip, right_hip, nose = points[:, [0, 1, 6, 7, 12]].swapaxes(0, 1)
        neck, shoulders, hips = (
            (left_shoulder + right_shoulder) / 2,
            unit(left_shoulder - right_shoulder),
            unit(left_hip - right_hip),
        )
        left = unit(np.cross(neck - (left_hip + right_hip) / 2, nose - neck))
        facing = (shoulders * hips + left * (shoulders + hips)).sum(1)
        return 6 * np.log1p(squared / (4 * _SIGMA_M**2)).sum(1) - _FACING_ENERGY * facing


def _exchanged(points: NDArray, names: tuple[str, ...], half: tuple[bool, bool]) -> NDArray:
    """Points (..., K, n) with left and right exchanged above the waist, below it, or both."""
    return np.where(
        np.where(_of_legs(names), half[1], half[0])[:, None], points[..., mirrored(names), :], points
    )


def repair_swaps(keypoints: NDArray, layout: str, camera: Camera) -> tuple[NDArray, NDArray]:
    """Keypoints (V, P, K, 3) with left and right exchanged where the rays then meet far better.

    Also gives which sightings (V, P) were changed.
    """
    given, keypoints, seen = keypoints, keypoints.copy(), Rays.of(keypoints, layout, camera)
    # A point whose twin is unseen would gain by leaving the other views' company.
    seen.rays[..., 3] *= seen.rays[..., TWINS, 3] > 0

    def improve(poses: NDArray, groups: list[list[int]], margin: float) -> NDArray:
        """Make the best exchange in any one group of views. Gives the poses that gained by it."""
        rays, moves, energies = seen.rays[:, poses], list(product(groups, _HALVES)), []
        for group, half in moves:
            trial = rays.copy()
            trial[group] = _exchanged(rays[group], RAY_POINTS, half)
            energies.append(Rays(trial, seen.eyes).energy())
        better = np.min(energies, 0) < Rays(rays, seen.eyes).energy() - margin
        for pose, move in zip(poses[better], np.argmin(energies, 0)[better], strict=True):
            group, half = moves[move]
            for points, names in ((keypoints, point_names(layout)), (seen.rays, RAY_POINTS)):
                points[group, pose] = _exchanged(points[group, pose], names, half)
        return poses[better]

    poses, views = np.arange(keypoints.shape[1]), list(range(len(keypoints)))
    for done in views:
        poses = poses[Rays(seen.rays[:, poses], seen.eyes).meet()[1].max(1, initial=0) > (3 * _SIGMA_M) ** 2]
        # Two views against two gain nothing by one exchange. Pairs are tried only where one has been needed.
        pairs = combinations(views, 2) if done and len(views) in _VIEWS_FOR_PAIRS else ()
        if len(poses):
            poses = improve(poses, [*([view] for view in views), *map(list, pairs)], _SWAP_ENERGY)
    # Where the views were split evenly, the wrong half may have won.
    changed = (keypoints != given).any((2, 3)).sum(0)
    if (split := (changed > 0) & (2 * changed >= given.any((2, 3)).sum(0))).any():
        improve(np.flatnonzero(split), [views], _FACING_ENERGY)
    return keypoints, (keypoints != given).any((2, 3))
