"""SMPLify's Gaussian mixture and VPoser, as terms of the solver."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
import torch
from torch import Tensor

from smplifyx_cam.body.model import Body
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.model_store import find, installed
from smplifyx_cam.priors.files import Arrays, read_prior
from smplifyx_cam.solver.terms import Bodies, Residuals, Term
from smplifyx_cam.solver.turn_terms import turn_columns

LEARNED, _ALONE = "learned", ":alone"


@dataclass(frozen=True, eq=False)
class PosePrior:
    kind: str
    arrays: Arrays
    alone: bool
    """Whether it takes the learned prior's place, rather than joining it."""

    @property
    def name(self) -> str:
        return self.kind if self.alone else f"{LEARNED}+{self.kind}"

    def term(self, body: Body, device: torch.device, scale: float, decoded_sigma_rad: float) -> Term:
        """Its energy is `scale` squared times the one that SMPLify-X weighs."""
        tensors = {key: torch.tensor(value, device=device) for key, value in self.arrays.items()}
        if self.kind == "gmm":
            return Mixture(body, tensors, scale)
        return VPoser(body, tensors, scale, decoded_sigma_rad if self.alone else None)


def load_prior(prior: PosePrior | str | Path | None) -> PosePrior | None:
    """By name or from a file, with ":alone" added or not. By default the best installed; None for our own."""
    if isinstance(prior, PosePrior):
        return prior
    text = str(prior or next(model.name for model in installed() if model.part == "prior"))
    name, alone = text.removesuffix(_ALONE), text.endswith(_ALONE)
    if name.lower() == LEARNED:
        return None
    if not Path(name).suffix:
        model = find(name, "prior")
        return PosePrior(model.name, safetensors.numpy.load_file(model.path), alone)
    if not Path(name).is_file():
        raise InputError(f"There is no prior at {name}.")
    if (found := read_prior(Path(name).read_bytes(), Path(name).name)) is None:
        raise InputError(f"{Path(name).name} is neither SMPLify's Gaussian mixture nor a VPoser checkpoint.")
    return PosePrior(*found, alone)


class _BodyPose:
    """The body's own `body_pose`, of 21 joints, which is what these priors were trained on."""

    def __init__(self, body: Body, bodies: Bodies) -> None:
        frames = parameter_map(body, bodies.origin.device)
        self._after = frames.after[1:]
        self.rotations = bl.compose(bl.compose(frames.before[1:], bodies.rotations[1:]), self._after)
        self.rotvec = bl.matrix_to_rotvec(self.rotations)
        self.flat = self.rotvec.flatten(0, 1).T

    def own_turns(self, chart: Tensor) -> Tensor:
        """(21, 3, 3, B): from the solver's turns to turns of these rotations."""
        return bl.compose(bl.transpose(self._after), chart[1:])

    def by_turn(self, by_flat: Tensor, chart: Tensor) -> Tensor:
        """From derivatives (B, rows, 63) by the axis-angle values to (rows, 21, 3, B)."""
        to_rotvec = bl.compose(_log_jacobian(self.rotvec), self.own_turns(chart))
        return bl.apply(bl.transpose(to_rotvec), bl.first_to_last(by_flat).unflatten(1, (-1, 3)))


def _log_jacobian(rotvec: Tensor) -> Tensor:
    """How a rotation vector changes when its rotation is turned about its own axes."""
    half, hat = (bl.norm(rotvec) / 2).clamp_min(0.02), bl.skew(rotvec)
    curve = (1 - half / half.tan()) / (4 * half.square())
    return bl.identity(rotvec) + hat / 2 + curve[..., None, :, :] * bl.compose(hat, hat)


class Mixture:
    """The likeliest component stands for the whole, as in SMPLify."""

    def __init__(self, body: Body, tensors: Mapping[str, Tensor], scale: float) -> None:
        self.body, self.means = body, tensors["means"][:, None]
        self.whiten, self.costs = tensors["whiten"] * scale / 2**0.5, tensors["costs"][:, None] * scale**2

    def __call__(self, bodies: Bodies) -> Residuals:
        pose = _BodyPose(self.body, bodies)
        whitened = (pose.flat - self.means) @ self.whiten.mT
        energy, best = (whitened.square().sum(2) + self.costs).min(0)
        return Residuals(
            whitened.take_along_dim(best[None, :, None], 0)[0].T,
            energy,
            lambda chart: turn_columns(pose.by_turn(self.whiten[best], chart), bodies, 1),
        )


