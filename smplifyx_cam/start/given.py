"""A start from elsewhere, such as EFT or an image regressor, as the prior's mean."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.start.network import RANK, TURNS, Start, load_network

# How far a regressor's joints are off, as a share of each joint's range, and no less than this many radians.
_SHARE_OF_RANGE, _LEAST_SIGMA = 0.2, 0.05


@dataclass(frozen=True)
class GivenStarts:
    """A row per person, in the camera's axes, so that it outlives a change to the camera's pitch and roll."""

    rotations: NDArray
    """(N, 22, 3, 3), canonical; the root's is body to camera. NaN for people who take our own start."""
    betas: NDArray
    """(N, 10), on the body that is being fitted; NaN where the shape is not known."""
    source: NDArray
    """(N,): the name for `start_source`."""
    error_share: float = field(default=0.0, kw_only=True)
    """Where it was measured: their error, as a share of the mean pose's."""

    @classmethod
    def none(cls, count: int) -> GivenStarts:
        rotations = np.full((count, len(BODY_JOINTS), 3, 3), np.nan, np.float32)
        return cls(rotations, np.full((count, 10), np.nan, np.float32), np.full(count, "network", "U16"))

    def __getitem__(self, rows: NDArray | slice) -> GivenStarts:
        return replace(self, rotations=self.rotations[rows], betas=self.betas[rows], source=self.source[rows])

    def in_view(self, R_cam_view: Tensor) -> tuple[Tensor, Tensor]:
        """The rotations (22, 3, 3, B) with the root in the view's axes, and the betas (10, B)."""
        rotations, betas = (bl.first_to_last(R_cam_view.new_tensor(a)) for a in (self.rotations, self.betas))
        rotations[0] = bl.compose(bl.transpose(R_cam_view), rotations[0])
        return rotations, betas

    def starts(self, *_: object) -> GivenStarts:
        """These are ready for any camera."""
        return self


def recentred(start: Start, rotations_view: Tensor, error_share: float = 0.0) -> Start:
    """Centre the prior on the given rotations (22, 3, 3, B), except for people whose are NaN.

    The network's Gaussian stays on as a second opinion, which counts for less the more the two disagree:
    the given start has seen the pixels, and halfway between two different readings of depth is no pose.
    """
    given = rotations_view.isfinite().flatten(0, 2).all(0)
    rotations = rotations_view.where(given, start.rotations)
    spread = load_network(rotations.device).spread[:TURNS, None]
    own = (max(_SHARE_OF_RANGE, error_share) * spread).clamp_min(_LEAST_SIGMA).square()
    to_network = bl.matrix_to_rotvec(bl.compose(bl.transpose(rotations), start.rotations)).flatten(0, 1)

    def product(widen: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
        """By Woodbury's identity: the summed covariance's diagonal, its whitened factors, and its solve."""
        diagonal = own + widen * start.sigma[:TURNS].square()
        factors = bl.last_to_first(start.factors[:TURNS] * widen**0.5 / diagonal.sqrt()[:, None])
        root = torch.linalg.cholesky_ex(factors.mT @ factors + torch.eye(RANK, device=own.device)).L
        factors = bl.first_to_last(torch.linalg.solve_triangular(root, factors.mT, upper=False).mT)
        whitened = to_network / diagonal.sqrt()
        explained = (factors * (factors * whitened[:, None]).sum(0)).sum(1)
        return diagonal, factors, (whitened - explained) / diagonal.sqrt()

    surprise = (product(1.0)[2] * to_network).mean(0)
    diagonal, factors, solved = product(surprise.clamp_min(1))
    turn = bl.rotvec_to_matrix((own * solved).unflatten(0, (-1, 3)))
    sigma = (own * (1 - own / diagonal)).sqrt()
    factors = factors * (own / diagonal.sqrt())[:, None]
    return replace(
        start,
        rotations=bl.compose(rotations, turn).where(given, start.rotations),
        sigma=torch.cat([sigma, start.sigma[TURNS:]]).where(given, start.sigma),
        factors=torch.cat([factors, torch.zeros_like(start.factors[TURNS:])]).where(given, start.factors),
    )
