"""`smplifyx-cam fit-views`."""

from pathlib import Path
from typing import Annotated

import typer

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.cli import camera_options as cam
from smplifyx_cam.cli import options
from smplifyx_cam.cli.options import _option as option

_MAX_PICTURES = 24


def fit_views(
    sources: Annotated[
        list[Path],
        typer.Argument(help="A video, photo or folder of frames for each camera; or one folder of those."),
    ],
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    max_pictures: options.MaxPictures = _MAX_PICTURES,
    max_meshes: options.MaxMeshes = options.MAX_MESHES,
    calib: Annotated[
        Path | None,
        option("Camera", "The cameras: Pose2Sim, anipose, COLMAP, OpenCV or rig.json.", "--calib"),
    ] = None,
    calib_name: Annotated[
        list[str] | None,
        option("Camera", "Each view's camera in --calib, if not named alike.", "--calib-name"),
    ] = None,
    up: Annotated[
        str | None, option("Camera", "Up in --calib's world: x, y, z, -x, -y or -z.", "--up")
    ] = None,
    unit: Annotated[
        str | None, option("Camera", "Its unit: m, cm, mm, or a length in metres.", "--unit")
    ] = None,
    focal_35mm: cam.Focal35mm = None,
    camera_method: cam.Method = CameraMethod.AUTO,
    offsets: Annotated[
        str | None, option("Time", "Each view's frame at one instant, as in 0,5,-3.", "--offsets")
    ] = None,
    max_offset: Annotated[
        int, option("Time", "Else search so many frames either way; 0 if in step.", "--max-offset", min=0)
    ] = 300,
    fps: Annotated[float, option("Time", "The rate of folders of frames.", "--fps")] = 30.0,
    keypoints: Annotated[
        list[Path] | None,
        option("Keypoints", "Once for each view, or one folder or npz with every view's.", "--keypoints"),
    ] = None,
    layout: options.Layout = None,
    detector: options.DetectorName = None,
    min_views: Annotated[
        int | None,
        option(
            "Fitting",
            "Whoever fewer views show is a bystander. By default most, up to 3.",
            "--min-views",
            min=1,
        ),
    ] = None,
    height: options.Height = None,
    body: options.BodyName = None,
    config: options.Config = "views",
    device: options.Device = "auto",
) -> None:
    """Fit people who are seen by several still cameras, and the cameras too if they are not calibrated."""
    from smplifyx_cam.run.folder import default_out
    from smplifyx_cam.run.job import Destination
    from smplifyx_cam.views.job import ViewsJob, ViewsSettings

    settings = ViewsSettings(
        calib=calib,
        calib_names=calib_name or (),
        up=up,
        unit=unit,
        focal_35mm=focal_35mm,
        camera_method=camera_method,
        offsets=offsets,
        max_offset=max_offset,
        fps=fps,
        min_views=min_views,
        height_m=height,
        keypoints=keypoints or (),
        layout=layout,
        detector=detector,
        body=body,
        config=config,
        device=device,
    )
    to = Destination(out or default_out(sources[0]), overwrite, max_pictures, max_meshes)
    options.conclude(ViewsJob(sources, settings, to).run(), to.out)
