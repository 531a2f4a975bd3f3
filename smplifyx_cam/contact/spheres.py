"""A body as some 200 spheres that fill it: a test for collisions that is cheap enough for everybody."""

from __future__ import annotations

import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.contact.gaps import Gaps, skeleton_of
from smplifyx_cam.contact.surface import (
    Surface,
    at_rest,
    carried_weights,
    meshes_of,
    one_per_cell,
    surface_of,
)
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.resources import models_home
from smplifyx_cam.solver.terms import Bodies

# A sphere may stand out of the skin by the first, and all skin is within the second of some sphere.
_PROUD_M, _COVERED_M = 0.004, 0.010
_SAME_FLESH_M = 0.08
_CACHE_VERSION = 2
_NEVER_M, _GRAZE_M = 10.0, 0.016
_IN_CACHE, _ON_A_GPU = 4, 4096
"""How many people's tables of all pairs are held at once."""


def _fill(points: NDArray, normals: NDArray) -> list[tuple[NDArray, float, NDArray]]:
    """Centre, radius and the points of the skin that it stands for, for each of a few inscribed spheres."""
    seeds = one_per_cell(points, 0.018)
    lengths = np.square(points).sum(1)

    def squared_from(centres: NDArray) -> NDArray:
        return (np.square(centres).sum(1)[:, None] + lengths - 2 * centres @ points.T).clip(0)

    # The largest sphere that touches the skin at each seed, and that no other point cuts too far into.
    behind = (points[seeds] * normals[seeds]).sum(1)[:, None] - normals[seeds] @ points.T - _PROUD_M
    radii = ((squared_from(points[seeds]) - _PROUD_M**2).clip(1e-6) / (2 * behind.clip(1e-9))).min(1)
    seeds, radii = seeds[radii < 0.2], radii[radii < 0.2]
    centres = points[seeds] - (radii[:, None] * normals[seeds])
    outside = np.sqrt(squared_from(centres)) - radii[:, None]
    covers, left, spheres = outside < _COVERED_M, outside.min(0) < _COVERED_M, []
    distance = np.full(len(points), np.inf)
    while left.any():
        able = np.flatnonzero(covers[:, np.where(left, distance, -np.inf).argmax()])
        best = able[(covers[able] & left).sum(1).argmax()]
        spheres.append((centres[best], radii[best], np.flatnonzero(covers[best])))
        left, distance = left & ~covers[best], np.minimum(distance, outside[best])
    return spheres


def fit_spheres(body: Body) -> dict[str, NDArray]:
    """In the canonical rest pose: centres and radii (N, 4, 1 + betas), weights (N, 22), and pairs (N, N).

    The pairs are those that can collide, each in the row of its smaller sphere.
    """
    surface, random = surface_of(body), np.random.default_rng(0)
    meshes = meshes_of(body, at_rest(torch.eye(SHAPE, 1 + BETAS, device="cpu").roll(1, 1).triu(1)))
    ids = np.flatnonzero(surface.skin)[one_per_cell(meshes[0, surface.skin], 0.014)]
    points, by_beta = meshes[0, ids], meshes[1:, ids] - meshes[0, ids]
    normals = surface.area_normals(meshes[0])[ids]
    basis, weights, samples = [], [], []
    for centre, radius, own in _fill(points, normals / np.linalg.norm(normals, axis=1, keepdims=True)):
        # The sphere moves with its skin, and then grows and shifts so that the skin stays on it.
        outward = (points[own] - centre) / np.linalg.norm(points[own] - centre, axis=1, keepdims=True)
        shift = by_beta[:, own].mean(1).T
        design = np.c_[outward, np.ones(len(own))]
        left = (by_beta[:, own] * outward).sum(-1).T - outward @ shift
        change = np.linalg.solve(design.T @ design + 0.01 * len(own) * np.eye(4), design.T @ left)
        change[:3] += shift
        basis.append(np.c_[[*centre, radius], change])
        weights.append(carried_weights(body, MAIN_JOINTS, ids[own]).mean(0))
        samples.append(ids[random.choice(own, 5)])
    pairs = _can_collide(surface, np.array(basis)[..., 0], np.array(samples))
    return {"basis": np.array(basis), "weights": np.array(weights), "pairs": pairs}


def _can_collide(surface: Surface, spheres: NDArray, skin: NDArray) -> NDArray:
    """From each sphere's centre and radius (N, 4), and a few of the vertices that it stands for."""
    centres, radii, part = spheres[:, :3], spheres[:, 3], surface.part[skin]
    pairs = radii[:, None] < radii
    # A deep sphere's skin may lie far round the body from a neighbour's in the same flesh.
    one_side = centres[:, :1] * centres[:, 0] > 0
    in_trunk = (part == 0).any(1)
    gap_m = np.linalg.norm(centres[:, None] - centres, axis=2) - radii[:, None] - radii
    pairs &= (gap_m > _SAME_FLESH_M) | ~(one_side | in_trunk | in_trunk[:, None])
    for row, own in zip(pairs, skin, strict=True):
        row[row] = surface.can_collide(own[:, None, None], skin[row]).mean((0, 2)) > 0.7
    return pairs


