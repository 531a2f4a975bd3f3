"""Carry a chunked job from its first chunk to its output folder."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.run import MAX_MESHES, MAX_PICTURES
from smplifyx_cam.run.chunks import ChunkResult, ChunkStore, gather, joined
from smplifyx_cam.run.folder import RunFolder, locked
from smplifyx_cam.run.progress import progress_bar
from smplifyx_cam.run.record import Record
from smplifyx_cam.run.workers import run_all


@dataclass(frozen=True)
class Job:
    record: Record
    inputs_sha256: str
    body: str | None
    sizes: Sequence[int]
    """Pictures in each chunk. The division depends on the inputs alone, so any workers give the same labels."""
    task: Callable[[int], Callable[[], ChunkResult]]
    """Makes a chunk's work, as something that can be sent to another process."""


@dataclass(frozen=True)
class Destination:
    out: Path
    overwrite: bool = False
    max_pictures: int = MAX_PICTURES
    max_meshes: int = MAX_MESHES


def _chunks_of(shard: str | None, count: int) -> range:
    if shard is None:
        return range(count)
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", shard.strip())
    if not match or int(match[1]) > int(match[2]):
        raise InputError(f"--shard takes I/N, such as 3/8, with I counted from 0 or from 1; got {shard!r}.")
    return range(int(match[1]) % int(match[2]), count, int(match[2]))


def run_job(
    job: Job, to: Destination, workers: int = 1, shard: str | None = None, scheduler: str | None = None
) -> tuple[Fits, Record] | None:
    """The result, or None for a shard, which leaves its chunks for `merge`."""
    mine, store = _chunks_of(shard, len(job.sizes)), ChunkStore(to.out)
    with nullcontext() if shard else locked(to.out):
        store.begin(job.record, job.inputs_sha256, len(job.sizes), job.body, to.overwrite)
        pending = [index for index in mine if not store.path(index).exists()]
        if len(pending) < len(mine):
            print(f"Resuming: {len(mine) - len(pending)} of {len(mine)} chunks are done.", file=sys.stderr)
        total, left = (sum(job.sizes[index] for index in indices) for indices in (mine, pending))
        tasks = ((index, job.task(index)) for index in pending)
        # Even a last chunk goes to a worker: this process has more threads, and would round differently.
        processes = min(workers, len(pending)) if min(workers, len(job.sizes)) > 1 else 0
        with progress_bar("Fitting", total, total - left) as advance:
            for index, result in run_all(tasks, processes, scheduler):
                store.save(index, result)
                advance(job.sizes[index])
        return None if shard else finish([store], to)


def run_in_memory(job: Job) -> Fits:
    parts = []
    for index in range(len(job.sizes)):
        result = job.task(index)()
        parts.append(dict(result.fits.arrays))
        for failure in result.record.failures:
            warnings.warn(f"{failure['input']}: {failure['reason']}", stacklevel=3)
    fits = joined(parts)
    fits.body(job.body)
    return fits


def finish(stores: Sequence[ChunkStore], to: Destination) -> tuple[Fits, Record]:
    """Join the chunks into the results, and only then remove those in the output folder. Hold its lock."""
    fits, record = gather(stores)
    fits.body(stores[0].manifest().body)
    folder = RunFolder(to.out)
    if record.command != "fit" and fits.ok.any():
        folder.write_contact_sheet(fits)
    folder.finish(fits, record, to.max_pictures, to.max_meshes)
    for store in stores:
        if store.out == to.out:
            store.remove()
    return fits, record
