"""Ask the start network twice, about the person and their mirror image, and make a prior of the answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.measures import growth_betas, height_basis
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import mirrored
from smplifyx_cam.solver.batch import take
from smplifyx_cam.solver.problem import Prior
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.start.network import Start, load_network
from smplifyx_cam.start.proportions import condition, proportion_basis, shape_from_proportions
from smplifyx_cam.start.view import START_POINTS, View

# The keypoints alone are to place a person, so the prior on their position is wide: a share of their distance.
_DEPTH_SIGMA, _SIDEWAYS_SPREADS = 0.25, 1.0
_SHORT_ADULT_M = 1.58


@cache
def _mirror(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    twins = (torch.tensor(mirrored(names), device=device) for names in (START_POINTS, BODY_JOINTS))
    return next(twins), next(twins), torch.tensor([[-1.0], [1], [1]], device=device)


def guess(view: View) -> tuple[Start, Tensor]:
    """The mean of the two answers, and how far apart they are: (B,), in radians a joint."""
    points, joints, flip = _mirror(view.plane.device)
    both = View(
        R_world_view=view.R_world_view.repeat(1, 1, 2),
        plane=torch.cat([view.plane, view.plane[points] * flip[:2]], -1),
        confidence=torch.cat([view.confidence, view.confidence[points]], -1),
        spread=view.spread.repeat(2),
        gravity_sigma=view.gravity_sigma.repeat(2),
    )
    people = len(view.spread)
    answers = load_network(view.plane.device)(both)
    own, other = take(answers, slice(people)), take(answers, slice(people, None))
    mirrored_back = other.rotations[joints] * (flip[:, None] * flip)
    apart = bl.matrix_to_gibbs(bl.compose(bl.transpose(own.rotations), mirrored_back))
    # The mean of two opposite answers is neither, so the second counts for less as the roots disagree.
    share = 0.5 / (1 + apart[0].square().sum(0).square())
    halfway = apart / (1 + (1 + bl.norm(apart).square() / 4).sqrt())
    mean = replace(
        own,
        rotations=bl.compose(own.rotations, bl.gibbs_to_matrix(2 * share * halfway)[0]),
        proportions=own.proportions.lerp(other.proportions, share),
        origin=own.origin.lerp(other.origin * flip, share),
        gravity_turn=(own.gravity_turn - other.gravity_turn * flip[:2]) / 2,
        gravity_turn_sigma=(own.gravity_turn_sigma + other.gravity_turn_sigma) / 2,
        log_error_m=(own.log_error_m + other.log_error_m) / 2,
    )
    return mean, (2 * (bl.norm(apart)[:, 0] / 2).atan()).mean(0)


@dataclass(frozen=True)
class KnownShape:
    """What is given about the people's shapes, and held fixed."""

    betas: NDArray | None = None
    """(N, 10)."""
    height_m: NDArray | None = None
    """(N,). Ignored where the betas are given."""

    def __getitem__(self, rows: NDArray | slice) -> KnownShape:
        return KnownShape(*(None if value is None else value[rows] for value in (self.betas, self.height_m)))

    @property
    def source(self) -> str:
        return "betas" if self.betas is not None else "height" if self.height_m is not None else "prior"


@lru_cache(maxsize=32)
def _shape_maps(body: Body, source: str, device: torch.device) -> tuple[Tensor, ...]:
    """Offset and gain from what is known to the mean shape; then the gain and basis for proportions."""
    offset, gain, covariance = np.zeros(SHAPE), np.zeros((SHAPE, 1)), np.eye(SHAPE)
    if source == "betas":
        gain = np.eye(SHAPE, BETAS)
        covariance -= gain @ gain.T
    elif source == "height":
        height = np.pad(height_basis(body), (0, SHAPE - BETAS))[None]
        offset, gain, covariance = condition(offset, covariance, height, 0.0)
    from_proportions = shape_from_proportions(body, offset, covariance)[1]
    arrays = (offset[:, None], gain, from_proportions, proportion_basis(body))
    return tuple(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays)


def prior_from(
    start: Start, view: View, body: Body, known: KnownShape, start_betas: Tensor | None = None
) -> Prior:
    """Retarget the network's answer to this body. The origin moves so that the keypoints stay in place."""
    network, device = load_network(view.plane.device), view.plane.device
    offset, gain, from_proportions, basis = _shape_maps(body, known.source, device)
    values = known.betas if known.betas is not None else known.height_m
    base = offset
    if values is not None:
        base = offset + gain @ torch.tensor(
            values.reshape(len(values), -1).T, dtype=gain.dtype, device=device
        )
    if known.betas is None and known.height_m is not None:
        # Short adults are nearly as broad as tall ones. Carried on to a child's height, that trend is grotesque.
        below_m = gain.new_tensor(np.minimum(known.height_m - _SHORT_ADULT_M, 0))
        base = (
            base + (gain.new_tensor(np.pad(growth_betas(body), (0, SHAPE - BETAS)))[:, None] - gain) * below_m
        )
    guessed_m, base_m = network.proportions_m(start.proportions), basis[:, :1].addmm(basis[:, 1:], base)
    wanted_m = guessed_m if values is None else guessed_m * base_m.sum(0) / guessed_m.sum(0)
    shape = base + from_proportions @ (wanted_m - base_m)
    if start_betas is not None and known.betas is None:
        given = torch.cat([start_betas, torch.zeros_like(shape[BETAS:])])
        if known.height_m is not None:  # the least change that gives that height
            given = given + gain @ (gain.T @ (base - given)) / gain.square().sum()
        shape = given.where(start_betas[0].isfinite(), shape)
    origin = start.origin * basis[:, :1].addmm(basis[:, 1:], shape).sum(0) / guessed_m.sum(0)
    sideways = _SIDEWAYS_SPREADS * view.spread
    place_sigma = -origin[2] * torch.stack([sideways, sideways, torch.full_like(sideways, _DEPTH_SIGMA)])
    return Prior(
        mean=Bodies(start.rotations, shape, origin),
        sigma=torch.cat([start.sigma, place_sigma]),
        factors=torch.cat([start.factors, torch.zeros_like(start.factors[:3])]),
        shape_axes=from_proportions @ network.proportion_axes,
    )


@cache
def generic_spread(device: torch.device) -> Tensor:
    """(D, 1): each deviation's range over all people, whatever their keypoints. Zero for the origin."""
    network = load_network(device)
    return torch.cat([network.spread, network.spread.new_zeros(3)])[:, None]
