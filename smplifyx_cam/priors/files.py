"""SMPLify's `gmm_08.pkl` and VPoser's checkpoints, read as plain arrays without their packages."""

import io
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.io.pickles import load_checkpoint, load_pickle
from smplifyx_cam.resources import models_home

KINDS = ("vposer-v2", "vposer-v1", "gmm")
"""In the order of preference."""
POSE_VALUES = 63
_BATCH_NORM_EPSILON = 1e-5

Arrays = dict[str, NDArray]
# For each network, the runs of affine layers between its activations; then the slope of those.
_VPOSERS: dict[str, tuple[dict[str, tuple[tuple[str, ...], ...]], float]] = {
    "vposer-v1": (
        {
            "encoder": (
                ("bodyprior_enc_bn1", "bodyprior_enc_fc1"),
                ("bodyprior_enc_bn2", "bodyprior_enc_fc2"),
                ("bodyprior_enc_mu",),
            ),
            "decoder": (("bodyprior_dec_fc1",), ("bodyprior_dec_fc2",), ("bodyprior_dec_out",)),
        },
        0.2,
    ),
    "vposer-v2": (
        {
            "encoder": (
                ("encoder_net.1", "encoder_net.2"),
                ("encoder_net.4", "encoder_net.6", "encoder_net.7", "encoder_net.8.mu"),
            ),
            "decoder": (("decoder_net.0",), ("decoder_net.3",), ("decoder_net.5",)),
        },
        0.01,
    ),
}


def prior_path(kind: str) -> Path:
    return models_home() / "priors" / f"{kind}.safetensors"


def install_prior(content: bytes, name: str) -> str | None:
    """Gives the prior's kind, or None for a file that holds something else."""
    if (found := read_prior(content, name)) is None:
        return None
    with atomic_write(prior_path(found[0])) as file:
        file.write(safetensors.numpy.save(found[1]))
    return found[0]


def read_prior(content: bytes, name: str) -> tuple[str, Arrays] | None:
    load = load_pickle if name.lower().endswith(".pkl") else load_checkpoint
    loaded = load(io.BytesIO(content), name)
    state = loaded.get("state_dict", loaded) if isinstance(loaded, dict) else None
    if not isinstance(state, dict):
        return None
    state = {str(key).removeprefix("vp_model."): value for key, value in state.items()}
    marks = {kind: f"{layers['decoder'][0][0]}.weight" for kind, (layers, _) in _VPOSERS.items()} | {
        "gmm": "covars"
    }
    kind = next((kind for kind, key in marks.items() if key in state), None)
    if kind is None:
        return None
    try:
        with np.errstate(all="ignore"):
            arrays = _mixture(state) if kind == "gmm" else _vposer(state, kind)
            arrays = {key: np.ascontiguousarray(value, np.float32) for key, value in arrays.items()}
    except KeyError as error:
        raise InputError(f"{name} is not a whole {kind} prior: it has no {error}.") from None
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"{name} is not a {kind} prior over SMPL's body pose: {str(error)[:120]}.") from None
    if not all(np.isfinite(value).all() for value in arrays.values()):
        raise InputError(f"{name} has values that are not finite.")
    return kind, arrays


def _mixture(state: Mapping[str, Any]) -> Arrays:
    """Over the 21 joints that every body has; SMPL's two hand joints are marginalised out."""
    means, covariances, weights = (np.asarray(state[key], float) for key in ("means", "covars", "weights"))
    count, size = means.shape
    if size not in (POSE_VALUES, POSE_VALUES + 6) or (covariances.shape, weights.shape) != (
        (count, size, size),
        (count,),
    ):
        raise ValueError(f"its means are {means.shape} and its covars {covariances.shape}")
    roots = np.linalg.cholesky(covariances[:, :POSE_VALUES, :POSE_VALUES])
    costs = np.log(roots.diagonal(0, 1, 2)).sum(1) - np.log(weights)
    return {"means": means[:, :POSE_VALUES], "whiten": np.linalg.inv(roots), "costs": costs - costs.min()}


def _affine(state: Mapping[str, Any], layer: str) -> tuple[NDArray, NDArray]:
    weight, bias = (np.asarray(state[f"{layer}.{key}"], float) for key in ("weight", "bias"))
    if weight.ndim == 2:
        return weight, bias.reshape(len(weight))
    scale = weight / np.sqrt(state[f"{layer}.running_var"] + _BATCH_NORM_EPSILON)
    return np.diag(scale), bias - scale * state[f"{layer}.running_mean"]


def _vposer(state: Mapping[str, Any], kind: str) -> Arrays:
    """Both versions become two plain perceptrons, with each run of affine layers multiplied out."""
    networks, slope = _VPOSERS[kind]
    arrays: Arrays = {"slope": np.array([slope])}
    sizes = []
    for network, runs in networks.items():
        for index, (first, *rest) in enumerate(runs):
            weight, bias = _affine(state, first)
            for outer, shift in (_affine(state, layer) for layer in rest):
                weight, bias = outer @ weight, outer @ bias + shift
            arrays |= {f"{network}.{index}.weight": weight, f"{network}.{index}.bias": bias}
            sizes.append(weight.shape)
    if (sizes[0][1], sizes[-1][0]) != (POSE_VALUES, 2 * POSE_VALUES) or any(
        a[0] != b[1] for a, b in pairwise(sizes)
    ):
        raise ValueError(f"its layers are {sizes}")
    return arrays
