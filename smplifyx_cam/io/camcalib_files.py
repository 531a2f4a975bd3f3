"""Installing a CamCalib checkpoint: the authors' released one, or one from `train-camcalib`."""

import io
import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.resources import models_home

_RELEASED_SHORT_SIDE = 600
_REAL_PHOTO_FACTOR = 1.5  # real photos are harder than the crops of panoramas that errors are measured on
RELEASED_ERROR_DEG = [_REAL_PHOTO_FACTOR * error for error in (3.24, 1.94, 1.02)]
"""Of vfov, pitch and roll, from SPEC's mean errors on Pano360."""


def camcalib_path() -> Path:
    return models_home() / "camcalib" / "camcalib.safetensors"


def install_camcalib(content: bytes, name: str) -> bool:
    """Keep the weights, with their input size and usual errors. False for a checkpoint of another network."""
    from smplifyx_cam.io.pickles import load_checkpoint  # SciPy is slow to import

    checkpoint = load_checkpoint(io.BytesIO(content), name)
    state = checkpoint.get("state_dict", checkpoint) if isinstance(checkpoint, dict) else None
    if not isinstance(state, dict):
        return False
    weights = {
        str(key).removeprefix("model."): np.ascontiguousarray(value)
        for key, value in state.items()
        if isinstance(value, np.ndarray) and value.ndim
    }
    if not any(key.startswith("fc_vfov.") for key in weights):
        return False
    _check(weights, name)
    settings = {"short_side": _RELEASED_SHORT_SIDE, "error_deg": RELEASED_ERROR_DEG}
    if "recipe" in checkpoint:
        if "validation" not in checkpoint:
            raise InputError(f"{name} is an unfinished run; run `train-camcalib` again to finish it.")
        settings = {
            "short_side": checkpoint["recipe"]["short_side"],
            "error_deg": [_REAL_PHOTO_FACTOR * error for error in checkpoint["validation"]["error_deg"]],
        }
    with atomic_write(camcalib_path()) as file:
        file.write(safetensors.numpy.save(weights, {key: json.dumps(v) for key, v in settings.items()}))
    return True


def _check(weights: dict[str, np.ndarray], name: str) -> None:
    import torch

    from smplifyx_cam.networks.camcalib import CamCalib

    try:
        CamCalib.from_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    except (KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"{name} is not CamCalib with a ResNet-50 and 256-bin heads ({cause}).") from None
    if not all(np.isfinite(value).all() for value in weights.values()):
        raise InputError(f"{name} has weights that are not finite.")
