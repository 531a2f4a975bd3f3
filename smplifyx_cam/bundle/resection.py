"""Refit cameras to bodies that stay put, from several headings.

A robust loss hides a view whose left and right are swapped: the body is fine, and that camera is on its far
side. Only a fresh fit under each labelling tells which is right.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from smplifyx_cam.bundle.elimination import Eliminated
from smplifyx_cam.bundle.sightings import (
    Cameras,
    Projection,
    Sightings,
    camera_damping,
    camera_equations,
    summed,
)
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.batch import take
from smplifyx_cam.solver.lm import minimise

_HEADINGS, _STEPS = 4, 7
_WIDE_NOISE = 4.0


class _Trial:
    """Each camera is a problem of its own, with six unknowns."""

    def __init__(self, points: Tensor, start: Cameras, sightings: Sightings, step: Tensor) -> None:
        self.cameras, self.chart = start.moved(torch.nn.functional.pad(step, (0, 0, 0, 1)))
        self.view, self.views = sightings.view, step.shape[1]
        self.data = Projection(points, take(self.cameras, self.view), sightings)
        self.energy = summed(self.data.energy.sum(0), self.view, self.views)

    def step(self, damping: Tensor) -> Tensor:
        system = camera_equations(self.data.rows(self.chart[..., self.view])[1], self.view, self.views)[:, :6]
        own = system[..., :6] + (camera_damping(system)[:6] * (1 + damping[:, None])).diag_embed()
        return Eliminated(own, system[..., -1:]).solve(system.new_zeros(0)).T.float()


def _refit(points: Tensor, cameras: Cameras, sightings: Sightings, steps: int) -> _Trial:
    points, still = points[..., sightings.pose], points.new_zeros(6, len(cameras.focal_px))
    step = minimise(lambda step: _Trial(points, cameras, sightings, step), still, steps, 0.05)
    return _Trial(points, cameras, sightings, step)


def resect(points: Tensor, cameras: Cameras, sightings: Sightings) -> tuple[Cameras, Tensor]:
    """Each camera's best place for world points (K, 3, P), and its energy (V,)."""
    views, device = len(cameras.focal_px), points.device
    angles = torch.arange(_HEADINGS, device=device).repeat_interleave(views) * (2 * np.pi / _HEADINGS)
    starts = take(cameras, torch.arange(views, device=device).repeat(_HEADINGS))
    starts = replace(starts, R=bl.compose(starts.R, bl.rotvec_to_matrix(bl.identity(angles)[1] * angles)))
    copies = take(sightings, torch.arange(len(sightings), device=device).repeat(_HEADINGS))
    first = views * torch.arange(_HEADINGS, device=device).repeat_interleave(len(sightings))
    copies = replace(copies, view=copies.view + first, sigma_px=_WIDE_NOISE * copies.sigma_px)
    rough = _refit(points, starts, copies, _STEPS)
    best = rough.energy.view(_HEADINGS, views).argmin(0) * views + torch.arange(views, device=device)
    fine = _refit(points, take(rough.cameras, best), sightings, _STEPS // 2)
    return fine.cameras, fine.energy
