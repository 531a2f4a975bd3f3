"""The installed CamCalib network, as one more source of cues."""

import json
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from smplifyx_cam.devices import choose_device
from smplifyx_cam.estimate.belief import LOG_FOCAL, PITCH, ROLL, Cue
from smplifyx_cam.geometry.pitch_then_roll import from_pitch_then_roll
from smplifyx_cam.networks.camcalib import CamCalib


def camcalib_cues(rgb: NDArray, weights: Path) -> list[Cue]:
    network, short_side, error = _load(weights, weights.stat().st_mtime_ns)
    vfov, *angles = network.predict(rgb, short_side)
    pitch, roll = from_pitch_then_roll(*angles)
    height, width = rgb.shape[:2]
    log_focal = np.log(height / (2 * np.tan(vfov / 2)) / np.hypot(width, height))
    # With four degrees of freedom, a Student t's scale is its mean absolute error.
    return [
        Cue("camcalib", PITCH, float(pitch), error[1]),
        Cue("camcalib", ROLL, float(roll), error[2]),
        Cue("camcalib", LOG_FOCAL, log_focal, error[0] / np.sin(vfov)),
    ]


@lru_cache(maxsize=1)
def _load(path: Path, modified_ns: int) -> tuple[CamCalib, int, NDArray]:
    with safe_open(path, "pt") as file:
        network = CamCalib.from_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        settings = {name: json.loads(text) for name, text in file.metadata().items()}
    network.backbone.folded()
    return network.to(choose_device()), settings["short_side"], np.radians(settings["error_deg"])
