"""Run a config's stages on a batch of single views."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from smplifyx_cam.body.kinematics import Rig
from smplifyx_cam.fitting.config import LandmarkConfig, Stage
from smplifyx_cam.fitting.observations import Observed
from smplifyx_cam.solver.batch import put, take
from smplifyx_cam.solver.problem import Prior, solve
from smplifyx_cam.solver.terms import Bodies, JointLimits, Reprojection, Term
from smplifyx_cam.start.guess import generic_spread

_FREE_RAD = 2.0


@dataclass(frozen=True)
class Solution:
    """Bodies in their views, with what a further stage needs to go on from them."""

    bodies: Bodies
    prior: Prior
    z: Tensor
    stage: Tensor
    """(B,): the last of the config's stages that each person went through; zero before any."""

    @classmethod
    def at(cls, prior: Prior, bodies: Bodies) -> Solution:
        """For bodies that no stage has made."""
        z = prior.sigma.new_zeros(prior.unknowns, prior.sigma.shape[-1])
        return cls(bodies, prior, z, torch.zeros_like(z[0], dtype=torch.long))


def reprojection(rig: Rig, observed: Observed, sigma_px: Tensor, dof: float | Tensor = 4.0) -> Reprojection:
    return Reprojection(rig, observed.plane, observed.pixels_per_plane / sigma_px[:, None, None], dof)


def with_free_pose(prior: Prior) -> Prior:
    """So wide in every joint below the root that another prior decides the pose."""
    floor = torch.zeros_like(prior.sigma[:, :1])
    floor[3 : 3 * len(prior.mean.rotations)] = _FREE_RAD
    return prior.loosened(1.0, floor)


def _limits(sigma_deg: float | None) -> list[Term]:
    return [JointLimits(np.radians(sigma_deg).item())] if sigma_deg else []


def run_stage(stage: Stage, terms: list[Term], start: Prior, previous: Solution) -> Solution:
    prior = start.loosened(stage.prior_scale, stage.prior_floor * generic_spread(start.sigma.device))
    terms = [*terms, *_limits(stage.joint_limit_sigma_deg)]
    z = solve(prior, terms, prior.carry_over(previous.prior, previous.z), stage.steps, stage.tolerance)
    return Solution(prior.bodies(z)[0], prior, z, previous.stage)


def run_stages(
    config: LandmarkConfig, rig: Rig, observed: Observed, start: Prior, shared: Sequence[Term] = ()
) -> Solution:
    """`shared` are further terms, the same for everybody."""
    sigma_px = observed.sigma_px(config.keypoints, -start.mean.origin[2])
    solution = Solution.at(start, start.mean)

    def run(stage: Stage, people: Tensor | slice) -> Solution:
        noise_px = stage.noise_scale * sigma_px[:, people]
        data = reprojection(rig, take(observed, people), noise_px, stage.tail_dof)
        return run_stage(stage, [data, *shared], take(start, people), take(solution, people))

    for index, stage in enumerate(config.stages):
        if stage.only_above is None:
            solution = run(stage, slice(None))
            solution.stage.fill_(index)
            continue
        people = (observed.relative_error(rig, solution.bodies) > stage.only_above).nonzero()[:, 0]
        if len(people):
            solution = put(solution, people, run(stage, people))
            solution.stage[people] = index
    return solution


def last_terms(config: LandmarkConfig, rig: Rig, observed: Observed, solution: Solution) -> list[Term]:
    """The data term of each person's last stage, and the strictest joint limits, for the stages that follow."""
    stages = config.stages or (Stage(steps=0),)
    noise_scale, dof = solution.z.new_tensor([(s.noise_scale, s.tail_dof) for s in stages])[solution.stage].T
    sigma_px = noise_scale * observed.sigma_px(config.keypoints, -solution.prior.mean.origin[2])
    limit_deg = min(filter(None, (stage.joint_limit_sigma_deg for stage in stages)), default=None)
    return [reprojection(rig, observed, sigma_px, dof), *_limits(limit_deg)]
