"""What a run on photos was asked to do, in a form that can be sent to other processes."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.devices import choose_device
from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import GivenCamera
from smplifyx_cam.estimate.fusion import check_method
from smplifyx_cam.fitting.single_view import Fitter, known_shape
from smplifyx_cam.fitting.unrefined import UnrefinedFitter
from smplifyx_cam.model_store import installed
from smplifyx_cam.regressor.exemplar import Tuning, tunable
from smplifyx_cam.regressor.model import Regressor, load_regressor
from smplifyx_cam.resources import ASSETS
from smplifyx_cam.start.guess import KnownShape

if TYPE_CHECKING:
    from smplifyx_cam.detect import Detector


@dataclass(frozen=True)
class PhotoSettings:
    body: str | None = None
    config: str = "default"
    prior: str | None = None
    device: str = "auto"
    collisions: bool = True
    refine: bool = True
    init: str | None = None
    tuning: Tuning | None = None
    height_m: float | None = None
    betas: tuple[float, ...] | None = None
    detector: str | None = None
    camera: GivenCamera = GivenCamera()  # noqa: RUF009
    camera_method: CameraMethod = CameraMethod.AUTO

    @classmethod
    def from_call(
        cls, camera: GivenCamera | None, camera_method: str, betas: Sequence[float] | None, **rest: Any
    ) -> PhotoSettings:
        """From the arguments of a Python function, where a file may be a `Path` and a device a `torch.device`."""
        check_method(camera_method)
        rest |= {name: str(value) for name, value in rest.items() if isinstance(value, Path | torch.device)}
        return cls(
            camera=camera or GivenCamera(),
            camera_method=CameraMethod(camera_method),
            betas=None if betas is None else tuple(map(float, betas)),
            **rest,
        )

    def fitter(self) -> Fitter:
        kind = Fitter if self.refine else UnrefinedFitter
        return kind.load(self.body, self.config, self.device, self.collisions, self.prior)

    def regressor(self) -> Regressor | None:
        return load_regressor(self.init, choose_device(self.device))

    def settled(self) -> PhotoSettings:
        """With the regressor to fine-tune. An unrefined result is on the regressor's own body, if that is here."""
        own = replace(self, init=tunable(self.init, choose_device(self.device))) if self.tuning else self
        if own.refine or (regressor := own.regressor()) is None:
            return own
        if own.height_m is not None or own.betas is not None:
            raise InputError(
                "With --no-refine the shape is the regressor's own: leave out --height and --betas."
            )
        here = regressor.card.body in (model.name for model in installed())
        return replace(own, body=regressor.card.body) if here and own.body is None else own

    def notes(self) -> list[str]:
        if (
            self.refine
            or (regressor := self.regressor()) is None
            or regressor.card.is_for(self.fitter().body)
        ):
            return []
        return [
            f"The {regressor.card.name} regressor is for another body ({regressor.card.body}), so its pose and place"
            " carry over only roughly, and its shape not at all."
        ]

    def known(self, count: int) -> KnownShape:
        return known_shape(count, self.betas, self.height_m)

    def load_detector(self) -> Detector:
        return _detector(self.detector, str(self.fitter().device))

    def described(self) -> dict[str, Any]:
        """Everything that decides the labels, with files by their contents. Bad settings are refused here."""
        fitter, regressor = self.fitter(), self.regressor()
        self.known(1)
        weights = [path.read_bytes() for path in sorted(ASSETS.glob("*.safetensors"))]
        own = [(m.name, m.path.stat().st_size) for m in installed() if m.part not in ("body", "keypoints")]
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "device"} | {
            "body": fitter.body.sha256,
            "init": regressor and digest(regressor.card, [w.numpy() for w in regressor.weights.values()]),
            "config": fitter.config.model_dump(),
            "camera": {name: value for name, value in asdict(self.camera).items() if value is not None},
            "installed models": digest(weights, own),
        }


@lru_cache(maxsize=1)
def _detector(name: str | None, device: str) -> Detector:
    from smplifyx_cam.detect import load_detector

    return load_detector(name, device)


def digest(*values: Any) -> str:
    """A SHA-256 of arrays, and of whatever holds them."""
    state = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, np.ndarray) and value.dtype != object:
            state.update(value.tobytes())
        elif isinstance(value, bytes):
            state.update(value)
        elif isinstance(value, list | tuple | np.ndarray):
            for item in value:
                add(item)
        elif is_dataclass(value):
            add([getattr(value, f.name) for f in fields(value)])
        else:
            state.update(repr(value).encode())

    add(values)
    return state.hexdigest()
