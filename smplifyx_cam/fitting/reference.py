"""The paper's recipe: Adam on `smplx`'s parameters, through the whole mesh. The reference, and the slow baseline."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import MAIN_JOINTS, rig_for
from smplifyx_cam.body.landmarks import landmark
from smplifyx_cam.body.model import BETAS, EXPRESSIONS, Body
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.fitting.config import MeshConfig
from smplifyx_cam.fitting.hands_and_face import joints_with, part_noise, without_parts
from smplifyx_cam.fitting.observations import Observed, Sighting
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.priors.parts import FACE, Part
from smplifyx_cam.solver.problem import Prior
from smplifyx_cam.solver.terms import Bodies, JointLimits, Term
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
        self.skinner, self.shapes = body.skinner(device), body.shapedirs.shape[-1]
        self.tree = rig_for(body, ("origin",), device)

    def __call__(self, pose: Tensor, betas: Tensor, transl: Tensor) -> Tensor:
        """(J, 3, B), the betas with or without the expression after them, and (3, B), to (K, 3, B)."""
        shape = torch.nn.functional.pad(betas.T, (0, self.shapes - len(betas)))
        mesh = torch.cat(self.skinner(bl.last_to_first(pose), shape, transl.T), 1)
        carriers = self.tree.world_rotations(bl.rotvec_to_matrix(pose[: len(MAIN_JOINTS)]))
        return bl.first_to_last(self.shares @ mesh) + bl.apply(carriers, self.offsets).sum(1)


def run_adam(
    config: MeshConfig,
    body: Body,
    sighting: Sighting,
    observed: Observed,
    prior: Prior,
    parts: Mapping[Part, NDArray] = MappingProxyType({}),
    shared: Sequence[Term] = (),
) -> Bodies:
    """Bodies over `joints_with` the parts, each of which comes with who shows it."""
    device, mean, main = sighting.device, prior.mean, len(MAIN_JOINTS)
    sigmas = [observed.sigma_px(config.keypoints, -mean.origin[2])]
    for part, who in parts.items():
        own = sighting.observed(part.points).sigma_px(part_noise(config, part), -mean.origin[2])
        sigmas.append(own.where(sighting.tensor(who) > 0, torch.inf))
    observed = sighting.observed((*observed.names, *(name for part in parts for name in part.points)))
    sigma_px, joints = torch.cat(sigmas), joints_with(body, list(parts))
    to_parameters, landmarks = (
        parameter_map(body, device, joints),
        MeshLandmarks(body, observed.names, device),
    )
    unplaced = torch.nn.functional.pad(mean.shape[:BETAS], (0, 0, 0, SHAPE - BETAS))
    pose, transl = parameter_map(body, device).to_smplx(mean.rotations, unplaced, mean.origin)
    start = {"global_orient": pose[:1], "body_pose": pose[1:main], "transl": transl}
    # The turns of the jaw and the fingers away from the relaxed pose, and then the expression.
    turns_of_parts = 3 * (len(joints) - main)
    start["hands_and_face"] = pose.new_zeros(turns_of_parts + EXPRESSIONS * (FACE in parts), pose.shape[-1])
    free = {name: value.clone() for name, value in (start | {"betas": unplaced[:BETAS]}).items()}
    shape_is_free = prior.shape_axes[:BETAS].abs().amax(1, keepdim=True) > 1e-6
    factors = bl.last_to_first(prior.factors[:TURNS])
    precision = torch.linalg.inv(factors @ factors.mT + prior.sigma[:TURNS].T.square().diag_embed())
    terms = [JointLimits(np.radians(config.joint_limit_sigma_deg).item()), *shared]
    part_sigma_rad = np.radians(config.part_sigma_deg).item()

    def current() -> tuple[Tensor, Bodies]:
        full = torch.cat([free["global_orient"], free["body_pose"], pose[main:]])
        turns, expression = free["hands_and_face"].tensor_split([turns_of_parts])
        full = full.index_add(0, to_parameters.joints[main:], turns.view(len(joints) - main, *transl.shape))
        shape = torch.cat(
            [free["betas"].where(shape_is_free, unplaced[:BETAS]), unplaced[BETAS:], expression]
        )
        rotations, origin = to_parameters.from_smplx(full, shape, free["transl"])
        return full, Bodies(rotations, shape, origin)

    def energy() -> Tensor:
        full, bodies = current()
        part_turns, expression = free["hands_and_face"].tensor_split([turns_of_parts])
        bodies = without_parts(bodies)
        pixels = sighting.project(
            landmarks(full, torch.cat([bodies.shape[:BETAS], expression]), free["transl"])
        )
        squared = ((pixels - observed.pixels) / sigma_px[:, None]).square()
        turns = bl.matrix_to_gibbs(bl.compose(bl.transpose(mean.rotations), bodies.rotations)).flatten(0, 1).T
        return (
            (squared / (1 + squared / config.robust_sigmas**2)).sum()
            + config.pose_weight * (turns[:, None] @ precision @ turns[..., None]).sum()
            + config.betas_weight * (bodies.shape - unplaced).square().sum()
            + (part_turns / part_sigma_rad).square().sum()
            + expression.square().sum()
            + sum(term(bodies).energy.sum() for term in terms)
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
