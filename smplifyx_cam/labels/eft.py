"""EFT's released fits: SMPL under a weak-perspective camera in a crop, made into starts under our camera."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.geometry.spec_frame import BOX_MARGIN, BOX_UNIT_PX
from smplifyx_cam.io.archives import read_unpacked
from smplifyx_cam.keypoints.coco import CocoAnnotations, strict_json
from smplifyx_cam.keypoints.json_files import blamed_on
from smplifyx_cam.start.given import GivenStarts
from smplifyx_cam.start.smpl import SMPL_PELVIS, starts_from_smpl

# How far a crop's centre and side may be from the annotation's, as a share of the side.
_SAME_BOX = 0.15


class _Entry(msgspec.Struct, gc=False):
    parm_pose: list[list[list[float | None]]]
    parm_shape: list[float | None]
    parm_cam: tuple[float | None, float | None, float | None]
    bbox_center: tuple[float, float]
    bbox_scale: float
    imageName: str = ""
    annotId: int | None = None
    smpltype: str | None = None


class _File(msgspec.Struct):
    data: list[msgspec.Raw]


@dataclass(frozen=True)
class EftFits:
    """A row per person; NaN for those without an entry."""

    rotations: NDArray
    """(N, 22, 3, 3): SMPL's own, with the root in the axes of the crop's camera."""
    betas: NDArray
    cam: NDArray
    """(N, 3): s, tx, ty. A point X lands at `s X_xy + (tx, ty)` in a crop that spans -1 to 1."""
    centre_px: NDArray
    side_px: NDArray

    @classmethod
    def none(cls, count: int) -> EftFits:
        shapes = ((len(BODY_JOINTS), 3, 3), (BETAS,), (3,), (2,), ())
        return cls(*(np.full((count, *shape), np.nan, np.float32) for shape in shapes))

    def __getitem__(self, rows: NDArray | slice) -> EftFits:
        return EftFits(*(getattr(self, f.name)[rows] for f in fields(self)))

    @property
    def present(self) -> NDArray:
        return np.isfinite(self.side_px)

    def translation(self, K: NDArray) -> NDArray:
        """(N, 3): SMPL's `transl` in the axes of a pinhole camera K, exact for points at the model's z = 0."""
        scale, side = self.cam[:, :1], self.side_px[:, None]
        sideways = self.cam[:, 1:] / scale + 2 * (self.centre_px - K[..., :2, 2]) / (scale * side)
        return np.concatenate([sideways, 2 * K[..., 1, 1:2] / (scale * side)], 1)

    def starts(self, body: Body, camera: Camera) -> GivenStarts:
        towards = self.translation(camera.K) + SMPL_PELVIS
        return starts_from_smpl(body, self.rotations, self.betas, "eft", crop_ray=towards)


def _image_key(name: str) -> str:
    """The same for COCO's 2014 and 2017 names of one image."""
    stem = PureWindowsPath(name).stem
    match = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})", stem)
    return match[1] if match else stem


def _entries(path: Path) -> list[msgspec.Raw]:
    with blamed_on(path):
        try:
            return msgspec.json.decode(strict_json(read_unpacked(path)), type=_File).data
        except msgspec.ValidationError as error:
            raise InputError(f"Not EFT's format, whose `data` lists the fits: {error}.") from None


def read_eft(path: Path, people: CocoAnnotations) -> tuple[EftFits, list[str]]:
    """A row for each annotation, joined by its id or else by image and box; and why any entry is unusable."""
    eft, problems = EftFits.none(len(people)), []
    by_image: dict[str, list[int]] = {}
    keys = [_image_key(name) for name in people.images.file_names]
    for annotation, image in enumerate(people.image_rows):
        by_image.setdefault(keys[image], []).append(annotation)
    by_id = {annotation_id: row for row, annotation_id in enumerate(people.ids.tolist())}
    boxes = people.boxes
    crops = np.c_[boxes[:, :2] + boxes[:, 2:] / 2, BOX_MARGIN * boxes[:, 2:].max(1)]
    misfit = np.full(len(people), _SAME_BOX)

    decode = msgspec.json.Decoder(_Entry, strict=False).decode
    for place, raw in enumerate(_entries(path)):
        try:
            entry = decode(raw)
            rotations, betas, cam = _checked(entry)
        except (ValueError, msgspec.ValidationError) as error:
            problems.append(f"entry {place}: {error}")
            continue
        crop = np.array([*entry.bbox_center, BOX_UNIT_PX * entry.bbox_scale])
        neighbours = by_image.get(_image_key(entry.imageName), [])
        # Home-made files have the id 0 throughout, and ids mean nothing in another set's file.
        row, gap = by_id.get(entry.annotId) if entry.annotId else None, -1.0
        if row is None or (entry.imageName and row not in neighbours):
            if not neighbours:
                continue
            gaps = np.abs(crops[neighbours] - crop).max(1) / crop[2]
            row, gap = neighbours[gaps.argmin()], gaps.min()
        if gap < misfit[row]:
            misfit[row] = gap
            eft.rotations[row], eft.betas[row], eft.cam[row] = rotations, betas, cam
            eft.centre_px[row], eft.side_px[row] = crop[:2], crop[2]
    if not eft.present.any():
        why = (
            f"Its first unusable entry is {problems[0]}."
            if problems
            else "Is it for another split or data set?"
        )
        raise InputError(f"No fit in {path} belongs to any of the annotations. {why}")
    return eft, problems


def _checked(entry: _Entry) -> tuple[NDArray, NDArray, NDArray]:
    rotations, betas, cam = (np.array(v, float) for v in (entry.parm_pose, entry.parm_shape, entry.parm_cam))
    if rotations.shape[1:] != (3, 3) or len(rotations) < len(BODY_JOINTS) or len(betas) < BETAS:
        raise ValueError("parm_pose is not 24 rotation matrices, or parm_shape is not 10 numbers")
    rotations = rotations[: len(BODY_JOINTS)]
    if not (
        np.abs(rotations @ rotations.mT - np.eye(3)).max() < 0.02 and np.isfinite(betas.sum() + cam.sum())
    ):
        raise ValueError("it holds a NaN, or a matrix that is no rotation")
    if not (cam[0] > 0 and entry.bbox_scale > 0):
        raise ValueError("its scale is not positive")
    family = (entry.smpltype or "smpl").strip().lower()
    if family not in ("smpl", "smplh", "smplx", "open"):
        raise ValueError(f"its smpltype is {entry.smpltype!r}, which is no body that we know")
    return rotations, betas[:BETAS] if family == "smpl" else np.full(BETAS, np.nan), cam
