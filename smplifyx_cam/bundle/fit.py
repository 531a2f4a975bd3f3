"""The bundle from start to finish, as steps that `fit-mtp` and `fit-views` put in their own order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.kinematics import MAIN_JOINTS, Rig, rig_for
from smplifyx_cam.body.model import Body
from smplifyx_cam.bundle import gravity
from smplifyx_cam.bundle.adjust import Linearisation, Problem, Scene, adjust, unknowns_at
from smplifyx_cam.bundle.config import BundleConfig, BundleStage
from smplifyx_cam.bundle.priors import (
    CameraCues,
    CameraPrior,
    Measurements,
    PosePrior,
    ShapePrior,
    fuse_readings,
)
from smplifyx_cam.bundle.resection import resect
from smplifyx_cam.bundle.sightings import Cameras, Projection, Sightings, summed
from smplifyx_cam.bundle.start import Readings, first_scene, pivoted
from smplifyx_cam.errors import InputError
from smplifyx_cam.fitting.config import part_of
from smplifyx_cam.fitting.observations import Sighting
from smplifyx_cam.fitting.rows import points_on
from smplifyx_cam.fitting.single_view import keypoint_status
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.layouts import point_names
from smplifyx_cam.solver.batch import take
from smplifyx_cam.solver.terms import JointLimits, Term
from smplifyx_cam.start.guess import generic_spread

_GRAVITY_SIGHTINGS, _RESECTED_POSES = 48, 6
# A learned noise is drawn to the mean over keypoints by this many imagined sightings.
_NOISE_PRIOR_COUNT = 8.0
_NOISE_RANGE = (0.1, 4.0)
_CLIP_POSES = 5


def spread_over(count: int, most: int) -> NDArray:
    """At most so many of `count` indices, evenly."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


@dataclass(frozen=True)
class Setup:
    """What stays the same through a fit."""

    body: Body
    layout: str
    config: BundleConfig
    device: torch.device
    known: Measurements = field(default_factory=Measurements)
    joints: tuple[int, ...] = MAIN_JOINTS

    @cached_property
    def names(self) -> tuple[str, ...]:
        listed = self.config.keypoints.sigma_m
        names = tuple(name for name in points_on(self.body, self.layout) if part_of(name) in listed)
        if not names:
            raise InputError(f"The config's keypoints.sigma_m lists none of the points of {self.layout}.")
        return names

    @property
    def rig(self) -> Rig:
        return rig_for(self.body, self.names, self.device, self.joints)

    def usable(self, keypoints: NDArray) -> NDArray:
        return keypoint_status(keypoints, self.layout) == "ok"

    def sighting(self, keypoints: NDArray, camera: Camera, gravity_sigma: NDArray | float) -> Sighting:
        doubt = np.broadcast_to(gravity_sigma, len(keypoints))
        return Sighting(keypoints, point_names(self.layout), camera, doubt, self.device)

    def read(self, keypoints: NDArray, camera: Camera, gravity_sigma: NDArray) -> tuple[Sightings, Readings]:
        """The usable ones of keypoints (V, P, K, 3), under cameras (V,)."""
        view, pose = np.nonzero(self.usable(keypoints))
        sighting = self.sighting(keypoints[view, pose], camera[view], gravity_sigma[view])
        readings = Readings.of(sighting, self.body)
        depth_m = -readings.prior.mean.origin[2]
        return Sightings.of(sighting, self.names, self.config.keypoints, depth_m, view, pose), readings


