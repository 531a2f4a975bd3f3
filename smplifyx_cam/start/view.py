"""A virtual camera for each person: it looks straight at them, with gravity pointing down.

Its axes are the world's for a level camera (x right, y up, the person towards -z). Seen through it, a person
looks the same wherever they stand in the photo and whatever the lens.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import COCO17, FOOT_POINTS

START_POINTS = (*COCO17, *FOOT_POINTS)
_MIN_COSINE = 0.1


def _flatten(R_world_view: Tensor, rays_world: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
    rays_view = bl.apply(bl.transpose(R_world_view), rays_world)
    confidence = confidence * (rays_view[:, 2] < -_MIN_COSINE * bl.norm(rays_view)[:, 0])
    return bl.to_plane(rays_view) * (confidence > 0)[:, None], confidence


@dataclass(frozen=True)
class View:
    R_world_view: Tensor
    """(3, 3, B)."""
    plane: Tensor
    """(23, 2, B): the START_POINTS in the image plane, zero where unseen."""
    confidence: Tensor
    """(23, B)."""
    spread: Tensor
    """(B,): the keypoints' root-mean-square distance from the axis, in that plane."""
    gravity_sigma: Tensor
    """(B,): how far off the camera's up direction may be, in radians."""

    @classmethod
    def facing(cls, rays_world: Tensor, confidence: Tensor, gravity_sigma: Tensor) -> View:
        """From finite rays (23, 3, B) of any length."""
        rays = rays_world / bl.norm(rays_world)
        weight = confidence[: len(COCO17)].square()
        weight = weight / weight.sum(0).clamp_min(1e-12)
        back = -(rays[: len(COCO17)] * weight[:, None]).sum(0)
        back = back / bl.norm(back)
        right = torch.stack([back[2] + 1e-6, torch.zeros_like(back[0]), -back[0]])  # defined even overhead
        right = right / bl.norm(right)
        R_world_view = torch.stack([right, bl.cross(back, right), back], 1)
        plane, confidence = _flatten(R_world_view, rays, confidence)
        spread = (plane[: len(COCO17)].square().sum(1) * weight).sum(0).sqrt().clamp_min(1e-5)
        return cls(R_world_view, plane, confidence, spread, gravity_sigma)

    def flatten(self, rays_world: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
        """Rays as points of the image plane, and their confidence, zeroed for any that miss it."""
        return _flatten(self.R_world_view, rays_world, confidence)

    @property
    def level_axes(self) -> Tensor:
        """(2, 3, B): the horizontal world directions across and along the line of sight."""
        right = self.R_world_view[:, 0]
        return torch.stack([right, torch.stack([-right[2], right[1], right[0]])])
