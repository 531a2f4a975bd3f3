"""CamCalib's losses, and its training task on a folder of panoramas."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smplifyx_cam.errors import InputError
from smplifyx_cam.networks.camcalib import BINS, CamCalib, soft_argmax, to_radians, to_unit
from smplifyx_cam.networks.resnet import ResNet, imagenet_input
from smplifyx_cam.training.panorama_crops import PanoramaCrops

_HELD_OUT_EVERY = 5
_VALIDATION_BATCHES = 24


def kl_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Divergence from the true bin. Each loss takes (batch, 3, bins) and angles (batch, 3) in -1 to 1."""
    true_bin = ((target + 1) / 2 * (BINS - 1)).round().long().clamp(0, BINS - 1)
    return -logits.log_softmax(-1).gather(-1, true_bin[..., None]).mean(0).sum()


def softargmax_l2_loss(logits: Tensor, target: Tensor) -> Tensor:
    return (soft_argmax(logits) - target).square().mean(0).sum()


def softargmax_biased_l2_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Too narrow a field of view harms a body less than too wide a one, so its cost saturates."""
    error = soft_argmax(logits) - target
    too_narrow = (error < 0) & (torch.arange(3, device=error.device) == 0)
    return torch.where(too_narrow, error**2 / (1 + error**2), error**2).mean(0).sum()


LOSSES = {"kl": kl_loss, "l2": softargmax_l2_loss, "biased-l2": softargmax_biased_l2_loss}


class CamCalibTask:
    """Every fifth panorama is held out for validation."""

    def __init__(
        self,
        panoramas: Sequence[Path],
        backbone: ResNet,
        *,
        loss: str,
        short_side: int,
        batch_size: int,
        frozen_stages: int = 0,
        seed: int = 0,
    ) -> None:
        if loss not in LOSSES:
            raise InputError(f"Unknown loss {loss!r}; choose one of {', '.join(LOSSES)}.")
        if len(panoramas) < 2:
            raise InputError("Training needs two panoramas or more, since some are held out for validation.")
        held_out = panoramas[::_HELD_OUT_EVERY]
        self.seen = PanoramaCrops([path for path in panoramas if path not in set(held_out)], short_side)
        self.unseen = PanoramaCrops(held_out, short_side)
        self.recipe: dict[str, Any] = {
            "panoramas": [path.name for path in panoramas],
            "loss": loss,
            "short_side": short_side,
            "batch_size": batch_size,
            "frozen_stages": frozen_stages,
            "seed": seed,
        }
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.network: nn.Module = CamCalib(backbone)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        stages = [backbone.layer1, backbone.layer2, backbone.layer3, backbone.layer4][:frozen_stages]
        self.frozen = nn.ModuleList([backbone.conv1, backbone.bn1, *stages] if stages else [])
        self.frozen.requires_grad_(False)

    def batch(self, step: int) -> Any:
        return self.seen.draw(np.random.default_rng([self.recipe["seed"], step]), self.recipe["batch_size"])

    def loss(self, batch: Any, device: torch.device) -> Tensor:
        crops, angles = batch
        self.frozen.eval()
        logits = self.network(imagenet_input(crops.numpy(), device))
        return LOSSES[self.recipe["loss"]](logits, to_unit(angles.to(device)))

    def validate(self, device: torch.device) -> dict[str, Any]:
        """Mean errors of vfov, pitch and roll on unseen scenes, beside those of the best constant."""
        rng = np.random.default_rng(0)
        guesses, truths = [], []
        for _ in range(_VALIDATION_BATCHES):
            crops, angles = self.unseen.draw(rng, self.recipe["batch_size"])
            guesses.append(to_radians(soft_argmax(self.network(imagenet_input(crops, device)))).cpu().numpy())
            truths.append(angles)
        guess, truth = np.degrees(np.concatenate(guesses)), np.degrees(np.concatenate(truths))
        return {
            "error_deg": np.abs(guess - truth).mean(0).tolist(),
            "constant_error_deg": np.abs(np.median(truth, 0) - truth).mean(0).tolist(),
        }
