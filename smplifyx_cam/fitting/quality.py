"""How far off a fit is likely to be in 3D, from the signs that it leaves. `tools.calibrate_quality` trains it."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from smplifyx_cam.fitting.observations import Observed
from smplifyx_cam.fitting.stages import Solution
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.resources import ASSETS
from smplifyx_cam.solver.problem import Linearisation
from smplifyx_cam.solver.terms import Reprojection
from smplifyx_cam.start.network import Start
from smplifyx_cam.start.view import View

WEIGHTS = ASSETS / "quality.safetensors"
SIGNS = 14 + len(COCO17)
HALF_QUALITY_ERROR_M = 0.15
"""The expected mean error of the limb keypoints at which quality is 0.5."""


def evidence(
    data: Reprojection, observed: Observed, view: View, start: Start, disagreement: Tensor, solution: Solution
) -> Tensor:
    """(SIGNS, B), each of about unit size."""
    at_solution = Linearisation(solution.prior, [data], solution.z)
    jacobian = at_solution.system()[0]
    gram = jacobian @ jacobian.mT
    gram.diagonal(dim1=1, dim2=2).add_(1)
    # The posterior's covariance has the prior's volume, less what the keypoints add to the information.
    information = torch.linalg.cholesky_ex(gram).L.diagonal(dim1=1, dim2=2).log().sum(1)
    seen = (observed.confidence > 0).sum(0)
    miss = observed.miss_px(data.rig, solution.bodies) / observed.box_px
    moved = (solution.bodies.rotations - start.rotations).square().mean((0, 1, 2)).sqrt()
    whole = (
        start.log_error_m + 2.5,
        start.sigma.log().mean(0) + 2.5,
        information / seen,
        (disagreement + 0.003).log() + 3.5,
        (miss.sum(0) / seen + 0.001).log() + 4.5,
        (miss.amax(0) + 0.001).log() + 3.5,
        (at_solution.parts[0].energy / seen).log1p(),
        solution.z.square().sum(0).log1p() - 2,
        (moved + 0.003).log() + 4,
        solution.prior.sigma.log().mean(0) - start.sigma.log().mean(0),
        start.proportions.square().mean(0).log1p(),
        5 * view.gravity_sigma.clamp_max(0.6),
        5 * start.gravity_turn.square().sum(0).sqrt(),
        view.spread.log() / 2 + 1,
    )
    return torch.cat([torch.stack(whole), view.confidence[: len(COCO17)]])


def new_judge() -> nn.Sequential:
    """From the signs to the logarithm of the error in metres."""
    return nn.Sequential(nn.Linear(SIGNS, 48), nn.SiLU(), nn.Linear(48, 48), nn.SiLU(), nn.Linear(48, 1))


@cache
def _judge(device: torch.device) -> nn.Sequential:
    with device:
        judge = new_judge()
        judge.load_state_dict(load_file(WEIGHTS))
    return judge.requires_grad_(False)


def expected_error_m(signs: Tensor) -> Tensor:
    return _judge(signs.device)(signs.T)[:, 0].exp().clamp_max(1.0)


def quality_of(error_m: NDArray) -> NDArray:
    return 1 / (1 + np.square(error_m / HALF_QUALITY_ERROR_M))
