"""Work that is saved chunk by chunk, so that a killed run resumes and the shards of a job array add up."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits, load_fits
from smplifyx_cam.run.folder import refuse_earlier_results, write_json
from smplifyx_cam.run.record import Record

_FOLDER, _MANIFEST = "chunks", "manifest.json"
ORDER_KEY = "input_row"
"""Where a chunk has it, each row's place in the whole result."""


@dataclass(frozen=True)
class ChunkResult:
    fits: Fits
    record: Record
    """Only its failures and timings are kept."""


@dataclass(frozen=True)
class Manifest:
    record: dict[str, Any]
    """The run's record before any work. Its settings decide the labels, so a resumed run must share them."""
    inputs_sha256: str
    chunks: int
    body: str | None
    """As the user named it, so that `merge` finds it too."""

    def difference(self, other: Manifest) -> str | None:
        mine, theirs = ({"version": m.record["version"], **m.record["settings"]} for m in (self, other))
        for key in mine | theirs:
            if mine.get(key) != theirs.get(key):
                return f"another value of {key}"
        same = (self.inputs_sha256, self.chunks) == (other.inputs_sha256, other.chunks)
        return None if same else "other inputs"


class ChunkStore:
    """OUT/chunks. It exists from a run's start until its results are written."""

    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out / _FOLDER

    def manifest(self) -> Manifest:
        try:
            return Manifest(**json.loads((self.folder / _MANIFEST).read_bytes()))
        except (OSError, ValueError, TypeError):
            raise InputError(f"{self.out} holds no unfinished run.") from None

    def begin(
        self, record: Record, inputs_sha256: str, chunks: int, body: str | None, overwrite: bool
    ) -> None:
        """Start a run, or join the unfinished one if it is the same."""
        wanted = Manifest(json.loads(json.dumps(asdict(record), default=str)), inputs_sha256, chunks, body)
        self.out.mkdir(parents=True, exist_ok=True)
        with FileLock(self.out / ".start.lock"):  # the shards of a job array all start at once
            if (self.folder / _MANIFEST).exists():
                if (difference := self.manifest().difference(wanted)) is None:
                    return
                if not overwrite:
                    raise InputError(
                        f"{self.out} holds an unfinished run with {difference}. Repeat its command to resume it,"
                        " or give --overwrite to discard it."
                    )
            elif not overwrite:
                refuse_earlier_results(self.out)
            for stale in self.folder.glob("chunk-*.npz"):
                stale.unlink()
            write_json(self.folder / _MANIFEST, asdict(wanted))

    def path(self, index: int) -> Path:
        return self.folder / f"chunk-{index:06d}.npz"

    def save(self, index: int, result: ChunkResult) -> None:
        kept = json.dumps({"failures": result.record.failures, "timings_s": result.record.timings_s})
        try:
            result.fits.with_arrays(chunk_record=kept).save(self.path(index))
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.out}: {error.strerror}. The finished chunks are kept;"
                " make room and repeat the command to resume."
            ) from None

    def remove(self) -> None:
        (self.folder / _MANIFEST).unlink()  # first, so that what is left never looks resumable
        for leftover in (*self.folder.glob("chunk-*.npz"), *self.folder.glob(".*.partial")):
            leftover.unlink()
        if not any(self.folder.iterdir()):
            self.folder.rmdir()


def gather(stores: Sequence[ChunkStore]) -> tuple[Fits, Record]:
    """The whole result, from the chunks in any of these folders."""
    manifest = stores[0].manifest()
    for store in stores[1:]:
        if difference := manifest.difference(store.manifest()):
            raise InputError(f"{store.out} is from a run with {difference}.")
    paths = [next((s.path(i) for s in stores if s.path(i).exists()), None) for i in range(manifest.chunks)]
    if None in paths:
        raise InputError(
            f"{paths.count(None)} of {len(paths)} chunks are not done, chunk {paths.index(None)} first;"
            " shard I/N does those whose number leaves I when divided by N."
        )
    record, parts = Record(**manifest.record), []
    for path in filter(None, paths):
        parts.append(dict(load_fits(path).arrays))
        kept = json.loads(str(parts[-1].pop("chunk_record")))
        record.failures += kept["failures"]
        for step, seconds in kept["timings_s"].items():
            record.timings_s[step] = round(record.timings_s.get(step, 0) + seconds, 3)
    return joined(parts), record


def joined(parts: list[dict[str, np.ndarray]]) -> Fits:
    """Empties the parts key by key, so that the result is never in memory twice."""
    order: Any = slice(None)
    if ORDER_KEY in parts[0]:
        order = np.concatenate([part.pop(ORDER_KEY) for part in parts]).argsort()
    arrays = {}
    for key in list(parts[0]):
        values = [part.pop(key) for part in parts]
        arrays[key] = np.concatenate(values)[order] if values[0].ndim else values[0]
    return Fits(arrays)
