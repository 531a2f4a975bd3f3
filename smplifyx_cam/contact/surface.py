"""A body's skin in nine parts, and which of its points are far enough apart along it to collide."""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import ConvexHull

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.model import Body
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.body.skeleton import BODY_PARENTS, JOINT
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.terms import Bodies

PARTS = (
    "pelvis",
    *(f"{side}_{joint}" for joint in ("shoulder", "elbow", "hip", "knee") for side in ("left", "right")),
)
"""Each part is named for its first joint: the trunk with the head, upper arms, forearms with hands, ..."""
FOLD_M = 0.3
"""Points that are nearer than this along the skin meet in a fold, such as the armpit. SMPLify-XMC's value."""
_CAVITY_M = 0.015


def meshes_of(body: Body, bodies: Bodies, joints: tuple[int, ...] = MAIN_JOINTS) -> NDArray:
    """(B, V, 3), in the bodies' own frame."""
    to_parameters = parameter_map(body, bodies.origin.device, joints)
    return body.vertices(to_parameters.arrays(bodies.rotations, bodies.shape, bodies.origin))


def at_rest(shape: torch.Tensor) -> Bodies:
    """Bodies of these shapes (S, B) in the canonical rest pose."""
    rotations = bl.identity(shape).expand(len(MAIN_JOINTS), 3, 3, shape.shape[-1])
    return Bodies(rotations, shape, torch.zeros_like(shape[:3]))


def carried_weights(body: Body, joints: tuple[int, ...], vertices: NDArray | slice = slice(None)) -> NDArray:
    """(..., joints): skinning weights, with every other joint's given to the one of these that carries it."""
    slots: list[int] = []
    for joint, parent in enumerate(body.parents):
        slots.append(joints.index(joint) if joint in joints else slots[parent])
    return body.weights[vertices] @ np.eye(len(joints), dtype=np.float32)[slots]


class Surface:
    def __init__(self, body: Body) -> None:
        self.body, faces, count = body, body.faces, len(body.template)
        self.part = carried_weights(body, tuple(JOINT[name] for name in PARTS)).argmax(1)
        self.carrier = carried_weights(body, MAIN_JOINTS).argmax(1)
        corners = (faces.ravel(), np.repeat(np.arange(len(faces)), 3))
        self._faces_at = sparse.csr_array((np.ones(faces.size, np.float32), corners), (count, len(faces)))
        self._neighbours = self._faces_at @ self._faces_at.T
        self.skin = self._outer_skin()
        """(V,): False for eyeballs, and inside the mouth and the eye sockets."""
        self.with_rim = [
            np.flatnonzero((self._neighbours @ (self.part == part) > 0) & self.skin)
            for part in range(len(PARTS))
        ]
        """Each part's vertices, and the first ring of its neighbours'."""

    def _outer_skin(self) -> NDArray:
        piece = connected_components(self._neighbours, directed=False)[1]
        skin = piece == np.bincount(piece).argmax()
        head = np.flatnonzero(skin & (self.carrier == JOINT["head"]))
        planes = ConvexHull(self.body.template[head]).equations.astype(np.float32)
        skin[head] = (self.body.template[head] @ planes[:, :3].T + planes[:, 3]).max(1) > -_CAVITY_M
        return skin

    def area_normals(self, vertices: NDArray) -> NDArray:
        """(V, 3): outward normals, as long as each vertex's share of the area."""
        a, b, c = vertices[self.body.faces.T]
        return self._faces_at @ np.cross(b - a, c - a) / 6

    @cached_property
    def rest(self) -> NDArray:
        """(V, 3): the mean shape in the canonical rest pose, from the origin."""
        return meshes_of(self.body, at_rest(torch.zeros(SHAPE, 1, device="cpu")))[0]

    @cached_property
    def _to_seams(self) -> NDArray:
        """(V, G): the distance along the skin to points of the seams between parts; infinite past FOLD_M."""
        # Steps over two edges straighten the zigzag of a path along single ones.
        start, end = (self._neighbours @ self._neighbours).nonzero()
        lengths = np.linalg.norm(self.body.template[start] - self.body.template[end], axis=1)
        graph = sparse.csr_array((lengths, (start, end)), self._neighbours.shape)
        seams = np.concatenate([ids[self.part[ids] < part] for part, ids in enumerate(self.with_rim)])
        gates = seams[one_per_cell(self.body.template[seams], 0.03)]
        return np.ascontiguousarray(dijkstra(graph, indices=gates, limit=FOLD_M).T, np.float32)

    def geodesic_m(self, a: NDArray, b: NDArray) -> NDArray:
        """Between vertices of different parts, whose path must cross a seam. Past FOLD_M, only a bound."""
        return (self._to_seams[a] + self._to_seams[b]).min(-1)

    def can_collide(self, a: NDArray, b: NDArray) -> NDArray:
        """Whether these vertices' meeting is contact, and no fold. The two sides of a hinge always fold."""
        parents, first, second = np.array(BODY_PARENTS), self.carrier[a], self.carrier[b]
        hinged = (parents[first] == second) | (parents[second] == first)
        return (self.part[a] != self.part[b]) & ~hinged & (self.geodesic_m(a, b) >= FOLD_M)


def one_per_cell(points: NDArray, size_m: float) -> NDArray:
    """The index of the first of the points (N, D) in each cell of a grid, in their order."""
    return np.sort(np.unique(np.floor(points / size_m).astype(np.int64), axis=0, return_index=True)[1])


@lru_cache(maxsize=8)
def surface_of(body: Body) -> Surface:
    return Surface(body)
