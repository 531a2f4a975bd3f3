"""Between the solver's canonical bodies and the parameters that `smplx` takes."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE, canonical_to_local, fold
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.model import BETAS, EXPRESSIONS, Body
from smplifyx_cam.geometry import batch_last as bl


class ParameterMap:
    """For bodies whose `joints` were fitted; the others are relaxed. People are on the last axis."""

    def __init__(self, body: Body, joints: tuple[int, ...], device: torch.device) -> None:
        def floats(array: NDArray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        self.body, self.joints = body, torch.tensor(joints, device=device)
        self.before, self.after = (
            floats(frames[list(joints), ..., None]) for frames in canonical_to_local(body)
        )
        self.relaxed = floats(body.relaxed_pose[..., None])
        self.pelvis_from_origin = floats(fold(body, ["joint:pelvis"], MAIN_JOINTS).shape[0, 0])
        self.rest_pelvis = floats(body.joint_basis[0, :, : 1 + BETAS])

    def _transl_from_origin(self, root: Tensor, shape: Tensor) -> Tensor:
        """`global_orient` turns the body about its rest pelvis, not about zero."""
        lever = self.pelvis_from_origin[:, :1].addmm(self.pelvis_from_origin[:, 1:], shape[:SHAPE])
        return bl.apply(root, lever) - self.rest_pelvis[:, :1].addmm(self.rest_pelvis[:, 1:], shape[:BETAS])

    def to_smplx(self, rotations: Tensor, shape: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
        """Axis-angle for all the body's joints (J, 3, B), and `transl` (3, B)."""
        fitted = bl.matrix_to_rotvec(bl.compose(bl.compose(self.before, rotations), self.after))
        pose = self.relaxed.repeat(1, 1, shape.shape[-1]).index_copy_(0, self.joints, fitted)
        return pose, origin + self._transl_from_origin(rotations[0], shape)

    def from_smplx(self, pose: Tensor, shape: Tensor, transl: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse: canonical rotations and the origin."""
        local = bl.rotvec_to_matrix(pose[self.joints])
        rotations = bl.compose(bl.compose(bl.transpose(self.before), local), bl.transpose(self.after))
        return rotations, transl - self._transl_from_origin(rotations[0], shape)

    def arrays(self, rotations: Tensor, shape: Tensor, origin: Tensor) -> dict[str, NDArray]:
        """`smplx`'s keywords with people first, and the keypoints' `placement`."""
        pose, transl, shape_first = (
            bl.last_to_first(part).cpu().numpy() for part in (*self.to_smplx(rotations, shape, origin), shape)
        )
        arrays = self.body.split_pose(pose)
        arrays |= {
            "betas": shape_first[:, :BETAS],
            "placement": shape_first[:, BETAS:SHAPE],
            "transl": transl,
        }
        if self.body.family == "smplx":
            arrays["expression"] = np.zeros((len(pose), EXPRESSIONS), np.float32)
            arrays["expression"][:, : len(shape) - SHAPE] = shape_first[:, SHAPE:]
        return arrays


@lru_cache(maxsize=16)
def parameter_map(body: Body, device: torch.device, joints: tuple[int, ...] = MAIN_JOINTS) -> ParameterMap:
    return ParameterMap(body, joints, device)
