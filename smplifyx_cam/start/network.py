"""The start network: keypoints in, a Gaussian over pose and proportions out."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import BONES
from smplifyx_cam.resources import ASSETS
from smplifyx_cam.start.proportions import PROPORTIONS
from smplifyx_cam.start.view import START_POINTS, View

WEIGHTS = ASSETS / "start.safetensors"
TURNS = 3 * len(BODY_JOINTS)
UNKNOWNS = TURNS + len(PROPORTIONS)
RANK = 10
_EDGES = (
    *BONES,
    *(("nose", f"{side}_{part}") for side in ("left", "right") for part in ("ear", "shoulder")),
    ("left_eye", "right_eye"),
    ("left_ear", "right_ear"),
    *((f"{side}_heel", f"{side}_big_toe") for side in ("left", "right")),
)
_INPUTS = 4 * len(START_POINTS) + 5 * len(_EDGES) + 6
_OUTPUTS = (6, TURNS - 3, len(PROPORTIONS), 3, UNKNOWNS, UNKNOWNS * RANK, 4, 1)
_TYPICAL_SPREAD_M = 0.45
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")


@dataclass(frozen=True)
class Start:
    """In the view's frame, with people on the last axis."""

    rotations: Tensor
    """(22, 3, 3, B), canonical."""
    proportions: Tensor
    """(10, B), standardised: see `StartNetwork.proportions_m`."""
    origin: Tensor
    """(3, B): the point between the hips."""
    sigma: Tensor
    """(76, B). The errors (a turn of each joint about its own axes, then the proportions) are taken to have
    the covariance `diag(sigma^2) + factors factors^T`."""
    factors: Tensor
    """(76, RANK, B)."""
    gravity_turn: Tensor
    """(2, B): the turn about `View.level_axes` that would bring this person's world upright."""
    gravity_turn_sigma: Tensor
    log_error_m: Tensor
    """(B,): the logarithm of the network's own expected mean keypoint error."""


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """PyTorch's default library for this leaves AMD's widest instructions unused; oneDNN is twice as fast there."""
    if x.is_cpu and _HAS_ONEDNN and min(len(x), len(weight)) >= 16 and not torch.is_grad_enabled():
        return functional.linear(x.contiguous().to_mkldnn(), weight, bias).to_dense()
    return functional.linear(x, weight, bias)


class _Block(nn.Module):
    """Gated, because products of coordinates are what geometry is made of."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, 2 * hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = _linear(functional.layer_norm(x, x.shape[-1:]), self.up.weight, self.up.bias).chunk(
            2, -1
        )
        return x + _linear(functional.silu(gate) * value, self.down.weight, self.down.bias)


class StartNetwork(nn.Module):
    edge_ends: Tensor
    turn_mean: Tensor
    turn_spread: Tensor
    """(63,): how far each joint but the root turns about each axis, over all poses."""
    proportion_mean: Tensor
    proportion_axes: Tensor

    def __init__(self, width: int = 320, hidden: int = 512, depth: int = 6) -> None:
        super().__init__()
        self.enter = nn.Linear(_INPUTS, width)
        self.blocks = nn.Sequential(*(_Block(width, hidden) for _ in range(depth)))
        self.leave = nn.Linear(width, sum(_OUTPUTS))
        ends = [[START_POINTS.index(name) for name in end] for end in zip(*_EDGES, strict=True)]
        self.register_buffer("edge_ends", torch.tensor(ends), persistent=False)
        self.register_buffer("turn_mean", torch.zeros(TURNS - 3))
        self.register_buffer("turn_spread", torch.ones(TURNS - 3))
        self.register_buffer("proportion_mean", torch.zeros(len(PROPORTIONS)))
        self.register_buffer("proportion_axes", torch.eye(len(PROPORTIONS)))

    @property
    def spread(self) -> Tensor:
        """(76,): the range of each unknown over all people."""
        root, proportions = self.turn_spread.new_full((3,), 0.3), torch.ones_like(self.proportion_mean)
        return torch.cat([root, self.turn_spread, proportions])

    def proportions_m(self, standardised: Tensor) -> Tensor:
        return torch.addmm(self.proportion_mean[:, None], self.proportion_axes, standardised)

    def _features(self, view: View) -> Tensor:
        points, seen = (view.plane / view.spread).clamp(-6, 6), (view.confidence > 0).float()
        start, end = self.edge_ends
        edges = (points[end] - points[start]) * (seen[start] * seen[end])[:, None]
        length = bl.norm(edges)
        up_view, doubt = view.R_world_view[1], view.gravity_sigma.clamp_max(0.6)
        whole = (3 * view.spread, view.spread.log() / 2 + 1, 2 * up_view[1] - 2, 3 * up_view[2], 5 * doubt)
        parts = (
            points,
            1 - seen,
            2 * (seen - view.confidence),
            2 * edges,
            edges / (length + 0.03),
            2 * length,
        )
        return torch.cat(
            [*(part.flatten(0, -2) for part in parts), torch.stack([*whole, 2 * doubt.sqrt()])]
        ).T

    def forward(self, view: View, bfloat16: bool = False) -> Start:
        x = self.enter(self._features(view))
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            x = self.blocks(x)
        x = _linear(self.leave.weight, functional.layer_norm(x, x.shape[-1:])) + self.leave.bias[:, None]
        root, turns, proportions, place, log_sigma, factors, gravity, error = x.split(_OUTPUTS)
        eye = bl.identity(root)
        root = bl.columns_to_matrix(root[:3] + 0.1 * eye[0], root[3:] + eye[1])
        turns = torch.addcmul(self.turn_mean[:, None], self.turn_spread[:, None], turns)
        # Size only trades against distance.
        size = self.proportions_m(proportions).sum(0) / self.proportion_mean.sum()
        depth = size.detach() * _TYPICAL_SPREAD_M / view.spread * place[2].exp()
        scale = self.spread[:, None]
        return Start(
            rotations=torch.cat([root[None], bl.rotvec_to_matrix(turns.unflatten(0, (-1, 3)))]),
            proportions=proportions,
            origin=torch.cat([place[:2] * view.spread * depth, -depth[None]]),
            sigma=scale * (0.02 + 0.5 * log_sigma.clamp_max(2).exp()),
            factors=factors.unflatten(0, (UNKNOWNS, RANK)) * (0.3 * scale[:, None]),
            gravity_turn=gravity[:2] * view.gravity_sigma,
            gravity_turn_sigma=gravity[2:].exp() * view.gravity_sigma,
            log_error_m=error[0] - 3,
        )


@cache
def load_network(device: torch.device, path: Path = WEIGHTS) -> StartNetwork:
    with device:
        network = StartNetwork()
        network.load_state_dict(load_file(path))
    return network.requires_grad_(False)
