"""CamCalib (Kocabas et al., SPEC, 2021): a ResNet with one 256-bin head each for vfov, pitch and roll.

Its angles are those of its training crops, which are pitched first and rolled second. That is not the order
of `Camera`, so they are converted through the direction of gravity.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from smplifyx_cam.networks.resnet import ResNet, imagenet_input

BINS = 256
ANGLES = ("vfov", "pitch", "roll")
LOWEST = (0.2617, -0.6, -0.6)
HIGHEST = (2.1, 0.6, 0.6)
_MAX_ASPECT = 3


class CamCalib(nn.Module):
    def __init__(self, backbone: ResNet) -> None:
        super().__init__()
        self.backbone = backbone
        self.fc_vfov, self.fc_pitch, self.fc_roll = (nn.Linear(backbone.channels, BINS) for _ in ANGLES)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor]) -> Self:
        network = cls(ResNet.from_state_dict(state, "backbone."))
        for angle in ANGLES:
            head = {part: state[f"fc_{angle}.{part}"] for part in ("weight", "bias")}
            network.get_submodule(f"fc_{angle}").load_state_dict(head)
        return network.eval()

    def forward(self, images: Tensor) -> Tensor:
        """Normalised (batch, 3, height, width) to logits (batch, vfov pitch roll, bins)."""
        feature = self.backbone(images).mean((2, 3))
        return torch.stack([self.fc_vfov(feature), self.fc_pitch(feature), self.fc_roll(feature)], 1).float()

    @torch.inference_mode()
    def predict(self, rgb: NDArray[np.uint8], short_side: int) -> NDArray:
        """vfov, pitch and roll in radians, of one whole photo."""
        size = np.array(rgb.shape[1::-1])
        scale = short_side / max(size.min(), size.max() / _MAX_ASPECT)
        width, height = np.maximum(size * scale, 1).astype(int).tolist()
        resized = np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR))
        logits = self(imagenet_input(resized[None], self.fc_vfov.weight.device))
        return to_radians(soft_argmax(logits))[0].double().cpu().numpy()


def soft_argmax(logits: Tensor) -> Tensor:
    """(..., bins) to the expected bin, from -1 for the first to 1 for the last."""
    return (logits.softmax(-1) * torch.linspace(-1, 1, BINS, device=logits.device)).sum(-1)


def to_radians(unit: Tensor) -> Tensor:
    low, high = unit.new_tensor(LOWEST), unit.new_tensor(HIGHEST)
    return low + (high - low) * (unit + 1) / 2


def to_unit(radians: Tensor) -> Tensor:
    low, high = radians.new_tensor(LOWEST), radians.new_tensor(HIGHEST)
    return 2 * (radians - low) / (high - low) - 1
