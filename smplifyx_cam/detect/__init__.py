"""Finding people and their 2D keypoints in a picture."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect.mmpose_files import installed_pose_models, person_model_path
from smplifyx_cam.errors import InputError
from smplifyx_cam.keypoints.people import People

if TYPE_CHECKING:
    import torch

BUILTIN = ("builtin", "builtin-wholebody133")


class Detector(Protocol):
    name: str
    layout: str

    def detect(self, rgb: NDArray[np.uint8]) -> People:
        """Everyone in an upright (height, width, 3) picture, largest first. Threads may share a detector."""


class PersonFinder(Protocol):
    def person_boxes(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        """(people, 4) x, y, width, height."""


def photo_detectors() -> list[str]:
    """Those at hand, the best for photos first: MMPose's before ours, and with hands and face before without."""
    families = (installed_pose_models(), BUILTIN)
    return [name for names in families for name in sorted(names, key=lambda name: "wholebody" not in name)]


def for_photos(name: str | None) -> str:
    """What `--detector` stands for on photos. On a video, hands and face are paid for in every frame."""
    return photo_detectors()[0] if name is None or (name == "mmpose" and installed_pose_models()) else name


def load_detector(name: str | None = None, device: "str | torch.device" = "cpu") -> Detector:
    """By default the one for video: MMPose's ONNX model if one is installed, else the built-in detector.

    `name` is one from `models list`, "mmpose" for the first of those, or "mmpose:CONFIG,CHECKPOINT" to run
    the user's own mmpose package. Each backend is imported only when it is chosen.
    """
    installed, device = installed_pose_models(), str(device)
    if name in (None, "mmpose"):
        name = next(iter(installed), name or BUILTIN[0])
    assert name is not None
    if name in BUILTIN:
        from smplifyx_cam.detect.builtin import BuiltinDetector

        return BuiltinDetector(name, _detr(device), hands_and_face=name != BUILTIN[0])
    if name in installed:
        from smplifyx_cam.detect.mmpose_onnx import RtmPose

        return RtmPose(name, installed[name], _best_person_finder(device), device)
    if name.startswith("mmpose:"):
        from smplifyx_cam.detect.mmpose_package import MMPosePackage

        config, _, checkpoint = name.removeprefix("mmpose:").partition(",")
        return MMPosePackage(Path(config), Path(checkpoint), lambda: _best_person_finder(device), device)
    raise InputError(
        f"No detector called {name!r} is installed; there is {', '.join([*installed, *BUILTIN])}. "
        "`smplifyx-cam models get mmpose` installs MMPose's."
    )


def _detr(device: str) -> PersonFinder:
    from smplifyx_cam.detect.detr import Detr
    from smplifyx_cam.detect.downloads import detr_weights

    return Detr(detr_weights(), device)


def _best_person_finder(device: str) -> PersonFinder:
    if not person_model_path().is_file():
        return _detr(device)
    from smplifyx_cam.detect.mmpose_onnx import Yolox

    return Yolox(person_model_path(), device)
