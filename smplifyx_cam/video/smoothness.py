"""The term that ties frames together, and the banded system that it makes. Frames are on the last axis.

A frame's D unknowns are each joint's turn, then the origin. An acceleration spans three frames, so the normal
equations have three blocks in each column, and take time and memory in proportion to the frames.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from scipy.linalg.lapack import dpbsv
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

SPAN = 3
_REFERENCE_STEP_S = 1 / 30
_NEIGHBOURHOOD_S = 0.07


@dataclass(frozen=True)
class Clock:
    """Accelerations from T frames at any spacing."""

    taps: Tensor
    """(3, T - 2): the factors of three successive frames."""
    share: Tensor
    """(T - 2,): the time that each acceleration stands for, so that no frame rate is stiffer than another."""

    @classmethod
    def of(cls, time_s: Tensor) -> Clock:
        steps = time_s.double().diff()
        steps = steps.clamp_min(max(1e-4, steps.median().item() / 4))  # some files repeat a timestamp
        before, after = steps[:-1], steps[1:]
        middle = (before + after) / 2
        taps = torch.stack([1 / before, -1 / before - 1 / after, 1 / after]) / middle
        return cls(taps, middle / _REFERENCE_STEP_S)

    def acceleration(self, values: Tensor) -> Tensor:
        return sum(tap * part for tap, part in zip(self.taps, _successive(values.double()), strict=True))  # type: ignore[return-value]

    def thereabouts(self, acceleration: Tensor) -> Tensor:
        """(G, T - 2): the mean square, in and near each frame, of each group's (G, C, T - 2)."""
        reach = round(_NEIGHBOURHOOD_S / (_REFERENCE_STEP_S * self.share.median().item()))
        squared = pad(acceleration.square().sum(1), (reach, reach), "replicate")
        return avg_pool1d(squared, 2 * reach + 1, 1)


def _successive(values: Tensor) -> list[Tensor]:
    return [values[..., first : values.shape[-1] - SPAN + 1 + first] for first in range(SPAN)]


class Smoothness:
    """The accelerations of G groups of C values, (G, C, T), each with a variance (G, T - 2)."""

    def __init__(self, clock: Clock, values: Tensor, variance: Tensor) -> None:
        self.clock, self.weight = clock, clock.share / variance
        self.acceleration = clock.acceleration(values)
        self.energy = (self.acceleration.square().sum(1) * self.weight).sum()

    def pull(self) -> Tensor:
        """(G, C, T): half the energy's derivative by the values."""
        force = self.acceleration * self.weight[:, None]
        return _spread([force * tap for tap in self.clock.taps])

    def stiffness(self, lag: int) -> Tensor:
        """(G, T - lag): half the second derivative, by a frame's value and the one `lag` frames later."""
        taps = self.clock.taps
        return _spread([self.weight * taps[first] * taps[first + lag] for first in range(SPAN - lag)])


def _spread(parts: list[Tensor]) -> Tensor:
    """The sum, with each part one frame later than the last."""
    return torch.stack([pad(part, (first, len(parts) - 1 - first)) for first, part in enumerate(parts)]).sum(
        0
    )


class BandedSystem:
    """`blocks[t, i, lag, j]` couples frame t's unknown i with frame t + lag's unknown j."""

    def __init__(self, frames: int, unknowns: int, device: torch.device) -> None:
        # LAPACK wants each row to begin at the diagonal. That is this same memory, read in rows one longer.
        width = SPAN * unknowns
        self._band = torch.zeros(frames, unknowns * (width + 1), dtype=torch.float64, device=device)
        self.blocks = self._band[:, : unknowns * width].view(frames, unknowns, SPAN, unknowns)
        self.gradient = self._band.new_zeros(frames, unknowns)

    def add_dense(self, term: Smoothness, jacobian: Tensor) -> None:
        """For values that depend on all of a frame's unknowns: the Jacobian is (T, G, C, D)."""
        frames, rows = len(jacobian), jacobian.flatten(1, 2)
        self.gradient += (term.pull().flatten(0, 1).T[:, None] @ rows)[:, 0]
        later = jacobian.new_zeros(*jacobian.shape[:3], SPAN, jacobian.shape[3])
        for lag in range(SPAN):
            torch.mul(
                jacobian[lag:], term.stiffness(lag).T[..., None, None], out=later[: frames - lag, :, :, lag]
            )
        self.blocks.flatten(2).baddbmm_(rows.mT, later.flatten(3).flatten(1, 2))

    def add_by_joint(self, term: Smoothness, jacobian: Tensor) -> None:
        """For a group that depends on one joint's turn alone: the Jacobian is (J, C, 3, T)."""
        joints, _, _, frames = jacobian.shape
        turns = slice(3 * joints)
        self.gradient[:, turns] += (jacobian * term.pull()[:, :, None]).sum(1).flatten(0, 1).T
        own = self.blocks[:, turns, :, turns].unflatten(3, (joints, 3)).unflatten(1, (joints, 3))
        own = own.diagonal(dim1=1, dim2=4)  # (T, 3, lag, 3, J)
        for lag in range(SPAN):
            products = (jacobian[:, :, :, None, : frames - lag] * jacobian[:, :, None, :, lag:]).sum(1)
            own[: frames - lag, :, lag] += (products * term.stiffness(lag)[:, None, None]).permute(3, 1, 2, 0)

    def solve(self, held: int) -> Tensor:
        """The step (T, D), zero for the first `held` frames, and for all if the system is not positive."""
        step, unknowns = torch.zeros_like(self.gradient), self.gradient.shape[1]
        self.blocks[:, :, 0] *= torch.ones_like(self.blocks[0, :, 0]).triu()
        band = self._band[held:].view(-1, SPAN * unknowns + 1).cpu().numpy()
        target = -self.gradient[held:].flatten().cpu().numpy()
        _, solution, failed = dpbsv(band.T, target, lower=1, overwrite_ab=1)
        if not failed:
            step[held:] = step.new_tensor(solution).view(-1, unknowns)
        return step
