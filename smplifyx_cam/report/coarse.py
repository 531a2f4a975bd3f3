"""Posed meshes small enough to put hundreds in a page.

The page gets these and never the body model, whose licence may forbid passing it on.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.fits import Fits
from smplifyx_cam.render.shading import vertex_normals

_WHOLE_UP_TO = 24
_CELL_M, _HAND_CELL_M, _HEAD_CELL_M = 0.03, 0.016, 0.012


def page_meshes(fits: Fits) -> tuple[NDArray, NDArray]:
    """Vertices (N, V, 3) and faces: the whole mesh for a few people, and a coarse one for many."""
    body = fits.body()
    if len(fits) <= _WHOLE_UP_TO:
        return fits.vertices(), body.faces
    coarse = _coarse_body(body)
    return coarse.vertices(fits.arrays)[:, : -len(body.parents)], coarse.faces


def _coarse_body(body: Body) -> Body:
    """One vertex for each cell of a grid over each bone. The joints follow, as vertices that no face uses."""
    bone = body.weights.argmax(1)
    head = bone == JOINT["head"]
    cell_m = np.select([head, bone >= JOINT["left_wrist"]], [_HEAD_CELL_M, _HAND_CELL_M], _CELL_M)
    cell = np.floor(body.template / cell_m[:, None]).astype(np.int64) + 512
    # Only a connected piece that faces one way becomes a vertex, or the inside of the mouth would dent the face.
    forward = vertex_normals(body.template, body.faces)[:, 2] > 0
    key = cell @ [2, 2**11, 2**21] + (bone << 31) + (forward & head)
    edges = body.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    edges = edges[key[edges[:, 0]] == key[edges[:, 1]]]
    cluster = connected_components(coo_array((np.ones(len(edges)), edges.T), (len(key), len(key))))[1]
    centres = (
        np.stack([np.bincount(cluster, axis) for axis in body.template.T], 1) / np.bincount(cluster)[:, None]
    )
    by_centrality = np.argsort(np.linalg.norm(body.template - centres[cluster], axis=1))
    kept = by_centrality[np.unique(cluster[by_centrality], return_index=True)[1]]
    faces = cluster[body.faces]

    def with_joints(array: NDArray, at_joints: NDArray | None = None) -> NDArray:
        tail = np.zeros((len(body.parents), *array.shape[1:])) if at_joints is None else at_joints
        return np.concatenate([array[kept], tail], dtype=np.float32)

    return replace(
        body,
        template=with_joints(body.template, body.joint_basis[..., 0]),
        shapedirs=with_joints(body.shapedirs, body.joint_basis[..., 1:]),
        posedirs=None if body.posedirs is None else with_joints(body.posedirs),
        weights=with_joints(body.weights),
        regressor=np.eye(len(body.parents), len(kept) + len(body.parents), len(kept), np.float32),
        faces=faces[(faces != np.roll(faces, 1, 1)).all(1)],
    )
