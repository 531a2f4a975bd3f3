"""Fit one unbroken stretch of a track, window by window."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import rig_for
from smplifyx_cam.body.model import BETAS
from smplifyx_cam.contact.spheres import spheres_of
from smplifyx_cam.fitting.config import LandmarkConfig
from smplifyx_cam.fitting.hands_and_face import (
    FittedPart,
    assembled,
    fit_part,
    guiding_terms,
    joints_with,
    met,
    parts_in,
)
from smplifyx_cam.fitting.observations import Sighting
from smplifyx_cam.fitting.quality import evidence, expected_error_m, quality_of
from smplifyx_cam.fitting.rows import body_rows, observed_joints, to_world
from smplifyx_cam.fitting.single_view import Fitter, Subjects
from smplifyx_cam.fitting.stages import last_terms, reprojection, run_stages
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import take_points
from smplifyx_cam.solver.batch import put, take
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.start.guess import KnownShape, guess, prior_from
from smplifyx_cam.start.network import Start
from smplifyx_cam.video.config import VideoConfig
from smplifyx_cam.video.motion import SMOOTHED_POINTS, Motion, MotionPrior, run_motion_stage
from smplifyx_cam.video.smoothness import SPAN, Clock

_HELD_FRAMES = 8
"""Each window begins with these of the last one's frames, fixed, so that the join is as smooth as the rest."""
_VOTE_FRAMES, _FLIP_RAD = 5, np.radians(40)
_BRIDGED_ERROR_SCALE = 1.5


@dataclass(frozen=True)
class Stretch:
    """One person in successive frames, a row each."""

    subjects: Subjects
    """With `filled` keypoints, which give the start."""
    keypoints: NDArray
    """As detected, which is what the fit is held to."""
    time_s: NDArray
    bridged: NDArray

    def __getitem__(self, rows: NDArray) -> Stretch:
        return Stretch(self.subjects[rows], self.keypoints[rows], self.time_s[rows], self.bridged[rows])


