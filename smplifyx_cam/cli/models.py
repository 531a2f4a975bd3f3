"""`smplifyx-cam models`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from smplifyx_cam.errors import InputError

models = typer.Typer(no_args_is_help=True, help="Install your own model files, and see which are in use.")


@models.command()
def add(
    files: Annotated[list[Path], typer.Argument(help="Model files, their zip or tar archives, or folders.")],
    kind: Annotated[
        str | None, typer.Option(help="What an HMR checkpoint is, since its weights do not say: eft or spin.")
    ] = None,
) -> None:
    """Install your own downloads, such as SMPL-X. They are used from then on."""
    from smplifyx_cam import model_store

    for file in files:
        added, refused = model_store.add(file, kind)
        for model in added:
            print(f"installed {model.part} {model.name}: {model.path}")
        for reason in refused:
            print(f"skipped: {reason}", file=sys.stderr)


@models.command()
def get(
    name: Annotated[str, typer.Argument(help="builtin or mmpose.")],
    mirror: Annotated[str | None, typer.Option(help="URL of a copy of MMPose's projects folder.")] = None,
) -> None:
    """Download a detector: MMPose's ONNX models, or the built-in one ahead of its first use."""
    from smplifyx_cam.detect import downloads, mmpose_files

    if name == "builtin":
        downloads.landmark_model(downloads.POSE)
        print(f"installed keypoints builtin: {downloads.detr_weights().parent}")
    elif name == "mmpose":
        for archive in mmpose_files.official_archives(mirror or mmpose_files.OFFICIAL_URL):
            add([archive])
    else:
        raise InputError(f"{name!r} cannot be downloaded; choose builtin or mmpose, or use `models add`.")


@models.command("list")
def list_models() -> None:
    """Show what is installed. A star marks what is used by default."""
    from smplifyx_cam import model_store

    parts = set()
    for model in model_store.installed():
        print(f"{' ' if model.part in parts else '*'} {model.part:<10} {model.name:<22} {model.path}")
        parts.add(model.part)


@models.command()
def path(
    name: Annotated[str, typer.Argument(help="A name from `models list`, such as open or smplx.")],
) -> None:
    """Print the path of a model's file."""
    from smplifyx_cam import model_store

    print(model_store.find(name).path)
