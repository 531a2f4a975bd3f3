"""The output folder. Earlier results are kept unless the user says otherwise, and until the new ones exist."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path, PurePosixPath

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import FILE_NAME, Fits
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.io.images import read_photo, write_picture
from smplifyx_cam.io.inputs import PHOTO_SUFFIXES
from smplifyx_cam.io.paths import path_inside
from smplifyx_cam.run.record import Record

RECORD_NAME = "run.json"
_RESULTS = (FILE_NAME, RECORD_NAME, "report.html", "pictures", "meshes")

ReadPicture = Callable[[Fits], NDArray | None]
"""Takes the rows of one picture, and gives its pixels if they are at hand."""


def default_out(source: Path) -> Path:
    """In the current folder, named after the input."""
    source = source.resolve()
    return Path(f"{source.name if source.is_dir() else source.name.partition('.')[0]}_fits")


def read_input_photo(rows: Fits) -> NDArray | None:
    if not str(rows.input_root):
        return None
    try:
        return read_photo(path_inside(Path(str(rows.input_root)), rows.image[0])).rgb
    except InputError:
        return None


def write_json(path: Path, content: object) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=2, default=str).encode())


def refuse_earlier_results(out: Path) -> None:
    if found := [name for name in _RESULTS if (out / name).exists()]:
        raise InputError(f"{out} already holds {found[0]}. Give --overwrite to replace it, or another -o.")


@contextmanager
def locked(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {out}. Wait for it, or give another -o.") from None
    with lock:
        yield


@contextmanager
def open_run(out: Path, overwrite: bool) -> Iterator[RunFolder]:
    """Enter this before the work, so that a refusal costs nothing."""
    with locked(out):
        if not overwrite:
            refuse_earlier_results(out)
        yield RunFolder(out)


class RunFolder:
    def __init__(self, out: Path) -> None:
        self.out = out
        self._written: list[str] = []

    def file(self, name: str) -> Path:
        """The path for a further file of this run. It is listed in run.json."""
        self._written.append(name)
        return path_inside(self.out, name)

    def finish(
        self,
        fits: Fits,
        record: Record,
        max_pictures: int,
        max_meshes: int,
        read_picture: ReadPicture = read_input_photo,
    ) -> None:
        """Write fits.npz, a picture for each photo or frame, a mesh for each row, run.json and the report."""
        from smplifyx_cam.report import write_report

        record.describe(fits)
        earlier = self._earlier_files()
        with record.timed("writing"):
            fits.save(self.file(FILE_NAME))
        with record.timed("pictures"):
            pictures = self._write_pictures(fits, max_pictures, read_picture)
        with record.timed("meshes"):
            meshes = self._write_meshes(fits, max_meshes)
        for kind, limit, total in (("pictures", max_pictures, pictures), ("meshes", max_meshes, meshes)):
            if 0 < limit < total:
                record.notes.append(
                    f"Only the first {limit} of {total} {kind} were written; see --max-{kind}."
                )
        record.files = sorted({*self._written, RECORD_NAME, "report.html"})
        for name in set(earlier) - set(record.files):
            path_inside(self.out, name).unlink(missing_ok=True)
        write_json(self.out / RECORD_NAME, asdict(record))
        write_report(self.out, fits)

    def write_contact_sheet(self, fits: Fits) -> None:
        from smplifyx_cam.render.sheet import contact_sheet

        sheet = contact_sheet(fits, lambda row: read_input_photo(fits[row]))
        write_picture(self.file("contact_sheet.jpg"), sheet)

    def _earlier_files(self) -> list[str]:
        try:
            return [str(name) for name in json.loads((self.out / RECORD_NAME).read_bytes())["files"]]
        except (OSError, ValueError, KeyError, TypeError):
            return []

    def _write_pictures(self, fits: Fits, limit: int, read_picture: ReadPicture) -> int:
        if not limit:
            return 0
        from smplifyx_cam.render.pictures import summary_picture

        views = fits.per_view()
        groups: dict[str, list[int]] = {}
        for row in np.flatnonzero(views.ok).tolist():
            groups.setdefault(picture_stem(views.image[row], views.frame[row]), []).append(row)

        def draw(stem: str) -> None:
            rows = views[groups[stem]]
            if (rgb := read_picture(rows)) is not None:
                write_picture(self.file(f"pictures/{stem}.jpg"), summary_picture(rows, rgb))

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(draw, list(groups)[:limit]))
        return len(groups)

    def _write_meshes(self, fits: Fits, limit: int) -> int:
        from smplifyx_cam.export.meshes import write_mesh

        rows = np.flatnonzero(fits.ok)
        for batch in np.array_split(rows[:limit], max(1, min(limit, len(rows)) // 32)):
            some = fits[batch]
            for one, vertices in zip(some, some.vertices(), strict=True):
                stem = picture_stem(one.image.flat[0], one.frame.flat[0])
                write_mesh(self.file(f"meshes/{stem}.{one.person_id[0]}.ply"), vertices, fits.body().faces)
        return len(rows)


def picture_stem(image: str, frame: int) -> str:
    """The whole name stays, so that a.jpg and a.png do not collide."""
    is_photo = PurePosixPath(image).suffix.lower() in PHOTO_SUFFIXES
    return image if is_photo and not frame else f"{image}.{frame:06d}".lstrip(".")
