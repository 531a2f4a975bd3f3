"""Finding people and their 2D keypoints in a picture."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.keypoints.people import People

if TYPE_CHECKING:
    import torch


class Detector(Protocol):
    name: str
    layout: str

    def detect(self, rgb: NDArray[np.uint8]) -> People:
        """Everyone in an upright (height, width, 3) picture. Several threads may call this at once."""


def load_detector(name: str | None = None, device: "str | torch.device" = "cpu") -> Detector:
    if name not in (None, "builtin"):
        raise InputError(f"Unknown detector {name!r}; choose builtin.")
    from smplifyx_cam.detect.builtin import BuiltinDetector

    return BuiltinDetector(str(device))
