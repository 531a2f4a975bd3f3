"""One type for SMPL, SMPL-H, SMPL-X and the open body."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from smplx.lbs import lbs
from torch import Tensor

from smplifyx_cam.body.skeleton import JOINT_NAMES, PARENTS, POSE_FIELDS, Family

BETAS, EXPRESSIONS = 10, 10
_MESHES_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Body:
    """A body model's arrays. Rest pose: a T, y up, facing +z, the subject's left at +x; metres."""

    name: str
    """"open", "smpl", "smplh" or "smplx"."""
    family: Family
    """The file layout, which fixes the joints. The open body's is SMPL-X's."""
    gender: str
    template: NDArray
    """(V, 3)."""
    faces: NDArray
    shapedirs: NDArray
    """(V, 3, 10), or (V, 3, 20) where expressions follow the betas."""
    posedirs: NDArray | None
    """(V, 3, 9 (J - 1)); None for a body without pose correctives."""
    regressor: NDArray
    """(J, V)."""
    weights: NDArray
    """(V, J)."""
    extras: Mapping[str, NDArray]
    """Optional arrays under their names in the file: relaxed hands, face landmarks, UVs."""
    path: Path | None = None
    """The file that it was loaded from."""

    @property
    def joint_names(self) -> tuple[str, ...]:
        return JOINT_NAMES[self.family]

    @property
    def parents(self) -> tuple[int, ...]:
        return PARENTS[self.family]

    @cached_property
    def sha256(self) -> str:
        """Identifies what the parameters mean, whichever container the arrays came in."""
        digest = hashlib.sha256()
        for array in (self.template, self.shapedirs, self.regressor, self.weights):
            digest.update(np.ascontiguousarray(array, "<f4").data)
        return digest.hexdigest()

    @cached_property
    def vertex_basis(self) -> NDArray:
        """(V, 3, 1 + S): rest vertices as a linear function of [1, betas, expression]."""
        return np.concatenate([self.template[..., None], self.shapedirs], -1)

    @cached_property
    def joint_basis(self) -> NDArray:
        """(J, 3, 1 + S): the same for the rest joints."""
        return np.tensordot(self.regressor, self.vertex_basis, 1).astype(np.float64)

    @cached_property
    def relaxed_pose(self) -> NDArray:
        """(J, 3) axis-angle: the rest pose, with the fingers loosely curled."""
        pose = np.zeros((len(self.parents), 3))
        for field, key in (("left_hand_pose", "hands_meanl"), ("right_hand_pose", "hands_meanr")):
            if key in self.extras:
                pose[POSE_FIELDS[self.family][field]] = self.extras[key].reshape(15, 3)
        return pose

    def rest_joints(self, betas: NDArray) -> NDArray:
        """(..., 10) to (..., J, 3)."""
        return self.joint_basis[..., 0] + np.tensordot(betas, self.joint_basis[..., 1 : 1 + BETAS], (-1, -1))

    def split_pose(self, pose: NDArray) -> dict[str, NDArray]:
        """(N, J, 3) axis-angle to the keywords that `smplx` takes."""
        return {
            field: pose[:, joints].reshape(len(pose), 3 * (joints.stop - joints.start))
            for field, joints in POSE_FIELDS[self.family].items()
        }

    def join_pose(self, parameters: Mapping[str, NDArray]) -> NDArray:
        parts = [parameters[field] for field in POSE_FIELDS[self.family]]
        return np.concatenate(parts, -1).reshape(-1, len(self.parents), 3)

    def skinner(self, device: torch.device | str = "cpu") -> Skinner:
        return Skinner(self, device)

    @cached_property
    def _cpu_skinner(self) -> Skinner:
        return self.skinner()

    def vertices(self, parameters: Mapping[str, NDArray]) -> NDArray:
        """World-frame meshes (N, V, 3) from `smplx`'s keywords: the poses, betas, transl, expression."""
        shape = [parameters["betas"], *([parameters["expression"]] if self.family == "smplx" else [])]
        inputs = (self.join_pose(parameters), np.concatenate(shape, -1), parameters["transl"])
        meshes = np.empty((len(inputs[0]), *self.template.shape), np.float32)
        for first in range(0, len(meshes), _MESHES_AT_ONCE):
            part = slice(first, first + _MESHES_AT_ONCE)
            meshes[part] = self._cpu_skinner(*(torch.tensor(a[part], dtype=torch.float32) for a in inputs))[0]
        return meshes


class Skinner:
    """The whole mesh, through `smplx`'s skinning. Differentiable."""

    def __init__(self, body: Body, device: torch.device | str) -> None:
        features = 9 * (len(body.parents) - 1)
        posedirs = body.posedirs
        if posedirs is None:
            posedirs = np.zeros((*body.template.shape, features), np.float32)
        arrays = (body.template, body.shapedirs, posedirs.reshape(-1, features).T, body.regressor)
        self._model = [torch.as_tensor(a, device=device) for a in (*arrays, body.parents, body.weights)]

    def __call__(self, pose: Tensor, shape: Tensor, transl: Tensor) -> tuple[Tensor, Tensor]:
        """Axis-angle (N, J, 3), [betas, expression] and (N, 3) to vertices and joints."""
        vertices, joints = lbs(shape, pose.flatten(1), *self._model)
        return vertices + transl[:, None], joints + transl[:, None]
