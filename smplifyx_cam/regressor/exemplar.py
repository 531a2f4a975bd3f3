"""Exemplar fine-tuning (Joo et al., EFT, 2021): fit one person by training the regressor on that crop alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from smplifyx_cam.body.model import Body
from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.networks.hmr import CAMERA_FEATURES, Output
from smplifyx_cam.networks.resnet import imagenet_input
from smplifyx_cam.regressor.crops import Crops
from smplifyx_cam.regressor.files import installed_regressors
from smplifyx_cam.regressor.kinds import KINDS, Card
from smplifyx_cam.regressor.model import Prediction, Regressor, load_regressor
from smplifyx_cam.regressor.posing import from_pelvis, rest_pelvis, scale_penalty

# EFT's weights and limits. Its keypoint loss is a mean over the x and y of 49 slots, most of them empty.
_KEYPOINT_WEIGHT, _SHAPE_WEIGHT, _SHIN_WEIGHT, _LOSS_SCALE = 5.0, 0.001, 0.005, 60.0
_SLOTS, _GOOD_ENOUGH = 98, 1e-4
MOST_LOSS, MOST_BETA = 5e-4, 3.0
_FITTED = [slot for slot, name in enumerate(COCO17) if not name.endswith(("hip", "ankle"))]
_KNEES, _ANKLES = (
    [COCO17.index(f"{side}_{part}") for side in ("left", "right")] for part in ("knee", "ankle")
)


@dataclass(frozen=True)
class Tuning:
    steps: int = 20
    learning_rate: float = 5e-6
    keep_all: bool = False
    """Keep the fits that EFT would reject, for missing their keypoints or for an extreme shape."""


def tunable(name: str | None, device: torch.device) -> str:
    """That regressor's name, or an installed one's. EFT's format has no place for a camera beyond the crop."""
    name = name or next((kind for kind in installed_regressors() if not KINDS[kind].centre), None)
    if name is None or (regressor := load_regressor(name, device)) is None or regressor.card.kind.centre:
        raise InputError(
            "Exemplar fine-tuning needs a regressor of the kind eft or spin;"
            " install one with `smplifyx-cam models add FILE --kind KIND`."
        )
    return name


def weak_perspective(card: Card, body: Body, output: Output) -> Tensor:
    """COCO's keypoints (17, 2, B) in the crop. Another body than the regressor's has its mean shape."""
    if card.is_for(body):
        betas, pelvis = output.betas, rest_pelvis(body, output.betas)
    else:
        betas, pelvis = torch.zeros_like(output.betas), output.betas.new_tensor(card.pelvis)[:, None]
    points = (from_pelvis(body, COCO17, output.rotations, betas) + pelvis)[:, :2]
    scale, shift = output.cam[:1], output.cam[1:]
    return scale * points + (shift if card.kind.shifts_last else scale * shift)


def _losses(projected: Tensor, keypoints: Tensor, output: Output) -> tuple[Tensor, Tensor]:
    """The whole loss, and its keypoint term. Ankles count only through the direction of the shins."""
    marked, confidence = keypoints[:, :2], keypoints[:, 2:]
    miss = (confidence * (projected - marked).square())[_FITTED].sum() / _SLOTS
    ours, theirs = (shin / bl.norm(shin) for shin in (p[_ANKLES] - p[_KNEES] for p in (projected, marked)))
    shins = (confidence[_ANKLES] * confidence[_KNEES] * (1 - (ours * theirs).sum(1, keepdim=True))).sum()
    priors = _SHAPE_WEIGHT * output.betas.square().mean() + scale_penalty(output.cam[0])
    return _LOSS_SCALE * (_KEYPOINT_WEIGHT * miss + _SHIN_WEIGHT * shins + priors), miss


@torch.enable_grad()
def fine_tune(
    regressor: Regressor, body: Body, crops: Crops, keypoints: NDArray, rows: NDArray, tuning: Tuning
) -> tuple[Prediction, NDArray]:
    """The best step for each of those rows, and its keypoint loss. `keypoints` are COCO's, in the crop's units."""
    card, device = regressor.card, regressor.device
    prediction, misses = Prediction.none(card, len(crops)), np.full(len(crops), np.nan, np.float32)
    network = regressor.network().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for module in network.modules():  # in eval mode, so their statistics are frozen too
        if isinstance(module, nn.BatchNorm2d):
            module.requires_grad_(False)
    tuned = {name: value for name, value in network.named_parameters() if value.requires_grad}
    initial = {name: value.detach().clone() for name, value in tuned.items()}
    no_camera = torch.zeros(1, CAMERA_FEATURES, device=device)
    for row in rows:
        for name, value in tuned.items():
            value.detach().copy_(initial[name])
        optimiser = torch.optim.Adam(tuned.values(), tuning.learning_rate, fused=True)
        image, target = (
            imagenet_input(np.array([crops[row]]), device),
            no_camera.new_tensor(keypoints[row, ..., None]),
        )
        target[:, 2] = (2 * target[:, 2]).clamp_max(1)  # to EFT, a hidden point is as sure as a visible one
        least = np.inf
        for step in range(tuning.steps + 1):
            output = network(image, no_camera)
            loss, miss = _losses(weak_perspective(card, body, output), target, output)
            if loss.item() < least:
                least, misses[row] = loss.item(), miss.item()
                prediction.fill(row, output)
            if step == tuning.steps or miss.item() < _GOOD_ENOUGH:
                break
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return prediction, misses
