"""What is believed of poses, shapes and cameras apart from the keypoints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.measures import height_basis, mass_form
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.bundle.sightings import summed
from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import CameraEstimate, prior_estimate
from smplifyx_cam.fitting.single_view import known_shape
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.solver.problem import Prior
from smplifyx_cam.solver.terms import student_t
from smplifyx_cam.start.network import TURNS

CUE_DOF = 3.0
_MASS_RANGE_KG, _BMI_RANGE = (10, 250), (11, 55)
_LEAST_CUE_SIGMA = np.radians(0.3)
# A view's reading counts half once it is this far from the others', in mean squared standard deviations.
_DISAGREEMENT = 2.0


@dataclass(frozen=True)
class PosePrior:
    """A Gaussian over the turns of every joint but the root, for P poses."""

    mean: Tensor
    """(J - 1, 3, 3, P)."""
    precision: Tensor
    """(P, 3 (J - 1), 3 (J - 1))."""

    def turns_to(self, rotations: Tensor) -> Tensor:
        """(3 (J - 1), P)."""
        return bl.matrix_to_gibbs(bl.compose(bl.transpose(self.mean), rotations)).flatten(0, 1)

    def shifted(self, information: Tensor) -> PosePrior:
        """With the mean moved to where the precision times the turn is `information` (P, 3 (J - 1))."""
        root = torch.linalg.cholesky_ex(self.precision).L
        turns = torch.cholesky_solve(information[..., None], root)[..., 0].T.unflatten(0, (-1, 3))
        return PosePrior(bl.compose(self.mean, bl.gibbs_to_matrix(turns)[0]), self.precision)

    def times(self, rotations: Tensor, sigma: Tensor) -> PosePrior:
        """The product with independent errors of `sigma` (J - 1,) about `rotations`, which may have more joints."""
        more = len(rotations) - len(self.mean)
        own = sigma.repeat_interleave(3) ** -2
        mean = torch.cat([self.mean, rotations[len(self.mean) :].expand(-1, -1, -1, self.mean.shape[-1])])
        precision = torch.nn.functional.pad(self.precision, (0, 3 * more, 0, 3 * more)) + own.diag()
        wider = PosePrior(mean, precision)
        return wider.shifted(own * wider.turns_to(rotations).clamp(-2, 2).T)


def fuse_readings(readings: Prior, pose: Tensor, near: Tensor) -> PosePrior:
    """One prior a pose, from the start network's in each view. `near` (21, 3, 3, P) is a rough pose.

    Every reading holds the same knowledge of people, so their precisions are averaged rather than added.
    Roots are left out: they are relative to cameras that are still being found.
    """
    poses, own = near.shape[-1], readings.sigma[3:TURNS].T ** -2
    factors = bl.last_to_first(readings.factors[3:TURNS])
    scaled = factors * own[..., None]
    inner = factors.mT @ scaled + torch.eye(factors.shape[-1], device=own.device)
    low = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(inner).L, scaled.mT, upper=False)

    def precision_times(turns: Tensor) -> Tensor:
        return own * turns - (low.mT @ (low @ turns[..., None]))[..., 0]

    fused, weight = PosePrior(near, own), torch.ones_like(own[:, :1])
    for _ in range(2):
        apart = bl.compose(bl.transpose(fused.mean[..., pose]), readings.mean.rotations[1:])
        turns = bl.matrix_to_gibbs(apart).flatten(0, 1).clamp(-2, 2).T
        pulls = precision_times(turns)
        weight = 1 / (1 + (pulls * turns).mean(1, keepdim=True) / _DISAGREEMENT)
        weight = weight / summed(weight, pose, poses)[pose]
        precision = -summed(low.mT @ (low * weight[..., None]), pose, poses)
        precision.diagonal(dim1=1, dim2=2).add_(summed(own * weight, pose, poses) + 0.1)
        fused = PosePrior(fused.mean, precision).shifted(summed(pulls * weight, pose, poses))
    return fused


@dataclass(frozen=True)
class Measurements:
    """What is known of the first person's size."""

    height_m: float | None = None
    mass_kg: float | None = None

    def __post_init__(self) -> None:
        if self.height_m is not None:
            known_shape(1, None, self.height_m)
        if self.mass_kg is None:
            return
        if not _MASS_RANGE_KG[0] <= self.mass_kg <= _MASS_RANGE_KG[1]:
            raise InputError(
                f"A weight of {self.mass_kg:g} is no person's: give it in kilograms, such as 72."
            )
        if (
            self.height_m is not None
            and not _BMI_RANGE[0] <= self.mass_kg / self.height_m**2 <= _BMI_RANGE[1]
        ):
            raise InputError(
                f"A weight of {self.mass_kg:g} kg at a height of {self.height_m:g} m is beyond the body model."
                " Is the weight in kilograms, and the height in metres?"
            )

    @property
    def source(self) -> str:
        return "prior" if self.height_m is None else "height"


