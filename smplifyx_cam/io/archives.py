"""Compressed files, refused early if they would unpack to far more than any real one."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib.npyio import NpzFile

from smplifyx_cam.errors import InputError

# Real annotations and arrays pack at most some twenty times; a file made to fill the memory, a thousand.
MAX_PACKING, ALWAYS_ALLOWED_BYTES = 100, 2**28
DAMAGED_NPZ = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def _refuse_if_inflated(packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_PACKING * packed_bytes):
        raise InputError(f"It unpacks to over {MAX_PACKING} times its size, which is the limit.")


def read_unpacked(path: Path) -> bytes | bytearray:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    data, packed_bytes = bytearray(), path.stat().st_size
    with gzip.open(path) as file:
        while chunk := file.read(2**24):
            data += chunk
            _refuse_if_inflated(packed_bytes, len(data))
    return data


@contextmanager
def open_npz(file: Path | IO[bytes]) -> Iterator[NpzFile]:
    """Arrays only, never pickles. What is no npz, or a damaged one, raises one of `DAMAGED_NPZ`."""
    with zipfile.ZipFile(file) as archive:
        sizes = [(member.compress_size, member.file_size) for member in archive.infolist()]
    _refuse_if_inflated(sum(packed for packed, _ in sizes), sum(whole for _, whole in sizes))
    if not isinstance(file, Path):
        file.seek(0)
    with np.load(file) as arrays:
        yield arrays
