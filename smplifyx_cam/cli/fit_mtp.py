"""`smplifyx-cam fit-mtp` and `show-pose`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.cli import camera_options as cam
from smplifyx_cam.cli import options
from smplifyx_cam.errors import InputError

_POSES = "wave, hand_on_hip, hands_on_hips or crossed_arms; a SMPLify-XMC .pkl; or one of our fits"


def _option(name: str, text: str, panel: str = "Fitting") -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


def fit_mtp(
    source: Annotated[
        Path, typer.Argument(help="A video, a folder of photos, or a folder of many of those.")
    ],
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    max_pictures: options.MaxPictures = options.MAX_PICTURES,
    max_meshes: options.MaxMeshes = options.MAX_MESHES,
    calib: cam.Calib = None,
    calib_name: cam.CalibName = None,
    focal_px: cam.FocalPx = None,
    focal_35mm: cam.Focal35mm = None,
    vfov_deg: cam.VfovDeg = None,
    trust_calib: Annotated[
        bool, _option("--trust-calib", "Keep a lens that the clip contradicts.", "Camera")
    ] = False,
    camera_method: cam.Method = CameraMethod.AUTO,
    pose: Annotated[
        str | None, _option("--pose", f"The presented pose: {_POSES}; or a folder of them.")
    ] = None,
    height: options.Height = None,
    weight: Annotated[float | None, _option("--weight", "The person's weight in kilograms.")] = None,
    fps: Annotated[
        float | None, _option("--fps", "Frames to take a second. By default 1, or 20 in all.")
    ] = None,
    contact: Annotated[bool, _option("--contact/--no-contact", "Meet contacts and undo overlaps.")] = True,
    keypoints: options.Keypoints = None,
    layout: options.Layout = None,
    detector: options.DetectorName = None,
    body: options.BodyName = None,
    config: options.Config = "mtp",
    device: options.Device = "auto",
) -> None:
    """Fit one body and each frame's camera to a walk round a person who holds a pose (SMPLify-XC-Cam)."""
    from smplifyx_cam.mtp.job import MtpSettings, run_mtp
    from smplifyx_cam.run.folder import default_out
    from smplifyx_cam.run.job import Destination

    settings = MtpSettings(
        camera=cam.given_camera(calib, calib_name, focal_px, focal_35mm, vfov_deg, None, None),
        camera_method=camera_method,
        pose=pose,
        height_m=height,
        weight_kg=weight,
        fps=fps,
        keypoints=keypoints,
        layout=layout,
        detector=detector,
        body=body,
        config=config,
        device=device,
        contact=contact,
        trust_calib=trust_calib,
    )
    to = Destination(out or default_out(source), overwrite, max_pictures, max_meshes)
    options.conclude(run_mtp(source, settings, to), to.out)


def show_pose(
    pose: Annotated[str, typer.Argument(help=f"{_POSES}.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The picture. By default POSE.png.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
    body: options.BodyName = None,
) -> None:
    """Draw a presented pose from four sides, for the subject of `fit-mtp` to copy."""
    from smplifyx_cam.io.images import write_picture
    from smplifyx_cam.model_store import load_body
    from smplifyx_cam.mtp.presented import load_presented
    from smplifyx_cam.mtp.show import pose_picture

    out, model = out or Path(f"{Path(pose).stem}.png"), load_body(body)
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Give --overwrite to replace it, or another -o.")
    presented = load_presented(pose, model)
    write_picture(out, pose_picture(model, presented))
    print(f"The pose is in {out}. Its body touches itself in {len(presented.contacts)} place(s).")
