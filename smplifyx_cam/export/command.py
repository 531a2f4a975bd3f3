"""`export`: choose rows, write them in a format, and put the files in place."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.model import Body
from smplifyx_cam.errors import InputError
from smplifyx_cam.export.formats import FORMATS
from smplifyx_cam.export.options import Format, Options
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.paths import path_inside
from smplifyx_cam.report.results import rejected_rows
from smplifyx_cam.run.folder import write_json

_PRIOR_CAMERAS = (
    "These cameras come from the prior, not from the pictures, so the world frame of {} labels would be invented."
    " Fit with --images or --cameras, or give --allow-prior-cameras."
)


@dataclass(frozen=True)
class Selection:
    people: Sequence[int] = ()
    frames: str | None = None
    """Such as "0-99,120"; both ends count."""
    image: str | None = None
    """A name, or a pattern with * and ?."""
    min_quality: float | None = None
    """By default the format's own."""
    rejected: Path | None = None
    allow_prior_cameras: bool = False


@dataclass(frozen=True)
class Exported:
    people: int
    files: list[str]
    left_out: dict[str, int]
    """How many rows, by the first reason that applies."""
    folder: Path

    def summary(self) -> str:
        total = self.people + sum(self.left_out.values())
        lines = [f"Exported {self.people} of {total} people to {self.folder} (files: {len(self.files)})."]
        lines += [f"  left out: {count} {reason}" for reason, count in self.left_out.items()]
        if script := next((name for name in self.files if name.endswith(".blender.py")), None):
            lines.append(
                f"To open a scene, give `blender --python` its script, such as {self.folder / script}"
            )
        return "\n".join(lines)


def export_fits(
    fits: Fits,
    format: str,
    folder: str | Path,
    selection: Selection | None = None,
    options: Options | None = None,
    overwrite: bool = False,
) -> Exported:
    """No file appears in `folder` until all are written. `overwrite` replaces an earlier export in this format."""
    folder, selection, options = Path(folder), selection or Selection(), options or Options()
    gravity_known = "camera_knows_gravity" not in fits or bool(fits.camera_knows_gravity.any())
    check_export(format, fits.body(), folder, selection, options, overwrite, gravity_known)
    chosen = format_named(format)
    keep, left_out = _select(fits, selection, chosen)
    if not keep.any():
        reasons = "".join(f"; {count} {reason}" for reason, count in left_out.items())
        raise InputError(f"Nobody is left to export, of {len(fits)} people{reasons}.")
    listing = _listing(folder, format)
    earlier = _earlier_files(listing)

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
        chosen.write(fits[keep], Path(partial), options)
        names = sorted(
            path.relative_to(partial).as_posix() for path in Path(partial).rglob("*") if path.is_file()
        )
        if not overwrite:
            _refuse_existing(folder, names)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Path(partial, name).replace(folder / name)
    for name in set(earlier) - set(names):  # or a fit that has been rejected since would stay
        path_inside(folder, name).unlink(missing_ok=True)
    write_json(listing, names)
    return Exported(int(keep.sum()), names, left_out, folder)


def default_folder(results: Path, format: str) -> Path:
    return results / "export" / format


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise InputError(f"Unknown format {name!r}; choose one of {', '.join(FORMATS)}.")
    return FORMATS[name]


def check_export(
    name: str,
    body: Body,
    folder: Path,
    selection: Selection,
    options: Options,
    overwrite: bool,
    gravity_known: bool,
) -> None:
    """Refuse what can be refused without the fits, so that a run need not be wasted."""
    chosen = format_named(name)
    for option, given in asdict(options).items():
        if given and option not in chosen.takes:
            takers = ", ".join(other for other, format in FORMATS.items() if option in format.takes)
            raise InputError(f"--{option.replace('_', '-')} is for {takers}, not for {name}.")
    if chosen.check and not options.rotations_only:
        chosen.check(body)
    if chosen.needs_gravity and not (gravity_known or selection.allow_prior_cameras):
        raise InputError(_PRIOR_CAMERAS.format(name))
    if not overwrite:
        _refuse_existing(folder, _earlier_files(_listing(folder, name)))


def _select(fits: Fits, selection: Selection, format: Format) -> tuple[NDArray, dict[str, int]]:
    least = format.min_quality if selection.min_quality is None else selection.min_quality
    first_view, asked = fits.first_view(), np.ones(len(fits), bool)
    if selection.people:
        asked &= np.isin(fits.person_id, selection.people)
    if selection.frames is not None:
        asked &= _in_ranges(first_view.frame, selection.frames)
    if (pattern := selection.image) is not None:
        asked &= np.array([name == pattern or fnmatchcase(name, pattern) for name in first_view.image], bool)
    passes = {
        "not asked for": asked,
        "without a fit": fits.ok,
        f"of quality under {least:g} (see --min-quality)": fits.quality >= least,
    }
    if format.needs_gravity and not selection.allow_prior_cameras and "camera_knows_gravity" in fits:
        passes["whose camera is only the prior (see --allow-prior-cameras)"] = fits.camera_knows_gravity
    if format.needs_keypoints:
        passes["without keypoints"] = np.isin(
            np.arange(len(fits)), np.nonzero(fits.keypoints2d[..., 2] > 0)[0]
        )
    if selection.rejected:
        passes[f"rejected in {selection.rejected}"] = ~rejected_rows(fits, selection.rejected)
    keep, left_out = np.ones(len(fits), bool), {}
    for reason, passed in passes.items():
        if count := int((keep & ~passed).sum()):
            left_out[reason] = count
        keep &= passed
    return keep, left_out


def _in_ranges(frame: NDArray, ranges: str) -> NDArray:
    inside = np.zeros(len(frame), bool)
    for part in ranges.split(","):
        if not (match := re.fullmatch(r"\s*(\d+)\s*(?:(-)\s*(\d*))?\s*", part)):
            raise InputError(f"--frames takes numbers and ranges, such as 0-99,120,300-; got {ranges!r}.")
        inside |= (frame >= int(match[1])) & (frame <= float(match[3] or ("inf" if match[2] else match[1])))
    return inside


def _listing(folder: Path, format: str) -> Path:
    return folder / f".{format}-export.json"


def _earlier_files(listing: Path) -> list[str]:
    try:
        return [str(name) for name in json.loads(listing.read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def _refuse_existing(folder: Path, names: Sequence[str]) -> None:
    if found := next((name for name in names if path_inside(folder, name).exists()), None):
        raise InputError(f"{folder} already holds {found}. Give --overwrite to replace it, or another -o.")
