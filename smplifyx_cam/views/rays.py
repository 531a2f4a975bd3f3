"""Lines of sight from placed cameras: where they meet, and which views have left and right the wrong way round."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.layouts import LIMB_POINTS, mirrored, point_names, take_points

RAY_POINTS = (*LIMB_POINTS, "nose")
TWINS = mirrored(RAY_POINTS)
_LEG_WORDS = ("hip", "knee", "ankle", "toe", "heel", "foot")
_SIGMA_M = 0.025
_SWAP_ENERGY, _FACING_ENERGY = 12.0, 2.0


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


def repair_swaps(keypoints: NDArray, layout: str, camera: Camera) -> tuple[NDArray, NDArray]:
    """Keypoints (V, P, K, 3) with left and right exchanged, above the waist, below it or both, where the rays
    then meet far better. Also gives which sightings (V, P) were changed."""
    names, given, keypoints = point_names(layout), keypoints, keypoints.copy()
    seen = Rays.of(keypoints, layout, camera)
    # A point whose twin is unseen would gain by leaving the other views' company.
    seen.rays[..., 3] *= seen.rays[..., TWINS, 3] > 0
    halves = [
        (view, upper, lower) for view in range(len(keypoints)) for upper, lower in ((1, 1), (1, 0), (0, 1))
    ]
    poses = np.arange(keypoints.shape[1])
    for _ in range(len(keypoints) // 2):
        poses = poses[Rays(seen.rays[:, poses], seen.eyes).meet()[1].max(1, initial=0) > (3 * _SIGMA_M) ** 2]
        rays, energies = seen.rays[:, poses], []
        for view, upper, lower in halves:
            trial = rays.copy()
            trial[view] = np.where(
                np.where(_of_legs(RAY_POINTS), lower, upper)[:, None], rays[view][:, TWINS], rays[view]
            )
            energies.append(Rays(trial, seen.eyes).energy())
        better = np.min(energies, 0) < Rays(rays, seen.eyes).energy() - _SWAP_ENERGY
        poses, best = poses[better], np.argmin(energies, 0)[better]
        for pose, (view, upper, lower) in zip(poses, np.array(halves)[best], strict=True):
            for points, of in ((keypoints[view, pose], names), (seen.rays[view, pose], RAY_POINTS)):
                points[:] = np.where(
                    np.where(_of_legs(of), lower, upper)[:, None], points[mirrored(of)], points
                )
    # Where the views were split evenly, the wrong half may have won.
    changed = (keypoints != given).any((2, 3)).sum(0)
    split = np.flatnonzero((changed > 0) & (2 * changed >= given.any((2, 3)).sum(0)))
    own, twins = (
        Rays(seen.rays[:, split][:, :, order], seen.eyes).energy() for order in (slice(None), TWINS)
    )
    wrong = split[twins < own - _FACING_ENERGY]
    keypoints[:, wrong] = keypoints[:, wrong][:, :, mirrored(names)]
    return keypoints, (keypoints != given).any((2, 3))
