"""What the user knows of the camera. It is fixed, not weighed against other evidence."""

import math
from dataclasses import dataclass

from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry.calibration import Calibration
from smplifyx_cam.geometry.camera import FULL_FRAME_DIAGONAL_MM, Camera

_RANGES = {
    "focal_px": (1, 1e7),
    "focal_35mm": (6, 1e4),
    "vfov_deg": (0.1, 170),
    "pitch_deg": (-180, 180),
    "roll_deg": (-180, 180),
}


@dataclass(frozen=True)
class GivenCamera:
    """At most one of the first four fields says what the lens is."""

    calibration: Calibration | None = None
    """Only its lens is used: a calibration's world need not be upright."""
    focal_px: float | None = None
    focal_35mm: float | None = None
    vfov_deg: float | None = None
    pitch_deg: float | None = None
    roll_deg: float | None = None

    def __post_init__(self) -> None:
        lens = [name for name in ("calibration", *list(_RANGES)[:3]) if getattr(self, name) is not None]
        if len(lens) > 1:
            raise InputError(f"{' and '.join(map(_option, lens))} each set the focal length; give only one.")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InputError(f"{_option(name)} must lie between {low:g} and {high:g}, not {value:g}.")

    def lens_for(self, width: int, height: int, turns: int = 0) -> Camera | None:
        """The given lens on a level camera, if one was given. `turns` is as in `Calibration.fitted_to`."""
        if self.calibration is not None:
            return self.calibration.fitted_to(width, height, turns)
        if self.vfov_deg is not None:
            return Camera.from_angles(width, height, self.vfov_deg)
        if self.focal_35mm is not None:
            return pinhole(
                width, height, self.focal_35mm / FULL_FRAME_DIAGONAL_MM * math.hypot(width, height)
            )
        return None if self.focal_px is None else pinhole(width, height, self.focal_px)


def pinhole(width: int, height: int, focal_px: float) -> Camera:
    K = [[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0.0, 0.0, 1.0]]
    return Camera.from_opencv(width, height, K)


def _option(name: str) -> str:
    return "--calib" if name == "calibration" else f"--{name.replace('_', '-')}"