class _Perceptron:
    def __init__(self, tensors: Mapping[str, Tensor], name: str) -> None:
        depth = sum(key.startswith(name) for key in tensors) // 2
        self.layers = [(tensors[f"{name}.{n}.weight"], tensors[f"{name}.{n}.bias"]) for n in range(depth)]
        self.slope = tensors["slope"]

    def __call__(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The output (B, values), and each activation's slopes, which fix the Jacobian."""
        slopes = []
        for weight, bias in self.layers[:-1]:
            x = torch.addmm(bias, x, weight.T)
            slopes.append(torch.where(x > 0, 1.0, self.slope))
            x = x * slopes[-1]
        return torch.addmm(self.layers[-1][1], x, self.layers[-1][0].T), slopes

    def jacobian(self, slopes: list[Tensor]) -> Tensor:
        """(B, outputs, inputs), multiplied out from the narrower end."""
        weights = [weight for weight, _ in self.layers]
        forwards = weights[0].shape[1] < len(weights[-1])
        weights, slopes = ([w.T for w in weights], slopes) if forwards else (weights[::-1], slopes[::-1])
        total = weights[0]
        for weight, slope in zip(weights[1:], slopes, strict=True):
            total = (total * slope[:, None]) @ weight
        return total.mT if forwards else total


class VPoser:
    """The squared latent code of the pose. With `decoded_sigma_rad`, the pose also stays near its decoding."""

    def __init__(
        self, body: Body, tensors: Mapping[str, Tensor], scale: float, decoded_sigma_rad: float | None
    ) -> None:
        self.body, self.scale, self.decoded_sigma_rad = body, scale, decoded_sigma_rad
        self.encoder, self.decoder = _Perceptron(tensors, "encoder"), _Perceptron(tensors, "decoder")

    def __call__(self, bodies: Bodies) -> Residuals:
        pose, sigma = _BodyPose(self.body, bodies), self.decoded_sigma_rad
        latent, slopes = self.encoder(pose.flat)
        values = self.scale * latent.T
        if sigma:
            decoding = _Decoding(self.decoder, latent)
            miss = bl.matrix_to_rotvec(bl.compose(bl.transpose(decoding.rotations), pose.rotations))
            values = torch.cat([values, miss.flatten(0, 1) / sigma])

        def jacobian(chart: Tensor) -> Tensor:
            by_flat = self.encoder.jacobian(slopes)
            if not sigma:
                return turn_columns(pose.by_turn(self.scale * by_flat, chart), bodies, 1)
            # As in `Orientations`, the logarithm's Jacobian does not bear on the gradient.
            rows = pose.by_turn(
                torch.cat([self.scale * by_flat, decoding.turns() @ by_flat / -sigma], 1), chart
            )
            own = rows[latent.shape[1] :].unflatten(0, (-1, 3)).diagonal(dim1=0, dim2=2)
            own += pose.own_turns(chart).movedim(0, -1) / sigma
            return turn_columns(rows, bodies, 1)

        return Residuals(values, values.square().sum(0), jacobian)


class _Decoding:
    def __init__(self, decoder: _Perceptron, latent: Tensor) -> None:
        self._decoder = decoder
        output, self._slopes = decoder(latent)
        self._columns = output.T.unflatten(0, (-1, 3, 2)).unbind(2)  # interleaved
        self.rotations = bl.columns_to_matrix(*self._columns)

    def turns(self) -> Tensor:
        """(B, 63, latent): how each rotation turns about its own axes as the code changes."""
        change = self._decoder.jacobian(self._slopes).permute(2, 1, 0).unflatten(1, (-1, 3, 2)).unbind(3)
        (ax, _, _), (bx, by, _), (_, day, daz), (_, _, dbz) = (
            bl.apply(bl.transpose(self.rotations), vector).unbind(-2) for vector in (*self._columns, *change)
        )
        return (
            torch.stack([(dbz - bx * daz / ax) / by, -daz / ax, day / ax], 2).flatten(1, 2).permute(2, 1, 0)
        )
