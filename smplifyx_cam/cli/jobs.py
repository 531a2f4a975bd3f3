"""What the commands that run in chunks share, and `merge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from smplifyx_cam.cli import options

if TYPE_CHECKING:
    from smplifyx_cam.fits import Fits
    from smplifyx_cam.run.job import Destination, Job
    from smplifyx_cam.run.record import Record


def run_command(
    job: "Job", to: "Destination", workers: int | None, shard: str | None, scheduler: str | None
) -> "tuple[Fits, Record]":
    from smplifyx_cam.run.job import run_job
    from smplifyx_cam.run.workers import default_workers

    finished = run_job(job, to, workers or default_workers(job.record.used["device"]), shard, scheduler)
    if finished is None:
        print(f"Shard {shard} is done. When all are, run `smplifyx-cam merge` on {to.out}.")
        raise typer.Exit
    return finished


def merge(
    folders: Annotated[list[Path], typer.Argument(help="The shards' output folder, or folders.")],
    max_pictures: options.MaxPictures = 0,
    max_meshes: options.MaxMeshes = 0,
) -> None:
    """Join the shards of a `--shard` run into one result, in the first folder."""
    from smplifyx_cam.run.chunks import ChunkStore
    from smplifyx_cam.run.folder import locked
    from smplifyx_cam.run.job import Destination, finish

    stores = [ChunkStore(folder) for folder in folders]
    stores[0].manifest()
    with locked(folders[0]):
        _, record = finish(stores, Destination(folders[0], False, max_pictures, max_meshes))
    options.conclude(record, folders[0])
