"""Errors of the JSON readers that name the file."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from smplifyx_cam.errors import InputError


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
