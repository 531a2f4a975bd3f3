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
from smplifyx_cam.bundle.fit import Setup, spread_over
from smplifyx_cam.bundle.priors import CameraCues, Measurements
from smplifyx_cam.devices import choose_device
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.checks import as_keypoints, check_inside_image
from smplifyx_cam.model_store import load_body
from smplifyx_cam.views.solve import fit_poses
from smplifyx_cam.views.sync import find_offset, shifted
from smplifyx_cam.views.world import POSSIBLE_SIZE, apparent_unit_m

_FRAMES_FOR_THE_UNIT = 32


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
    height_m: float | None = None,
    person_id: ArrayLike | None = None,
    max_offset: int = 60,
    body: Body | str | Path | None = None,
    config: BundleConfig | str | Path = "views",
    device: str | torch.device | None = None,
) -> RigFits:
    """Fit one person's keypoints (views, frames, K, 3), or (views, K, 3) for one instant.

    `cameras` (a y-up world, in metres) stay fixed. With `image_sizes` instead they are estimated, and
    `fits.cameras` holds them. A view that starts up to `max_offset` frames early or late is shifted to the
    first, and `fits.frame` says so. `person_id` (frames,) makes the frames those of several people, a shape each.
    """
    points = as_keypoints(
        keypoints.detach().float().cpu().numpy() if isinstance(keypoints, Tensor) else keypoints, layout
    )
    if points.ndim not in (3, 4) or not points.size:
        raise InputError(f"Keypoints must be (views, frames, points, 3); got {points.shape}.")
    points = points.reshape(len(points), -1, *points.shape[-2:])
    views, frames = points.shape[:2]
    cues = _cues(cameras, image_sizes, views)
    for own, size in zip(points, cues.camera.image_size, strict=True):
        check_inside_image(own, size)
    ids = np.zeros(frames, np.int64) if person_id is None else np.asarray(person_id)
    if ids.shape != (frames,) or ids.dtype.kind not in "iu":
        raise InputError(f"person_id must be a whole number for each of the {frames} frames.")
    people, person = np.unique(ids, return_inverse=True)

    most = min(max(max_offset, 0), frames // 2) if len(people) == 1 else 0
    offsets = [0, *(find_offset(points[:1], [own], layout, most) for own in points[1:])]
    points = np.stack([shifted(own, offset, frames) for own, offset in zip(points, offsets, strict=True)])
    setup = Setup(
        load_body(body), layout, load_bundle_config(config), choose_device(device), Measurements(height_m)
    )
    if cues.exact and views > 1:
        seen_m = apparent_unit_m(setup, points[:, spread_over(frames, _FRAMES_FOR_THE_UNIT)], cues.camera)
        if abs(np.log(seen_m)) > np.log(POSSIBLE_SIZE):
            raise InputError(
                f"Under these cameras the person is {1 / seen_m:.3g} times life size. Give each one's t in"
                " metres, with x_cam = R X + t, in the order of the views."
            )
    fits, untied = fit_poses(setup, points, cues, person)
    for view, reason in untied.items():
        warnings.warn(f"View {view} was left out: {reason}.", stacklevel=3)
    frame = np.arange(frames)[:, None] + offsets
    return RigFits(fits.with_arrays(person_id=ids.astype(np.int64), frame=frame).arrays, setup.body)
