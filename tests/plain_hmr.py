"""HMR and SPEC written plainly from their description, sharing no code with the package, and files in their layouts."""

import argparse
from functools import cache

import numpy as np
import torch
from torch.nn import functional as F

DEPTHS = (3, 4, 6, 3)


@cache
def random_trunk(width):
    """ResNet-50's layers under torchvision's names; 64 is the real width."""
    random, weights = torch.Generator().manual_seed(0), {}

    def add(conv, norm, inputs, outputs, side, gain=1.0):
        scale = (24 / (inputs * side * side)) ** 0.5
        weights[f"{conv}.weight"] = (
            torch.rand(outputs, inputs, side, side, generator=random).sub_(0.5).mul_(scale)
        )
        a, b, c, d = torch.rand(4, outputs, generator=random) - 0.5
        values = {"weight": gain * (1 + a / 2), "bias": b / 5, "running_mean": c / 5, "running_var": 1 + d}
        weights.update({f"{norm}.{key}": value for key, value in values.items()})
        weights[f"{norm}.num_batches_tracked"] = torch.tensor(7)

    add("conv1", "bn1", 3, inputs := width, 7)
    for stage, depth in enumerate(DEPTHS):
        for block in range(depth):
            name, inner = f"layer{stage + 1}.{block}", width * 2**stage
            add(f"{name}.conv1", f"{name}.bn1", inputs, inner, 1)
            add(f"{name}.conv2", f"{name}.bn2", inner, inner, 3)
            add(f"{name}.conv3", f"{name}.bn3", inner, 4 * inner, 1, gain=0.2)
            if block == 0:
                add(f"{name}.downsample.0", f"{name}.downsample.1", inputs, 4 * inner, 1, gain=0.7)
            inputs = 4 * inner
    return weights


def random_head(width, sees_camera):
    """It starts upright and facing the camera, and the picture moves it by some degrees."""
    random, hidden = torch.Generator().manual_seed(1), 16 * width
    pose = torch.tensor([1.0, 0, 0, 1, 0, 0]).repeat(1, 24)
    pose[0, 3] = -1
    weights = {
        "init_pose": pose,
        "init_shape": torch.full((1, 10), 0.2),
        "init_cam": torch.tensor([[0.9, 0.1, 0.2]]),
    }
    sizes = {"fc1": (hidden, 32 * width + 157 + 7 * sees_camera), "fc2": (hidden, hidden)}
    sizes |= {"decpose": (144, hidden), "decshape": (10, hidden), "deccam": (3, hidden)}
    for name, (outputs, inputs) in sizes.items():
        gain = 0.03 if name.startswith("dec") else 1.0
        weights[f"{name}.weight"] = gain * torch.randn(outputs, inputs, generator=random) / inputs**0.5
        weights[f"{name}.bias"] = 0.1 * gain * torch.randn(outputs, generator=random)
    if sees_camera:
        weights["fc1.weight"][:, -7:] *= 10
    return weights


def write_checkpoint(path, layout, width=64, change=lambda state: None):
    """`layout` is "spec", "lightning" (SPEC's without the camera) or "spin", which is EFT's too."""
    trunk, head = random_trunk(width), random_head(width, layout == "spec")
    if layout == "spin":
        change(state := trunk | head)
        torch.save(
            {"model": state, "optimizer": {"state": {}}, "epoch": 3},
            path,
            _use_new_zipfile_serialization=False,
        )
    else:
        state = {f"model.backbone.{k}": v for k, v in trunk.items()} | {
            f"model.head.{k}": v for k, v in head.items()
        }
        spare = ("model.smpl.smpl.shapedirs", "smpl.v_template", "smpl_native.faces_tensor", "J_regressor")
        change(state := state | {key: torch.ones(17, 3) for key in spare})
        torch.save({"state_dict": state, "hyper_parameters": argparse.Namespace(lr=5e-5)}, path)
    return trunk | head


def forward(weights, crop, R=None, vfov=None):
    """One RGB crop to rotations (24, 3, 3), betas and (s, tx, ty)."""

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(
            x, *(weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
        )

    def linear(x, name):
        return weights[f"{name}.weight"] @ x + weights[f"{name}.bias"]

    pixels = (crop / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    x = torch.tensor(pixels.transpose(2, 0, 1)[None]).float()
    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, depth in enumerate(DEPTHS):
        for block in range(depth):
            name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
            y = layer(x, f"{name}.conv1", f"{name}.bn1").relu()
            y = layer(y, f"{name}.conv2", f"{name}.bn2", stride).relu()
            skip = x if block else layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = (layer(y, f"{name}.conv3", f"{name}.bn3") + skip).relu()
    camera = torch.tensor(
        [] if R is None else [R[0, 0], R[0, 1], R[1, 0], R[1, 1], R[2, 0], R[2, 1], vfov]
    ).float()
    pose, shape, cam = (weights[f"init_{name}"][0] for name in ("pose", "shape", "cam"))
    for _ in range(3):
        hidden = linear(linear(torch.cat([x.mean((0, 2, 3)), pose, shape, cam, camera]), "fc1"), "fc2")
        pose, shape, cam = (
            pose + linear(hidden, "decpose"),
            shape + linear(hidden, "decshape"),
            cam + linear(hidden, "deccam"),
        )
    six = pose.view(24, 6)
    first = F.normalize(six[:, 0::2])
    second = F.normalize(six[:, 1::2] - first * (first * six[:, 1::2]).sum(1, keepdim=True))
    rotations = torch.stack([first, second, torch.linalg.cross(first, second)], 2)
    return rotations.numpy(), shape.numpy(), cam.numpy()


def spec_rotation(pitch, roll):
    (cp, cr), (sp, sr) = np.cos([pitch, roll]), np.sin([pitch, roll])
    return np.array([[1, 0, 0], [0, cp, -sp], [0, sp, cp]]) @ np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])


def translation(cam, centre, side, focal, principal):
    """SPEC's Eq. 7."""
    return np.array([*(cam[1:] + 2 * (centre - principal) / (cam[0] * side)), 2 * focal / (cam[0] * side)])
