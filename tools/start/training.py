"""The start network's losses and its training loop."""

import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import rig_for
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import LIMB_POINTS
from smplifyx_cam.start.network import RANK, UNKNOWNS, Start, StartNetwork
from smplifyx_cam.start.proportions import shape_from_proportions
from smplifyx_cam.start.view import START_POINTS
from smplifyx_cam.synthetic.detections import LOWER_LEGS, points_named
from smplifyx_cam.synthetic.poses import PoseBank
from tools.start.examples import Examples, draw_examples, draw_poses, draw_shapes, proportions_m

BATCH = 1024
_LIMBS = points_named(*LIMB_POINTS)
_HIPS = [START_POINTS.index(f"{side}_hip") for side in ("left", "right")]
_TAIL_DOF = 12


def new_network(mocap: PoseBank) -> StartNetwork:
    network = StartNetwork()
    turns = bl.matrix_to_rotvec(draw_poses(mocap, None, 20_000)[1:]).flatten(0, 1)
    network.turn_mean, network.turn_spread = turns.mean(1), turns.std(1)
    lengths = proportions_m(draw_shapes(20_000))
    variance, axes = torch.linalg.eigh(lengths.cov())
    network.proportion_mean, network.proportion_axes = lengths.mean(1), (axes * variance.sqrt()).flip(1)
    with torch.no_grad():
        network.leave.weight *= 0.1
        network.leave.bias.zero_()
    return network


def _spread_loss(start: Start, error: Tensor) -> Tensor:
    """The negative log likelihood of (76, B) errors, under a Student t with the predicted covariance."""
    error, factors = (
        (error / start.sigma).T[..., None],
        bl.last_to_first(start.factors / start.sigma[:, None]),
    )
    root = torch.linalg.cholesky(factors.mT @ factors + torch.eye(RANK))
    explained = torch.linalg.solve_triangular(root, factors.mT @ error, upper=False)
    squared = (error.square().sum((1, 2)) - explained.square().sum((1, 2))).clamp_min(0)
    log_volume = start.sigma.log().sum(0) + root.diagonal(dim1=1, dim2=2).log().sum(1)
    return ((_TAIL_DOF + UNKNOWNS) / 2 * (squared / _TAIL_DOF).log1p() + log_volume).mean() / UNKNOWNS


class Losses:
    def __init__(self, network: StartNetwork) -> None:
        self.network, self.rig = network, rig_for(open_body(), START_POINTS, torch.device("cpu"))
        offset, gain = shape_from_proportions(open_body(), np.zeros(SHAPE), np.eye(SHAPE))
        self.offset, self.gain = torch.tensor(offset).float()[:, None], torch.tensor(gain).float()

    def __call__(self, truth: Examples) -> dict[str, Tensor]:
        network, view = self.network, truth.view
        start = network(view, bfloat16=True)
        shape = self.offset + self.gain @ network.proportions_m(start.proportions)
        miss = self.rig.pose(start.rotations, shape).points - truth.points
        miss_m = bl.norm(miss - miss[_HIPS].mean(0))[:, 0]
        # Hopeless examples would otherwise drown the rest in gradient noise.
        weight = (-0.6 * (start.log_error_m.detach() + 2.6)).exp().clamp(0.3, 2)
        scored = ~(LOWER_LEGS & truth.legless)
        limbs_m = (miss_m * (scored & _LIMBS)).sum(0) / (scored & _LIMBS).sum(0)

        standardised = torch.linalg.solve(
            network.proportion_axes, truth.proportions_m - network.proportion_mean[:, None]
        )
        turn = bl.matrix_to_rotvec(bl.compose(bl.transpose(start.rotations.detach()), truth.rotations))
        error = torch.cat([turn.flatten(0, 1), standardised - start.proportions.detach()])
        sideways = (bl.to_plane(start.origin) - bl.to_plane(truth.origin)) / view.spread
        depth = (start.origin[2] / truth.origin[2].clamp_max(-0.1)).log()
        doubted = view.gravity_sigma > 0
        gravity_sigma = start.gravity_turn_sigma[:, doubted]
        gravity = ((start.gravity_turn - truth.gravity_turn)[:, doubted] / gravity_sigma).square()
        return {
            "limbs_m": (weight * limbs_m).mean(),
            "other_points": 0.3 * (weight * miss_m * (scored & ~_LIMBS)).mean(),
            "rotations": 0.07 * bl.norm((start.rotations - truth.rotations).flatten(1, 2)).mean(),
            "proportions": 0.002 * (start.proportions - standardised).square().mean(),
            "place": 0.02 * (bl.norm(sideways).clamp_max(3).mean() + depth.abs().mean()),
            "spread": 0.03 * _spread_loss(start, error),
            "gravity": 0.004 * (4 * (gravity / 7).log1p() + gravity_sigma.log()).mean(),
            "own_error": 0.005 * (start.log_error_m - limbs_m.detach().log()).square().mean(),
        }


def save(network: StartNetwork, path: Path) -> None:
    state = {
        k: (v.half() if k.endswith("weight") else v).contiguous() for k, v in network.state_dict().items()
    }
    save_file(state, path)


def train(mocap: PoseBank, photos: PoseBank | None, steps: int, out: Path, first: Path | None) -> None:
    torch.manual_seed(steps)
    torch.set_flush_denormal(True)
    network = new_network(mocap)
    if first:
        network.load_state_dict(load_file(first))
    matrices = [p for p in network.blocks.parameters() if p.ndim == 2]
    others = [p for p in network.parameters() if all(p is not matrix for matrix in matrices)]
    optimisers = [
        torch.optim.Muon(matrices, 2e-3, weight_decay=0.05, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, 1e-3, betas=(0.9, 0.98), weight_decay=0.01),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda step: min((step + 1) / 60, 1, 1.3 * (1 - step / steps)))
        for o in optimisers
    ]
    losses, totals = Losses(network), {}
    for step in range(1, steps + 1):
        parts = losses(draw_examples(mocap, photos, BATCH))
        network.zero_grad()
        sum(parts.values()).backward()
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 0.3).isfinite():
            for optimiser in optimisers:
                optimiser.step()
        for schedule in schedules:
            schedule.step()
        totals = {name: totals.get(name, 0) + value.item() / 200 for name, value in parts.items()}
        if step % 200 == 0 or step == steps:
            print(
                step, f"{time.process_time():.0f} s", {k: round(v, 4) for k, v in totals.items()}, flush=True
            )
            totals = {}
            save(network, out)
