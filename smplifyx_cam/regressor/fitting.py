"""Fit a batch of pictures from a regressor: refined, as it is, or after exemplar fine-tuning."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.fits import Fits, Status
from smplifyx_cam.fitting.single_view import Fitter, keypoint_status
from smplifyx_cam.fitting.unrefined import PlacedStarts, UnrefinedFitter
from smplifyx_cam.layouts import COCO17, point_names, take_points
from smplifyx_cam.regressor.crops import CropCameras, Crops, crop_squares, in_crop
from smplifyx_cam.regressor.exemplar import MOST_BETA, MOST_LOSS, Tuning, fine_tune
from smplifyx_cam.regressor.model import Regressor
from smplifyx_cam.scene.pictures import Cameras, Crowd, fit_under, refined_by_people
from smplifyx_cam.start.guess import KnownShape

REJECTED = "fine_tuning_rejected"


def fit_regressed(
    regressor: Regressor,
    fitter: Fitter,
    crowd: Crowd,
    cameras: Cameras,
    crops: Crops,
    boxes: NDArray,
    tuning: Tuning | None = None,
) -> Fits:
    """`crops` and `boxes` have a row for each of the crowd."""
    # SPEC must see the camera that the result will have, which the people help to settle.
    cameras = refined_by_people(fitter, crowd, cameras)
    if tuning:
        return _fine_tuned(regressor, fitter, crowd, cameras, crops, boxes, tuning)
    body, card = fitter.body, regressor.card
    rows = np.flatnonzero(keypoint_status(crowd.keypoints, crowd.layout) == Status.OK.value)
    views = CropCameras.of(cameras.camera[crowd.picture], *crop_squares(boxes))
    prediction = regressor.predict(crops, views, rows)
    starts = prediction.starts(body, views)
    if not isinstance(fitter, UnrefinedFitter):
        return fit_under(fitter, replace(crowd, starts=starts), cameras)

    placed = PlacedStarts(starts.rotations, starts.betas, starts.source, prediction.pelvis_cam(body, views))
    known = KnownShape(betas=np.nan_to_num(starts.betas))
    fits = fit_under(fitter, replace(crowd, starts=placed, known=known), cameras)
    if body.family == "smpl" and fits.ok.any():
        hands = Rotation.from_matrix(prediction.rotations[fits.ok, len(BODY_JOINTS) :].reshape(-1, 3, 3))
        fits.body_pose[fits.ok, -6:] = hands.as_rotvec().reshape(-1, 6)
    return fits.with_arrays(scale_source=np.full(len(fits), card.name if card.is_for(body) else "prior"))


def _fine_tuned(
    regressor: Regressor,
    fitter: Fitter,
    crowd: Crowd,
    cameras: Cameras,
    crops: Crops,
    boxes: NDArray,
    tuning: Tuning,
) -> Fits:
    squares, status = crop_squares(boxes), keypoint_status(crowd.keypoints, crowd.layout)
    usable, keypoints = (
        status == Status.OK.value,
        take_points(crowd.keypoints, point_names(crowd.layout), COCO17),
    )
    keypoints[..., :2] = in_crop(keypoints[..., :2], *squares)
    prediction, loss = fine_tune(regressor, fitter.body, crops, keypoints, np.flatnonzero(usable), tuning)
    kept = prediction.in_front
    if not tuning.keep_all:
        kept &= (loss <= MOST_LOSS) & (np.abs(prediction.betas).max(1) <= MOST_BETA)
    starts = prediction.starts(
        fitter.body, CropCameras.of(cameras.camera[crowd.picture], *squares), tuned=True
    )
    starts.source[kept] = "eft"
    fits = fit_under(
        fitter, replace(crowd, keypoints=crowd.keypoints * kept[:, None, None], starts=starts), cameras
    )
    return fits.with_arrays(
        status=np.where(kept, fits.status, np.where(usable, REJECTED, status)),
        eft_pose=prediction.rotations,
        eft_shape=prediction.betas,
        eft_cam=np.concatenate([prediction.cam[:, :1], prediction.cam[:, :1] * prediction.shift], 1),
        eft_loss=loss,
        eft_kept=kept,
        eft_body=regressor.card.body.replace("smpl-neutral", "smpl"),
    )
