"""The options by which every command is told about the camera."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.errors import InputError

if TYPE_CHECKING:
    from smplifyx_cam.estimate import GivenCamera


def _option(name: str, text: str, **settings: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel="Camera", **settings)


Calib = Annotated[
    Path | None,
    _option("--calib", "Calibration of the lens: npz, JSON, OpenCV, ROS, COLMAP, anipose or Pose2Sim."),
]
CalibName = Annotated[str | None, _option("--calib-name", "Which camera, if the calibration holds several.")]
FocalPx = Annotated[float | None, _option("--focal-px", "Focal length in pixels.")]
Focal35mm = Annotated[float | None, _option("--focal-35mm", "Focal length as a 35 mm equivalent.")]
VfovDeg = Annotated[float | None, _option("--vfov-deg", "Vertical field of view of the upright photo.")]
PitchDeg = Annotated[float | None, _option("--pitch-deg", "Pitch; positive looks down.")]
RollDeg = Annotated[float | None, _option("--roll-deg", "Roll; positive lowers the horizon on the right.")]
Method = Annotated[
    CameraMethod,
    _option("--camera-method", "What estimates the rest; auto is lines, and CamCalib if it is installed."),
]


def given_camera(
    calib: Path | None,
    calib_name: str | None,
    focal_px: float | None,
    focal_35mm: float | None,
    vfov_deg: float | None,
    pitch_deg: float | None,
    roll_deg: float | None,
) -> "GivenCamera":
    from smplifyx_cam.estimate import GivenCamera
    from smplifyx_cam.io.calibration import read_lens

    if calib is None and calib_name is not None:
        raise InputError("--calib-name chooses a camera from --calib, which was not given.")
    calibration = None if calib is None else read_lens(calib, calib_name)
    return GivenCamera(calibration, focal_px, focal_35mm, vfov_deg, pitch_deg, roll_deg)
