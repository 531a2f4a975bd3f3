"""SPIN's two extra joint regressors for SMPL, once the user has installed them."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.resources import models_home

SMPL_VERTICES = 6890
ROWS = {"spin-extra": 9, "h36m": 17}
EXTRA_HIPS = {"right_hip": 0, "left_hip": 1}


def regressor_path(name: str) -> Path:
    return models_home() / "regressors" / f"{name}.npy"


def install_regressor(content: bytes) -> str | None:
    try:
        weights = np.load(io.BytesIO(content))
    except (ValueError, EOFError):
        return None
    for name, rows in ROWS.items():
        if getattr(weights, "shape", None) == (rows, SMPL_VERTICES) and np.allclose(
            weights.sum(1), 1, atol=0.02
        ):
            with atomic_write(regressor_path(name)) as file:
                np.save(file, weights.astype(np.float32))
            return name
    return None


def installed_regressor(name: str) -> NDArray | None:
    return np.load(regressor_path(name)) if regressor_path(name).is_file() else None
