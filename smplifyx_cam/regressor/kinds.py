"""What a regressor's numbers mean. The weights do not say, so each checkpoint is installed with a card."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from smplifyx_cam.body.model import Body
from smplifyx_cam.errors import InputError
from smplifyx_cam.start.smpl import SMPL_PELVIS

NO_REGRESSOR = "network"
RELEASED_CROP_PX, LEAST_CROP_PX, MOST_CROP_PX = 224, 32, 1024


@dataclass(frozen=True)
class Kind:
    """Which parts of the real camera the regressor was trained under: the rows of Table 5 in SPEC's paper."""

    centre: bool = False
    """The principal point. Without it, the crop is taken to lie on the optical axis."""
    focal: bool = False
    rotation: bool = False
    """With it, the root's rotation is in SPEC's world, whose y is down; without, in the camera's axes."""
    sees_camera: bool = False
    shifts_last: bool = False
    """A point lands at `s X + t` in the crop, not at `s (X + t)`."""


KINDS = {
    "spec": Kind(centre=True, focal=True, rotation=True, sees_camera=True),
    "eft": Kind(shifts_last=True),
    "hmr-cfr": Kind(centre=True, focal=True, rotation=True),
    "hmr-cf": Kind(centre=True, focal=True),
    "hmr-c": Kind(centre=True),
    "spin": Kind(),
}
"""Of several that are installed, the first is used."""


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise InputError(f"Unknown kind of regressor {name!r}; choose one of {', '.join(KINDS)}.")
    return KINDS[name]


@dataclass(frozen=True)
class Card:
    """The defaults are those of the released checkpoints."""

    name: str
    """A key of KINDS."""
    crop_px: Annotated[int, Meta(ge=LEAST_CROP_PX, le=MOST_CROP_PX)] = RELEASED_CROP_PX
    body: str = "smpl-neutral"
    """The body that its labels were on, as `models list` names it."""
    body_sha256: str = ""
    """Empty for any file of that body."""
    pelvis: Annotated[tuple[float, ...], Meta(min_length=3, max_length=3)] = tuple(SMPL_PELVIS.tolist())
    """That body's at rest, for placing another."""
    error_share: Annotated[float, Meta(ge=0, le=1)] = 0.0
    """For one trained here: its validation's PA-MPJPE, as a share of the mean pose's."""

    @classmethod
    def trained_on(cls, body: Body, name: str, crop_px: int) -> Card:
        return cls(name, crop_px, _listed_name(body), body.sha256, tuple(body.joint_basis[0, :, 0].tolist()))

    @property
    def kind(self) -> Kind:
        return kind_named(self.name)

    def is_for(self, body: Body) -> bool:
        return body.sha256 == self.body_sha256 if self.body_sha256 else _listed_name(body) == self.body


def _listed_name(body: Body) -> str:
    return "open" if body.name == "open" else f"{body.name}-{body.gender}"
