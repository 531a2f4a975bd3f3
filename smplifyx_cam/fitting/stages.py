"""Run a config's stages on a batch of single views."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from smplifyx_cam.body.kinematics import Rig
from smplifyx_cam.fitting.config import LandmarkConfig, Stage
from smplifyx_cam.fitting.observations import Observed
from smplifyx_cam.solver.batch import put, take
from smplifyx_cam.solver.problem import Prior, solve
from smplifyx_cam.solver.terms import Bodies, JointLimits, Reprojection, Term
from smplifyx_cam.start.guess import generic_spread


@dataclass(frozen=True)
class Solution:
    """Bodies in their views, with what a further stage needs to go on from them."""

    bodies: Bodies
    prior: Prior
    z: Tensor

    @classmethod
    def at(cls, prior: Prior, bodies: Bodies) -> Solution:
        """For bodies that no stage has made."""
        return cls(bodies, prior, prior.sigma.new_zeros(prior.unknowns, prior.sigma.shape[-1]))


def reprojection(rig: Rig, observed: Observed, sigma_px: Tensor, dof: float = 4.0) -> Reprojection:
    return Reprojection(rig, observed.plane, observed.pixels_per_plane / sigma_px[:, None, None], dof)


def run_stage(stage: Stage, terms: list[Term], start: Prior, previous: Solution) -> Solution:
    prior = start.loosened(stage.prior_scale, stage.prior_floor * generic_spread(start.sigma.device))
    if stage.joint_limit_sigma_deg:
        terms = [*terms, JointLimits(np.radians(stage.joint_limit_sigma_deg).item())]
    z = solve(prior, terms, prior.carry_over(previous.prior, previous.z), stage.steps, stage.tolerance)
    return Solution(prior.bodies(z)[0], prior, z)


def run_stages(config: LandmarkConfig, rig: Rig, observed: Observed, start: Prior) -> Solution:
    sigma_px = observed.sigma_px(config.keypoints, -start.mean.origin[2])
    solution = Solution.at(start, start.mean)

    def run(stage: Stage, people: Tensor | slice) -> Solution:
        noise_px = stage.noise_scale * sigma_px[:, people]
        data = reprojection(rig, take(observed, people), noise_px, stage.tail_dof)
        return run_stage(stage, [data], take(start, people), take(solution, people))

    for stage in config.stages:
        if stage.only_above is None:
            solution = run(stage, slice(None))
            continue
        people = (observed.relative_error(rig, solution.bodies) > stage.only_above).nonzero()[:, 0]
        if len(people):
            solution = put(solution, people, run(stage, people))
    return solution
