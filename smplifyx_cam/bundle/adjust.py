"""One Levenberg-Marquardt run over bodies and cameras together."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from smplifyx_cam.body.kinematics import Rig
from smplifyx_cam.bundle.elimination import NormalEquations
from smplifyx_cam.bundle.priors import CameraPrior, PosePrior, ShapePrior
from smplifyx_cam.bundle.sightings import (
    CAMERA_UNKNOWNS,
    Cameras,
    Projection,
    Sightings,
    camera_damping,
    camera_equations,
    gram,
    summed,
)
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.batch import take
from smplifyx_cam.solver.lm import minimise
from smplifyx_cam.solver.terms import Bodies, Term, landmark_jacobian

_HELD = 1e14
"""A precision that stops an unknown from moving."""
_ROOT_DAMPING, _ORIGIN_DAMPING = 0.5**-2, 1.0


@dataclass(frozen=True)
class Scene:
    """P poses of N people and V cameras, in one world."""

    rotations: Tensor
    """(J, 3, 3, P)."""
    origin: Tensor
    """(3, P)."""
    shapes: Tensor
    """(S, N)."""
    person: Tensor
    """(P,): whose pose each is."""
    cameras: Cameras

    @property
    def bodies(self) -> Bodies:
        return Bodies(self.rotations, self.shapes[:, self.person], self.origin)

    def points(self, rig: Rig) -> Tensor:
        """(K, 3, P), in the world."""
        return rig.pose(self.rotations, self.bodies.shape).points + self.origin

    def projection(self, points: Tensor, sightings: Sightings, dof: float = 4.0) -> Projection:
        return Projection(points[..., sightings.pose], take(self.cameras, sightings.view), sightings, dof)


@dataclass(frozen=True)
class Problem:
    rig: Rig
    sightings: Sightings
    tail_dof: float
    pose_prior: PosePrior
    terms: Sequence[Term]
    """On the bodies in the world."""
    pose_weight: Tensor
    """(P,): multiplies the pose prior and the terms."""
    shape_prior: ShapePrior
    shape_weight: Tensor
    """(N,)."""
    camera_prior: CameraPrior
    free: Collection[str]
    """Of "pose", "shape", "cameras" and "focal"."""
    free_focal: Tensor
    """(V,) bool."""
    one_lens: bool


class Linearisation:
    """At `x` (unknowns, 1): each pose's turns and shift, each person's shape, each camera's step.

    Joints turn from the prior's mean, and all else from `start`.
    """

    def __init__(self, problem: Problem, start: Scene, x: Tensor) -> None:
        self.problem = problem
        (joints, *_, poses), views = start.rotations.shape, len(start.cameras.focal_px)
        own, shapes, step = x[:, 0].split([(3 * joints + 3) * poses, start.shapes.numel(), 7 * views])
        turns, shift = own.view(-1, poses).split([3 * joints, 3])
        turn, self.chart = bl.gibbs_to_matrix(turns.unflatten(0, (joints, 3)))
        rotations = bl.compose(torch.cat([start.rotations[:1], problem.pose_prior.mean]), turn)
        cameras, self.camera_chart = start.cameras.moved(step.view(CAMERA_UNKNOWNS, views))
        self.scene = Scene(
            rotations, start.origin + shift, shapes.view_as(start.shapes), start.person, cameras
        )

        bodies = self.scene.bodies
        self.posed = problem.rig.pose(rotations, bodies.shape)
        self.data = self.scene.projection(
            self.posed.points + bodies.origin, problem.sightings, problem.tail_dof
        )
        self.parts = [term(bodies) for term in problem.terms]
        self.pull = (problem.pose_prior.precision @ turns[3:].T[..., None])[..., 0]
        self.shape_rows = problem.shape_prior.rows(self.scene.shapes)
        cue_energy, self.cue_rows = problem.camera_prior(cameras.R, cameras.focal_px, self.camera_chart)
        by_pose = sum((part.energy for part in self.parts), (self.pull * turns[3:].T).sum(1))
        by_person = self.shape_rows[..., -1].square().sum(1)
        energies = (
            self.data.energy,
            problem.pose_weight * by_pose,
            problem.shape_weight * by_person,
            cue_energy,
        )
        self.energy = torch.stack([part.sum(dtype=torch.float64) for part in energies]).sum(0, keepdim=True)

    def _by_body(self, jacobian: Tensor) -> Tensor:
        """From a term's (rows, columns, P) to (P, rows, D), with the shape's columns last."""
        turns, shape, origin = jacobian.split([3 * len(self.chart), len(self.scene.shapes), 3], 1)
        return bl.last_to_first(torch.cat([turns, origin, shape], 1)).double()

    def _data_equations(self) -> tuple[Tensor, Tensor, Tensor]:
        """Views meet in each landmark's 3 x 3 information, so the body is differentiated once a pose."""
        sightings, (count, _, poses) = self.problem.sightings, self.posed.points.shape
        views = len(self.scene.cameras.focal_px)
        by_point, by_camera = self.data.rows(self.camera_chart[..., sightings.view])
        rows = torch.cat([by_point, by_camera], 2)
        information = bl.apply(bl.transpose(rows)[:, None], bl.transpose(by_point))
        information = bl.last_to_first(information).double()
        by_pose = summed(information[..., [0, 1, 2, -1]], sightings.pose, poses)
        with_camera = information.new_zeros(poses, 3 * count, views, CAMERA_UNKNOWNS)
        with_camera[sightings.pose, :, sightings.view] = information[..., 3:-1].flatten(1, 2)

        axes = bl.identity(by_point)[:, None].expand(3, count, 3, poses)
        slopes = landmark_jacobian(self.posed, axes, self.chart).unflatten(0, (3, count))
        slopes = self._by_body(slopes.transpose(0, 1).flatten(0, 1))
        weighted = torch.cat([by_pose[..., :3] @ slopes.unflatten(1, (count, 3)), by_pose[..., 3:]], 3)
        coupling = (slopes.mT @ with_camera.flatten(2)).unflatten(2, (views, -1))
        return (
            slopes.mT @ weighted.flatten(1, 2),
            camera_equations(by_camera, sightings.view, views),
            coupling,
        )

    def equations(self, damping: Tensor) -> NormalEquations:
        problem, bodies, cameras, coupling = self.problem, *self._data_equations()
        weight, joints = problem.pose_weight[:, None, None], slice(3, 3 * len(self.chart))
        for part in self.parts:
            rows = torch.cat([self._by_body(part.jacobian(self.chart)), -part.values.T[..., None]], 2)
            bodies += weight * gram(rows)
        bodies[:, joints, joints] += weight * problem.pose_prior.precision * (1 + damping)
        bodies[:, joints, -1] -= weight[:, 0] * self.pull
        shapes = problem.shape_weight[:, None, None] * gram(self.shape_rows)
        cameras += gram(self.cue_rows)

        by_body, by_shape, by_camera = (m.diagonal(dim1=1, dim2=2) for m in (bodies, shapes, cameras))
        by_body[:, :3] += _ROOT_DAMPING * (1 + damping)
        by_body[:, joints.stop : joints.stop + 3] += _ORIGIN_DAMPING * (1 + damping)
        by_body[:, joints] += _HELD * ("pose" not in problem.free)
        by_shape += problem.shape_weight[:, None] * damping + _HELD * ("shape" not in problem.free)
        by_camera += camera_damping(cameras) * (1 + damping)
        by_camera[:, :6] += _HELD * ("cameras" not in problem.free)
        by_camera[:, 6] += _HELD * ~(problem.free_focal & ("focal" in problem.free))
        return NormalEquations(bodies, shapes, cameras, coupling, self.scene.person, problem.one_lens)

    def step(self, damping: Tensor) -> Tensor:
        steps = self.equations(damping).solve()
        return torch.cat([step.T.flatten() for step in steps]).float()[:, None]


def unknowns_at(problem: Problem, scene: Scene) -> Tensor:
    still = torch.zeros_like(scene.origin)
    own = torch.cat([still, problem.pose_prior.turns_to(scene.rotations[1:]), still])
    cameras = own.new_zeros(CAMERA_UNKNOWNS * len(scene.cameras.focal_px))
    return torch.cat([own.flatten(), scene.shapes.flatten(), cameras])[:, None]


def adjust(problem: Problem, scene: Scene, steps: int, tolerance: float) -> Scene:
    x = minimise(lambda x: Linearisation(problem, scene, x), unknowns_at(problem, scene), steps, tolerance)
    return Linearisation(problem, scene, x).scene
