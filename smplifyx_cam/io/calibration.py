"""Calibration files: npz, JSON, OpenCV's YAML and XML, ROS, Kalibr, anipose, Pose2Sim and COLMAP.

Each format is parsed into plain mappings, and one reader finds a camera's fields under their usual names.
"""

import json
import re
import tomllib
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry.calibration import Calibration
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.io.archives import open_npz

__all__ = ["Calibration", "calibration_from_fields", "read_calibrations", "read_lens"]

# Names are compared in lower case, without underscores, hyphens or spaces.
_NAMES = {
    "K": ("k", "cameramatrix", "mtx", "matrix", "intrinsics", "intrinsicmatrix"),
    "dist": (
        *("dist", "d", "distortion", "distortions", "distortioncoefficients"),
        *("distcoeffs", "distcoefs", "distcoeff", "distortioncoeffs"),
    ),
    "dist_model": ("distmodel", "distortionmodel"),
    "projection": ("cameramodel", "model"),
    "fisheye": ("fisheye", "fisheyemodel"),
    "width": ("width", "imagewidth", "w"),
    "height": ("height", "imageheight", "h"),
    "size": ("size", "imagesize", "imgsize", "resolution"),
    "R": ("r", "rotation", "rvec"),
    "t": ("t", "translation", "tvec"),
    "name": ("name", "cameraname", "image"),
    "turns": ("turns",),
}
_FIELD_OF = {name: field for field, names in _NAMES.items() for name in names}
_LENS_MODELS = {
    **dict.fromkeys(("opencv", "plumbbob", "rationalpolynomial", "radtan", "pinhole", "none", ""), "opencv"),
    **dict.fromkeys(("fisheye", "equidistant", "equi", "opencvfisheye"), "fisheye"),
}
_UNREADABLE = (
    *(ValueError, TypeError, OverflowError, EOFError, RecursionError),
    *(yaml.YAMLError, ElementTree.ParseError, zipfile.BadZipFile, zlib.error),
)


def read_calibrations(path: Path | str) -> list[Calibration]:
    """Every camera in a calibration file or a COLMAP model's folder, in the file's order."""
    path = Path(path)
    if path.is_dir():
        path /= "cameras.bin" if _is_binary_colmap(path) else "cameras.txt"
    if not path.is_file():
        raise InputError(f"The calibration file {path} does not exist.")
    if path.suffix.lower() not in _PARSERS:
        hint = " Convert it with `colmap model_converter --output_type TXT`." if path.suffix == ".bin" else ""
        raise InputError(f"{path}: a calibration file must end in {', '.join(_PARSERS)}.{hint}")
    try:
        entries = _camera_entries(_PARSERS[path.suffix.lower()](path), path.stem)
        if not entries:
            raise ValueError("it holds no camera matrix (named K, camera_matrix, mtx, matrix or intrinsics)")
        return [calibration_from_fields(entry, name) for name, entry in entries]
    except _UNREADABLE as error:
        cause = " ".join(str(error).split()).rstrip(".?") or type(error).__name__
        raise InputError(f"Cannot read the calibration {path}: {cause}.") from None


def read_lens(path: Path | str, name: str | None = None) -> Calibration:
    """The one lens in a calibration file, or that of the camera called `name`."""
    found = read_calibrations(path)
    chosen = [c for c in found if name in (None, c.name)]
    if chosen and all(_same_lens(c, chosen[0]) for c in chosen):
        return chosen[0]
    problem = "holds several lenses" if chosen else f"has no camera named {name!r}"
    names = ", ".join(c.name for c in found[:8]) + (", ..." if len(found) > 8 else "")
    raise InputError(f"{path} {problem}; choose one of {names} with --calib-name.")


def calibration_from_fields(entry: Mapping[str, Any], name: str) -> Calibration:
    """One camera from a mapping with any of the usual key names. Raises ValueError or TypeError."""
    fields = _fields(entry)
    if "K" not in fields:
        raise ValueError(f"the camera {name!r} has no camera matrix")
    K = _numbers(fields, "K", (4, 9))
    K = K.reshape(3, 3) if K.size == 9 else np.array([[K[0], 0, K[2]], [0, K[1], K[3]], [0, 0, 1]])
    if K[2, :2].all() and not K[:2, 2].any():  # MATLAB's transposed layout
        K = K.T
    dist = _numbers(fields, "dist", (0, 4, 5, 8, 12, 14)) if "dist" in fields else np.zeros(0)
    if "dist" not in fields:
        for key in entry:
            if re.match("dist|radial|k1$", _plain(key)) and _plain(key) not in _FIELD_OF:
                raise ValueError(f"{key!r} is not read; list OpenCV's coefficients under 'dist' instead")
    dist_model = _lens_model(fields)
    if dist_model == "fisheye" and dist[4:].any():
        raise ValueError(f"a fisheye lens has 4 coefficients, not {dist.size}")
    R = t = None
    if "R" in fields and "t" in fields:
        R, t = _numbers(fields, "R", (3, 9)), _numbers(fields, "t", (3,))
        R = R.reshape(3, 3) if R.size == 9 else cv2.Rodrigues(R)[0]
    size = _size(fields, K)
    width, height = size or np.maximum(2 * K[:2, 2], 1)
    checked = Camera.from_opencv(width, height, K, R, t, dist, dist_model)
    turns = int(_numbers(fields, "turns", (1,))[0]) if "turns" in fields else None
    return Calibration(
        str(fields.get("name", name)), K, np.array(checked.dist), dist_model, size, R, t, turns
    )


