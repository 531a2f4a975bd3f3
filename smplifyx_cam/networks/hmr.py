"""HMR (Kanazawa et al., 2018): a ResNet and an iterative head, which in SPEC also sees the camera."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.networks.resnet import ResNet

JOINTS = 24
CAMERA_FEATURES = 7
_SIZES = {"pose": 6 * JOINTS, "shape": 10, "cam": 3}
_ROUNDS = 3


class Output(NamedTuple):
    """People are on the last axis."""

    columns: Tensor
    """(24, 3, 2, B): each rotation's first two columns, before they are made orthonormal."""
    betas: Tensor
    cam: Tensor
    """(3, B): s, tx, ty."""

    @property
    def rotations(self) -> Tensor:
        """(24, 3, 3, B): SMPL's local rotations."""
        return bl.columns_to_matrix(*self.columns.unbind(2))


class Head(nn.Module):
    init_pose: Tensor
    init_shape: Tensor
    init_cam: Tensor

    def __init__(self, channels: int, sees_camera: bool) -> None:
        super().__init__()
        self.sees_camera, hidden = sees_camera, channels // 2
        self.fc1 = nn.Linear(channels + sum(_SIZES.values()) + CAMERA_FEATURES * sees_camera, hidden)
        self.fc2 = nn.Linear(hidden, hidden)
        self.decpose, self.decshape, self.deccam = (nn.Linear(hidden, size) for size in _SIZES.values())
        for name, size in _SIZES.items():
            self.register_buffer(f"init_{name}", torch.zeros(1, size))

    def forward(self, feature: Tensor, camera: Tensor) -> Output:
        pose, shape, cam = (
            start.expand(len(feature), -1) for start in (self.init_pose, self.init_shape, self.init_cam)
        )
        for _ in range(_ROUNDS):
            x = self.fc2(self.fc1(torch.cat([feature, pose, shape, cam, *[camera] * self.sees_camera], 1)))
            pose, shape, cam = pose + self.decpose(x), shape + self.decshape(x), cam + self.deccam(x)
        return Output(bl.first_to_last(pose).unflatten(0, (JOINTS, 3, 2)), shape.T, cam.T)


class Hmr(nn.Module):
    def __init__(self, backbone: ResNet, sees_camera: bool) -> None:
        super().__init__()
        self.backbone, self.head = backbone, Head(backbone.channels, sees_camera)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor]) -> Self:
        """In eval mode. Raises KeyError for a missing weight, and RuntimeError for a spare or misshapen one."""
        backbone = ResNet.from_state_dict(state, "backbone.")
        sees_camera = state["head.fc1.weight"].shape[-1] > backbone.channels + sum(_SIZES.values())
        with torch.device("meta"):
            network = cls(backbone, sees_camera)
        if spare := sorted(state.keys() - network.state_dict().keys()):
            raise RuntimeError(f"{spare[0]} is not one of its weights")
        head = {name: state[f"head.{name}"].float() for name in network.head.state_dict()}
        network.head.load_state_dict(head, assign=True)
        return network.eval()

    def forward(self, images: Tensor, camera: Tensor) -> Output:
        """Normalised crops (B, 3, side, side), and (B, 7): the first two columns of R, row by row, and vfov."""
        feature = self.backbone(images).float().mean((2, 3))
        # bfloat16 would round angles to half a degree.
        with torch.autocast(images.device.type, enabled=False):
            return self.head(feature, camera)
