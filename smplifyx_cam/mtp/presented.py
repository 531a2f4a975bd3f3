"""The pose that the subject was shown: a shipped one, one of SMPLify-XMC's pickles, or a fit of our own."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.body.skeleton import BODY_JOINTS, FINGER_JOINTS, POSE_FIELDS
from smplifyx_cam.contact import Contacts, contacts_of
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import load_fits
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.io.pickles import load_pickle
from smplifyx_cam.resources import ASSETS
from smplifyx_cam.solver.terms import Bodies

POSES = ASSETS / "poses"
_CPU = torch.device("cpu")
_MAIN = len(MAIN_JOINTS)


@dataclass(frozen=True)
class Presented:
    rotations: Tensor
    """(J, 3, 3, 1), canonical, over `with_fingers` of the body that is being fitted."""
    contacts: Contacts
    has_hands: bool = False
    """Otherwise the fingers are relaxed."""

    @property
    def bodies(self) -> Bodies:
        return _mean_body(self.rotations)


def with_fingers(body: Body) -> tuple[int, ...]:
    return (
        *MAIN_JOINTS,
        *(body.joint_names.index(name) for name in FINGER_JOINTS if name in body.joint_names),
    )


def _mean_body(rotations: Tensor) -> Bodies:
    return Bodies(rotations, rotations.new_zeros(SHAPE, 1), rotations.new_zeros(3, 1))


def _canonical(body: Body, pose: NDArray, betas: NDArray | None = None) -> Bodies:
    """From the body's own axis-angle (J, 3)."""
    shape = np.zeros(SHAPE) if betas is None else np.pad(betas, (0, SHAPE - len(betas)))
    inputs = [
        torch.tensor(a[..., None], dtype=torch.float32, device=_CPU) for a in (pose, shape, np.zeros(3))
    ]
    return Bodies(parameter_map(body, _CPU, with_fingers(body)).from_smplx(*inputs)[0], *inputs[1:])


def relaxed_rotations(body: Body) -> Tensor:
    return _canonical(body, body.relaxed_pose).rotations


def on_body(body: Body, rotations: Tensor, contacts: Contacts, has_hands: bool = False) -> Presented:
    """From canonical rotations over the main joints, and perhaps the fingers."""
    relaxed = relaxed_rotations(body)
    has_hands = has_hands and len(rotations) == len(relaxed) > _MAIN
    return Presented(
        rotations if has_hands else torch.cat([rotations[:_MAIN], relaxed[_MAIN:]]), contacts, has_hands
    )


def shipped_poses() -> list[str]:
    return sorted(path.stem for path in POSES.glob("*.json"))


def load_presented(pose: str | Path, body: Body) -> Presented:
    """By a shipped pose's name, or from a .pkl, a fits.npz or a folder of results."""
    path = Path(pose)
    if str(pose) in shipped_poses():
        return _shipped(POSES / f"{pose}.json", body)
    if not path.exists():
        raise InputError(f"The pose {str(pose)!r} is neither a file nor one of {', '.join(shipped_poses())}.")
    if path.is_dir() or path.suffix.lower() == ".npz":
        return _from_fits(path, body)
    if path.suffix.lower() not in (".pkl", ".pickle"):
        raise InputError(f"{path} is not a presented pose: give a SMPLify-XMC .pkl or one of our results.")
    with path.open("rb") as file:
        content = load_pickle(file, str(path))
    if not isinstance(content, Mapping) or "body_pose" not in content:
        raise InputError(f"{path} is not a presented pose: it has no body_pose.")
    try:
        return _from_xmc(content, body)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _shipped(path: Path, body: Body) -> Presented:
    content = json.loads(path.read_bytes())
    rotvec = [content["turns_deg"].get(name, (0, 0, 0)) for name in BODY_JOINTS]
    rotations = bl.rotvec_to_matrix(
        torch.tensor(rotvec, dtype=torch.float32, device=_CPU).deg2rad()[..., None]
    )
    parts, offsets = (
        np.array([contact[key] for contact in content["contacts"]]) for key in ("parts", "offsets")
    )
    return on_body(body, rotations, Contacts(parts.reshape(-1, 2), offsets.reshape(-1, 2, 3)))


def _from_fits(path: Path, body: Body) -> Presented:
    fits = load_fits(path)
    fits = fits[fits.ok]
    if (count := len(np.unique(fits.body_pose, axis=0))) != 1:
        raise InputError(
            f"{path} holds {count} poses; a presented pose must be a fit of one person in one pose."
        )
    own = fits.body(body if body.sha256 == fits.body_sha256 else None)
    pose = own.join_pose(fits.arrays)[0]
    bodies = _canonical(own, pose, fits.betas[0])
    has_hands = not np.allclose(pose[_MAIN:], own.relaxed_pose[_MAIN:], atol=1e-4)
    return on_body(body, bodies.rotations, contacts_of(own, bodies, joints=with_fingers(own)), has_hands)


def _numbers(content: Mapping[str, Any], key: str) -> NDArray:
    try:
        values = np.asarray(content[key], float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"Its {key} is not an array of numbers.") from None
    if not np.isfinite(values).all():
        raise InputError(f"Its {key} holds a NaN or an infinity.")
    return values


def _from_xmc(content: Mapping[str, Any], body: Body) -> Presented:
    """Its betas, hand components and vertex ids are SMPL-X's, and on any other body only the pose is used."""
    turns, pose = _numbers(content, "body_pose"), body.relaxed_pose.copy()
    if len(turns) not in (63, 69):
        raise InputError(f"Its body_pose has {len(turns)} values, not the 63 of one SMPL-X pose.")
    pose[1:_MAIN] = turns[:63].reshape(-1, 3)
    native, has_hands = body.name == "smplx", False
    for side in ("left", "right"):
        key, components = f"{side}_hand_pose", body.extras.get(f"hands_components{side[0]}")
        if key not in content or key not in POSE_FIELDS[body.family]:
            continue
        values, fingers = _numbers(content, key), POSE_FIELDS[body.family][key]
        if len(values) == 45:
            pose[fingers], has_hands = values.reshape(15, 3), True
        elif native and components is not None and len(values) <= len(components):
            pose[fingers] += (values @ components[: len(values)]).reshape(15, 3)
            has_hands = True
    bodies = _canonical(
        body, pose, _numbers(content, "betas")[:BETAS] if native and "betas" in content else None
    )
    listed = _numbers(content, "contact").astype(np.int64) if content.get("contact") is not None else None
    return on_body(body, bodies.rotations, contacts_of(body, bodies, listed, with_fingers(body)), has_hands)
