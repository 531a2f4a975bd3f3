"""Levenberg-Marquardt over a batch of independent problems, one on each index of the last axis."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor


class Evaluation(Protocol):
    """A problem at one point. Jacobians are made only if a step is asked for."""

    @property
    def energy(self) -> Tensor:
        """(B,): twice the negative log posterior."""

    def step(self, damping: Tensor) -> Tensor:
        """(unknowns, B): the Gauss-Newton step, with `damping` (B,) times the prior's precision added."""


def minimise(evaluate: Callable[[Tensor], Evaluation], start: Tensor, steps: int, tolerance: float) -> Tensor:
    """The best point found for each problem. Damping, acceptance and stopping are each problem's own.

    A refused step is shortened rather than solved again, so that every round costs one evaluation.
    """
    best, current = start, evaluate(start)
    lowest = current.energy
    damping = torch.zeros_like(lowest)
    trial, accepted = start, torch.ones_like(lowest, dtype=torch.bool)
    active = accepted
    for _ in range(steps):
        trial = torch.where(
            accepted, trial + current.step(damping).nan_to_num(0, 0, 0), best.lerp(trial, 0.3)
        )
        current = evaluate(trial)
        gain = lowest - current.energy
        accepted = active & (gain > 0)
        best, lowest = torch.where(accepted, trial, best), torch.where(accepted, current.energy, lowest)
        damping = torch.where(accepted, damping / 3, 3 * damping + 1)
        active = active & ~(gain.abs() < tolerance)
        # On a GPU this look at the data would stall the queue for longer than the steps that it saves.
        if start.is_cpu and not active.any():
            break
    return best


def _solve_shifted(gram: Tensor, shift: Tensor, target: Tensor) -> Tensor:
    """Solve `(gram + shift I) x = target`. A matrix that fails to factor spoils only its own x."""
    gram.diagonal(dim1=1, dim2=2).add_(shift[:, None])
    root = torch.linalg.cholesky_ex(gram).L
    return torch.linalg.solve_triangular(
        root.mT, torch.linalg.solve_triangular(root, target, upper=False), upper=True
    )


def whitened_step(jacobian: Tensor, residuals: Tensor, z: Tensor, damping: Tensor) -> Tensor:
    """Minimise `|residuals + jacobian dz|^2 + |z + dz|^2 + damping |dz|^2`, in the smaller of its two spaces.

    The Jacobian is (B, rows, unknowns); the other tensors and the result have B last.
    """
    shift = 1 + damping
    to_mean = (-z / shift).T[:, None].contiguous()
    left = residuals.T[:, None] + to_mean @ jacobian.mT
    if jacobian.shape[1] <= jacobian.shape[2]:
        correction = _solve_shifted(jacobian @ jacobian.mT, shift, left.mT).mT @ jacobian
    else:
        correction = _solve_shifted(jacobian.mT @ jacobian, shift, (left @ jacobian).mT).mT
    return (to_mean - correction)[:, 0].T
