"""`smplifyx-cam camera`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.cli import camera_options as options
from smplifyx_cam.cli.options import EXIT_NONE, EXIT_SOME, MAX_PICTURES, MaxPictures, Overwrite

_PICTURE_SIDE_PX = 1600


def camera(
    photos: Annotated[list[Path], typer.Argument(help="Photos, or folders of them.")],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Folder for the results. By default INPUT_cameras, here."),
    ] = None,
    max_pictures: MaxPictures = MAX_PICTURES,
    overwrite: Overwrite = False,
    calib: options.Calib = None,
    calib_name: options.CalibName = None,
    focal_px: options.FocalPx = None,
    focal_35mm: options.Focal35mm = None,
    vfov_deg: options.VfovDeg = None,
    pitch_deg: options.PitchDeg = None,
    roll_deg: options.RollDeg = None,
    method: options.Method = CameraMethod.AUTO,
) -> None:
    """Estimate each photo's pitch, roll and field of view, and draw its horizon."""
    import cv2

    from smplifyx_cam.errors import InputError
    from smplifyx_cam.estimate import check_method, estimate_camera
    from smplifyx_cam.estimate.files import CAMERAS_FILE, write_cameras
    from smplifyx_cam.io.images import read_photo, write_picture
    from smplifyx_cam.io.inputs import find_photos
    from smplifyx_cam.render.horizon import draw_horizon

    given = options.given_camera(calib, calib_name, focal_px, focal_35mm, vfov_deg, pitch_deg, roll_deg)
    check_method(method)
    out = out or Path(f"{find_photos(photos)[0].name}_cameras")
    horizons = out / "horizons"
    root, names = find_photos(photos, exclude=[horizons])
    if not overwrite and ((out / CAMERAS_FILE).exists() or horizons.exists()):
        raise InputError(f"{out} holds earlier results; give --overwrite or another -o.")
    out.mkdir(parents=True, exist_ok=True)

    estimates, failed = {}, {}
    print(f"{'pitch':>14}{'roll':>14}{'vfov':>14}  {'source':20} photo (degrees, +- one sigma)")
    for name in names:
        try:
            photo = read_photo(root / name)
            estimate = estimates[name.as_posix()] = estimate_camera(photo, given=given, method=method)
        except InputError as error:
            failed[name.as_posix()] = str(error)
            print(f"failed: {name}: {error}", file=sys.stderr)
            continue
        angles = (estimate.camera.pitch_deg, estimate.camera.roll_deg, estimate.camera.vfov_deg)
        cells = (f"{a:z7.1f} +-{sigma:4.1f}" for a, sigma in zip(angles, estimate.sigma_deg, strict=True))
        print(f"{''.join(cells)}  {estimate.source:20} {name}")
        if len(estimates) <= max_pictures:
            size = [
                max(1, side * _PICTURE_SIDE_PX // max(*photo.size, _PICTURE_SIDE_PX)) for side in photo.size
            ]
            small = cv2.resize(photo.rgb, size, interpolation=cv2.INTER_AREA).astype("uint8")
            write_picture(horizons / f"{name}.jpg", draw_horizon(small, estimate.camera))

    if estimates:
        write_cameras(out / CAMERAS_FILE, estimates, failed)
        print(
            f"Cameras are in {out / CAMERAS_FILE}" + (f", and pictures in {horizons}" if max_pictures else "")
        )
    if failed:
        raise typer.Exit(EXIT_SOME if estimates else EXIT_NONE)
