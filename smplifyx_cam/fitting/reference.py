"""The paper's recipe: Adam on `smplx`'s parameters, through the whole mesh. The reference, and the slow baseline."""

import numpy as np
import torch
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import MAIN_JOINTS, rig_for
from smplifyx_cam.body.landmarks import landmark
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.fitting.config import MeshConfig
from smplifyx_cam.fitting.observations import Observed, Sighting
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.problem import Prior
from smplifyx_cam.solver.terms import Bodies, JointLimits
from smplifyx_cam.start.network import TURNS

MESHES_AT_ONCE = 32


class MeshLandmarks:
    """Landmarks read off a skinned mesh, with every placement at zero."""

    def __init__(self, body: Body, names: tuple[str, ...], device: torch.device) -> None:
        vertices = len(body.template)
        shares = np.zeros((len(names), vertices + len(body.parents)))
        offsets = np.zeros((len(names), len(MAIN_JOINTS), 3, 1))
        for row, name in enumerate(names):
            point = landmark(body, name)
            assert point is not None
            shares[row, list(point.vertices)] = list(point.vertices.values())
            shares[row, [vertices + joint for joint in point.joints]] = list(point.joints.values())
            for joint, offset in point.offsets.items():
                offsets[row, joint] = offset[:, :1]
        self.shares, self.offsets = (
            torch.tensor(a, dtype=torch.float32, device=device) for a in (shares, offsets)
        )
        self.skinner, self.expressions = body.skinner(device), body.shapedirs.shape[-1] - BETAS
        self.tree = rig_for(body, names, device)

    def __call__(self, pose: Tensor, betas: Tensor, transl: Tensor) -> Tensor:
        """(J, 3, B), (10, B) and (3, B) to (K, 3, B)."""
        shape = torch.nn.functional.pad(betas.T, (0, self.expressions))
        mesh = torch.cat(self.skinner(bl.last_to_first(pose), shape, transl.T), 1)
        carriers = self.tree.world_rotations(bl.rotvec_to_matrix(pose[: len(MAIN_JOINTS)]))
        return bl.first_to_last(self.shares @ mesh) + bl.apply(carriers, self.offsets).sum(1)


def run_adam(config: MeshConfig, body: Body, sighting: Sighting, observed: Observed, prior: Prior) -> Bodies:
    device, mean = sighting.device, prior.mean
    to_parameters, landmarks = parameter_map(body, device), MeshLandmarks(body, observed.names, device)
    unplaced = torch.nn.functional.pad(mean.shape[:BETAS], (0, 0, 0, SHAPE - BETAS))
    pose, transl = to_parameters.to_smplx(mean.rotations, unplaced, mean.origin)
    start = {"global_orient": pose[:1], "body_pose": pose[1 : len(MAIN_JOINTS)], "transl": transl}
    free = {name: value.clone() for name, value in (start | {"betas": unplaced[:BETAS]}).items()}
    shape_is_free = prior.shape_axes[:BETAS].abs().amax(1, keepdim=True) > 1e-6
    factors = bl.last_to_first(prior.factors[:TURNS])
    precision = torch.linalg.inv(factors @ factors.mT + prior.sigma[:TURNS].T.square().diag_embed())
    sigma_px = observed.sigma_px(config.keypoints, -mean.origin[2])
    limits = JointLimits(np.radians(config.joint_limit_sigma_deg).item())

    def current() -> tuple[Tensor, Bodies]:
        full = torch.cat([free["global_orient"], free["body_pose"], pose[len(MAIN_JOINTS) :]])
        shape = torch.cat([free["betas"].where(shape_is_free, unplaced[:BETAS]), unplaced[BETAS:]])
        rotations, origin = to_parameters.from_smplx(full, shape, free["transl"])
        return full, Bodies(rotations, shape, origin)

    def energy() -> Tensor:
        full, bodies = current()
        pixels = sighting.project(landmarks(full, bodies.shape[:BETAS], free["transl"]))
        squared = ((pixels - observed.pixels) / sigma_px[:, None]).square()
        turns = bl.matrix_to_gibbs(bl.compose(bl.transpose(mean.rotations), bodies.rotations)).flatten(0, 1).T
        return (
            (squared / (1 + squared / config.robust_sigmas**2)).sum()
            + config.pose_weight * (turns[:, None] @ precision @ turns[..., None]).sum()
            + config.betas_weight * (bodies.shape - unplaced).square().sum()
            + limits(bodies).energy.sum()
        )

    for stage in config.stages:
        for name, value in free.items():
            value.requires_grad_(name in stage.free)
        optimiser = torch.optim.Adam([free[name] for name in stage.free], stage.step_size)
        for _ in range(stage.steps):
            optimiser.zero_grad()
            with torch.enable_grad():
                energy().backward()
            optimiser.step()
    return current()[1]
