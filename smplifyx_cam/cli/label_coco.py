"""`smplifyx-cam label-coco` and `smplifyx-cam eft-init`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.cli import camera_options as cam
from smplifyx_cam.cli import options
from smplifyx_cam.cli.jobs import run_command

Annotations = Annotated[
    Path, typer.Argument(help="Keypoint annotations in COCO's layout: .json or .json.gz.")
]
Images = Annotated[Path | None, typer.Option(help="The folder that the file names are relative to.")]


def label_coco(
    annotations: Annotations,
    images: Images = None,
    eft: Annotated[Path | None, typer.Option(help="Starts: EFT's JSON, or the output of `eft-init`.")] = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    max_pictures: options.MaxPictures = 0,
    max_meshes: options.MaxMeshes = 0,
    layout: options.Layout = None,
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
    collisions: options.Collisions = True,
    device: options.Device = "auto",
    workers: options.Workers = None,
    shard: options.Shard = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Label a data set: a body, a camera and a quality for every keypoint annotation."""
    from smplifyx_cam.labels.job import coco_job
    from smplifyx_cam.photos.settings import PhotoSettings
    from smplifyx_cam.run.folder import default_out
    from smplifyx_cam.run.job import Destination
    from smplifyx_cam.run.record import OPEN_BODY_NOTE

    settings = PhotoSettings(
        body=body,
        config=config,
        prior=prior,
        device=device,
        collisions=collisions,
        camera=cam.given_camera(calib, calib_name, focal_px, focal_35mm, vfov_deg, pitch_deg, roll_deg),
        camera_method=camera_method,
    )
    if settings.fitter().body.name == "open":
        print(OPEN_BODY_NOTE, file=sys.stderr)
    job = coco_job(annotations, settings, images, eft, cameras, layout)
    for note in job.record.notes:
        print(note, file=sys.stderr)
    to = Destination(out or default_out(annotations), overwrite, max_pictures, max_meshes)
    options.conclude(run_command(job, to, workers, shard, scheduler)[1], to.out)


def eft_init(
    annotations: Annotations,
    eft: Annotated[Path, typer.Option(help="EFT's JSON.")],
    images: Images = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    max_pictures: options.MaxPictures = 0,
    layout: options.Layout = None,
    cameras: options.Cameras = None,
    camera_method: cam.Method = CameraMethod.AUTO,
    body: options.BodyName = None,
    device: options.Device = "auto",
    workers: options.Workers = None,
) -> None:
    """Put EFT's fits in the world under each image's camera, unrefined. `label-coco --eft` takes the result."""
    from smplifyx_cam.labels.job import coco_job
    from smplifyx_cam.photos.settings import PhotoSettings
    from smplifyx_cam.run.folder import default_out
    from smplifyx_cam.run.job import Destination

    settings = PhotoSettings(
        body=body, device=device, collisions=False, refine=False, camera_method=camera_method
    )
    to = Destination(out or default_out(eft), overwrite, max_pictures, 0)
    job = coco_job(annotations, settings, images, eft, cameras, layout)
    options.conclude(run_command(job, to, workers, None, None)[1], to.out)
