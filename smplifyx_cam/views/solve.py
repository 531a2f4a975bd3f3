"""From matched keypoints to bodies and cameras, in memory that does not grow with the clip."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from smplifyx_cam.bundle.config import BundleStage
from smplifyx_cam.bundle.fit import Bundle, Setup, spread_over
from smplifyx_cam.bundle.priors import CameraCues
from smplifyx_cam.bundle.rows import fitted_rows, recentre
from smplifyx_cam.devices import chunks
from smplifyx_cam.fits import VIEW_KEYS, Fits
from smplifyx_cam.fitting.rows import blank_fits
from smplifyx_cam.fitting.single_view import keypoint_status
from smplifyx_cam.layouts import mirrored, point_names
from smplifyx_cam.solver.batch import take
from smplifyx_cam.views.rays import repair_swaps

UNTIED = "untied"
"""The `camera_source` of a view that was left out."""
NOBODY = "it shows nobody"
_JOINT_POSES, _LEAST_EACH, _CHUNK = 200, 20, 256
"""Cameras and shapes come from so many poses; the rest are then fitted to them, so many at a time."""
_WHOLE_VIEW_SWAP_ENERGY = 10.0
_UNTIED_MISS_M = 0.075


@dataclass(frozen=True)
class Survey:
    """The cameras and the shapes, from a sample of the poses."""

    bundle: Bundle
    views: NDArray
    """Those that the bundle holds."""
    poses: NDArray
    untied: dict[int, str]
    """Why each other view was left out."""
    mirrored: NDArray
    """For each of `views`: whether its left and right are swapped throughout."""
    swapped: NDArray
    """(views, poses): the further exchanges, in single sightings."""


def _sample(usable: NDArray, person: NDArray) -> NDArray:
    """Each person's poses, evenly, from those that two views show where there are any."""
    people, count, chosen = np.unique(person[usable.any(0)]), usable.sum(0), []
    for who in people:
        own = np.flatnonzero((person == who) & (count > 0))
        if usable.any(0).sum() > _JOINT_POSES:
            own = own[count[own] >= min(2, count[own].max())]
            own = own[spread_over(len(own), max(_LEAST_EACH, _JOINT_POSES // len(people)))]
        chosen.append(own)
    # A view that seldom shares an instant with another must not be missed.
    sampled = np.isin(np.arange(len(person)), np.concatenate(chosen))
    for shown in usable:
        shared = np.flatnonzero(shown & (count >= min(2, count[shown].max(initial=0))))
        if sampled[shared].sum() < _LEAST_EACH:
            sampled[shared[spread_over(len(shared), _LEAST_EACH)]] = True
    return np.flatnonzero(sampled)


def _unconnected(usable: NDArray, calibrated: bool) -> dict[int, str]:
    shared = usable.astype(np.float32) @ usable.T
    group = connected_components(shared > 0)[1]
    main = np.bincount(group, usable.sum(1)).argmax()
    left_out = ~usable.any(1) if calibrated else group != main
    return {
        int(view): "it shows nobody at an instant when the others do" if usable[view].any() else NOBODY
        for view in np.flatnonzero(left_out)
    }


def _relabel_whole_views(bundle: Bundle) -> NDArray:
    """Refit each camera under both labellings, and keep the better."""
    options = np.stack(
        [bundle.keypoints, bundle.keypoints[:, :, mirrored(point_names(bundle.setup.layout))]], 1
    )
    cameras, energy = bundle.resect(options)
    views, choice = (
        np.arange(len(options)),
        (energy[:, 1] < energy[:, 0] - _WHOLE_VIEW_SWAP_ENERGY).astype(int),
    )
    bundle.scene = replace(bundle.scene, cameras=take(cameras, torch.as_tensor(2 * views + choice)))
    bundle.keypoints = options[views, choice]
    return choice > 0


def _view_miss_m(bundle: Bundle) -> NDArray:
    """Each view's median, over the poses that another view shows too."""
    view, pose = (index.cpu().numpy() for index in (bundle.sightings.view, bundle.sightings.pose))
    miss_m, shared = bundle.projection().rms_miss_m().cpu().numpy(), np.bincount(pose)[pose] > 1
    own = [miss_m[shared & (view == index)] for index in range(len(bundle.keypoints))]
    return np.array([np.median(misses) if len(misses) else 0 for misses in own])


def _solve(
    setup: Setup, keypoints: NDArray, cues: CameraCues, person: NDArray
) -> tuple[Bundle, NDArray, NDArray]:
    whole, placed = np.zeros(len(keypoints), bool), cues.exact
    if placed:
        keypoints, swapped = repair_swaps(keypoints, setup.layout, cues.camera)
    bundle = Bundle(setup, keypoints, cues, person, rig=cues.camera if placed else None)
    for stage in setup.config.start:
        bundle.run(stage)
    if not placed:
        bundle.level()
        if len(keypoints) > 2 and (whole := _relabel_whole_views(bundle)).any():
            bundle.reread()
            bundle.run(setup.config.start[-1])
            bundle.level()
        keypoints, swapped = repair_swaps(bundle.keypoints, setup.layout, bundle.camera)
        bundle.reread(keypoints)
    for stage in setup.config.stages:
        bundle.run(stage)
    return bundle, whole, swapped


def survey(setup: Setup, keypoints: NDArray, cues: CameraCues, person: NDArray) -> Survey:
    """For keypoints (V, P, K, 3) of which some are usable. A view that fits no better than chance is left out."""
    usable, untied = setup.usable(keypoints), dict[int, str]()
    while True:
        untied = _unconnected(usable, cues.exact) | untied
        usable[list(untied)] = False
        views, poses = np.flatnonzero(usable.any(1)), _sample(usable, person)
        who = np.unique(person[poses], return_inverse=True)[1]
        bundle, whole, swapped = _solve(setup, keypoints[views][:, poses], cues[views], who)
        miss_m = _view_miss_m(bundle)
        if not miss_m.max() > _UNTIED_MISS_M:
            break
        worst = views[miss_m.argmax()]
        untied[int(worst)] = f"its keypoints miss what the others show by {100 * miss_m.max():.0f} cm"
        usable[worst] = False
    if not cues.exact:
        bundle.level()
        recentre(bundle)
    return Survey(bundle, views, poses, untied, whole, swapped)


def _under(found: Survey, keypoints: NDArray, person: NDArray) -> tuple[Fits, NDArray]:
    """Further poses, under the survey's cameras and shapes."""
    setup, camera = found.bundle.setup, found.bundle.camera
    twins = keypoints[:, :, mirrored(point_names(setup.layout))]
    keypoints, swapped = repair_swaps(
        np.where(found.mirrored[:, None, None, None], twins, keypoints), setup.layout, camera
    )
    people, who = np.unique(person, return_inverse=True)
    bundle = Bundle(setup, keypoints, CameraCues.calibrated(camera), who, rig=camera)
    bundle.scene = replace(bundle.scene, shapes=found.bundle.scene.shapes[:, people])
    stages: tuple[BundleStage, ...] = (*setup.config.start, *setup.config.stages)
    for stage in stages:
        bundle.run(stage.model_copy(update={"free": tuple(set(stage.free) & {"pose"})}))
    return fitted_rows(bundle), swapped


def fit_poses(
    setup: Setup, keypoints: NDArray, cues: CameraCues, person: NDArray
) -> tuple[Fits, dict[int, str]]:
    """A row for each of keypoints' (V, P, K, 3) poses, and why any view was left out. `person` counts from 0."""
    views, poses = keypoints.shape[:2]
    each = keypoint_status(keypoints, setup.layout)
    status = each[(keypoints[..., 2] > 0).sum(-1).argmax(0), np.arange(poses)].astype("U24")
    fits = blank_fits(
        setup.body,
        setup.layout,
        keypoints.swapaxes(0, 1).copy(),
        cues.camera.broadcast_to((poses, views)),
        status,
    )
    fits = fits.with_arrays(
        swapped=np.zeros((poses, views), bool), camera_source=np.tile(cues.source.astype("U48"), (poses, 1))
    )
    if not (each == "ok").any():
        return fits, {}

    found = survey(setup, keypoints, cues, person)
    surveyed = fitted_rows(found.bundle)
    shared_keys = [key for key in VIEW_KEYS if key not in ("image", "frame", "bbox", "keypoints2d")]
    for key in shared_keys:
        fits[key][:, found.views] = surveyed[key][0]
    left_out = [view for view in found.untied if not (cues.exact and not (each[view] == "ok").any())]
    fits.camera_source[:, left_out] = UNTIED
    if not cues.exact:
        fits.R[:, left_out], fits.t[:, left_out] = np.nan, np.nan
    fits.status[(each == "ok").any(0)] = UNTIED

    def enter(rows: NDArray, part: Fits, swapped: NDArray) -> None:
        for key, values in part.arrays.items():
            if values.ndim and key not in VIEW_KEYS:
                fits[key][rows] = values
        fits.keypoints2d[rows[:, None], found.views] = part.keypoints2d
        fits.swapped[rows[:, None], found.views] = (swapped ^ found.mirrored[:, None]).T

    enter(found.poses, surveyed, found.swapped)
    people = np.unique(person[found.poses])
    rest = np.setdiff1d(np.flatnonzero((each[found.views] == "ok").any(0)), found.poses)
    for rows in chunks(rest, _CHUNK):
        enter(rows, *_under(found, keypoints[found.views][:, rows], np.searchsorted(people, person[rows])))
    same = {key: np.full(poses, surveyed[key][0]) for key in ("floor_y", "scale_source")}
    return fits.with_arrays(**same, person_id=person), found.untied
