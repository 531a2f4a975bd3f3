"""Where one posed mesh comes near to itself, or passes into itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from smplifyx_cam.contact.surface import Surface

# The nearest vertex's normal tells inside from outside only close to the skin; further in, winding confirms it.
_SHALLOW_M, _LEAST_WINDING = 0.012, 0.45


@dataclass(frozen=True)
class Pairs:
    """Vertices, each with the nearest vertex of another part."""

    ends: NDArray
    """(N, 2) vertex ids."""
    gap_m: NDArray
    """(N,): from the first to the skin at the second; negative inside."""
    direction: NDArray
    """(N, 3): the way in which the first must move to widen the gap."""

    def __getitem__(self, rows: NDArray | slice | list[int]) -> Pairs:
        return Pairs(self.ends[rows], self.gap_m[rows], self.direction[rows])

    def __len__(self) -> int:
        return len(self.gap_m)

    @classmethod
    def concatenate(cls, parts: list[Pairs]) -> Pairs:
        empty = cls(np.empty((0, 2), np.int64), np.empty(0), np.empty((0, 3)))
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in (empty, *parts)), strict=True)))


class PosedSurface:
    def __init__(self, surface: Surface, vertices: NDArray) -> None:
        self.surface, self.vertices = surface, vertices
        self._area_normals = surface.area_normals(vertices)
        area = np.linalg.norm(self._area_normals, axis=1).clip(1e-12)
        self.normals, self._cell_m = self._area_normals / area[:, None], np.sqrt(area)

    def nearest(self, sources: NDArray, targets: NDArray, within_m: float = np.inf) -> Pairs:
        """Each target stands for a small disc of skin round it, so gaps do not depend on the mesh's fineness."""
        tree = KDTree(self.vertices[targets], balanced_tree=False)
        distance, slot = tree.query(self.vertices[sources], distance_upper_bound=within_m)
        sources, found = sources[np.isfinite(distance)], targets[slot[np.isfinite(distance)]]
        offset, normal = self.vertices[sources] - self.vertices[found], self.normals[found]
        height = (offset * normal).sum(1, keepdims=True)
        across = offset - height * normal
        beyond = 1 - self._cell_m[found, None] / np.linalg.norm(across, axis=1, keepdims=True).clip(1e-9)
        offset = height * normal + across * beyond.clip(0)
        gap_m = np.copysign(np.linalg.norm(offset, axis=1, keepdims=True), height)
        direction = np.divide(offset, gap_m, out=normal, where=np.abs(gap_m) > 1e-6)
        return Pairs(np.stack([sources, found], 1), gap_m[:, 0], direction)

    def near(self, within_m: float) -> Pairs:
        """Every vertex that is inside another part, or at most so far outside it, the deepest first."""
        surface, found = self.surface, []
        for part, targets in enumerate(surface.with_rim):
            low, high = self.vertices[targets].min(0) - within_m, self.vertices[targets].max(0) + within_m
            in_box = ((self.vertices > low) & (self.vertices < high)).all(1)
            sources = np.flatnonzero(in_box & surface.skin & (surface.part != part))
            pairs = self.nearest(sources, targets, within_m + (0.16 if part == 0 else 0.11))
            # A point that is nearest to the rim faces the opening, and is the next part's business.
            pairs = pairs[(pairs.gap_m < within_m) & (surface.part[pairs.ends[:, 1]] == part)]
            pairs = pairs[surface.can_collide(*pairs.ends.T)]
            sure = pairs.gap_m > -_SHALLOW_M
            sure[~sure] = self._winding(pairs.ends[~sure, 0], targets) > _LEAST_WINDING
            found.append(pairs[sure])
        pairs = Pairs.concatenate(found)
        return pairs[pairs.gap_m.argsort(kind="stable")]

    def _winding(self, sources: NDArray, targets: NDArray) -> NDArray:
        """The share of all directions in which each source sees the targets' skin from behind."""
        centre = self.vertices[targets[0]]
        points, skin = self.vertices[sources] - centre, self.vertices[targets] - centre
        normals = self._area_normals[targets]
        squared = np.square(points).sum(1)[:, None] + np.square(skin).sum(1) - 2 * points @ skin.T
        facing = (skin * normals).sum(1) - points @ normals.T
        return (facing / (squared * np.sqrt(squared))).sum(1) / (4 * np.pi)