class Bundle:
    """Keypoints (V, P, K, 3) of P poses in V views, and the scene that explains them best so far."""

    def __init__(
        self,
        setup: Setup,
        keypoints: NDArray,
        cues: CameraCues,
        person: NDArray | None = None,
        *,
        rig: Camera | None = None,
        one_lens: bool = False,
    ) -> None:
        """`person` (P,) counts from zero. The cameras of a `rig` keep their places relative to each other."""
        self.setup, self.keypoints, self.cues = setup, keypoints, cues
        self.calibrated, self.one_lens = rig is not None, one_lens
        self.gravity_sigma = np.sqrt(np.square(cues.tilt_sigma).mean(1))
        self.noise = torch.ones(len(setup.names), 1, device=setup.device)
        """(K, 1): each keypoint's noise against what the config says."""
        self.belief: tuple[Tensor, Tensor] | None = None
        """A further pose prior: rotations (J - 1, 3, 3, 1) and each joint's standard deviation."""
        self.slack = torch.zeros_like(generic_spread(setup.device))
        """(D, 1): freedom on top of the start's prior in every stage."""
        camera = rig or cues.camera
        self.sightings, self.readings = setup.read(keypoints, camera, self.gravity_sigma)
        who = np.zeros(keypoints.shape[1], np.int64) if person is None else person
        who_tensor = torch.as_tensor(who, device=setup.device)
        self.scene: Scene = first_scene(self.readings, self.sightings, camera, who_tensor, self.calibrated)

    @property
    def camera(self) -> Camera:
        return self.cues.camera if self.cues.exact else self.scene.cameras.placed(self.cues.camera)

    def reread(self, keypoints: NDArray | None = None) -> None:
        """Ask the start network again, under the present cameras."""
        self.keypoints = self.keypoints if keypoints is None else keypoints
        self.sightings, self.readings = self.setup.read(self.keypoints, self.camera, self.gravity_sigma)
        self.scene = replace(self.scene, cameras=pivoted(self.camera, self.scene.origin, self.sightings))

    def keep_views(self, kept: NDArray) -> None:
        """Forget the views that the mask leaves out."""
        views = np.flatnonzero(kept)
        self.cues, self.gravity_sigma = self.cues[views], self.gravity_sigma[views]
        cameras = take(self.scene.cameras, torch.as_tensor(views, device=self.setup.device))
        self.scene = replace(self.scene, cameras=cameras)
        self.reread(self.keypoints[views])

    def projection(self) -> Projection:
        return self.scene.projection(self.scene.points(self.setup.rig), self._noisy(self.sightings))

    def _noisy(self, sightings: Sightings, scale: float = 1.0) -> Sightings:
        return replace(sightings, sigma_px=sightings.sigma_px * (scale * self.noise))

    def learn_noise(self) -> None:
        """Scale each keypoint's noise to its misses, allowing for what the unknowns absorb."""
        seen, squared = self.sightings.confidence > 0, self.projection().squared * self.noise.square()
        poses, views = len(self.scene.person), len(self.keypoints)
        absorbed = 2.5 * len(seen) * poses + 6 * views
        spare = (1 - absorbed / (2 * seen.sum())).clamp_min(0.3)
        # The median of a chi-square with two degrees of freedom is 2 ln 2.
        own = (
            (squared.where(seen, torch.nan).nanmedian(1).values / (2 * np.log(2) * spare))
            .clamp_min(1e-4)
            .log()
        )
        count = seen.sum(1) * spare
        common = (own.nan_to_num() * count).sum() / (count.sum() + _NOISE_PRIOR_COUNT)
        variance = common + (own - common).nan_to_num() * count / (count + _NOISE_PRIOR_COUNT)
        self.noise = (variance / 2).exp().clamp(*_NOISE_RANGE)[:, None]

    def _cue_forms(self) -> NDArray:
        """(2 V', 3), in the world, for the cameras that see somebody."""
        return (self.cues.up_forms @ self.camera.R)[self.used_views].reshape(-1, 3)

    @property
    def used_views(self) -> NDArray:
        return np.unique(self.sightings.view.cpu().numpy())

    def _cue_up(self) -> NDArray:
        ups = (self.cues.camera.R[:, None, :, 1] @ self.camera.R)[self.used_views, 0]
        return gravity.likeliest_up(self._cue_forms(), 1.0, ups.sum(0))[0]

    def level(self, walked: bool = False) -> None:
        """Turn the world upright. If the views are of a camera that was `walked` about, its path counts too."""
        if self.cues.exact:
            return
        some = take(self.sightings, torch.as_tensor(spread_over(len(self.sightings), _GRAVITY_SIGHTINGS)))
        view, pose = some.view.cpu().numpy(), some.pose.cpu().numpy()
        for _ in range(3):
            asked = self.setup.sighting(self.keypoints[view, pose], self.camera[view], gravity.ASKED_DOUBT)
            cues = self._cue_forms()
            evidence = [gravity.pose_forms(asked.view), (cues, gravity.cue_shares(cues))]
            evidence += [gravity.walk_forms(self.camera.position)] if walked else []
            forms, shares = (np.concatenate(part) for part in zip(*evidence, strict=True))
            up, sigma = gravity.likeliest_up(forms, shares, gravity.UP)
            self.scene = gravity.moved(self.scene, gravity.uprighting(up), np.zeros(3))
            if np.arccos(min(up[1], 1)) < gravity.ASKED_DOUBT / 3:
                break
        self.gravity_sigma = np.full(len(self.keypoints), sigma)

    def resect(self, options: NDArray) -> tuple[Cameras, NDArray]:
        """Each view's camera refitted to the bodies for each of its O options of keypoints (V, O, P, K, 3).

        Gives cameras (V O,) and their energies (V, O), infinite for an option without keypoints.
        """
        views, count = options.shape[:2]
        options = options.reshape(-1, *options.shape[2:])
        usable = self.setup.usable(options)
        pairs = [
            (option, pose)
            for option, poses in enumerate(map(np.flatnonzero, usable))
            for pose in poses[spread_over(len(poses), _RESECTED_POSES)]
        ]
        option, pose = np.array(pairs).T
        sighting = self.setup.sighting(options[option, pose], self.camera[option // count], 0.0)
        points = self.scene.points(self.setup.rig)
        cameras = take(self.scene.cameras, torch.arange(views, device=points.device).repeat_interleave(count))
        if len(self.scene.person) == 1:
            cameras = _aimed(cameras, points, sighting, option)
        own = take(cameras, torch.as_tensor(option, device=points.device))
        depth_m = bl.norm(bl.apply(own.R, self.scene.origin[:, pose] - own.pivot) + own.pivot_cam)[0]
        sightings = Sightings.of(
            sighting, self.setup.names, self.setup.config.keypoints, depth_m, option, pose
        )
        cameras, energy = resect(points, cameras, self._noisy(sightings))
        return cameras, np.where(usable.any(1), energy.cpu().numpy(), np.inf).reshape(views, count)

    def _weight(self, group: Tensor, groups: int, independent: float | None = None) -> Tensor:
        count = summed(torch.ones_like(self.sightings.focal_px), group, groups)
        return (count / (independent or self.setup.config.independent_sightings)).clamp_min(1)

    def _pose_prior(self, stage: BundleStage) -> PosePrior:
        floor = torch.hypot(stage.prior_floor * generic_spread(self.setup.device), self.slack)
        pose, person = self.sightings.pose, self.scene.person
        in_clip = (person.bincount()[person[pose]] >= _CLIP_POSES) & (pose.bincount()[pose] > 1)
        scale = stage.prior_scale * torch.where(in_clip, stage.clip_prior_scale, 1.0)
        readings = self.readings.prior.loosened(scale, floor)
        prior = fuse_readings(readings, self.sightings.pose, self.scene.rotations[1 : len(MAIN_JOINTS)])
        return prior if self.belief is None else prior.times(*self.belief)

    def _camera_prior(self) -> CameraPrior:
        like, sigma = self.scene.origin, self.cues.log_focal_sigma
        precision = np.divide(1, sigma**2, out=np.zeros_like(sigma), where=sigma > 0)
        return CameraPrior(
            bl.first_to_last(like.new_tensor(self.cues.up_forms * (not self.calibrated))),
            like.new_tensor(self._cue_up())[:, None],
            like.new_tensor(self.cues.camera.K[:, 1, 1]).log(),
            like.new_tensor(precision / (len(sigma) if self.one_lens else 1))
            * self._weight(self.sightings.view, len(sigma)),
        )

    def problem(self, stage: BundleStage, terms: Sequence[Term] = ()) -> Problem:
        setup, scene, config = self.setup, self.scene, self.setup.config
        if stage.joint_limit_sigma_deg:
            terms = [*terms, JointLimits(np.radians(stage.joint_limit_sigma_deg).item())]
        whose = scene.person[self.sightings.pose], scene.shapes.shape[1]
        placement_share = self._weight(*whose, config.placement_sightings) / self._weight(*whose)
        return Problem(
            rig=setup.rig,
            sightings=self._noisy(self.sightings, stage.noise_scale),
            tail_dof=stage.tail_dof,
            pose_prior=self._pose_prior(stage),
            terms=terms,
            pose_weight=self._weight(self.sightings.pose, len(scene.person)),
            shape_prior=ShapePrior(
                setup.body, setup.known, (config.height_sigma_m, config.mass_sigma_kg), placement_share
            ),
            shape_weight=self._weight(*whose),
            camera_prior=self._camera_prior(),
            free=set(stage.free) - ({"cameras", "focal"} if self.calibrated else set()),
            free_focal=torch.as_tensor(self.cues.log_focal_sigma > 0, device=setup.device),
            one_lens=self.one_lens,
        )

    def run(self, stage: BundleStage, terms: Sequence[Term] = ()) -> None:
        if stage.learn_noise:
            self.learn_noise()
        tolerance = stage.tolerance * float((self.sightings.confidence > 0).sum())
        self.scene = adjust(self.problem(stage, terms), self.scene, stage.steps, tolerance)

    def log_focal_sigma(self) -> NDArray:
        """(V,): how sure the focal lengths are, allowing for errors that repeat between sightings."""
        if not self.cues.log_focal_sigma.any():
            return self.cues.log_focal_sigma
        problem = self.problem(BundleStage(free=("pose", "shape", "cameras", "focal"), steps=0))
        at = Linearisation(problem, self.scene, unknowns_at(problem, self.scene))
        variance = at.equations(torch.zeros_like(at.energy)).focal_variance()
        sigma = (variance * problem.shape_weight.mean()).sqrt().cpu().numpy()
        return np.minimum(sigma, self.cues.log_focal_sigma)


def _aimed(cameras: Cameras, points: Tensor, sighting: Sighting, option: NDArray) -> Cameras:
    """Cameras moved so that the one body lands on each option's keypoints, at about their size."""
    size_m = (points - points.mean(0)).square().sum(1).mean().sqrt()
    pivot_cam = cameras.pivot_cam.clone()
    pivot_cam[:, option] = -sighting.R_cam_view[:, 2] * (0.9 * size_m / sighting.view.spread)
    return replace(cameras, pivot=points.mean(0).expand_as(pivot_cam), pivot_cam=pivot_cam)
