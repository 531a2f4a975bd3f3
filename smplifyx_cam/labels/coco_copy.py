"""A copy of a COCO file in which each fitted annotation has its body and its camera."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from smplifyx_cam.body.skeleton import POSE_FIELDS
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.archives import read_unpacked
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.keypoints.coco import annotation_id, strict_json
from smplifyx_cam.keypoints.json_files import blamed_on

_BODY_KEYS = ("betas", "transl", "expression", "observed", "quality", "start_source")
_CAMERA_KEYS = ("K", "R", "t", "dist", "dist_model", "camera_source", "camera_sigma_deg", "floor_y")
_ROWS_AT_ONCE = 1024
_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def write_coco(folder: Path, fits: Fits) -> None:
    """Everything else in the file is copied byte for byte."""
    if "annotations_file" not in fits:
        raise InputError("Only the results of `label-coco` can be written into a copy of their annotations.")
    source, body = Path(str(fits.annotations_file)), fits.body()
    with blamed_on(source):
        content: Any = msgspec.json.decode(
            strict_json(read_unpacked(source)), type=dict[str, Raw] | list[Raw]
        )
        if isinstance(content, list):  # COCO's results have no header
            content = _labelled(content, fits)
        else:
            annotations = msgspec.json.decode(content.get("annotations", b"[]"), type=list[Raw])
            content["annotations"] = _labelled(annotations, fits, relabelling="body_labels" in content)
            content["body_labels"] = {
                "labelled_by": "smplifyx-cam (model-labelled)",
                "frame": "metres, y up, x_cam = R X + t; axis-angle with absolute hands",
                "joint_names": body.joint_names,
                **{key: str(fits[key]) for key in ("body_model", "body_gender", "body_sha256")},
            }
    with atomic_write(folder / f"{Path(source.name.removesuffix('.gz')).stem}_bodies.json") as file:
        file.write(msgspec.json.encode(content))


def _labelled(annotations: list[Raw], fits: Fits, relabelling: bool = False) -> list[Raw]:
    """Changes the list in place. When relabelling, an annotation without a fit loses its earlier one."""
    places: dict[int, list[int]] = {}
    for place, raw in enumerate(annotations):
        places.setdefault(annotation_id(raw, place), []).append(place)
        if relabelling:
            kept = {key: value for key, value in _fields(raw).items() if key not in ("body", "camera")}
            annotations[place] = Raw(msgspec.json.encode(kept))
    for first in range(0, len(fits), _ROWS_AT_ONCE):
        some = fits[first : first + _ROWS_AT_ONCE]
        bodies = _records(some, (*POSE_FIELDS[fits.body().family], *_BODY_KEYS))
        for person, body, camera in zip(
            some.person_id.tolist(), bodies, _records(some, _CAMERA_KEYS), strict=True
        ):
            if person not in places:
                raise InputError(f"It has changed since it was labelled: annotation {person} is gone.")
            place, *others = places[person]
            if others:
                raise InputError(
                    f"Several annotations have the id {person}, so their fits cannot be told apart."
                )
            annotations[place] = Raw(
                msgspec.json.encode(_fields(annotations[place]) | {"body": body, "camera": camera})
            )
    return annotations


def _records(fits: Fits, keys: tuple[str, ...]) -> list[dict[str, Any]]:
    """Six decimals are a micrometre."""
    columns = {
        key: (fits[key].astype(float).round(6) if fits[key].dtype.kind == "f" else fits[key]).tolist()
        for key in keys
        if key in fits
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
