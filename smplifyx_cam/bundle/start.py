"""A first scene, from what the start network makes of each view alone."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.kinematics import rig_for
from smplifyx_cam.body.model import Body
from smplifyx_cam.bundle.adjust import Scene
from smplifyx_cam.bundle.sightings import Cameras, Sightings, summed
from smplifyx_cam.fitting.observations import Sighting
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.metrics import best_rotation
from smplifyx_cam.solver.problem import Prior
from smplifyx_cam.start.guess import KnownShape, guess, prior_from

_ROUNDS = 4
_AGREEMENT_M = 0.1
"""Readings of one pose differ by about this much; one that differs by more counts for much less."""
_DEPTH_DOUBT = 10.0
"""A single view places a person this many times worse in depth than across."""


@dataclass(frozen=True)
class Readings:
    """N sightings as the start network reads them, on the last axis."""

    prior: Prior
    """In each sighting's view."""
    R_cam_view: Tensor
    points: Tensor
    """(17, 3, N): COCO's keypoints from the origin, in the camera's axes."""
    confidence: Tensor
    """(17, N)."""
    error_m: Tensor

    @classmethod
    def of(cls, sighting: Sighting, body: Body) -> Readings:
        start = guess(sighting.view)[0]
        prior = prior_from(start, sighting.view, body, KnownShape())
        points = rig_for(body, COCO17, sighting.device).pose(prior.mean.rotations, prior.mean.shape).points
        confidence = sighting.view.confidence[: len(COCO17)]
        R_cam_view = sighting.R_cam_view
        return cls(prior, R_cam_view, bl.apply(R_cam_view, points), confidence, start.log_error_m.exp())

    @property
    def origin(self) -> Tensor:
        """(3, N), in the camera's frame."""
        return bl.apply(self.R_cam_view, self.prior.mean.origin)


def as_array(tensor: Tensor) -> NDArray:
    """With the last axis first."""
    return tensor.movedim(-1, 0).double().cpu().numpy()


def _sum_by(values: NDArray, group: NDArray, groups: int) -> NDArray:
    return summed(torch.from_numpy(values), torch.from_numpy(group), groups).numpy()


def _mean_by(values: NDArray, weight: NDArray, group: NDArray, groups: int) -> NDArray:
    weight = weight.reshape(-1, *[1] * (values.ndim - 1))
    return _sum_by(values * weight, group, groups) / _sum_by(weight, group, groups).clip(1e-12)


def nearest_rotation(matrix: NDArray) -> NDArray:
    return best_rotation(np.eye(3), matrix.mT)


def _place_cameras(
    readings: Readings, view: NDArray, pose: NDArray, camera: Camera, poses: int
) -> tuple[Camera, NDArray]:
    """By Procrustes of each view's readings to the mean over views, spreading out from the surest camera.

    Also gives each sighting's weight.
    """
    points, origin, (views,) = as_array(readings.points), as_array(readings.origin), camera.shape
    shares = as_array(readings.confidence)[..., None].clip(0.2, 0.7)
    points = points - (points * shares).sum(1, keepdims=True) / shares.sum(1, keepdims=True)
    sure = as_array(readings.error_m) ** -2
    placed = np.arange(views) == np.bincount(view, sure, views).argmax()
    R, t, weight = np.array(camera.R), np.zeros((views, 3)), sure
    settled = 0
    while settled < _ROUNDS:
        known = weight * placed[view]
        mean = _mean_by(points @ R[view], known, pose, poses)[pose]
        where = _mean_by(((origin - t[view])[:, None] @ R[view])[:, 0], known, pose, poses)[pose]
        tied = np.bincount(pose, known, poses)[pose] > 0
        reached = np.bincount(view, tied, views) > 0
        turned = nearest_rotation(_mean_by((points * shares).mT @ mean, weight * tied, view, views))
        R = np.where(reached[:, None, None], turned, R)
        t = _mean_by(origin - (R[view] @ where[..., None])[..., 0], weight * tied, view, views)
        apart = np.square(points @ R[view] - mean).sum(2).mean(1) * tied
        weight = sure / (1 + apart / _AGREEMENT_M**2) ** 2
        settled += (reached == placed).all()
        placed = placed | reached
    return replace(camera, R=R, t=t), weight


def _origins(readings: Readings, camera: Camera, pose: NDArray, poses: int) -> NDArray:
    """(P, 3): where the lines of sight pass nearest to each other."""
    origin = as_array(readings.origin)
    along = (origin[:, None] @ camera.R)[:, 0]
    ray = along / np.linalg.norm(along, axis=1, keepdims=True)
    precision = np.eye(3) - ray[:, :, None] * ray[:, None] * (1 - _DEPTH_DOUBT**-2)
    pull = _sum_by(precision @ (camera.position + along)[..., None], pose, poses)
    return np.linalg.solve(_sum_by(precision, pose, poses) + 1e-9 * np.eye(3), pull)[..., 0]


def pivoted(camera: Camera, origin: Tensor, sightings: Sightings) -> Cameras:
    """Cameras that turn about the middle of the poses that they see."""
    seen = torch.cat([origin[:, sightings.pose], torch.ones_like(sightings.focal_px)[None]])
    total = summed(seen, sightings.view, camera.shape[0], 1)
    return Cameras.of(camera, total[:3] / total[3].clamp_min(1))


def first_scene(
    readings: Readings, sightings: Sightings, camera: Camera, person: Tensor, calibrated: bool
) -> Scene:
    """Unless they are `calibrated`, only the cameras' lenses are kept."""
    view, pose, poses = sightings.view.cpu().numpy(), sightings.pose.cpu().numpy(), len(person)
    weight = as_array(readings.error_m) ** -2
    if not calibrated:
        camera, weight = _place_cameras(readings, view, pose, camera, poses)
    mean = readings.prior.mean
    rotations = as_array(mean.rotations)
    rotations[:, 0] = camera.R[view].mT @ as_array(readings.R_cam_view) @ rotations[:, 0]
    # Halfway between facing one way and the other is no pose, so views that are unlike the rest drop out.
    roots = _mean_by(rotations[:, 0], weight, pose, poses)[pose]
    weight = weight * np.exp(2 * (roots * rotations[:, 0]).sum((1, 2)))
    summary = bl.first_to_last(
        mean.origin.new_tensor(_mean_by(rotations, weight, pose, poses) + 1e-6 * np.eye(3))
    )
    who = person.cpu().numpy()
    shapes = _mean_by(as_array(mean.shape), weight, who[pose], who.max() + 1)
    origin = mean.origin.new_tensor(_origins(readings, camera[view], pose, poses).T).contiguous()
    return Scene(
        bl.columns_to_matrix(summary[:, :, 0], summary[:, :, 1]),
        origin,
        mean.origin.new_tensor(shapes.T).contiguous(),
        person,
        pivoted(camera, origin, sightings),
    )
