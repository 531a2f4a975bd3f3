"""`smplifyx-cam label-coco` and `smplifyx-cam eft-init`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.cli import camera_options as cam
from smplifyx_cam.cli import options
from smplifyx_cam.cli.export import AllowPriorCameras, MinQuality
from smplifyx_cam.cli.jobs import run_command
from smplifyx_cam.errors import InputError

Annotations = Annotated[
    Path, typer.Argument(help="Keypoint annotations in COCO's layout: .json or .json.gz.")
]
Images = Annotated[Path | None, typer.Option(help="The folder that the file names are relative to.")]
Exports = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FORMAT",
        help="Also write spec, spin, bedlam, camerahmr, coco or another of `export --list`; may be repeated.",
        rich_help_panel="Output",
    ),
]


def label_coco(
    annotations: Annotations,
    images: Images = None,
    eft: Annotated[Path | None, typer.Option(help="Starts: EFT's JSON, or the output of `eft-init`.")] = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    max_pictures: options.MaxPictures = 0,
    max_meshes: options.MaxMeshes = 0,
    export: Exports = None,
    min_quality: MinQuality = None,
    allow_prior_cameras: AllowPriorCameras = False,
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
    init: options.Init = None,
    refine: options.Refine = True,
    collisions: options.Collisions = True,
    device: options.Device = "auto",
    workers: options.Workers = None,
    shard: options.Shard = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Label a data set: a body, a camera and a quality for every keypoint annotation."""
    from smplifyx_cam.export.command import Selection, check_export, default_folder, export_fits
    from smplifyx_cam.export.options import Options
    from smplifyx_cam.labels.job import coco_job
    from smplifyx_cam.photos.settings import PhotoSettings
    from smplifyx_cam.report.results import saved_rejections
    from smplifyx_cam.run.folder import default_out
    from smplifyx_cam.run.job import Destination
    from smplifyx_cam.run.record import OPEN_BODY_NOTE

    settings = PhotoSettings(
        body=body,
        config=config,
        prior=prior,
        init=init,
        refine=refine,
        device=device,
        collisions=collisions,
        camera=cam.given_camera(calib, calib_name, focal_px, focal_35mm, vfov_deg, pitch_deg, roll_deg),
        camera_method=camera_method,
    )
    to = Destination(out or default_out(annotations), overwrite, max_pictures, max_meshes)
    folders = {format: default_folder(to.out, format) for format in export or ()}
    if not folders and (min_quality is not None or allow_prior_cameras):
        raise InputError(
            "--min-quality and --allow-prior-cameras choose the labels of --export; give a format."
        )
    if folders and shard:
        raise InputError(
            "A shard has only some of the labels. Leave out --export, and run `export` after `merge`."
        )
    selection = Selection(
        min_quality=min_quality, rejected=saved_rejections(to.out), allow_prior_cameras=allow_prior_cameras
    )
    gravity_known = bool(images or cameras) or pitch_deg is not None
    for format, folder in folders.items():
        check_export(format, settings.fitter().body, folder, selection, Options(), overwrite, gravity_known)

    if settings.fitter().body.name == "open":
        print(OPEN_BODY_NOTE, file=sys.stderr)
    job = coco_job(annotations, settings, images, eft, cameras, layout)
    for note in job.record.notes:
        print(note, file=sys.stderr)
    fits, record = run_command(job, to, workers, shard, scheduler)
    try:
        options.conclude(record, to.out)
    finally:  # after the summary, so that a failed export does not hide that the fits are saved
        for format, folder in folders.items() if fits.ok.any() else ():
            print(export_fits(fits, format, folder, selection, overwrite=overwrite).summary())


def _tuning(text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Exemplar fine-tuning", **settings)


def eft_init(
    annotations: Annotations,
    eft: Annotated[
        Path | None, typer.Option(help="EFT's JSON. Without it, fits are made from --images.")
    ] = None,
    images: Images = None,
    init: Annotated[str | None, _tuning("The regressor to fine-tune: eft, spin, or its file.")] = None,
    steps: Annotated[int, _tuning("At most so many for each person.", min=0)] = 20,
    learning_rate: Annotated[float, _tuning("Adam's.", min=0)] = 5e-6,
    keep_all: Annotated[bool, _tuning("Keep the fits that EFT would reject.", "--keep-all")] = False,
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
    """Put EFT's fits in the world under each image's camera, unrefined. `label-coco --eft` takes the result.

    Without --eft, make the fits by fine-tuning a regressor on each person, and also write them as eft.json.
    """
    from smplifyx_cam.labels.job import coco_job
    from smplifyx_cam.photos.settings import PhotoSettings
    from smplifyx_cam.regressor.eft_json import FILE_NAME, write_eft
    from smplifyx_cam.regressor.exemplar import Tuning
    from smplifyx_cam.run.folder import default_out
    from smplifyx_cam.run.job import Destination

    settings = PhotoSettings(
        body=body,
        init=init,
        tuning=None if eft else Tuning(steps, learning_rate, keep_all),
        device=device,
        collisions=False,
        refine=False,
        camera_method=camera_method,
    )
    to = Destination(out or default_out(eft or annotations), overwrite, max_pictures, 0)
    job = coco_job(annotations, settings, images, eft, cameras, layout, "eft-init")
    if settings.tuning and (to.out / FILE_NAME).exists() and not overwrite:
        raise InputError(
            f"{to.out} already holds {FILE_NAME}. Give --overwrite to replace it, or another -o."
        )
    fits, record = run_command(job, to, workers, None, None)
    if settings.tuning:
        print(f"{write_eft(to.out / FILE_NAME, fits)} fits in EFT's format: {to.out / FILE_NAME}")
    options.conclude(record, to.out)
