"""A sighting is one pose in one view. Here is its data term, and the cameras as the solver moves them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.fitting.config import KeypointNoise
from smplifyx_cam.fitting.observations import Sighting
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.solver.terms import student_t

CAMERA_UNKNOWNS = 7
"""A turn about the pivot, a shift across and a log distance along the axis, and the log focal length."""


@dataclass(frozen=True)
class Sightings:
    """N sightings, on the last axis. A camera-frame point x misses keypoint k by `forms[k] x / (axis . x)`."""

    view: Tensor
    pose: Tensor
    forms: Tensor
    """(K, 2, 3, N), giving pixels."""
    axis: Tensor
    """(3, N): towards the person."""
    focal_px: Tensor
    """(N,): of the lens that the forms were made under."""
    sigma_px: Tensor
    """(K, N), infinite where unseen."""
    confidence: Tensor
    metres_per_px: Tensor
    """(N,), at the person."""

    @classmethod
    def of(
        cls,
        sighting: Sighting,
        names: tuple[str, ...],
        noise: KeypointNoise,
        depth_m: Tensor,
        view: NDArray,
        pose: NDArray,
    ) -> Sightings:
        observed, R_view_cam = sighting.observed(names), bl.transpose(sighting.R_cam_view)
        in_plane = R_view_cam[:2] + observed.plane[:, :, None] * R_view_cam[2]
        focal_px = sighting.lens.K[:, 1, 1]
        return cls(
            view=torch.as_tensor(view, device=sighting.device),
            pose=torch.as_tensor(pose, device=sighting.device),
            forms=bl.apply(bl.transpose(in_plane)[:, None], observed.pixels_per_plane),
            axis=-R_view_cam[2],
            focal_px=focal_px,
            sigma_px=observed.sigma_px(noise, depth_m),
            confidence=observed.confidence,
            metres_per_px=depth_m * R_view_cam[2, 2].square() / focal_px,
        )

    def __len__(self) -> int:
        return len(self.view)


@dataclass(frozen=True)
class Cameras:
    """V cameras on the last axis: `x_cam = R (X - pivot) + pivot_cam`.

    Each turns about a pivot among the people that it sees, and backs away as its focal length grows, so that
    no unknown sweeps the person out of the picture.
    """

    R: Tensor
    pivot: Tensor
    pivot_cam: Tensor
    focal_px: Tensor

    @classmethod
    def of(cls, camera: Camera, pivot: Tensor) -> Cameras:
        R, t = (bl.first_to_last(pivot.new_tensor(np.asarray(array))) for array in (camera.R, camera.t))
        return cls(R, pivot, bl.apply(R, pivot) + t, pivot.new_tensor(camera.K[:, 1, 1]))

    def moved(self, step: Tensor) -> tuple[Cameras, Tensor]:
        """After a step (7, V); and the chart of the turn."""
        turn, chart = bl.gibbs_to_matrix(step[:3])
        depth = self.pivot_cam[2] * (step[5] + step[6]).exp()
        pivot_cam = torch.cat([self.pivot_cam[:2] + step[3:5], depth[None]])
        return Cameras(bl.compose(self.R, turn), self.pivot, pivot_cam, self.focal_px * step[6].exp()), chart

    def placed(self, camera: Camera) -> Camera:
        """`camera`'s lenses at these places and focal lengths."""
        R, t = (bl.last_to_first(a).double().cpu().numpy() for a in (self.R, self.t))
        K = camera.K.copy()
        K[:, :2, :2] *= (self.focal_px.cpu().numpy() / K[:, 1, 1].astype(np.float32))[:, None, None]
        return replace(camera, K=K, R=R, t=t)

    @property
    def t(self) -> Tensor:
        return self.pivot_cam - bl.apply(self.R, self.pivot)


class Projection:
    """World points (K, 3, N) against their sightings, under each sighting's own camera."""

    def __init__(self, points: Tensor, cameras: Cameras, sightings: Sightings, dof: float = 4.0) -> None:
        self.cameras, self.sightings, self.lever = cameras, sightings, points - cameras.pivot
        zoom = cameras.focal_px / sightings.focal_px
        self.stretch = torch.stack([zoom, zoom, torch.ones_like(zoom)])
        self.zoomed = (bl.apply(cameras.R, self.lever) + cameras.pivot_cam) * self.stretch
        self.depth = (self.zoomed * sightings.axis).sum(1, keepdim=True).clamp_min(1e-2)
        self.miss_px = bl.apply(sightings.forms, self.zoomed) / self.depth
        self.squared = self.miss_px.square().sum(1) / sightings.sigma_px.square()
        self.energy, self.weight = student_t(self.squared, dof)
        """(K, N) each."""

    @cached_property
    def miss_m(self) -> Tensor:
        """(K, N): each keypoint's miss at the person; zero where unseen."""
        seen = self.sightings.confidence > 0
        return bl.norm(self.miss_px)[:, 0] * self.sightings.metres_per_px * seen

    def rms_miss_m(self) -> Tensor:
        """(N,), with unsure keypoints counting for less."""
        weight = self.sightings.confidence.square()
        return ((self.miss_m.square() * weight).sum(0) / weight.sum(0).clamp_min(1e-9)).sqrt()

    def rows(self, chart: Tensor) -> tuple[Tensor, Tensor]:
        """Whitened rows by the world point (K, 2, 3, N), and by the camera with -residual last (K, 2, 8, N)."""
        scale = (self.weight / self.sightings.sigma_px)[:, None]
        slope = self.sightings.forms - self.miss_px[:, :, None] * self.sightings.axis
        by_zoomed = slope * (scale / self.depth)[:, :, None]
        by_cam = by_zoomed * self.stretch
        by_point = bl.apply(bl.transpose(self.cameras.R), by_cam)
        by_turn = bl.apply(bl.transpose(chart), bl.cross(self.lever[:, None], by_point))
        by_depth = by_cam[:, :, 2:] * self.cameras.pivot_cam[2]
        by_focal = by_depth + (by_zoomed[:, :, :2] * self.zoomed[:, None, :2]).sum(2, keepdim=True)
        target = -(self.miss_px * scale)[:, :, None]
        return by_point, torch.cat([by_turn, by_cam[:, :, :2], by_depth, by_focal, target], 2)


def gram(rows: Tensor) -> Tensor:
    """From (B, rows, columns + 1), with the target last, to augmented normal equations in double precision."""
    rows = rows.double()
    return rows[..., :-1].mT @ rows


def summed(values: Tensor, group: Tensor, groups: int, axis: int = 0) -> Tensor:
    shape = list(values.shape)
    shape[axis] = groups
    return values.new_zeros(shape).index_add_(axis, group, values)


def camera_equations(by_camera: Tensor, view: Tensor, views: int) -> Tensor:
    """From `Projection.rows` to (V, 7, 8)."""
    return summed(gram(bl.last_to_first(by_camera.flatten(0, 1))), view, views)


def camera_damping(like: Tensor) -> Tensor:
    """(7,): the precision that keeps a step modest where the data do not, as along the world's free gauge."""
    return like.new_tensor([0.5, 0.5, 0.5, 1, 1, 0.5, 0.5]) ** -2
