"""What a run on photos was asked to do, in a form that can be sent to other processes."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.estimate import GivenCamera
from smplifyx_cam.fitting.single_view import Fitter, known_shape
from smplifyx_cam.fitting.unrefined import UnrefinedFitter
from smplifyx_cam.model_store import installed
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
    height_m: float | None = None
    betas: tuple[float, ...] | None = None
    detector: str | None = None
    camera: GivenCamera = GivenCamera()  # noqa: RUF009
    camera_method: CameraMethod = CameraMethod.AUTO

    def fitter(self) -> Fitter:
        kind = Fitter if self.refine else UnrefinedFitter
        return kind.load(self.body, self.config, self.device, self.collisions, self.prior)

    def known(self, count: int) -> KnownShape:
        return known_shape(count, self.betas, self.height_m)

    def load_detector(self) -> Detector:
        return _detector(self.detector, str(self.fitter().device))

    def described(self) -> dict[str, Any]:
        """Everything that decides the labels, with files by their contents. Bad settings are refused here."""
        fitter = self.fitter()
        self.known(1)
        weights = [path.read_bytes() for path in sorted(ASSETS.glob("*.safetensors"))]
        own = [(m.name, m.path.stat().st_size) for m in installed() if m.part not in ("body", "keypoints")]
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "device"} | {
            "body": fitter.body.sha256,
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
