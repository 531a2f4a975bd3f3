"""Cameras known per image: the `camera` command's JSON, and folders of CamCalib's .pkl files."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import CameraEstimate, GivenCamera
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.io.calibration import calibration_from_fields
from smplifyx_cam.io.camcalib_files import RELEASED_ERROR_DEG
from smplifyx_cam.io.inputs import is_hidden

CAMERAS_FILE = "cameras.json"


@dataclass(frozen=True, eq=False)
class _Known:
    given: GivenCamera
    covariance: NDArray
    source: str
    knows_gravity: bool


class KnownCameras:
    def __init__(self, cameras: Mapping[str, _Known]) -> None:
        self._by_path = dict(cameras)
        names = Counter(PurePosixPath(path).name for path in cameras)
        self._by_name = {
            PurePosixPath(p).name: c for p, c in cameras.items() if names[PurePosixPath(p).name] == 1
        }

    def __len__(self) -> int:
        return len(self._by_path)

    def get(self, image: str | Path, width: int, height: int) -> CameraEstimate | None:
        """By the image's relative path, or by its name alone where only one entry has it."""
        known = self._by_path.get(Path(image).as_posix()) or self._by_name.get(Path(image).name)
        if known is None:
            return None
        lens, given = known.given.lens_for(width, height), known.given
        assert lens is not None
        if given.calibration and given.calibration.size:
            old_width, old_height = given.calibration.size
            if (old_width - old_height) * (width - height) < 0:
                raise InputError(
                    f"The camera of {image} is for {old_width}x{old_height}, not {width}x{height}."
                )
        camera = lens.with_angles(given.pitch_deg or 0, given.roll_deg or 0)
        return CameraEstimate(camera, known.covariance, known.source, known.knows_gravity)


def write_cameras(path: Path, estimates: Mapping[str, CameraEstimate], failed: Mapping[str, str]) -> None:
    """One line a photo, so that the file stays easy to search and to edit."""
    lines = ",\n".join(
        json.dumps({"image": name} | _record(e), ensure_ascii=False) for name, e in estimates.items()
    )
    text = f'{{"cameras": [\n{lines}\n],\n"failed": {json.dumps(failed, ensure_ascii=False, indent=1)}}}\n'
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def read_cameras(path: Path | str) -> KnownCameras:
    """From cameras.json, the folder that holds it, or a folder of CamCalib's `<image name>.pkl`."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if (path / CAMERAS_FILE).is_file():
        path /= CAMERAS_FILE
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*.pkl")) if not is_hidden(file.name)]
        cameras = {file.relative_to(path).with_suffix("").as_posix(): _read_camcalib(file) for file in files}
    elif path.suffix.lower() == ".pkl":
        cameras = {path.stem: _read_camcalib(path)}
    else:
        cameras = _read_json(path)
    if not cameras:
        raise InputError(
            f"{path} holds no cameras: give {CAMERAS_FILE}, or a folder of CamCalib's .pkl files."
        )
    return KnownCameras(cameras)


def _record(estimate: CameraEstimate) -> dict[str, Any]:
    camera = estimate.camera
    width, height = camera.image_size.tolist()
    return {
        "width": width,
        "height": height,
        **{name: round(float(getattr(camera, name)), 4) for name in ("pitch_deg", "roll_deg", "vfov_deg")},
        "sigma_deg": estimate.sigma_deg.round(3).tolist(),
        "source": estimate.source,
        "knows_gravity": estimate.knows_gravity,
        **{name: getattr(camera, name).tolist() for name in ("K", "dist", "dist_model")},
        "covariance": estimate.covariance.tolist(),
    }


def _read_json(path: Path) -> dict[str, _Known]:
    try:
        records = _lower_keys(json.loads(path.read_bytes()))["cameras"]
        cameras = {str(r["image"]).replace("\\", "/"): _from_record(r) for r in map(_lower_keys, records)}
        if len(cameras) < len(records):
            raise ValueError("an image is listed twice")
    except KeyError as error:
        raise InputError(f"Cannot read the cameras in {path}: the key {error} is missing.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"Cannot read the cameras in {path}: {str(error).rstrip('.')}.") from None
    return cameras


def _lower_keys(record: Any) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError("it is not laid out as the `camera` command writes it")
    return {key.lower(): value for key, value in record.items() if value is not None}


def _from_record(record: dict[str, Any]) -> _Known:
    pitch_deg, roll_deg = float(record["pitch_deg"]), float(record["roll_deg"])
    if not np.abs([pitch_deg, roll_deg]).max() <= 180:
        raise ValueError(f"pitch_deg and roll_deg of {record['image']} must lie between -180 and 180")
    given = GivenCamera(pitch_deg=pitch_deg, roll_deg=roll_deg)
    if "k" in record:
        lens = calibration_from_fields(record, record["image"])
        if lens.size and "vfov_deg" in record:
            vfov_deg = lens.fitted_to(*lens.size).vfov_deg
            if abs(vfov_deg - float(record["vfov_deg"])) > 0.06:
                raise ValueError(
                    f"K and vfov_deg of {record['image']} disagree; remove the one that is wrong"
                )
        given = replace(given, calibration=lens)
    else:
        given = replace(given, vfov_deg=float(record["vfov_deg"]))
    variances = np.radians(np.array(record.get("sigma_deg", [0, 0, 0]), float)) ** 2
    covariance = np.array(record.get("covariance", np.diag(variances)), float)
    if covariance.shape != (3, 3) or not np.isfinite(covariance).all() or (covariance.diagonal() < 0).any():
        raise ValueError(f"the covariance or sigma_deg of {record['image']} is not one of three angles")
    knows_gravity = str(record.get("knows_gravity")).lower() not in ("false", "0")
    return _Known(given, covariance, str(record.get("source", "file")), knows_gravity)


def _read_camcalib(path: Path) -> _Known:
    from smplifyx_cam.io.pickles import load_pickle  # SciPy is slow to import

    with path.open("rb") as file:
        record = load_pickle(file, str(path))
    try:
        vfov, pitch, roll = (
            np.degrees(np.asarray(record[k], float)).item() for k in ("vfov", "pitch", "roll")
        )
        given = GivenCamera(vfov_deg=vfov, pitch_deg=pitch, roll_deg=roll)
    except (LookupError, ValueError, TypeError):
        raise InputError(f"{path} is not CamCalib's output, with vfov, pitch and roll in radians.") from None
    # Sigma is root two times the mean error, for the tails that the installed network is given.
    return _Known(given, 2 * np.diag(np.radians(np.roll(RELEASED_ERROR_DEG, -1)) ** 2), "camcalib", True)
