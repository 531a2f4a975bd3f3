"""A person as a skinned mesh, in the terms of animation programs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.model import Body
from smplifyx_cam.fits import Fits

_LEAST_MORPH_M, _MOST_MORPHS = 5e-5, 128


@dataclass(frozen=True)
class Rig:
    vertices: NDArray
    """(V, 3) in the bind pose."""
    bind: NDArray
    """(J, 4, 4): joint to mesh, in the bind pose."""
    quaternions: NDArray
    """(T, J, 4): x, y, z, w, of each joint in its parent."""
    translations: NDArray
    """(T, J, 3), likewise."""
    morphs: NDArray
    """(M, V, 3): what skinning leaves out, which is pose correctives, expression and any change of shape."""
    morph_weights: NDArray
    """(T, M), from 0 to 1."""


def rig_of(rows: Fits, t_pose: bool) -> Rig:
    """One person's rows, in time order. Unless `t_pose`, the mesh is bound as the first row poses it."""
    body, parents = rows.body(), list(rows.body().parents)
    pose = body.join_pose(rows.arrays)
    turns = Rotation.from_rotvec(pose.reshape(-1, 3))
    local = turns.as_matrix().reshape(*pose.shape, 3)
    shape = np.concatenate(
        [np.ones((len(rows), 1)), rows.betas, *([rows.expression] if "expression" in rows else [])], 1
    )
    bound_shape = shape.mean(0)
    joints = body.joint_basis @ bound_shape
    # A joint that the shape moves is a joint that stays, and turns about the moved point.
    shift = np.einsum("jas,ts->tja", body.joint_basis, shape - bound_shape)
    translations = joints - joints[parents] + shift - (local @ shift[..., None])[..., 0]
    translations[:, 0] += joints[parents[0]] + rows.transl
    quaternions = continuous(turns.as_quat().reshape(*pose.shape[:2], 4))

    bind = np.tile(np.eye(4), (len(parents), 1, 1))
    if t_pose:
        bind[:, :3, 3] = joints
        morphs, weights = _morphs(body, shape - bound_shape, local)
        return Rig(body.vertex_basis @ bound_shape, bind, quaternions, translations, morphs, weights)
    bind[:, :3, :3], bind[:, :3, 3] = local[0], translations[0]
    for joint in range(1, len(parents)):
        bind[joint] = bind[parents[joint]] @ bind[joint]
    vertices = rows[0].vertices()
    return Rig(vertices[0], bind, quaternions, translations, vertices[:0], np.zeros((len(rows), 0)))


def continuous(quaternions: NDArray) -> NDArray:
    """(T, ..., 4) with the signs that take the short way from each to the next."""
    flips = np.where((quaternions[1:] * quaternions[:-1]).sum(-1, keepdims=True) < 0, -1, 1)
    return np.concatenate([quaternions[:1], quaternions[1:] * flips.cumprod(0)])


def _morphs(body: Body, shape_change: NDArray, local: NDArray) -> tuple[NDArray, NDArray]:
    """The principal components of the offsets over time, and their mean."""
    features, basis = shape_change, body.vertex_basis
    if body.posedirs is not None:
        features = np.concatenate([features, (local[:, 1:] - np.eye(3)).reshape(len(local), -1)], 1)
        basis = np.concatenate([basis, body.posedirs], -1)
    basis, mean = basis.reshape(-1, features.shape[1]), features.mean(0)
    weights, sizes, directions = np.linalg.svd(features - mean, full_matrices=False)
    used = sizes > 1e-5
    morphs = (sizes[used, None] * directions[used]).astype(np.float32) @ basis.T
    by_size = np.linalg.eigh((morphs @ morphs.T).astype(float))[1][:, ::-1][:, :_MOST_MORPHS]
    morphs, weights = by_size.T.astype(np.float32) @ morphs, weights[:, used] @ by_size
    matter = np.abs(morphs).max(1) * np.abs(weights).max(0) > _LEAST_MORPH_M
    morphs, weights = morphs[matter], weights[:, matter]

    # Blender clamps weights to 0..1.
    low, span = weights.min(0), np.ptp(weights, axis=0)
    constant = basis @ mean.astype(np.float32) + low @ morphs
    morphs, weights = morphs * span[:, None], (weights - low) / span
    if np.abs(constant).max() > _LEAST_MORPH_M:
        morphs, weights = np.vstack([constant, morphs]), np.hstack([np.ones((len(weights), 1)), weights])
    return morphs.reshape(len(morphs), *body.template.shape), weights
