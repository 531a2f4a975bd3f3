"""`fit_views`: bodies, and cameras where they are not given, from keypoints that are already matched."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smplifyx_cam.body.model import Body
from smplifyx_cam.bundle.config import BundleConfig, load_bundle_config
from smplifyx_cam.bundle.fit import Setup
from smplifyx_cam.bundle.priors import CameraCues, Measurements
from smplifyx_cam.devices import choose_device
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.checks import as_keypoints, check_inside_image
from smplifyx_cam.model_store import load_body
from smplifyx_cam.views.solve import fit_poses
from smplifyx_cam.views.sync import find_offsets, shifted
from smplifyx_cam.views.world import Stated, find_world


class RigFits(Fits):
    @property
    def cameras(self) -> Camera:
        """(views,): the cameras, which are the same in every row."""
        return self.camera[0]


def _cues(cameras: Camera | Sequence[Camera] | None, image_sizes: ArrayLike | None, views: int) -> CameraCues:
    if cameras is not None:
        camera = cameras if isinstance(cameras, Camera) else Camera.stack(list(cameras))
        if camera.shape != (views,) and (camera.shape, views) != ((), 1):
            raise InputError(f"There are {views} views but cameras of shape {camera.shape}; give one each.")
        camera = camera.broadcast_to((views,))
        if views > 1 and not np.ptp(camera.position, axis=0).max() > 1e-6:
            raise InputError(
                "The cameras are all in one place; give each its R and t, or give image_sizes instead."
            )
        return CameraCues.calibrated(camera)
    if image_sizes is None:
        raise InputError("Give the cameras, or else image_sizes: each view's (width, height).")
    sizes = np.asarray(image_sizes, float)
    if sizes.shape not in ((2,), (views, 2)) or not (sizes >= 1).all():
        raise InputError(f"image_sizes must be a (width, height) for each of the {views} views.")
    return CameraCues.of_sizes(np.broadcast_to(sizes, (views, 2)).round().astype(int).tolist())


@torch.no_grad()
def fit_views(
    keypoints: ArrayLike | Tensor,
    cameras: Camera | Sequence[Camera] | None = None,
    layout: str = "coco17",
    *,
    image_sizes: ArrayLike | None = None,
    up: str | None = "y",
    unit: str | float | None = "m",
    height_m: float | None = None,
    person_id: ArrayLike | None = None,
    max_offset: int = 60,
    body: Body | str | Path | None = None,
    config: BundleConfig | str | Path = "views",
    device: str | torch.device | None = None,
) -> RigFits:
    """Fit one person's keypoints (views, frames, K, 3), or (views, K, 3) for one instant.

    `cameras` stay fixed; their world's `up` axis and `unit` are inferred if given as None. With `image_sizes`
    instead they are estimated. Either way `fits.cameras` holds them, in the result's y-up world. A view that starts
    up to `max_offset` frames early or late is shifted to the first, and `fits.frame` says so. `person_id` (frames,)
    makes the frames those of several people, a shape each.
    """
    points = as_keypoints(
        keypoints.detach().float().cpu().numpy() if isinstance(keypoints, Tensor) else keypoints, layout
    )
    if points.ndim not in (3, 4) or not points.size:
        raise InputError(f"Keypoints must be (views, frames, points, 3); got {points.shape}.")
    points = points.reshape(len(points), -1, *points.shape[-2:])
    views, frames = points.shape[:2]
    cues, stated = _cues(cameras, image_sizes, views), Stated.of(up, unit)
    for own, size in zip(points, cues.camera.image_size, strict=True):
        check_inside_image(own, size)
    ids = np.zeros(frames, np.int64) if person_id is None else np.asarray(person_id)
    if ids.shape != (frames,) or ids.dtype.kind not in "iu":
        raise InputError(f"person_id must be a whole number for each of the {frames} frames.")
    people, person = np.unique(ids, return_inverse=True)

    most = min(max(max_offset, 0), frames // 2) if len(people) == 1 else 0
    offsets = find_offsets([[own] for own in points], layout, most)
    points = np.stack([shifted(own, offset, frames) for own, offset in zip(points, offsets, strict=True)])
    setup = Setup(
        load_body(body), layout, load_bundle_config(config), choose_device(device), Measurements(height_m)
    )
    world = None
    if cues.exact and setup.usable(points).any():
        world = find_world(setup, points, cues.camera, CameraCues.of_lenses(cues.camera), stated)
        cues = CameraCues.calibrated(world.carried(cues.camera))
    fits, untied = fit_poses(setup, points, cues, person)
    if world is not None:
        fits = world.entered(fits)
        for note in world.notes:
            warnings.warn(note, stacklevel=3)
    for view, reason in untied.items():
        warnings.warn(f"View {view} was left out: {reason}.", stacklevel=3)
    frame = np.arange(frames)[:, None] + offsets
    return RigFits(fits.with_arrays(person_id=ids.astype(np.int64), frame=frame).arrays, setup.body)
