"""One body under a Gaussian prior and a list of terms, in coordinates that make the prior a unit normal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.batch import SHARED
from smplifyx_cam.solver.lm import minimise, whitened_step
from smplifyx_cam.solver.terms import Bodies, Residuals, Term


@dataclass(frozen=True)
class Prior:
    """Bodies differ from the mean by `sigma * z[:D] + factors @ z[D:]`, with z a unit normal.

    The D deviations are each joint's turn about its own axes, then P shape coordinates, then the origin.
    """

    mean: Bodies
    sigma: Tensor
    """(D, B). Zero holds a value fixed."""
    factors: Tensor
    """(D, rank, B)."""
    shape_axes: Tensor = field(metadata=SHARED)
    """(S, P)."""

    @property
    def unknowns(self) -> int:
        return sum(self.factors.shape[:2])

    @cached_property
    def _factors_first(self) -> Tensor:
        return bl.last_to_first(self.factors)

    def deviation(self, z: Tensor) -> Tensor:
        own, common = z.split(list(self.factors.shape[:2]))
        return (self.factors * common).sum(1).addcmul_(self.sigma, own)

    def bodies(self, z: Tensor) -> tuple[Bodies, Tensor]:
        """The bodies at z, and the chart that their turns' Jacobians need."""
        joints = len(self.mean.rotations)
        turns, shape, origin = self.deviation(z).split([3 * joints, self.shape_axes.shape[1], 3])
        turn, chart = bl.gibbs_to_matrix(turns.unflatten(0, (joints, 3)))
        rotations = bl.compose(self.mean.rotations, turn)
        return Bodies(
            rotations, self.mean.shape.addmm(self.shape_axes, shape), self.mean.origin + origin
        ), chart

    def whiten(self, jacobian: Tensor) -> Tensor:
        """From the terms' (rows, columns, B) to (B, rows, unknowns)."""
        turns, shape, origin = jacobian.split([3 * len(self.mean.rotations), len(self.shape_axes), 3], 1)
        by_deviation = bl.last_to_first(torch.cat([turns, self.shape_axes.T @ shape, origin], 1))
        return torch.cat([by_deviation * self.sigma.T[:, None], by_deviation @ self._factors_first], 2)

    def loosened(self, scale: float | Tensor, floor: Tensor) -> Prior:
        """Wider by `scale`, and by an independent error of `floor` (D, 1) on top."""
        return replace(self, sigma=torch.hypot(scale * self.sigma, floor), factors=scale * self.factors)

    def carry_over(self, other: Prior, z: Tensor) -> Tensor:
        """This prior's z for the bodies at `other`'s z. The two must have one mean."""
        common = z[len(self.sigma) :]
        own = other.deviation(z) - (self.factors * common).sum(1)
        return torch.cat([own / self.sigma.clamp_min(1e-9), common])


class Linearisation:
    def __init__(self, prior: Prior, terms: Sequence[Term], z: Tensor) -> None:
        self.prior, self.z = prior, z
        self.bodies, self.chart = prior.bodies(z)
        self.parts: list[Residuals] = [term(self.bodies) for term in terms]
        self.energy = sum((part.energy for part in self.parts), z.square().sum(0))

    def system(self) -> tuple[Tensor, Tensor]:
        """The whitened Jacobian (B, rows, unknowns) and the residuals (rows, B)."""
        rows = [part.jacobian(self.chart) for part in self.parts]
        jacobian = self.prior.whiten(torch.cat(rows) if len(rows) > 1 else rows[0])
        return jacobian, torch.cat([part.values for part in self.parts])

    def step(self, damping: Tensor) -> Tensor:
        return whitened_step(*self.system(), self.z, damping)


def solve(prior: Prior, terms: Sequence[Term], z: Tensor, steps: int, tolerance: float) -> Tensor:
    return minimise(lambda trial: Linearisation(prior, terms, trial), z, steps, tolerance)
