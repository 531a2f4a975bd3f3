"""Which photos the paths on a command line stand for."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from smplifyx_cam.errors import InputError

PHOTO_SUFFIXES = frozenset(
    f".{name}"
    for name in (
        "jpg",
        "jpeg",
        "jfif",
        "png",
        "webp",
        "heic",
        "heif",
        "avif",
        "tif",
        "tiff",
        "bmp",
        "ppm",
        "pgm",
    )
)
VIDEO_SUFFIXES = frozenset(
    f".{name}" for name in ("mp4", "mov", "m4v", "mkv", "webm", "avi", "mts", "m2ts", "mpg", "3gp", "wmv")
)
_NOT_CONTENT = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def find_photos(paths: Iterable[str | Path], exclude: Iterable[str | Path] = ()) -> tuple[Path, list[Path]]:
    """The folder that holds all of `paths`, and the photos relative to it.

    Paths keep the order given, and each folder is searched in natural order (2.jpg before 10.jpg). The search
    passes over hidden files, the folders in `exclude` and the results of earlier runs.
    """
    # abspath, not resolve: a photo keeps the name that the user knows it by, link or not.
    given = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    if not given:
        raise InputError("No photo or folder was given.")
    excluded = [Path(folder).resolve() for folder in exclude]
    stills = {path.with_suffix("") for path in given if path.suffix.lower() in PHOTO_SUFFIXES}
    photos: list[Path] = []
    for path in given:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.suffix.lower() == ".mov" and path.with_suffix("") in stills:
            continue  # the clip of a Live Photo, which a shell's * brings along
        if not path.is_dir():
            photos.append(path)
        elif path.resolve() in excluded or _holds_results(path):
            raise InputError(f"{path} is a folder of results, which is never read as input.")
        else:
            # An output folder that lies above the input must not hide it.
            inner = [folder for folder in excluded if not path.resolve().is_relative_to(folder)]
            photos += _search(path, path.resolve(), inner, set())
    if not photos:
        kinds = " ".join(sorted(PHOTO_SUFFIXES))
        raise InputError(f"No photos ({kinds}) in {', '.join(map(str, given))}.")
    try:
        root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in given]))
    except ValueError:
        raise InputError("The inputs are on different drives; give one drive's photos at a time.") from None
    return root, [photo.relative_to(root) for photo in dict.fromkeys(photos)]


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that ignores case and counts digits as numbers."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NOT_CONTENT


def _holds_results(folder: Path) -> bool:
    return (folder / "run.json").is_file() and (folder / "fits.npz").is_file()


def _search(folder: Path, top: Path, excluded: list[Path], seen: set[Path]) -> Iterator[Path]:
    for entry in sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name)):
        if is_hidden(entry.name):
            continue
        if not entry.is_dir():
            # A dangling link is kept, so that it is reported rather than silently missing.
            if entry.suffix.lower() in PHOTO_SUFFIXES and (entry.is_file() or entry.is_symlink()):
                yield entry
            continue
        real = entry.resolve()
        leads_back = entry.is_symlink() and (real.is_relative_to(top) or top.is_relative_to(real))
        is_output = _holds_results(real) or any(real.is_relative_to(folder) for folder in excluded)
        if not (leads_back or is_output or real in seen):
            seen.add(real)
            yield from _search(entry, top, excluded, seen)
