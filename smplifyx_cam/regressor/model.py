"""A loaded regressor, and its predictions as bodies under the real camera."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam import model_store
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.devices import chunks
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.networks.hmr import JOINTS, Hmr, Output
from smplifyx_cam.networks.resnet import imagenet_input
from smplifyx_cam.regressor.crops import CropCameras, Crops
from smplifyx_cam.regressor.files import Weights, read_regressor
from smplifyx_cam.regressor.kinds import NO_REGRESSOR, Card
from smplifyx_cam.start.given import GivenStarts
from smplifyx_cam.start.smpl import starts_from_smpl

_CROPS_AT_ONCE = {"cpu": 8, "cuda": 256}


@dataclass(frozen=True)
class Prediction:
    """The network's own numbers, a row per person; NaN for those without any."""

    card: Card
    rotations: NDArray
    """(N, 24, 3, 3)."""
    betas: NDArray
    cam: NDArray

    @classmethod
    def none(cls, card: Card, count: int) -> Prediction:
        return cls(
            card, *(np.full((count, *s), np.nan, np.float32) for s in ((JOINTS, 3, 3), (BETAS,), (3,)))
        )

    def fill(self, rows: NDArray | int, output: Output) -> None:
        for name in ("rotations", "betas", "cam"):
            getattr(self, name)[rows] = bl.last_to_first(getattr(output, name).detach()).cpu().numpy()

    @property
    def in_front(self) -> NDArray:
        return self.cam[:, 0] > 0

    @property
    def scale(self) -> NDArray:
        return np.where(self.in_front, self.cam[:, 0], np.nan)

    @property
    def shift(self) -> NDArray:
        """(N, 2), in metres, before the scale."""
        return self.cam[:, 1:] / (self.scale[:, None] if self.card.kind.shifts_last else 1)

    def pelvis_cam(self, body: Body, cameras: CropCameras) -> NDArray:
        """(N, 3): where Eq. 7 puts the pelvis, in the camera's axes."""
        rest = body.rest_joints(self.betas)[:, 0] if self.card.is_for(body) else np.array(self.card.pelvis)
        if self.card.kind.rotation:
            rest = (cameras.R @ rest[..., None])[..., 0]
        return rest + cameras.translation(self.scale, self.shift)

    def starts(self, body: Body, cameras: CropCameras, tuned: bool = False) -> GivenStarts:
        kind, rotations = self.card.kind, self.rotations.copy()
        if kind.rotation:
            rotations[:, 0] = cameras.R @ rotations[:, 0]
        rotations[~self.in_front] = np.nan
        # Fine-tuning and the released weights put the crop on the optical axis; our labels have the true axes.
        on_axis = not kind.centre and (tuned or not self.card.body_sha256)
        towards = self.pelvis_cam(body, cameras) if on_axis else None
        starts = starts_from_smpl(body, rotations, self.betas, self.card.name, towards)
        own_shape = self.card.is_for(body) & (starts.source == self.card.name)
        betas = np.where(own_shape[:, None], self.betas, np.nan)
        return replace(starts, betas=betas, error_share=self.card.error_share)


@dataclass(frozen=True, eq=False)
class Regressor:
    weights: Weights
    card: Card
    device: torch.device

    def network(self) -> Hmr:
        """A new one, which shares no memory with `weights`."""
        return Hmr.from_state_dict({name: value.clone() for name, value in self.weights.items()}).to(
            self.device
        )

    @cached_property
    def _for_inference(self) -> Hmr:
        network = self.network()
        network.backbone.folded()
        return network

    @torch.no_grad()
    def predict(self, crops: Crops, cameras: CropCameras, rows: NDArray) -> Prediction:
        """For those rows only."""
        prediction = Prediction.none(self.card, len(crops))
        features = torch.tensor(cameras.features, device=self.device)
        for part in chunks(rows, _CROPS_AT_ONCE.get(self.device.type, 32)):
            images = imagenet_input(np.array([crops[row] for row in part]), self.device)
            prediction.fill(part, self._for_inference(images, features[part]))
        return prediction


def load_regressor(name: str | None, device: torch.device) -> Regressor | None:
    """By its name in `models list`, or from a file; by default the first installed. None for our own start."""
    if name is not None and Path(name).suffix:
        path = Path(name)
    else:
        found = model_store.find(name, "start") if name is not None else model_store.installed_starts()[0]
        if found.name == NO_REGRESSOR:
            return None
        path = found.path
    return _load_once(path.resolve(), path.stat().st_mtime_ns, device)


@lru_cache(maxsize=1)
def _load_once(path: Path, modified_ns: int, device: torch.device) -> Regressor:
    return Regressor(*read_regressor(path), device)
