"""An output folder, read again: its fits, its record and the reviewer's rejections."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits, load_fits

REJECTED_NAME = "rejected.json"


class _Rejection(BaseModel):
    image: Any
    """Text, but a file's name need not be valid Unicode."""
    frame: int = 0
    person_id: int


class _Rejections(BaseModel):
    fits_id: str | None = None
    rejected: list[_Rejection]


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def results_folder(out: Path) -> Path:
    """`out` is the folder, or the fits.npz in it."""
    return out if out.is_dir() else out.parent


def read_record(out: Path) -> dict[str, Any]:
    """Empty for fits that were saved from Python."""
    path = results_folder(out) / "run.json"
    record = _read_json(path) if path.is_file() else {}
    if not isinstance(record, dict):
        raise InputError(f"{path} is not the record of a run.")
    return record


def read_fits(out: Path, body: str | None = None) -> Fits:
    """With the given body or, if it is still there, the file that the run was given."""
    fits = load_fits(out)
    if body is not None:
        fits.body(body)
        return fits
    with suppress(InputError, OSError, KeyError, TypeError):
        fits.body(read_record(out)["used"]["body_file"])
    return fits


def fits_id(fits: Fits) -> str:
    """Changes when the people are fitted anew, so that an old review is not taken for the new fits'."""
    return hashlib.sha256(np.nan_to_num([fits.transl, fits.global_orient]).tobytes()).hexdigest()[:16]


def row_keys(fits: Fits) -> list[tuple[str, int, int]]:
    """What names a row in a list of rejections: image, frame (both of the first view) and person."""
    first_view = fits.first_view()
    return list(
        zip(first_view.image.tolist(), first_view.frame.tolist(), fits.person_id.tolist(), strict=True)
    )


def saved_rejections(folder: Path) -> Path | None:
    return path if (path := folder / REJECTED_NAME).exists() else None


def rejected_rows(fits: Fits, path: Path) -> NDArray[np.bool_]:
    try:
        listed = _Rejections.model_validate(_read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the top level"
        raise InputError(f"{path} is not a list of rejected fits ({where}: {problem['msg']}).") from None
    if listed.fits_id not in (None, fits_id(fits)):
        raise InputError(
            f'{path} was saved from the report of other fits. Remove its "fits_id" to apply it all the same.'
        )
    keys, rejected = row_keys(fits), {(str(r.image), r.frame, r.person_id) for r in listed.rejected}
    if unknown := rejected.difference(keys):
        image, frame, person = min(unknown)
        raise InputError(
            f"{path} rejects person {person} of {image!r}, frame {frame}, who is not in these fits."
        )
    return np.array([key in rejected for key in keys], bool)