class ShapePrior:
    """The unit normal over shape vectors (S, N), and the measurements."""

    def __init__(self, body: Body, known: Measurements, sigmas: tuple[float, float], share: Tensor) -> None:
        """`share` (N,) multiplies the precision of the keypoints' placements."""
        self.known, (self.height_sigma_m, self.mass_sigma_kg), self.share = known, sigmas, share
        self.height = share.new_tensor(height_basis(body))
        self.mass = None if known.mass_kg is None else share.new_tensor(mass_form(body))

    def rows(self, shapes: Tensor) -> Tensor:
        """(N, rows, S + 1): each residual's slope, then its negative."""
        count, people = shapes.shape
        lifted = torch.cat([torch.ones_like(shapes[:1]), shapes[:BETAS]]).T
        eye = torch.eye(count, device=shapes.device).expand(people, -1, -1)
        first = (torch.arange(people, device=shapes.device) == 0)[:, None, None]
        rows = [torch.cat([eye, -shapes.T[..., None]], 2)]
        rows[0][:, BETAS:] *= self.share.sqrt()[:, None, None]

        def add(slope: Tensor, miss: Tensor, sigma: float) -> None:
            slope = torch.nn.functional.pad(slope[:, 1:], (0, count - BETAS))
            rows.append(torch.cat([slope, -miss[:, None]], 1)[:, None] * first / sigma)

        if self.known.height_m is not None:
            add(
                self.height.expand(people, -1),
                lifted @ self.height - self.known.height_m,
                self.height_sigma_m,
            )
        if self.mass is not None and self.known.mass_kg is not None:
            third = torch.einsum("ijk,nj,nk->ni", self.mass, lifted, lifted)
            add(3 * third, (third * lifted).sum(1) - self.known.mass_kg, self.mass_sigma_kg)
        return torch.cat(rows, 1)


@dataclass(frozen=True)
class CameraCues:
    """What each of V cameras' own picture and metadata say of it."""

    camera: Camera
    """The lenses, at the likeliest pitch and roll."""
    tilt_sigma: NDArray
    """(V, 2): of pitch and roll, in radians."""
    log_focal_sigma: NDArray
    """(V,); zero for a calibrated lens."""
    source: NDArray

    @classmethod
    def of(cls, estimates: Sequence[CameraEstimate]) -> CameraCues:
        camera = Camera.stack([estimate.camera for estimate in estimates])
        sigma = np.radians([estimate.sigma_deg for estimate in estimates])
        log_focal_sigma = sigma[:, 2] / np.sin(np.radians(camera.vfov_deg))
        return cls(camera, sigma[:, :2], log_focal_sigma, np.array([e.source for e in estimates]))

    @classmethod
    def of_sizes(cls, image_sizes: Sequence[Sequence[int]]) -> CameraCues:
        """For pictures whose pixels are not at hand."""
        estimates = {
            (width, height): prior_estimate(width, height) for width, height in set(map(tuple, image_sizes))
        }
        return cls.of([estimates[width, height] for width, height in image_sizes])

    @classmethod
    def of_lenses(cls, camera: Camera) -> CameraCues:
        """The same, with these lenses known."""
        unknown = cls.of_sizes(camera.image_size.tolist())
        source = np.full(camera.shape, "calibration+prior")
        return cls(camera.with_angles(0, 0), unknown.tilt_sigma, np.zeros(camera.shape), source)

    @classmethod
    def calibrated(cls, camera: Camera) -> CameraCues:
        (views,) = camera.shape
        return cls(camera, np.zeros((views, 2)), np.zeros(views), np.full(views, "calibration"))

    def __getitem__(self, views: NDArray) -> CameraCues:
        return CameraCues(
            self.camera[views], self.tilt_sigma[views], self.log_focal_sigma[views], self.source[views]
        )

    @property
    def exact(self) -> bool:
        """Whether these are the cameras themselves, in an upright world."""
        return not self.tilt_sigma.any()

    @property
    def up_forms(self) -> NDArray:
        """(V, 2, 3): from the camera-frame up direction to its pitch and roll errors, in standard deviations."""
        up = self.camera.R[..., 1]
        pitchwise = np.cross(up, (1.0, 0, 0))
        pitchwise /= np.linalg.norm(pitchwise, axis=-1, keepdims=True).clip(1e-9)
        across = np.stack([pitchwise, np.cross(up, pitchwise)], 1)
        return across / self.tilt_sigma.clip(_LEAST_CUE_SIGMA)[..., None]


@dataclass(frozen=True)
class CameraPrior:
    """The cues as a term, on the device with cameras last."""

    up_forms: Tensor
    up_world: Tensor
    """(3, 1): the up direction that the cues agree on, so that they do not tug at the world as a whole."""
    log_focal: Tensor
    log_focal_precision: Tensor

    def __call__(self, R: Tensor, focal_px: Tensor, chart: Tensor) -> tuple[Tensor, Tensor]:
        """The energy, and rows (V, 3, 8) like those of `Projection`."""
        forms_world = bl.apply(bl.transpose(R), self.up_forms)
        tilt = (forms_world * self.up_world).sum(1, keepdim=True)
        energy, weight = student_t(tilt.square(), CUE_DOF, 1)
        root = self.log_focal_precision.sqrt()
        zoom = (focal_px.log() - self.log_focal) * root
        rows = tilt.new_zeros(3, 8, len(focal_px))
        rows[:2, :3] = bl.apply(bl.transpose(chart), bl.cross(self.up_world, forms_world)) * weight
        rows[:2, 7:], rows[2, 6], rows[2, 7] = -tilt * weight, root, -zoom
        return energy.sum() + zoom.square().sum(), bl.last_to_first(rows)
