"""The bottleneck ResNet trunk under DETR, CamCalib and HMR, with torchvision's parameter names."""

from collections.abc import Mapping, Sequence
from itertools import count, pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import max_pool2d
from torch.nn.utils import fuse_conv_bn_eval

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def imagenet_input(rgb: NDArray[np.uint8], device: torch.device | str = "cpu") -> Tensor:
    """(batch, height, width, 3) bytes to normalised (batch, 3, height, width), channels last in memory."""
    pixels = torch.tensor(rgb, device=device) / 255
    return ((pixels - pixels.new_tensor(IMAGENET_MEAN)) / pixels.new_tensor(IMAGENET_STD)).permute(0, 3, 1, 2)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, 4 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(4 * width)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1 or inputs != 4 * width:
            projection = nn.Conv2d(inputs, 4 * width, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(4 * width))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return self.bn3(self.conv3(y)).add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    """(batch, 3, height, width) to (batch, `channels`, height / 32, width / 32). By default, ResNet-50."""

    def __init__(self, depths: Sequence[int] = (3, 4, 6, 3), width: int = 64) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.layer1 = _stage(width, width, depths[0], stride=1)
        self.layer2 = _stage(4 * width, 2 * width, depths[1], stride=2)
        self.layer3 = _stage(8 * width, 4 * width, depths[2], stride=2)
        self.layer4 = _stage(16 * width, 8 * width, depths[3], stride=2)
        self.channels = 32 * width

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor], prefix: str = "") -> Self:
        """A trunk in eval mode, as deep and wide as the weights under `prefix`. Other keys are ignored.

        Raises KeyError for a missing weight and RuntimeError for one of the wrong shape.
        """
        depths = [
            next(block for block in count(1) if f"{prefix}layer{stage}.{block}.conv1.weight" not in state)
            for stage in (1, 2, 3, 4)
        ]
        with torch.device("meta"):  # Random initialisation would take longer than loading.
            trunk = cls(depths, width=len(state[f"{prefix}conv1.weight"]))
        weights = {
            name: torch.tensor(0) if name.endswith("num_batches_tracked") else state[prefix + name].float()
            for name in trunk.state_dict()
        }
        trunk.load_state_dict(weights, assign=True)
        return trunk.eval()

    def folded(self) -> Self:
        """Fold each batch norm into its convolution, in place, for inference."""
        for module in list(self.eval().requires_grad_(False).modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    module.add_module(conv_name, fuse_conv_bn_eval(conv, norm))
                    module.add_module(norm_name, nn.Identity())
        return self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        x = max_pool2d(self.bn1(self.conv1(x)), 3, stride=2, padding=1).relu_()
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))


def _stage(inputs: int, width: int, depth: int, stride: int) -> nn.Sequential:
    rest = (Bottleneck(4 * width, width, 1) for _ in range(depth - 1))
    return nn.Sequential(Bottleneck(inputs, width, stride), *rest)
