"""What the keypoint readers share: gzip, and errors that name the file."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from smplifyx_cam.errors import InputError

MAX_UNPACKED_BYTES = 8 * 2**30


def read_unpacked(path: Path) -> bytes | bytearray:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    data = bytearray()
    with gzip.open(path) as file:
        while chunk := file.read(2**24):
            data += chunk
            if len(data) > MAX_UNPACKED_BYTES:
                raise InputError(f"It unpacks to over the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
    return data


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Turn what reading or checking `path` raises into an InputError that starts with its name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: Not OpenPose, MMPose or COCO keypoints: {error}.") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: Not valid UTF-8 JSON: {error}.") from None
    except RecursionError:
        raise InputError(f"{path}: The JSON is nested too deeply.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None
