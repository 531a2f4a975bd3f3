"""Names that come from a file's contents, and so cannot be trusted as paths."""

from pathlib import Path, PureWindowsPath

from smplifyx_cam.errors import InputError


def path_inside(folder: Path, name: str) -> Path:
    """`folder / name`, refused if the name is absolute or climbs out. The user's own links are followed."""
    parts = PureWindowsPath(name)  # reads both kinds of slash, and drives
    if parts.anchor or ".." in parts.parts or "\0" in name:
        raise InputError(f"The name {str(name)!r} leads outside {folder}.")
    return folder.joinpath(*parts.parts)
