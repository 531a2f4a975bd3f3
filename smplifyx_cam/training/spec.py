"""SPEC's losses (its Eq. 4 to 6) and its training task, with the ablations of its Table 5."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.spec_frame import Y_FLIP
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.metrics import aligned_error_m, mean_distance_m
from smplifyx_cam.networks.hmr import Hmr, Output
from smplifyx_cam.networks.resnet import ResNet, imagenet_input
from smplifyx_cam.photos.settings import digest
from smplifyx_cam.regressor.kinds import RELEASED_CROP_PX, Card, Kind
from smplifyx_cam.regressor.posing import from_pelvis, rest_pelvis, scale_penalty
from smplifyx_cam.training.labelled_crops import Examples, LabelledCrops

WEIGHTS = {"joints": 5.0, "keypoints": 5.0, "pose": 1.0, "shape": 0.001}
"""The lambdas of Eq. 4 to 6. Each is on a mean of squares."""
MOST_GRADIENT = 1.0
"""A rotation whose six numbers pass near zero has a gradient that would stall Adam for long after."""
MOST_HEAD_RATE = 3e-4
"""The head feeds on its own output, and at a higher learning rate its rounds oscillate."""
SKELETON = tuple(f"joint:{name}" for name in BODY_JOINTS)
_ASSUMED_FOCAL_PX = 5000.0
_START_SCALE = 0.9
_HELD_OUT_EVERY, _MOST_HELD_OUT = 25, 1000
_ROWS_FOR_THE_MEAN = 2000


def _tensor(array: NDArray, device: torch.device) -> Tensor:
    """With the people moved last."""
    return torch.tensor(np.moveaxis(array, 0, -1), dtype=torch.float32, device=device).contiguous()


def labelled_rotations(kind: Kind, examples: Examples) -> NDArray:
    """(N, 24, 3, 3), with the root in the frame that this kind predicts it in."""
    rotations = examples.rotations.copy()
    if kind.rotation:
        rotations[:, 0] = examples.cameras.R.mT @ rotations[:, 0]
    return rotations


def projected(kind: Kind, points: Tensor, cam: Tensor, examples: Examples) -> Tensor:
    """An untranslated body's points (K, 3, B) to (K, 2, B) in the crop, under as much of the camera as `kind` has."""
    cameras, scale = examples.cameras, cam[0]
    if kind.rotation:
        points = bl.apply(_tensor(cameras.R, cam.device), points)
    # In half sides of the crop. Without the true centre, the assumed focal length is in the crop's own pixels.
    true_focal = 2 * cameras.focal_px / cameras.side_px
    side_px = cameras.side_px if kind.centre else np.full_like(true_focal, RELEASED_CROP_PX)
    focal = _tensor(true_focal if kind.focal else 2 * _ASSUMED_FOCAL_PX / side_px, cam.device)
    centre = _tensor(cameras.ray * true_focal[:, None] * kind.centre, cam.device)
    shift = cam[1:] if kind.shifts_last else scale * cam[1:]
    # Eq. 7's translation and the projection together, in a form that stays finite as the scale passes zero.
    nearness = 1 / (1 + scale * points[:, 2:] / focal).clamp_min(0.2)
    return (scale * points[:, :2] + shift + centre) * nearness - centre


def losses(body: Body, kind: Kind, output: Output, examples: Examples) -> dict[str, Tensor]:
    device = output.cam.device
    rotations, betas, keypoints = (
        _tensor(a, device) for a in (labelled_rotations(kind, examples), examples.betas, examples.keypoints)
    )
    points = from_pelvis(body, SKELETON + COCO17, output.rotations, output.betas)
    joints, marks = points.split([len(SKELETON), len(COCO17)])
    miss = projected(kind, marks + rest_pelvis(body, output.betas), output.cam, examples) - keypoints[:, :2]
    return {
        "joints": (joints - from_pelvis(body, SKELETON, rotations, betas)).square().mean(),
        "keypoints": (keypoints[:, 2:] * miss.square()).mean(),
        # On the network's own numbers: a loss on rotations alone lets them grow until nothing moves them.
        "pose": (output.columns - rotations[:, :, :2]).square().mean(),
        "shape": (output.betas - betas).square().mean(),
    }


@torch.no_grad()
def errors_mm(network: Hmr, body: Body, kind: Kind, batches: Iterable[Examples]) -> dict[str, NDArray]:
    """Each person's errors over the 22 joints, centred on the pelvis, beside those of the head's starting pose.

    A regressor that predicts in the camera's axes has two world-frame errors, as in the paper: its output as
    it is, and turned by the true camera.
    """
    head, device, rows = network.head, network.head.init_cam.device, []

    def joints(rotations: Tensor, betas: Tensor) -> NDArray:
        return bl.last_to_first(from_pelvis(body, SKELETON, rotations, betas)).cpu().numpy()

    mean_pose = joints(bl.columns_to_matrix(*head.init_pose.view(-1, 3, 2, 1).unbind(2)), head.init_shape.T)
    for examples in batches:
        features, R = torch.tensor(examples.cameras.features, device=device), examples.cameras.R
        output = network(imagenet_input(examples.crops, device), features)
        own = joints(output.rotations, output.betas)
        truth = joints(_tensor(examples.rotations, device), _tensor(examples.betas, device)) @ R
        rows.append(
            {
                "W-MPJPE": mean_distance_m(own, truth),
                "W-MPJPE, turned": mean_distance_m(own if kind.rotation else own @ R, truth),
                "PA-MPJPE": aligned_error_m(own, truth),
                "mean pose's W-MPJPE": mean_distance_m(mean_pose, truth),
                "mean pose's PA-MPJPE": aligned_error_m(np.broadcast_to(mean_pose, truth.shape), truth),
            }
        )
    return {name: 1000 * np.concatenate([row[name] for row in rows]) for name in rows[0]}