@dataclass(frozen=True)
class TrackFitter:
    fitter: Fitter
    config: VideoConfig
    layout: str
    shape: NDArray
    """(S,): betas and placements."""
    moving_camera: bool

    def windows(self, stretch: Stretch) -> Iterator[tuple[NDArray, dict[str, NDArray]]]:
        """Rows of the stretch, each once, with their arrays."""
        count, first, settled = len(stretch.time_s), 0, None
        while first < count:
            end = min(first + self.config.window_frames, count)
            ahead = np.searchsorted(
                stretch.time_s, stretch.time_s[end - 1] + self.config.look_ahead_s, "right"
            )
            held, last = min(first, _HELD_FRAMES), min(max(end, int(ahead)), end + self.config.window_frames)
            end = count if last == count else end
            bodies, arrays = self._fit_window(stretch[np.arange(first - held, last)], settled)
            kept = slice(held, held + end - first)
            yield np.arange(first, end), {key: values[kept] for key, values in arrays.items()}
            first, settled = end, take(bodies, slice(kept.stop - _HELD_FRAMES, kept.stop))

    @torch.no_grad()
    def _fit_window(self, window: Stretch, settled: Bodies | None) -> tuple[Bodies, dict[str, NDArray]]:
        """Each frame alone, as a photo would be but for the shape; then all of them together."""
        body, device, config = self.fitter.body, self.fitter.device, self.fitter.config
        assert isinstance(config, LandmarkConfig)
        names = self.fitter.fitted_points(self.layout)
        sighting, rig = window.subjects.sighting(self.layout, device), rig_for(body, names, device)
        view, observed, shared = sighting.view, sighting.observed(names), self.fitter.prior_terms
        start, disagreement = guess(view)
        start = _outvoted(start, view.R_world_view)
        shapes = np.broadcast_to(self.shape, (len(window.time_s), SHAPE))
        prior = prior_from(start, view, body, KnownShape(betas=shapes[:, :BETAS]))
        mean = replace(prior.mean, shape=sighting.tensor(shapes.T))
        prior = replace(prior, mean=mean, shape_axes=torch.zeros_like(prior.shape_axes))
        solution = run_stages(config, rig, observed, prior, shared)
        data = reprojection(rig, observed, observed.sigma_px(config.keypoints, -mean.origin[2]))
        error_m = (
            expected_error_m(evidence(data, observed, view, start, disagreement, solution)).cpu().numpy()
        )
        error_m[window.bridged] *= _BRIDGED_ERROR_SCALE

        as_detected = copy(sighting)
        as_detected.keypoints = window.keypoints
        detected = as_detected.observed(names)
        terms = [*last_terms(config, rig, detected, solution), *shared]
        shown = parts_in(config, body, as_detected)
        parts = [
            fit_part(config, body, part, as_detected, solution.bodies, who) for part, who in shown.items()
        ]
        if parts:
            terms += guiding_terms(config, body, as_detected, parts)
            solution = met(parts, terms, solution, config.meeting_steps)

        bodies, held = solution.bodies, 0 if settled is None else _HELD_FRAMES
        if settled is not None:
            bodies = put(bodies, torch.arange(held, device=device), settled)
        time_s = torch.tensor(window.time_s, device=device)
        if len(time_s) >= SPAN:
            scale = self.config.prior_scale * np.where(window.bridged, self.config.bridged_prior_scale, 1)
            motion = Motion(
                MotionPrior.of(solution.prior, sighting.tensor(scale)),
                terms,
                rig_for(body, SMOOTHED_POINTS, device),
                view.R_world_view,
                Clock.of(time_s),
                held,
                self.config.moving_camera_scale if self.moving_camera else 1.0,
            )
            bodies = self._together(motion, bodies, config)

        parts = [_averaged(part, time_s, self.config.parts_smoothing_s) for part in parts]
        position = sighting.tensor(window.subjects.camera.position.T)
        world = to_world(assembled(bodies, parts), view.R_world_view, position)
        return bodies, body_rows(body, self.layout, world, joints_with(body, list(shown))) | {
            "observed": self._observed(as_detected, names, parts),
            "expected_error_m": error_m,
            "quality": quality_of(error_m),
        }

    def _together(self, motion: Motion, bodies: Bodies, config: LandmarkConfig) -> Bodies:
        for stage in self.config.stages:
            bodies = run_motion_stage(motion, stage, bodies)
        settings = config.collisions
        if not (self.fitter.collisions and settings and self.config.stages):
            return bodies
        spheres = spheres_of(self.fitter.body, self.fitter.device)
        found = spheres.overlaps(bodies, settings.pairs)
        if found.depth_m[0].max() <= settings.only_above_m:
            return bodies
        apart = spheres.term(found, settings.allowed_m, settings.sigma_m)
        return run_motion_stage(motion.with_term(apart), self.config.stages[-1], bodies)

    def _observed(self, sighting: Sighting, names: tuple[str, ...], parts: Sequence[FittedPart]) -> NDArray:
        def seen(points: tuple[str, ...]) -> NDArray:
            confidence = take_points(sighting.keypoints, sighting.names, points)[..., 2]
            return observed_joints(self.fitter.body, points, confidence > 0)

        by_part = (seen(fit.part.points) & fit.fitted.cpu().numpy()[:, None] for fit in parts)
        return np.any([seen(names), *by_part], 0)


def _outvoted(start: Start, R_world_view: Tensor) -> Start:
    """A frame that faces away from its neighbours takes the start of the most typical of them.

    One picture can leave it open whether a person faces the camera, and no small step leads from one to the other.
    """
    roots = bl.compose(R_world_view, start.rotations[0]).flatten(0, 1).T
    frame = torch.arange(len(roots), device=roots.device)
    offsets = torch.arange(-_VOTE_FRAMES, _VOTE_FRAMES + 1, device=roots.device)
    # As many voters before as after, so that a steady turn elects the frame itself.
    reach = torch.minimum(frame, frame.flip(0))[:, None]
    voters, votes = frame[:, None] + offsets.clamp(-reach, reach), offsets.abs() <= reach
    angles = ((roots[voters] @ roots[voters].mT - 1) / 2).clamp(-1, 1).acos()
    elected = (angles * votes[:, None]).sum(2).argmin(1)
    flipped = angles[frame, _VOTE_FRAMES, elected] > _FLIP_RAD
    return take(start, torch.where(flipped, voters[frame, elected], frame))


def _averaged(fit: FittedPart, time_s: Tensor, sigma_s: float) -> FittedPart:
    """Over the nearby frames in which the part was fitted. Far from any, it eases to the relaxed pose."""
    weight = ((time_s[:, None] - time_s) / sigma_s).square().div(-2).exp().float()
    weight = weight * torch.where(fit.fitted, 1.0, 0.02)[:, None]
    weight = weight / weight.sum(0)
    rotations = fit.bodies.rotations @ weight
    rotations = bl.columns_to_matrix(rotations[:, :, 0], rotations[:, :, 1])
    return replace(fit, bodies=replace(fit.bodies, rotations=rotations, shape=fit.bodies.shape @ weight))
