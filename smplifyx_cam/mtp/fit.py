"""From each frame's keypoints to the one body and the frames' cameras."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.measures import height_m, mass_kg
from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.bundle.config import BundleConfig, BundleStage, load_bundle_config
from smplifyx_cam.bundle.fit import Bundle, Setup
from smplifyx_cam.bundle.priors import CameraCues, Measurements
from smplifyx_cam.bundle.rows import fitted_rows, recentre
from smplifyx_cam.bundle.start import as_array
from smplifyx_cam.contact import Contacts, contact_gaps_m, contact_term, meshes_of, penetration_m
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.fitting.rows import blank_fits
from smplifyx_cam.fitting.single_view import keypoint_status
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import mirrored, point_names, take_points
from smplifyx_cam.mtp.presented import Presented, relaxed_rotations, with_fingers
from smplifyx_cam.mtp.subject import best_path, candidates, detours
from smplifyx_cam.solver.batch import take

MOVED = "moved"
"""The status of a frame that does not show the pose that the others do."""
LEAST_FRAMES, LEAST_SWEEP_DEG = 3, 25.0
UNMEASURED = Measurements()
_RELABELLINGS, _LEAST_WALK = 3, 8
_UNEXPLAINED = 8.0
"""The energy of a keypoint that is left unexplained, so that an option gains nothing by having few."""
_MISFIT_TIMES_TYPICAL, _MISFIT_LEAST_M, _HELD_POSE_MISS_M = 2.5, 0.02, 0.075
_WRONG_LENS_SIGMAS, _WRONG_LENS_RATIOS = 4.0, (1.2, 1.4)
"""With clear lines, and with none: a detector's bias alone can move the focal length by a quarter."""
_PICTURES_LOG_FOCAL_DOUBT = 0.06
_SETTLED_M, _MET_M = 0.0005, 0.008
_EASING, _AS_GOOD = (30.0, 10.0, 3.0), 1.15


@dataclass(frozen=True)
class OrbitFit:
    fits: Fits
    """A row for each frame. `swapped` marks those whose left and right were exchanged."""
    facts: dict[str, float | list[float]]
    """What was measured on the result, with units in the names."""


@dataclass(frozen=True)
class OrbitFitter:
    body: Body
    config: BundleConfig | str | Path = "mtp"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    contact: bool = True
    check_lens: bool = True

    @torch.no_grad()
    def fit(
        self,
        people: Sequence[NDArray],
        layout: str,
        cues: CameraCues,
        known: Measurements = UNMEASURED,
        presented: Presented | None = None,
        seen_lens: tuple[float, float] = (0.0, 1.0),
        walked: bool = True,
    ) -> OrbitFit:
        """`people` holds each frame's cleaned keypoints (people, K, 3), in the order of the walk.

        `seen_lens` is as in `Frames`. With the person's own perspective it tests a calibration. Unless the
        camera `walked`, as in a video, it may be anywhere in each frame.
        """
        ranked = candidates(people, cues.camera.image_size)
        status = keypoint_status(ranked, layout)
        ranked = np.take_along_axis(ranked, np.argsort(status != "ok", 1, kind="stable")[..., None, None], 1)
        frames = np.flatnonzero((status == "ok").any(1))
        if len(frames) < LEAST_FRAMES:
            found = (
                f"A person was found in only {len(frames)}" if len(frames) else "No person was found in any"
            )
            raise InputError(f"{found} of the {len(people)} frames; at least {LEAST_FRAMES} are needed.")

        fingers = "left_index4" in point_names(layout) or (presented is not None and presented.has_hands)
        joints = with_fingers(self.body) if fingers else MAIN_JOINTS
        setup = Setup(self.body, layout, load_bundle_config(self.config), self.device, known, joints)
        bundle, choice = _find_subject(setup, ranked[frames], cues[frames], presented)
        keypoints = ranked[:, 0].copy()
        keypoints[frames] = bundle.keypoints[:, 0]
        miss_m = bundle.projection().rms_miss_m().cpu().numpy()
        still = _held_still(miss_m)
        walked = walked and int(still.sum()) >= _LEAST_WALK
        if walked:
            still[still] = ~detours(bundle.camera.position[still] - as_array(bundle.scene.origin))
        bundle.keep_views(still)
        sweep_deg = _sweep_deg(bundle)
        bundle.level()
        bundle.reread()
        for stage in setup.config.stages:
            if not stage.contact_rounds:
                _run(bundle, stage, presented)
            elif self.contact:
                _run_with_contact(bundle, stage, presented)
        if self.check_lens:
            _check_lens(bundle, *seen_lens)
        bundle.level(walked)
        recentre(bundle)

        status = status[:, 0].astype("U24")
        status[frames] = MOVED
        fits = blank_fits(self.body, layout, keypoints, cues.camera, status)
        fitted = fitted_rows(bundle).per_view()
        swapped, all_miss_m = np.zeros(len(fits), bool), np.full(len(fits), np.nan, np.float32)
        swapped[frames], all_miss_m[frames] = choice % 2, miss_m
        all_miss_m[frames[still]] = bundle.projection().rms_miss_m().cpu().numpy()
        fits = fits.with_arrays(camera_source=cues.source).with_rows(frames[still], fitted)
        fits = fits.with_arrays(person_id=np.zeros(len(fits), np.int64), swapped=swapped, miss_m=all_miss_m)
        return OrbitFit(fits, {"sweep_deg": sweep_deg} | self._facts(fitted[0], presented))

    def _facts(self, fit: Fits, presented: Presented | None) -> dict[str, float | list[float]]:
        facts: dict[str, float | list[float]] = {
            "height_m": float(height_m(self.body, fit.betas[0])),
            "mass_kg": float(mass_kg(self.body, fit.betas[0])),
        }
        if self.contact:
            mesh = fit.vertices()
            facts["penetration_m"] = float(penetration_m(self.body, mesh)[0])
            if presented is not None and len(presented.contacts):
                facts["contact_gaps_m"] = contact_gaps_m(self.body, mesh, presented.contacts)[0].tolist()
        return facts