class SpecTask:
    """Every twenty-fifth picture of each set is held out for validation."""

    def __init__(
        self,
        sets: Sequence[LabelledCrops],
        ratios: Sequence[float] | None,
        body: Body,
        backbone: ResNet,
        *,
        kind: str,
        batch_size: int,
        weights: Sequence[float] | None = None,
        seed: int = 0,
    ) -> None:
        ratios = ratios or [len(labelled) for labelled in sets]
        if not all(0 < ratio < np.inf for ratio in ratios):
            raise InputError("Each --ratio must be a positive number.")
        self.weights = dict(zip(WEIGHTS, weights or WEIGHTS.values(), strict=True))
        if not all(0 <= weight < np.inf for weight in self.weights.values()):
            raise InputError("Each of --loss-weights must be zero or more.")
        card = Card.trained_on(body, kind, sets[0].crop_px)
        self.sets, self.body, self.kind, self.shares = sets, body, card.kind, np.divide(ratios, sum(ratios))
        self.held_out = [_held_out(labelled) for labelled in sets]
        self.rows = [
            np.setdiff1d(np.arange(len(s)), held) for s, held in zip(sets, self.held_out, strict=True)
        ]
        self.recipe: dict[str, Any] = {
            "card": asdict(card),
            "labels": [digest(labelled.pictures, labelled.pose, labelled.keypoints) for labelled in sets],
            "ratios": self.shares.tolist(),
            "trunk": [backbone.channels, len(backbone.state_dict())],
            "loss weights": self.weights,
            "batch_size": batch_size,
            "seed": seed,
        }
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.hmr = Hmr(backbone, self.kind.sees_camera)
        self._start_at_the_mean()
        self.network: nn.Module = self.hmr.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def _start_at_the_mean(self) -> None:
        """The labels' mean pose and shape, upright and facing a level camera."""
        random, head = np.random.default_rng(0), self.hmr.head
        drawn = self._draw(random, _ROWS_FOR_THE_MEAN)
        pose = np.concatenate([labelled.pose[rows] for labelled, rows in drawn])
        means = [Rotation.from_rotvec(joint).mean().as_matrix() for joint in pose.swapaxes(0, 1)[1:]]
        head.init_pose[0] = head.init_pose.new_tensor(np.stack([Y_FLIP, *means])[..., :2].ravel())
        head.init_shape[0] = head.init_shape.new_tensor(
            np.concatenate([s.betas[r] for s, r in drawn]).mean(0)
        )
        head.init_cam[0, 0] = _START_SCALE
        for layer in (head.decpose, head.decshape, head.deccam):
            layer.weight *= 0.01
            layer.bias.zero_()

    def _draw(self, random: np.random.Generator, count: int) -> list[tuple[LabelledCrops, NDArray]]:
        counts = random.multinomial(count, self.shares)
        return [
            (s, random.choice(rows, n)) for s, rows, n in zip(self.sets, self.rows, counts, strict=True) if n
        ]

    def batch(self, step: int) -> Examples:
        random = np.random.default_rng([self.recipe["seed"], step])
        drawn = self._draw(random, self.recipe["batch_size"])
        return Examples.concatenate([labelled.examples(rows, random) for labelled, rows in drawn])

    def loss(self, batch: Examples, device: torch.device) -> Tensor:
        output = self.hmr(
            imagenet_input(batch.crops, device), torch.tensor(batch.cameras.features, device=device)
        )
        with torch.autocast(device.type, enabled=False):
            terms = losses(self.body, self.kind, output, batch)
        return sum((self.weights[name] * term for name, term in terms.items()), scale_penalty(output.cam[0]))

    def validate(self, device: torch.device) -> dict[str, Any]:
        size = self.recipe["batch_size"]
        if not any(map(len, self.held_out)):
            return {}
        batches = (
            labelled.examples(rows[first : first + size])
            for labelled, rows in zip(self.sets, self.held_out, strict=True)
            for first in range(0, len(rows), size)
        )
        errors = errors_mm(self.hmr, self.body, self.kind, batches)
        return {name: float(error.mean()) for name, error in errors.items()}


def _held_out(labelled: LabelledCrops) -> NDArray:
    pictures = list(labelled.rows_of.values())[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY][:_MOST_HELD_OUT]
    return np.array([row for rows in pictures for row in rows], int)
