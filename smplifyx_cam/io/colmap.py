"""COLMAP's text models, as the plain fields that `io.calibration` reads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scipy.spatial.transform import Rotation

# Model: how many focal lengths lead its parameters, how many coefficients end them, and our lens model.
_MODELS = {
    "SIMPLE_PINHOLE": (1, 0, "opencv"),
    "PINHOLE": (2, 0, "opencv"),
    "SIMPLE_RADIAL": (1, 1, "opencv"),
    "RADIAL": (1, 2, "opencv"),
    "OPENCV": (2, 4, "opencv"),
    "FULL_OPENCV": (2, 8, "opencv"),
    "SIMPLE_RADIAL_FISHEYE": (1, 1, "fisheye"),
    "RADIAL_FISHEYE": (1, 2, "fisheye"),
    "OPENCV_FISHEYE": (2, 4, "fisheye"),
}


def read_colmap(path: Path) -> list[dict[str, Any]]:
    """One entry an image where images.txt lies beside cameras.txt, else one a camera."""
    images = path.with_name("images.txt")
    cameras = path.with_name("cameras.txt") if path == images else path
    lenses = {lens["name"]: lens for lens in map(_lens, filter(str.strip, _lines(cameras)))}
    if cameras.name != "cameras.txt" or not images.is_file():
        return list(lenses.values())
    views = []
    lines = _lines(images)
    for line in filter(str.strip, lines):
        next(lines, None)  # the image's 2D points, which may be an empty line
        _, *pose, camera_id, name = line.strip().split(maxsplit=9)
        if len(pose) != 7 or camera_id not in lenses:
            raise ValueError(f"the line {line[:60]!r} of images.txt is not an image of a known camera")
        qw, qx, qy, qz, *t = map(float, pose)
        R = Rotation.from_quat([qx, qy, qz, qw]).as_matrix()
        views.append(lenses[camera_id] | {"name": name, "R": R, "t": t})
    return views or list(lenses.values())


def _lines(path: Path) -> Iterator[str]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return (line for line in lines if not line.lstrip().startswith("#"))


def _lens(line: str) -> dict[str, Any]:
    words = line.split()
    if len(words) < 5 or not words[1][0].isalpha():
        raise ValueError(f"the line {line[:60]!r} is not COLMAP's 'id MODEL width height parameters'")
    name, model, width, height, *rest = words
    if model.upper() not in _MODELS:
        raise ValueError(f"the lens model {model!r} is not supported")
    focals, coefficients, dist_model = _MODELS[model.upper()]
    if len(rest) != focals + 2 + coefficients:
        raise ValueError(f"{model} has {focals + 2 + coefficients} parameters, not {len(rest)}")
    values = [float(word) for word in rest]
    cx, cy = (value - 0.5 for value in values[focals : focals + 2])  # COLMAP's first pixel is centred on 0.5
    return {
        "name": name,
        "size": [width, height],
        "K": [values[0], values[focals - 1], cx, cy],
        "dist": values[focals + 2 :] + [0.0] * max(0, 4 - coefficients),
        "dist_model": dist_model,
    }
