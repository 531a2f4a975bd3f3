"""From everybody in every view to the subjects' bodies and the cameras. Nothing here knows of files."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from smplifyx_cam.bundle.fit import Setup
from smplifyx_cam.bundle.priors import CameraCues
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import VIEW_KEYS, Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.views.crowd import Crowd
from smplifyx_cam.views.match import Matches, match_under, rough_cameras, subjects
from smplifyx_cam.views.solve import NOBODY, UNTIED, fit_poses
from smplifyx_cam.views.world import NOTHING_STATED, Stated, World, find_world


@dataclass(frozen=True)
class RigResult:
    fits: Fits
    """Its views axis is `views`."""
    instant: NDArray
    views: NDArray
    untied: dict[int, str]
    """Why each other view was left out."""
    bystanders: int
    least_views: int
    world: World | None


def _tied(matches: Matches, calibrated: bool) -> NDArray:
    """The views that share somebody. Without a calibration they must also hang together."""
    shown = (matches.slot >= 0).astype(np.float32)
    shared = shown.T @ shown > 0
    if calibrated and (paired := shared.sum(1) > 1).any():
        return paired
    group = connected_components(shared)[1]
    return group == np.bincount(group, shown.sum(0) + 1e9 * (shared.sum(1) > 1)).argmax()


@torch.no_grad()
def fit_crowd(
    setup: Setup,
    crowd: Crowd,
    cues: CameraCues,
    placed: Camera | None = None,
    stated: Stated = NOTHING_STATED,
    least_views: int | None = None,
) -> RigResult:
    """`placed` are calibrated cameras, in a world of their own."""
    if not crowd.shows.any():
        raise InputError("Nobody was found in any view.")
    camera, views, untied = (
        rough_cameras(setup, crowd, cues) if placed is None else (placed, np.arange(len(crowd.track)), {})
    )
    matches = match_under(crowd.of_views(views), camera, setup.body)
    tied = _tied(matches, placed is not None)
    views, matches = views[tied], Matches(matches.instant, matches.person, matches.slot[:, tied])
    seen = crowd.of_views(views)
    matches, bystanders, least_views = subjects(matches[matches.views > 0], seen, least_views)
    if not len(matches.person):
        raise InputError(f"Nobody is seen by {least_views} views at once; lower --min-views.")
    keypoints, cues, world = matches.keypoints(seen), cues[views], None
    if placed is not None:
        world = find_world(setup, keypoints, placed[views], cues, stated)
        cues = CameraCues.calibrated(world.carried(placed[views]))
    fits, misfits = fit_poses(setup, keypoints, cues, matches.person)
    if world is not None:
        fits = world.entered(fits)
    untied |= {int(views[view]): reason for view, reason in misfits.items()}
    kept = np.setdiff1d(np.arange(len(views)), list(misfits))
    for view in np.setdiff1d(np.arange(len(crowd.track)), views[kept]).tolist():
        if not crowd.shows[view].any():
            untied[view] = NOBODY
        elif untied.get(view, NOBODY) == NOBODY:
            untied[view] = "nobody in it matches the people whom the other views show at that time"
    fits = fits.with_arrays(**{key: fits[key][:, kept] for key in (*VIEW_KEYS, "swapped")})
    rows = fits.status != UNTIED
    return RigResult(fits[rows], matches.instant[rows], views[kept], untied, bystanders, least_views, world)
