"""A quick look at each person with gravity left open, to learn which way they think is up."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.body.kinematics import rig_for
from smplifyx_cam.devices import in_batches
from smplifyx_cam.fitting.config import load_config
from smplifyx_cam.fitting.single_view import Fitter, Subjects
from smplifyx_cam.fitting.stages import reprojection
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.scene.floor import STANCE_POINTS
from smplifyx_cam.solver.problem import solve
from smplifyx_cam.start.guess import guess, prior_from

OPEN_SIGMA_DEG = 20.0


@dataclass(frozen=True)
class Survey:
    """A row per person, in the camera's axes."""

    up: NDArray
    """(N, 3): the likeliest up direction, from this person alone."""
    across: NDArray
    """(N, 2, 3): two directions in which it may be off, each divided by that error's spread in radians."""
    stance: NDArray
    """(N, STANCE_POINTS, 3): for a body of the prior's size."""


@torch.no_grad()
def _survey_chunk(fitter: Fitter, subjects: Subjects, layout: str) -> Survey:
    open_sigma_deg = np.full_like(subjects.camera_sigma_deg, OPEN_SIGMA_DEG)
    sighting = Subjects(subjects.keypoints, subjects.camera, open_sigma_deg).sighting(layout, fitter.device)
    view, observed = sighting.view, sighting.observed(COCO17)
    start = guess(view)[0]
    prior = prior_from(start, view, fitter.body, subjects.known)
    sigma_px = observed.sigma_px(load_config().keypoints, -prior.mean.origin[2])
    data = reprojection(rig_for(fitter.body, COCO17, fitter.device), observed, sigma_px)
    z = solve(prior, [data], prior.sigma.new_zeros(prior.unknowns, len(view.spread)), steps=1, tolerance=0)
    bodies = prior.bodies(z)[0]
    stance = rig_for(fitter.body, STANCE_POINTS, fitter.device).pose(bodies.rotations, bodies.shape).points

    # The network gives a posterior under the prior that it was told of. Dividing that out leaves the evidence.
    precision = (start.gravity_turn_sigma**-2 - view.gravity_sigma**-2).clamp_min(1.0)
    turn = (start.gravity_turn / (start.gravity_turn_sigma.square() * precision)).clamp(-0.8, 0.8)
    up = bl.rotvec_to_matrix(-(view.level_axes * turn[:, None]).sum(0))[:, 1]
    across = bl.cross(view.level_axes, up.expand(2, -1, -1)) * precision.sqrt()[:, None]
    parts = (
        bl.apply(sighting.R_cam_world, up),
        bl.apply(sighting.R_cam_world, across),
        bl.apply(sighting.R_cam_view, stance + bodies.origin),
    )
    return Survey(*(bl.last_to_first(part).cpu().numpy().astype(float) for part in parts))


def survey(fitter: Fitter, subjects: Subjects, layout: str) -> Survey:
    """Everybody must have keypoints enough to fit."""
    everybody = np.arange(len(subjects.keypoints))
    done = in_batches(lambda rows: _survey_chunk(fitter, subjects[rows], layout), everybody, fitter.chunk)
    parts = [part for _, part in done]
    return Survey(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Survey)))