def _cached_spheres(body: Body) -> dict[str, NDArray]:
    path = models_home() / "cache" / f"spheres{_CACHE_VERSION}-{body.sha256[:16]}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as archive:
        return dict(archive)
    arrays = fit_spheres(body)
    with suppress(OSError), atomic_write(path) as file:  # a read-only home only costs the time
        np.savez(file, allow_pickle=False, **arrays)
    return arrays


@dataclass(frozen=True)
class Overlaps:
    """Each person's R most crowded spheres, each with its deepest partner, in the root's frame."""

    depth_m: Tensor
    """(R, B), the deepest first; negative where the spheres are apart."""
    centres: Tensor
    """(R, 2, 3, B)."""
    spheres: Tensor
    """(R, 2, B)."""
    frames: Tensor
    joints: Tensor


class Spheres:
    def __init__(self, body: Body, device: torch.device) -> None:
        arrays = _cached_spheres(body)
        self.basis, self.weights, self.barred = (
            torch.tensor(array, dtype=torch.float32, device=device)
            for array in (arrays["basis"], arrays["weights"], _NEVER_M * ~arrays["pairs"])
        )
        self.skeleton = skeleton_of(body, device, MAIN_JOINTS)

    def overlaps(self, bodies: Bodies, rows: int) -> Overlaps:
        frames, joints = self.skeleton.frames(bodies.rotations), self.skeleton.positions(bodies)
        shifts = joints - bl.apply(frames, self.skeleton.rest_positions(bodies.shape[:BETAS]))
        moves = torch.tensordot(self.weights, torch.cat([frames, shifts[:, :, None]], 2), 1)
        rest = self.basis[..., :1] + self.basis[..., 1:] @ bodies.shape[:BETAS]
        centres, radii = bl.apply(moves[:, :, :3], rest[:, :3]) + moves[:, :, 3], rest[:, 3]

        spheres = bl.last_to_first(torch.cat([centres, radii[:, None]], 1))
        own = self._crowding(spheres).topk(rows, largest=False).indices
        chosen = spheres.take_along_dim(own[..., None], 1)
        gaps = torch.cdist(chosen[..., :3], spheres[..., :3]).sub_(spheres[:, None, :, 3])
        gaps, partners = gaps.add_(self.barred[own]).min(2)
        depth_m, order = (chosen[..., 3] - gaps).T.sort(0, descending=True)
        pairs = torch.stack([own.T.gather(0, order), partners.T.gather(0, order)], 1)
        ends = centres.gather(0, pairs.flatten(0, 1)[:, None].expand(-1, 3, -1)).unflatten(0, (rows, 2))
        return Overlaps(depth_m, ends, pairs, frames, joints)

    def _crowding(self, spheres: Tensor) -> Tensor:
        """From spheres (B, N, 4) to (B, N): about each one's least gap, and negative only past `_GRAZE_M`.

        A squared distance less a squared sum of radii is one matrix product, and needs no square root.
        """
        centres, radii = spheres[..., :3], spheres[..., 3:] - _GRAZE_M / 2
        power, one = centres.square().sum(2, keepdim=True) - radii.square(), torch.ones_like(radii)
        left = torch.cat([-2 * centres, -2 * radii, power, one], 2)
        right = (
            torch.cat([centres, radii, one, power], 2) / spheres[..., 3:].clamp_min(0.005)
        ).mT.contiguous()
        block = _IN_CACHE if spheres.is_cpu else _ON_A_GPU
        blocks = zip(left.split(block), right.split(block), strict=True)
        return torch.cat([torch.baddbmm(self.barred, *block).amin(2) for block in blocks])

    def term(self, found: Overlaps, allowed_m: float, sigma_m: float) -> Gaps:
        """Pushes each pair apart, along the line between their centres, until they overlap by `allowed_m`."""
        between = found.centres[:, 0] - found.centres[:, 1]
        distance = bl.norm(between)
        weights = self.weights[found.spheres].transpose(-1, -2)
        table = Gaps.tabulate(self.skeleton, found.frames, found.joints, found.centres, weights)
        slack_m, no_pull = distance[:, 0] + found.depth_m - allowed_m, torch.zeros_like(found.depth_m)
        return Gaps(
            self.skeleton, table, between / distance, slack_m, no_pull + 1 / sigma_m, no_pull, no_pull
        )


@lru_cache(maxsize=8)
def spheres_of(body: Body, device: torch.device) -> Spheres:
    return Spheres(body, device)