def _is_binary_colmap(folder: Path) -> bool:
    return (folder / "cameras.bin").is_file() and not (folder / "cameras.txt").is_file()


def _same_lens(a: Calibration, b: Calibration) -> bool:
    return (
        (a.size, a.dist_model) == (b.size, b.dist_model) and (a.K == b.K).all() and (a.dist == b.dist).all()
    )


def _plain(name: object) -> str:
    return re.sub(r"[\s_-]", "", str(name).lower())


def _fields(entry: Mapping[str, Any]) -> dict[str, Any]:
    known = {_FIELD_OF[_plain(key)]: value for key, value in entry.items() if _plain(key) in _FIELD_OF}
    return {field: value for field, value in known.items() if value is not None}


def _camera_entries(node: Any, name: str) -> list[tuple[str, Mapping[str, Any]]]:
    if isinstance(node, Mapping):
        if "K" in _fields(node):
            return [(name, node)]
        children = [(str(key), child) for key, child in node.items()]
    elif isinstance(node, list):
        children = [(str(index), child) for index, child in enumerate(node)]
    else:
        return []
    return [entry for key, child in children for entry in _camera_entries(child, key)]


def _numbers(fields: Mapping[str, Any], field: str, counts: tuple[int, ...]) -> NDArray:
    value = fields[field]
    if isinstance(value, Mapping):  # OpenCV's and ROS's rows, cols, data
        value = {_plain(key): part for key, part in value.items()}.get("data")
    try:
        numbers = np.array(value.split() if isinstance(value, str) else value, float).ravel()
    except (ValueError, TypeError):
        raise ValueError(f"its {field} is not made of numbers") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"its {field} has a missing or infinite value")
    if numbers.size not in counts:
        raise ValueError(f"its {field} has {numbers.size} values, not {' or '.join(map(str, counts))}")
    return numbers


def _size(fields: Mapping[str, Any], K: NDArray) -> tuple[int, int] | None:
    if "width" in fields and "height" in fields:
        width, height = (_numbers(fields, side, (1,))[0] for side in ("width", "height"))
    elif "size" in fields:
        width, height = _numbers(fields, "size", (2,))
        # A bare pair is often NumPy's (height, width); the principal point tells.
        cx, cy = K[:2, 2]
        if np.hypot(2 * cx - height, 2 * cy - width) < np.hypot(2 * cx - width, 2 * cy - height) / 2:
            width, height = height, width
    else:
        return None
    return round(width), round(height)


def _lens_model(fields: Mapping[str, Any]) -> str:
    names = [str(fields[field]) for field in ("projection", "dist_model") if field in fields]
    for name in names:
        if _plain(name) not in _LENS_MODELS:
            raise ValueError(f"the lens model {name!r} is not supported")
    flagged = _plain(fields.get("fisheye")) in ("true", "yes", "1", "1.0")
    return "fisheye" if flagged or "fisheye" in (_LENS_MODELS[_plain(name)] for name in names) else "opencv"


def _parse_npz(path: Path) -> dict[str, Any]:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is not an npz archive, or it is cut short")
    with open_npz(path) as archive:
        # Only the wanted arrays are opened: others, such as ragged corner lists, may be pickled.
        return {key: archive[key] if _plain(key) in _FIELD_OF else None for key in archive.files}


def _parse_yaml(path: Path) -> Any:
    # OpenCV's "%YAML:1.0" is not YAML. The base loader ignores tags and builds only strings, lists and dicts.
    text = re.sub(r"^%YAML.*", "", path.read_text(encoding="utf-8-sig"), flags=re.MULTILINE)
    return next(yaml.load_all(text, yaml.BaseLoader), None)


def _parse_xml(path: Path) -> Any:
    def contents(element: ElementTree.Element) -> Any:
        return {child.tag: contents(child) for child in element} or (element.text or "").strip().strip('"')

    return contents(ElementTree.parse(path).getroot())


def _parse_colmap(path: Path) -> list[dict[str, Any]]:
    from smplifyx_cam.io.colmap import read_colmap  # SciPy is slow to import

    return read_colmap(path)


_PARSERS: dict[str, Callable[[Path], Any]] = {
    ".npz": _parse_npz,
    ".json": lambda path: json.loads(path.read_bytes()),
    ".toml": lambda path: tomllib.loads(path.read_text(encoding="utf-8-sig")),
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".xml": _parse_xml,
    ".txt": _parse_colmap,
}
