"""Given starts as results: the pose stays as given, and the keypoints only place and size it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.body.kinematics import rig_for
from smplifyx_cam.fitting.quality import evidence, expected_error_m, quality_of
from smplifyx_cam.fitting.rows import body_rows, observed_joints, to_world
from smplifyx_cam.fitting.single_view import Fitter, Subjects
from smplifyx_cam.fitting.stages import Solution, reprojection
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.solver.problem import solve
from smplifyx_cam.start.given import GivenStarts
from smplifyx_cam.start.guess import guess, prior_from

_STEPS = 6


@dataclass(frozen=True)
class PlacedStarts(GivenStarts):
    """Whole results, which the keypoints only judge."""

    pelvis_cam: NDArray
    """(N, 3), in the camera's axes."""

    def __getitem__(self, rows: NDArray | slice) -> "PlacedStarts":
        return PlacedStarts(self.rotations[rows], self.betas[rows], self.source[rows], self.pelvis_cam[rows])


class UnrefinedFitter(Fitter):
    """People without a given start get our own, unrefined too."""

    @torch.no_grad()
    def fit_chunk(self, subjects: Subjects, layout: str) -> tuple[NDArray, dict[str, NDArray]]:
        sighting = subjects.sighting(layout, self.device)
        view, observed = sighting.view, sighting.observed(COCO17)
        start, disagreement = guess(view)
        betas = None
        if subjects.starts is not None:
            given, betas = subjects.starts.in_view(sighting.R_cam_view)
            start = replace(start, rotations=given.where(given.isfinite(), start.rotations))
        prior = prior_from(start, view, self.body, subjects.known, betas)
        sigma_px = observed.sigma_px(self.config.keypoints, -prior.mean.origin[2])
        data = reprojection(rig_for(self.body, COCO17, self.device), observed, sigma_px)

        if isinstance(subjects.starts, PlacedStarts):
            pelvis = bl.apply(
                bl.transpose(sighting.R_cam_view), sighting.tensor(subjects.starts.pelvis_cam.T)
            )
            lever = rig_for(self.body, ("joint:pelvis",), self.device).pose(start.rotations, prior.mean.shape)
            bodies = replace(prior.mean, origin=pelvis - lever.points[0])
        else:
            free = torch.ones_like(prior.sigma)
            free[: 3 * len(start.rotations)] = 0
            if betas is not None:
                free[:-3] *= betas[0].isnan()
            held = replace(prior, sigma=prior.sigma * free, factors=prior.factors * free[:, None])
            bodies = held.bodies(solve(held, [data], Solution.at(held, held.mean).z, _STEPS, 0.01))[0]

        signs = evidence(
            data, observed, view, start, disagreement, Solution.at(replace(prior, mean=bodies), bodies)
        )
        error_m = expected_error_m(signs).cpu().numpy()
        world = to_world(bodies, view.R_world_view, sighting.tensor(subjects.camera.position.T))
        arrays = body_rows(self.body, layout, world) | {
            "observed": observed_joints(self.body, COCO17, (observed.confidence > 0).T.cpu().numpy()),
            "expected_error_m": error_m,
            "quality": quality_of(error_m),
        }
        return np.isfinite(error_m) & (bodies.origin[2] < 0).cpu().numpy(), arrays
