"""Keypoints in pixels, under any lens, as the solver wants them: in each person's own view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.kinematics import Rig
from smplifyx_cam.fitting.config import KeypointNoise, part_of
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.geometry.lens import Lens
from smplifyx_cam.layouts import take_points
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.start.view import START_POINTS, View

_NUDGE = 1e-3


@dataclass(frozen=True)
class Observed:
    """Some of a batch's keypoints, with people on the last axis."""

    names: tuple[str, ...]
    plane: Tensor
    """(K, 2, B), in the view's image plane."""
    pixels_per_plane: Tensor
    """(K, 2, 2, B): the lens's local stretch at each keypoint."""
    confidence: Tensor
    pixels: Tensor
    box_px: Tensor
    """(B,): the longer side of the box round the keypoints."""

    def miss_px(self, rig: Rig, bodies: Bodies) -> Tensor:
        """(K, B): each keypoint's distance from its projected landmark; zero where unseen."""
        projected = bl.to_plane(rig.pose(bodies.rotations, bodies.shape).points + bodies.origin)
        return bl.norm(bl.apply(self.pixels_per_plane, projected - self.plane))[:, 0] * (self.confidence > 0)

    def relative_error(self, rig: Rig, bodies: Bodies) -> Tensor:
        """(B,): the mean miss of the sure keypoints, as a share of the box."""
        weight = (2 * self.confidence).clamp_max(1).square()
        return (self.miss_px(rig, bodies) * weight).sum(0) / (weight.sum(0) * self.box_px)

    def sigma_px(self, noise: KeypointNoise, depth_m: Tensor) -> Tensor:
        """(K, B), infinite where unseen."""
        sigma_m = depth_m.new_tensor([noise.sigma_m[part_of(name)] for name in self.names])[:, None]
        stretch = (self.pixels_per_plane.square().sum((1, 2)) / 2).sqrt()
        sigma = ((sigma_m * stretch / depth_m).square() + noise.sigma_px**2).sqrt()
        return torch.where(self.confidence > 0, sigma / self.confidence**noise.confidence_power, torch.inf)


class Sighting:
    """A batch of people's keypoints with their cameras, on the device."""

    def __init__(
        self,
        keypoints: NDArray,
        names: Sequence[str],
        camera: Camera,
        gravity_sigma: NDArray,
        device: torch.device,
    ) -> None:
        self.keypoints, self.names, self.device = keypoints, tuple(names), device
        self.lens: Lens = camera.lens(device, torch.float32)
        self.R_cam_world = bl.first_to_last(self.tensor(camera.R))
        # BlazePose has one point at the tip of each foot, nearest to the big toe.
        start_names = [name.replace("foot_tip", "big_toe") for name in names]
        rays_world, confidence = self._rays(take_points(keypoints, start_names, START_POINTS))
        self.view = View.facing(rays_world, confidence, self.tensor(gravity_sigma))
        self.R_cam_view = bl.compose(self.R_cam_world, self.view.R_world_view)

    def tensor(self, array: NDArray) -> Tensor:
        return torch.tensor(np.asarray(array), dtype=torch.float32, device=self.device)

    def _rays(self, keypoints: NDArray) -> tuple[Tensor, Tensor]:
        given = self.tensor(keypoints)
        rays_cam = bl.first_to_last(self.lens.to_rays(given[..., :2]))
        confidence = given[..., 2].T * rays_cam[:, 0].isfinite()
        return bl.apply(bl.transpose(self.R_cam_world), rays_cam.nan_to_num(0, 0, 0)), confidence

    def project(self, points_view: Tensor) -> Tensor:
        """(K, 3, B) to pixels (K, 2, B)."""
        return bl.first_to_last(self.lens.to_pixels(bl.last_to_first(bl.apply(self.R_cam_view, points_view))))

    def observed(self, names: tuple[str, ...]) -> Observed:
        plane, confidence = self.view.flatten(*self._rays(take_points(self.keypoints, self.names, names)))
        ray = torch.cat([plane, -torch.ones_like(plane[:, :1])], 1)
        eye = bl.identity(ray)
        at, across, up = self.project(torch.cat([ray, ray + _NUDGE * eye[0], ray + _NUDGE * eye[1]])).chunk(3)
        stretch = torch.stack([across - at, up - at], 2) / _NUDGE
        seen = (confidence > 0)[:, None]
        box_px = (at.where(seen, -torch.inf).amax(0) - at.where(seen, torch.inf).amin(0)).amax(0)
        return Observed(names, plane, stretch.nan_to_num(0, 0, 0), confidence, at, box_px)
