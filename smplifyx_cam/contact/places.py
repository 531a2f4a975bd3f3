"""Contacts as places on a body, which mean the same on any mesh."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.folding import fold
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.model import Body
from smplifyx_cam.contact.surface import PARTS, surface_of

# A place is measured from a keypoint of its part, since body models disagree on where the joints are.
_FAR_END = {"pelvis": "mid_hip", "shoulder": "elbow", "elbow": "wrist", "hip": "knee", "knee": "ankle"}
_ANCHORS = [side + bar + _FAR_END[joint] for side, bar, joint in (part.rpartition("_") for part in PARTS)]


@dataclass(frozen=True)
class Contacts:
    """Pairs of places that touch. Both arrays can be saved as they are."""

    parts: NDArray
    """(N, 2): names from `PARTS`."""
    offsets: NDArray
    """(N, 2, 3): from the part's keypoint in the canonical rest pose, in statures."""

    def __len__(self) -> int:
        return len(self.parts)

    @classmethod
    def between(cls, body: Body, vertex_pairs: NDArray) -> Contacts:
        return cls(np.array(PARTS)[surface_of(body).part[vertex_pairs]], _offsets(body)[vertex_pairs])

    def patches(self, body: Body, radii_m: tuple[float, float]) -> list[list[NDArray]]:
        """For each contact's two ends, the vertices of this body that lie within those radii of it."""
        surface = surface_of(body)

        def around(part: str, offset: NDArray, radius_m: float) -> NDArray:
            ids = surface.with_rim[PARTS.index(part)]
            own = ids[surface.part[ids] == PARTS.index(part)]
            centre = own[np.square(_offsets(body)[own] - offset).sum(1).argmin()]
            return own[np.linalg.norm(surface.rest[own] - surface.rest[centre], axis=1) <= radius_m]

        return [list(map(around, *ends, radii_m)) for ends in zip(self.parts, self.offsets, strict=True)]


@lru_cache(maxsize=8)
def _offsets(body: Body) -> NDArray:
    surface = surface_of(body)
    anchors = fold(body, _ANCHORS, MAIN_JOINTS).shape.sum(1)[..., 0]
    return (surface.rest - anchors[surface.part]) / np.ptp(surface.rest[:, 1])