def _belief(setup: Setup, presented: Presented | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The presented pose and the hand prior. Without a presented pose, only the fingers are held."""
    config, count = setup.config, len(setup.joints)
    rotations = relaxed_rotations(setup.body) if presented is None else presented.rotations
    sigma_deg = torch.full((count,), config.hand_sigma_deg, device=setup.device)
    sigma_deg[: len(MAIN_JOINTS)] = torch.inf if presented is None else config.presented_sigma_deg
    return rotations[1:count].to(setup.device), sigma_deg[1:].deg2rad()


def _find_subject(
    setup: Setup, ranked: NDArray, cues: CameraCues, presented: Presented | None
) -> tuple[Bundle, NDArray]:
    """A rough fit to the subject's keypoints, and each frame's option as `best_path` numbers them."""
    twins, frames = mirrored(point_names(setup.layout)), np.arange(len(ranked))
    options = np.stack([ranked, ranked[:, :, twins]], 2).reshape(len(ranked), -1, 1, *ranked.shape[2:])
    seen = (take_points(options[:, :, 0], point_names(setup.layout), setup.names)[..., 2] > 0).sum(-1)
    choice = np.zeros(len(ranked), int)
    bundle = Bundle(setup, options[:, 0], cues, one_lens=True)
    bundle.belief = _belief(setup, presented)
    # Motion capture knows little of wrists, and would overrule a presented pose wherever keypoints are silent.
    loose = [JOINT["left_wrist"], JOINT["right_wrist"]] if presented is None else list(MAIN_JOINTS[1:])
    bundle.slack[: 3 * len(MAIN_JOINTS)].view(-1, 3)[loose] = np.radians(setup.config.learned_slack_deg)
    rotations = torch.cat([bundle.scene.rotations, bundle.belief[0][len(MAIN_JOINTS) - 1 :]])
    bundle.scene = replace(bundle.scene, rotations=rotations)
    for stage in setup.config.start:
        bundle.run(stage)
    bundle.level()
    for _ in range(_RELABELLINGS):
        bundle.learn_noise()
        cameras, energy = bundle.resect(options)
        position = as_array(
            cameras.pivot - bl.apply(bl.transpose(cameras.R), cameras.pivot_cam) - bundle.scene.origin
        )
        previous, choice = choice, best_path(energy - _UNEXPLAINED * seen, position.reshape(*energy.shape, 3))
        chosen = torch.as_tensor(frames * options.shape[1] + choice, device=setup.device)
        bundle.scene = replace(bundle.scene, cameras=take(cameras, chosen))
        bundle.reread(options[frames, choice])
        bundle.run(setup.config.start[-1])
        if (choice == previous).all():
            break
    return bundle, choice


def _held_still(miss_m: NDArray) -> NDArray:
    typical_m = np.median(miss_m)
    if not typical_m < _HELD_POSE_MISS_M:
        raise InputError(
            f"No one pose fits these frames: keypoints miss it by {100 * typical_m:.0f} cm in a typical frame. The"
            " person must hold still while the camera moves; for somebody in motion use `fit`."
        )
    return miss_m <= max(_MISFIT_TIMES_TYPICAL * typical_m, _MISFIT_LEAST_M)


def _sweep_deg(bundle: Bundle) -> float:
    """How far round the subject the cameras reach, leaving out the odd stray."""
    rays = bundle.camera.position - as_array(bundle.scene.origin)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    far_end = rays[np.argsort(rays @ np.median(rays, 0))[len(rays) // 20]]
    sweep_deg = float(np.degrees(np.arccos(np.sort(rays @ far_end)[len(rays) // 20].clip(-1, 1))))
    if sweep_deg < LEAST_SWEEP_DEG:
        raise InputError(
            f"The viewpoint changes by only {sweep_deg:.0f} degrees, which does not settle depth. Walk at least"
            " half way round the person, or use `fit` for a single viewpoint."
        )
    return sweep_deg


def _take_presented_pose(bundle: Bundle) -> None:
    assert bundle.belief is not None
    bundle.scene = replace(bundle.scene, rotations=torch.cat([bundle.scene.rotations[:1], bundle.belief[0]]))


def _run(bundle: Bundle, stage: BundleStage, presented: Presented | None) -> None:
    if stage.from_presented and presented is not None:
        _take_presented_pose(bundle)
    bundle.run(stage)


def _contact_round(bundle: Bundle, stage: BundleStage, contacts: Contacts | None) -> None:
    setup = bundle.setup
    bundle.run(stage, [contact_term(setup.body, bundle.scene.bodies, contacts, joints=setup.joints)])


def _settle(bundle: Bundle, stage: BundleStage, contacts: Contacts | None) -> None:
    for _ in range(stage.contact_rounds):
        before = bundle.scene.points(bundle.setup.rig)
        _contact_round(bundle, stage, contacts)
        if bl.norm(bundle.scene.points(bundle.setup.rig) - before).max() < _SETTLED_M:
            break


def _unmet_m(bundle: Bundle, contacts: Contacts) -> float:
    body = bundle.setup.body
    mesh = meshes_of(body, bundle.scene.bodies, bundle.setup.joints)
    return contact_gaps_m(body, mesh, contacts).max() + 2 * penetration_m(body, mesh)[0]


def _run_with_contact(bundle: Bundle, stage: BundleStage, presented: Presented | None) -> None:
    contacts = None if presented is None else presented.contacts
    _settle(bundle, stage, contacts)
    if not contacts or (unmet_m := _unmet_m(bundle, contacts)) < _MET_M:
        return
    # Limbs cannot pass through each other to untangle, so come from the presented pose, heeding keypoints slowly.
    trial = copy(bundle)
    _take_presented_pose(trial)
    for scale in _EASING:
        _contact_round(trial, stage.model_copy(update={"noise_scale": scale, "learn_noise": False}), contacts)
    _settle(trial, stage, contacts)
    before_m, after_m = (fit.projection().rms_miss_m().mean() for fit in (bundle, trial))
    if _unmet_m(trial, contacts) < unmet_m and after_m < _AS_GOOD * before_m:
        bundle.scene = trial.scene


def _check_lens(bundle: Bundle, log_ratio: float, sigma: float) -> None:
    """Refuse a calibration whose focal length the clip rules out."""
    if bundle.cues.log_focal_sigma.any():
        return
    trial, K = copy(bundle), bundle.cues.camera.K.copy()
    K[:, :2, :2] *= np.exp(log_ratio)
    doubt = np.full(len(K), np.hypot(sigma, _PICTURES_LOG_FOCAL_DOUBT))
    trial.cues = replace(bundle.cues, camera=replace(bundle.cues.camera, K=K), log_focal_sigma=doubt)
    trial.run(BundleStage(free=("pose", "shape", "cameras", "focal"), steps=8, prior_floor=0.3))
    trial.learn_noise()
    given_px, found_px = bundle.camera.K[0, 1, 1], trial.camera.K[0, 1, 1]
    least = np.clip(3 * doubt[0], *np.log(_WRONG_LENS_RATIOS))
    if abs(np.log(found_px / given_px)) > max(least, _WRONG_LENS_SIGMAS * trial.log_focal_sigma()[0]):
        raise InputError(
            f"The calibration gives a focal length of {given_px:.0f} px, but the clip shows about {found_px:.0f} px."
            " Was it made with another lens, zoom or video mode? Calibrate again, leave out --calib, or insist"
            " with --trust-calib."
        )
