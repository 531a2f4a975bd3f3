"""Checkpoints in the layouts of SPIN, EFT, SPEC and `train-spec`, and their installed form."""

from __future__ import annotations

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.io.pickles import load_checkpoint
from smplifyx_cam.networks.hmr import Hmr
from smplifyx_cam.regressor.kinds import KINDS, Card
from smplifyx_cam.resources import models_home

Weights = dict[str, Tensor]


def regressor_path(name: str) -> Path:
    return models_home() / "regressors" / f"{name}.safetensors"


def installed_regressors() -> dict[str, Path]:
    return {name: regressor_path(name) for name in KINDS if regressor_path(name).is_file()}


def install_regressor(content: bytes, name: str, kind: str | None = None) -> str | None:
    """Gives the name that it is installed under, or None for a checkpoint of another network."""
    if (found := _from_checkpoint(content, name, kind)) is None:
        return None
    weights, card = found
    with atomic_write(regressor_path(card.name)) as file:
        file.write(safetensors.torch.save(weights, {"card": msgspec.json.encode(card).decode()}))
    return card.name


def read_regressor(path: Path) -> tuple[Weights, Card]:
    """An installed file, or a checkpoint that says what it is."""
    if path.suffix != ".safetensors":
        if (found := _from_checkpoint(path.read_bytes(), path.name, None)) is None:
            raise InputError(f"{path} is not a checkpoint of SPIN, EFT, SPEC or `train-spec`.")
        return found
    try:
        with safe_open(path, "pt") as file:
            card = msgspec.json.decode(file.metadata()["card"], type=Card)
        weights = safetensors.torch.load_file(path)
    except (SafetensorError, KeyError, TypeError, msgspec.DecodeError):
        raise InputError(f"{path} is not an installed regressor; install one with `models add`.") from None
    _checked(weights, path.name)
    return weights, card


def _checked(weights: Weights, name: str) -> Hmr:
    try:
        network = Hmr.from_state_dict(weights)
    except (KeyError, RuntimeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise InputError(f"{name} is not HMR with a ResNet trunk ({cause}).") from None
    if not all(value.sum().isfinite() for value in weights.values()):
        raise InputError(f"{name} has weights that are not finite.")
    return network


def _own_name(key: str, nested: bool) -> str | None:
    """None for what else a checkpoint holds, such as SMPL's buffers."""
    if nested:
        return key.removeprefix("model.") if key.startswith(("model.backbone.", "model.head.")) else None
    if key.startswith(("conv1.", "bn1.", "layer")):
        return f"backbone.{key}"
    return None if key.startswith("smpl") else f"head.{key}"


def _from_checkpoint(content: bytes, name: str, kind: str | None) -> tuple[Weights, Card] | None:
    checkpoint = load_checkpoint(io.BytesIO(content), name)
    if not isinstance(checkpoint, dict):
        return None
    state = checkpoint.get("state_dict", checkpoint.get("model", checkpoint))
    if not isinstance(state, dict):
        return None
    state = {str(key).removeprefix("module."): value for key, value in state.items()}
    nested = any(key.startswith("model.head.dec") for key in state)
    if not (nested or any(key.startswith(("decpose.", "deccam.")) for key in state)):
        return None
    weights = {
        own: torch.tensor(value, dtype=torch.float32).contiguous()
        for key, value in state.items()
        if isinstance(value, np.ndarray) and value.ndim and (own := _own_name(key, nested))
    }
    return weights, _card_of(checkpoint, name, _checked(weights, name).head.sees_camera, kind)


def _card_of(checkpoint: dict[str, Any], name: str, sees_camera: bool, kind: str | None) -> Card:
    if isinstance(recipe := checkpoint.get("recipe"), dict) and "card" in recipe:
        if "validation" not in checkpoint:
            raise InputError(f"{name} is an unfinished run; run `train-spec` again to finish it.")
        try:
            card = msgspec.convert(recipe["card"], Card)
            errors = msgspec.convert(checkpoint["validation"], dict[str, float])
        except msgspec.ValidationError as error:
            raise InputError(f"{name} describes its regressor wrongly: {error}.") from None
        # One that was too small to validate is trusted no more than the mean pose.
        own, mean = errors.get("PA-MPJPE", 1), errors.get("mean pose's PA-MPJPE", 1)
        card = replace(card, error_share=own / mean if 0 <= own < mean else 1.0)
    elif sees_camera or kind:
        card = Card("spec" if sees_camera else str(kind))
    else:
        raise InputError(
            f"The weights in {name} do not say which crop camera they were trained under. Install it with"
            " `models add FILE --kind eft` or `--kind spin` (or hmr-c, hmr-cf or hmr-cfr for SPEC's ablations)."
        )
    if kind not in (None, card.name):
        raise InputError(f"{name} is of the kind {card.name}, not {kind}; leave out --kind.")
    if card.kind.sees_camera != sees_camera:
        raise InputError(f"{name} is not of the kind {card.name}: its head takes no camera features.")
    return card
