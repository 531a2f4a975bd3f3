"""Formats with nothing but coordinates: meshes, and a table of joints."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from smplifyx_cam.body.skeleton import JOINT_NAMES
from smplifyx_cam.export.clips import placed_views, row_names
from smplifyx_cam.export.meshes import write_mesh
from smplifyx_cam.export.options import Options
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.paths import path_inside

_ROWS_AT_ONCE = 64
_STARTS_A_FORMULA = tuple("=+-@\t\r\n")


def write_obj(fits: Fits, folder: Path, options: Options) -> None:
    _write_meshes(fits, folder, options, ".obj")


def write_ply(fits: Fits, folder: Path, options: Options) -> None:
    _write_meshes(fits, folder, options, ".ply")


def _write_meshes(fits: Fits, folder: Path, options: Options, suffix: str) -> None:
    faces = fits.body().faces
    fits = placed_views(fits) if options.camera_frame else fits
    names = iter(row_names(fits))
    for some in _in_parts(fits):
        for vertices in (
            some.camera.to_camera_frame(some.vertices()) if options.camera_frame else some.vertices()
        ):
            write_mesh(path_inside(folder, next(names) + suffix), vertices, faces)


def write_joints(fits: Fits, folder: Path, options: Options) -> None:
    fits = placed_views(fits) if options.camera_frame else fits.first_view()
    joints = next(names for names in JOINT_NAMES.values() if len(names) == fits.joints.shape[1])
    header = ["image", "frame", "time_s", "person_id", "quality", "floor_y"]
    header += [f"{joint}_{part}" for joint in joints for part in ("x", "y", "z", "seen")]
    with (folder / "joints.csv").open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file)
        table.writerow(header)
        for some in _in_parts(fits):
            points = some.camera.to_camera_frame(some.joints) if options.camera_frame else some.joints
            cells = np.empty((len(some), len(joints), 4), object)
            cells[..., :3], cells[..., 3] = points.astype(float).round(4), some.observed.astype(int)
            has_floor = np.isfinite(some.floor_y) & (not options.camera_frame)
            labels = zip(
                map(_as_text, some.image.tolist()),
                some.frame.tolist(),
                some.time_s.round(6).tolist(),
                some.person_id.tolist(),
                some.quality.astype(float).round(3).tolist(),
                np.where(has_floor, some.floor_y.astype(float).round(4).astype(str), "").tolist(),
                strict=True,
            )
            table.writerows([*label, *row.ravel()] for label, row in zip(labels, cells, strict=True))


def _as_text(name: str) -> str:
    """As a path from the input's folder, a name means the same and a spreadsheet does not run it."""
    return f"./{name}" if name.lstrip(" ").startswith(_STARTS_A_FORMULA) else name


def _in_parts(fits: Fits) -> Iterator[Fits]:
    return (fits[first : first + _ROWS_AT_ONCE] for first in range(0, len(fits), _ROWS_AT_ONCE))
