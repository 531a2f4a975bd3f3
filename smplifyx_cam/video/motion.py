"""One person's frames solved together: each frame's own prior and terms, and smoothness between them.

Bodies stay in their frames' views, as in a photo's fit. Only the smoothness is measured in the world.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from smplifyx_cam.body.kinematics import Posed, Rig
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import LIMB_POINTS
from smplifyx_cam.solver.lm import minimise
from smplifyx_cam.solver.problem import Prior
from smplifyx_cam.solver.terms import Bodies, Term, landmark_jacobian
from smplifyx_cam.video.config import MotionStage
from smplifyx_cam.video.smoothness import BandedSystem, Clock, Smoothness

SMOOTHED_POINTS = ("nose", *LIMB_POINTS)


@dataclass(frozen=True)
class MotionPrior:
    """Each frame's prior over its turns and origin; the shape is the track's."""

    mean: Bodies
    precision: Tensor
    """(T, D, D)."""

    @classmethod
    def of(cls, prior: Prior, scale: Tensor) -> MotionPrior:
        """Wider by `scale` (T,)."""
        turns = 3 * len(prior.mean.rotations)
        sigma, factors = (
            torch.cat([part[:turns], part[-3:]]).double() for part in (prior.sigma, prior.factors)
        )
        own, factors = (sigma * scale).T ** -2, bl.last_to_first(factors * scale)
        scaled = own[..., None] * factors
        inner = factors.mT @ scaled + torch.eye(factors.shape[-1], device=own.device)
        explained = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(inner).L, scaled.mT, upper=False)
        return cls(prior.mean, torch.diag_embed(own).baddbmm_(explained.mT, explained, alpha=-1))

    def deviation(self, bodies: Bodies) -> Tensor:
        turns = bl.matrix_to_gibbs(bl.compose(bl.transpose(self.mean.rotations), bodies.rotations))
        return torch.cat([turns.flatten(0, 1), bodies.origin - self.mean.origin])

    def bodies(self, deviation: Tensor) -> tuple[Bodies, Tensor]:
        """And the chart that their turns' Jacobians need."""
        turn, chart = bl.gibbs_to_matrix(deviation[:-3].unflatten(0, (-1, 3)))
        rotations = bl.compose(self.mean.rotations, turn)
        return Bodies(rotations, self.mean.shape, self.mean.origin + deviation[-3:]), chart


@dataclass(frozen=True)
class Motion:
    """Three frames or more."""

    prior: MotionPrior
    terms: Sequence[Term]
    rig: Rig
    """Of the `SMOOTHED_POINTS`."""
    R_world_view: Tensor
    clock: Clock
    held: int
    """So many frames at the start are settled already."""
    shake: float
    """Multiplies the accelerations that the stages allow."""

    def smoothed(self, bodies: Bodies) -> tuple[Posed, Tensor, Tensor]:
        """The posed landmarks, those in the world (K, 3, T), and the rotations with the root's in the world."""
        posed = self.rig.pose(bodies.rotations, bodies.shape)
        rotations = torch.cat([bl.compose(self.R_world_view, bodies.rotations[:1]), bodies.rotations[1:]])
        return posed, bl.apply(self.R_world_view, posed.points + bodies.origin), rotations

    def variances(self, stage: MotionStage, bodies: Bodies) -> list[Tensor]:
        """Of the points' accelerations, and of the rotations'. A matrix moves sqrt(2) times its angle."""
        sigmas = (stage.acceleration_m_s2, 2**0.5 * stage.turning_rad_s2)
        found = (self.clock.acceleration(values.flatten(1, -2)) for values in self.smoothed(bodies)[1:])
        return [
            (self.shake * sigma) ** 2 + stage.give_way**2 * self.clock.thereabouts(acceleration)
            for sigma, acceleration in zip(sigmas, found, strict=True)
        ]

    def with_term(self, term: Term) -> Motion:
        return replace(self, terms=[*self.terms, term])


class Linearisation:
    """At `x` (D T, 1): the whole window is one problem to the solver."""

    def __init__(self, motion: Motion, variances: Sequence[Tensor], x: Tensor) -> None:
        self.motion, self.deviation = motion, x.view(-1, len(motion.prior.precision))
        self.bodies, self.chart = motion.prior.bodies(self.deviation)
        self.parts = [term(self.bodies) for term in motion.terms]
        self.posed, points, self.rotations = motion.smoothed(self.bodies)
        self.travel = Smoothness(motion.clock, points, variances[0])
        self.turning = Smoothness(motion.clock, self.rotations.flatten(1, 2), variances[1])

    @cached_property
    def _prior_pull(self) -> Tensor:
        return (self.motion.prior.precision @ self.deviation.T[..., None].double())[..., 0]

    @cached_property
    def energy(self) -> Tensor:
        own = sum((part.energy for part in self.parts), (self._prior_pull * self.deviation.T).sum(1))
        return (own.sum() + self.travel.energy + self.turning.energy)[None]

    def _by_frame(self, jacobian: Tensor) -> Tensor:
        """From a term's (rows, columns, T) to (T, rows, D)."""
        return bl.last_to_first(torch.cat([jacobian[:, : 3 * len(self.chart)], jacobian[:, -3:]], 1))

    def system(self, damping: Tensor) -> BandedSystem:
        motion, (unknowns, frames) = self.motion, self.deviation.shape
        system = BandedSystem(frames, unknowns, damping.device)
        rows = self._by_frame(torch.cat([part.jacobian(self.chart) for part in self.parts]))
        values = torch.cat([part.values for part in self.parts]).T[:, None]
        torch.addcmul(rows.mT @ rows, motion.prior.precision, 1 + damping, out=system.blocks[:, :, 0])
        system.gradient += self._prior_pull + (values @ rows)[:, 0]

        axes = motion.R_world_view[:, None].expand(-1, motion.rig.count, -1, -1)
        by_axis = landmark_jacobian(self.posed, axes, self.chart).unflatten(0, (3, -1))
        by_point = self._by_frame(by_axis.transpose(0, 1).flatten(0, 1))
        system.add_dense(self.travel, by_point.double().unflatten(1, (-1, 3)))
        # Turning about an axis moves each row of the rotation by its cross product with that axis.
        by_turn = bl.cross(self.rotations[:, :, None], bl.transpose(self.chart)[:, None])
        system.add_by_joint(self.turning, bl.transpose(by_turn).flatten(1, 2).double())
        return system

    def step(self, damping: Tensor) -> Tensor:
        return self.system(damping).solve(self.motion.held).T.reshape(-1, 1).float()


def run_motion_stage(motion: Motion, stage: MotionStage, bodies: Bodies) -> Bodies:
    variances, start = motion.variances(stage, bodies), motion.prior.deviation(bodies)
    tolerance = stage.tolerance * start.shape[-1]
    x = minimise(lambda x: Linearisation(motion, variances, x), start.reshape(-1, 1), stage.steps, tolerance)
    return motion.prior.bodies(x.view_as(start))[0]
