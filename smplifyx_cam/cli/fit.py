"""`smplifyx-cam fit`."""

from pathlib import Path
from typing import Annotated

import typer

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.cli import camera_options as cam
from smplifyx_cam.cli import options
from smplifyx_cam.cli.jobs import run_command
from smplifyx_cam.errors import InputError

Betas = Annotated[
    str | None,
    typer.Option("--betas", help="Ten shape values to hold fixed, as 0.5,-1,...", rich_help_panel="Fitting"),
]
Overlay = Annotated[
    bool,
    typer.Option("--overlay/--no-overlay", help="Of a video, write overlay.mp4.", rich_help_panel="Output"),
]


def _numbers(text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"--betas takes ten numbers with commas between them; got {text!r}.") from None


def fit(
    inputs: Annotated[list[Path], typer.Argument(help="Photos, folders of them, or one video.")],
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    max_pictures: options.MaxPictures = options.MAX_PICTURES,
    max_meshes: options.MaxMeshes = options.MAX_MESHES,
    overlay: Overlay = True,
    keypoints: options.Keypoints = None,
    layout: options.Layout = None,
    detector: options.DetectorName = None,
    cameras: options.Cameras = None,
    calib: cam.Calib = None,
    calib_name: cam.CalibName = None,
    focal_px: cam.FocalPx = None,
    focal_35mm: cam.Focal35mm = None,
    vfov_deg: cam.VfovDeg = None,
    pitch_deg: cam.PitchDeg = None,
    roll_deg: cam.RollDeg = None,
    camera_method: cam.Method = CameraMethod.AUTO,
    body: options.BodyName = None,
    config: options.Config = "default",
    prior: options.PriorName = None,
    init: options.Init = None,
    refine: options.Refine = True,
    height: options.Height = None,
    betas: Betas = None,
    collisions: options.Collisions = True,
    device: options.Device = "auto",
    workers: options.Workers = None,
    shard: options.Shard = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Fit a body to everybody in photos or a video, upright in the world, under each picture's own camera."""
    from smplifyx_cam.io.inputs import is_video
    from smplifyx_cam.photos.job import photo_job
    from smplifyx_cam.photos.settings import PhotoSettings
    from smplifyx_cam.run.folder import default_out
    from smplifyx_cam.run.job import Destination

    settings = PhotoSettings(
        body=body,
        config=config,
        prior=prior,
        init=init,
        refine=refine,
        device=device,
        collisions=collisions,
        height_m=height,
        betas=_numbers(betas),
        detector=detector,
        camera=cam.given_camera(calib, calib_name, focal_px, focal_35mm, vfov_deg, pitch_deg, roll_deg),
        camera_method=camera_method,
    )
    to = Destination(out or default_out(inputs[0]), overwrite, max_pictures, max_meshes)
    if all(is_video(path) and not path.is_dir() for path in inputs):
        from smplifyx_cam.video.job import VideoJob

        if len(inputs) > 1:
            raise InputError("Fit one video at a time, or use `fit-views` for several cameras on one scene.")
        unused = {"--cameras": cameras, "--init": init not in (None, "network"), "--no-refine": not refine}
        for name, given in (unused | {"--shard": shard, "--scheduler": scheduler}).items():
            if given:
                raise InputError(f"{name} is for photos; leave it out for a video.")
        options.conclude(VideoJob(inputs[0], settings, keypoints, layout).run(to, overlay)[1], to.out)
        return
    job = photo_job(inputs, settings, keypoints, layout, to.out, cameras)
    options.conclude(run_command(job, to, workers, shard, scheduler)[1], to.out)
