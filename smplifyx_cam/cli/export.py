"""`smplifyx-cam export`."""

from pathlib import Path
from typing import Annotated

import typer

from smplifyx_cam.cli.report import FittedBody, Results

_WHO = "Who is exported"
MinQuality = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="By default 0.5 for training labels, else 0.", rich_help_panel=_WHO),
]
AllowPriorCameras = Annotated[
    bool,
    typer.Option(
        "--allow-prior-cameras",
        help="Keep world-frame training labels whose camera is only a guess.",
        rich_help_panel=_WHO,
    ),
]


def _list_formats(wanted: bool) -> None:
    if wanted:
        from smplifyx_cam.export.formats import FORMATS

        for name, format in FORMATS.items():
            least = f" (quality {format.min_quality:g} or more)" if format.min_quality else ""
            print(f"{name:<12}{format.summary}{least}")
        raise typer.Exit


def export(
    results: Results,
    format: Annotated[
        str, typer.Option("--format", "-f", help="glb, obj, csv, amass and more; see --list.")
    ] = "glb",
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Folder for the files. By default RESULTS/export/FORMAT."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export there.")] = False,
    camera_frame: Annotated[
        bool, typer.Option("--camera-frame", help="Coordinates in the camera's axes, not the world's.")
    ] = False,
    t_pose: Annotated[
        bool, typer.Option("--t-pose", help="Give a photo's rigs the T-pose as their rest.")
    ] = False,
    rotations_only: Annotated[
        bool, typer.Option("--rotations-only", help="Put another body's pose on an average SMPL-X, roughly.")
    ] = False,
    body: FittedBody = None,
    person: Annotated[
        list[int] | None, typer.Option(help="An id; may be repeated.", rich_help_panel=_WHO)
    ] = None,
    frames: Annotated[str | None, typer.Option(help="Such as 0-99,120,300-.", rich_help_panel=_WHO)] = None,
    image: Annotated[
        str | None, typer.Option(help="A name, or a pattern with *.", rich_help_panel=_WHO)
    ] = None,
    min_quality: MinQuality = None,
    allow_prior_cameras: AllowPriorCameras = False,
    rejected: Annotated[
        Path | None,
        typer.Option(help="The report's list. By default RESULTS/rejected.json.", rich_help_panel=_WHO),
    ] = None,
    _list: Annotated[
        bool, typer.Option("--list", callback=_list_formats, is_eager=True, help="List the formats.")
    ] = False,
) -> None:
    """Write results for other programs: Blender scenes, meshes, animation files, tables and labels."""
    from smplifyx_cam.export.command import Selection, default_folder, export_fits, format_named
    from smplifyx_cam.export.options import Options
    from smplifyx_cam.report.results import read_fits, results_folder, saved_rejections

    format_named(format)
    fits, folder = read_fits(results, body), results_folder(results)
    selection = Selection(
        person or (), frames, image, min_quality, rejected or saved_rejections(folder), allow_prior_cameras
    )
    options = Options(camera_frame, t_pose, rotations_only)
    print(
        export_fits(
            fits, format, out or default_folder(folder, format), selection, options, overwrite
        ).summary()
    )
