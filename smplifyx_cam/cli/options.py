"""Options that several fitting commands share, and how those commands end."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from smplifyx_cam.run import MAX_MESHES as MAX_MESHES
from smplifyx_cam.run import MAX_PICTURES as MAX_PICTURES

if TYPE_CHECKING:
    from smplifyx_cam.run.record import Record

EXIT_NONE, EXIT_REFUSED, EXIT_SOME = 1, 2, 3


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **settings)


Out = Annotated[
    Path | None, _option("Output", "Folder for the results. By default INPUT_fits.", "--out", "-o")
]
Overwrite = Annotated[bool, _option("Output", "Replace earlier results in that folder.", "--overwrite")]
MaxPictures = Annotated[int, _option("Output", "Draw at most so many pictures.", "--max-pictures", min=0)]
MaxMeshes = Annotated[int, _option("Output", "Write at most so many meshes.", "--max-meshes", min=0)]

Keypoints = Annotated[
    Path | None,
    _option(
        "Keypoints", "OpenPose, MMPose, COCO or `detect` JSON, a folder of them, or an npz.", "--keypoints"
    ),
]
Layout = Annotated[str | None, _option("Keypoints", "Their layout, such as coco17 or body25.", "--layout")]
DetectorName = Annotated[
    str | None, _option("Keypoints", "A name from `models list`, or mmpose:CONFIG,CHECKPOINT.", "--detector")
]

Cameras = Annotated[
    Path | None,
    _option(
        "Camera", "A camera for each image: `camera`'s output, CamCalib's .pkl files, or an npz.", "--cameras"
    ),
]

BodyName = Annotated[
    str | None, _option("Fitting", "A name from `models list`, such as smplx-female, or a file.", "--body")
]
Config = Annotated[str, _option("Fitting", "A name from fitting_configs/, or a YAML file.", "--config")]
PriorName = Annotated[str | None, _option("Fitting", "A pose prior from `models list`.", "--prior")]
Init = Annotated[
    str | None,
    _option("Fitting", "The start: a regressor from `models list` or its file, or network.", "--init"),
]
Refine = Annotated[
    bool, _option("Fitting", "With --no-refine, the start itself is the result.", "--refine/--no-refine")
]
Height = Annotated[float | None, _option("Fitting", "The person's height in metres.", "--height")]
Device = Annotated[str, _option("Fitting", "auto, cpu, cuda or cuda:N.", "--device")]

Workers = Annotated[int | None, _option("Long runs", "Processes. By default one a core.", "--workers", min=1)]
Shard = Annotated[str | None, _option("Long runs", "Do only part I of N, as I/N; then `merge`.", "--shard")]
Scheduler = Annotated[
    str | None, _option("Long runs", "Run on the Dask cluster at this address.", "--scheduler")
]


Collisions = Annotated[
    bool,
    _option("Fitting", "Move limbs that pass through the body out of it.", "--collisions/--no-collisions"),
]


def conclude(record: "Record", out: Path) -> None:
    """Print the summary. The exit status is 0 if every input gave a result, 3 if some did, and 1 if none."""
    print(record.summary(out))
    if not record.counts["fitted"]:
        raise typer.Exit(EXIT_NONE)
    if record.failures:
        raise typer.Exit(EXIT_SOME)
