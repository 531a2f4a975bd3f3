"""Block elimination: the normal equations of a bundle, solved in time linear in its frames."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor


class Eliminated:
    """Independent blocks `own @ x + coupling @ rest = target`, with x expressed by the rest.

    `own` is (n, a, a), and `augmented` is the coupling with the target as its last column, (n, a, m + 1).
    """

    def __init__(self, own: Tensor, augmented: Tensor) -> None:
        self.root = torch.linalg.cholesky_ex(own).L
        self.whitened = torch.linalg.solve_triangular(self.root, augmented, upper=False)

    def complement(self) -> Tensor:
        """(m, m + 1): what to subtract from the augmented system of a rest that all the blocks share."""
        rows = self.whitened.flatten(0, 1)
        return rows[:, :-1].T @ rows

    def solve(self, rest: Tensor) -> Tensor:
        """x (n, a), given the rest, (m,) or (n, m)."""
        left = self.whitened[..., -1:] - self.whitened[..., :-1] @ rest[..., None]
        return torch.linalg.solve_triangular(self.root.mT, left, upper=True)[..., 0]


def _solve(augmented: Tensor) -> Tensor:
    root = torch.linalg.cholesky_ex(augmented[:, :-1]).L
    return torch.cholesky_solve(augmented[:, -1:], root)[:, 0]


@dataclass(frozen=True)
class NormalEquations:
    """For P poses of N people under V cameras. Each matrix has the negative gradient as its last column.

    A body's D unknowns are its own and then its person's S; a camera's seven end in the focal length.
    """

    bodies: Tensor
    """(P, D, D + 1)."""
    shapes: Tensor
    """(N, S, S + 1): what counts once for each person."""
    cameras: Tensor
    """(V, 7, 8)."""
    coupling: Tensor
    """(P, D, V, 7)."""
    person: Tensor
    """(P,)."""
    one_lens: bool
    """There is one pose, and the cameras, which may be many, share their focal length."""

    def _for_cameras(self) -> tuple[Eliminated, Eliminated, Tensor]:
        """The poses and then the shapes eliminated, and the system that is left."""
        shapes = self.shapes.shape[1]
        own = self.bodies.shape[1] - shapes
        rest = torch.cat([self.bodies[..., own:-1], self.coupling.flatten(2), self.bodies[..., -1:]], 2)
        poses = Eliminated(self.bodies[:, :own, :own], rest[:, :own])
        left = rest[:, own:] - poses.whitened[..., :shapes].mT @ poses.whitened
        by_person = left.new_zeros(len(self.shapes), *left.shape[1:]).index_add_(0, self.person, left)
        by_person[..., -1] += self.shapes[..., -1]
        people = Eliminated(by_person[..., :shapes] + self.shapes[..., :-1], by_person[..., shapes:])
        system = torch.cat(
            [torch.block_diag(*self.cameras[..., :-1]), self.cameras[..., -1].reshape(-1, 1)], 1
        )
        return poses, people, system - poses.complement()[shapes:, shapes:] - people.complement()

    def _for_body(self) -> tuple[Eliminated, Tensor]:
        """The cameras eliminated, and the system that is left: the one body, then the shared focal length."""
        (body,), (shape,), coupling = self.bodies, self.shapes, self.coupling[0].permute(1, 2, 0)
        size, shapes = len(body), slice(len(body) - len(shape), len(body))
        rest = torch.cat([coupling, self.cameras[..., 6:]], 2)
        cameras = Eliminated(self.cameras[:, :6, :6], rest[:, :6])
        focal = rest[:, 6].sum(0)
        system = torch.cat([torch.cat([body[:, :-1], focal[:size, None], body[:, -1:]], 1), focal[None]])
        system[shapes, shapes] += shape[:, :-1]
        system[shapes, -1] += shape[:, -1]
        return cameras, system - cameras.complement()

    def solve(self) -> tuple[Tensor, Tensor, Tensor]:
        """Steps for the poses (P, D - S), the shapes (N, S) and the cameras (V, 7)."""
        if self.one_lens:
            cameras, system = self._for_body()
            step, shapes = _solve(system), self.shapes.shape[1]
            camera_step = torch.cat([cameras.solve(step), step[-1].expand(len(self.cameras), 1)], 1)
            return step[None, : -1 - shapes], step[None, -1 - shapes : -1], camera_step
        poses, people, system = self._for_cameras()
        camera_step = _solve(system)
        shape_step = people.solve(camera_step)
        shared = torch.cat([shape_step[self.person], camera_step.expand(len(self.person), -1)], 1)
        return poses.solve(shared), shape_step, camera_step.view(-1, 7)

    def focal_variance(self) -> Tensor:
        """(V,), with everything else unknown."""
        system = self._for_body()[-1] if self.one_lens else self._for_cameras()[-1]
        variance = torch.linalg.inv_ex(system[:, :-1]).inverse.diagonal()
        return variance[-1].expand(len(self.cameras)) if self.one_lens else variance[6::7]
