"""The ResNet that a training run starts from."""

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from smplifyx_cam.errors import InputError
from smplifyx_cam.networks.resnet import Bottleneck, ResNet

_IMAGENET_REPO = "timm/resnet50.a1_in1k"


def starting_trunk(name: str, seed: int = 0) -> ResNet:
    """By name, imagenet (a ResNet-50) or small, or from a safetensors file."""
    if name == "small":
        return _small_trunk(seed)
    path = hf_hub_download(_IMAGENET_REPO, "model.safetensors") if name == "imagenet" else name
    try:
        return ResNet.from_state_dict(load_file(path))
    except (KeyError, RuntimeError, SafetensorError):
        raise InputError(f"{name} is not a bottleneck ResNet with torchvision's names.") from None


def _small_trunk(seed: int) -> ResNet:
    """Untrained, with six blocks and a quarter of the width: for trying things out on a CPU."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        trunk = ResNet((1, 1, 2, 2), 16)
    for block in trunk.modules():
        if isinstance(block, Bottleneck):
            nn.init.constant_(block.bn3.weight, 0.3)  # blocks that start near the identity train sooner
    return trunk
