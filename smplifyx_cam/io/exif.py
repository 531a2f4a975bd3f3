"""What a photo's EXIF tags say about its camera. A missing or damaged tag says nothing."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import IFD, Base

from smplifyx_cam.geometry.camera import FULL_FRAME_DIAGONAL_MM
from smplifyx_cam.io.images import Photo

_CLOCKWISE_TURNS = {6: 1, 3: 2, 8: 3}
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
_FOCAL_35MM_RANGE = (8, 3000)
_SENSOR_DIAGONAL_RANGE_MM = (3, 70)
_APPLE_HEADER = b"Apple iOS\0\0\1MM"
_APPLE_ACCELERATION = (0x0008, 10, 3)  # tag, type (signed fractions), count
_MAX_SHAKE_G = 0.2


@dataclass(frozen=True)
class CameraTags:
    focal_px: float | None = None
    """For a cropped photo, the shortest focal length that the crop allows."""
    cropped: bool = False
    up_cam: NDArray | None = None
    """The unit vector against gravity, in the upright photo's camera axes."""
    shake_g: float = 0.0
    """How far the measured acceleration was from 1 g."""


def quarter_turns(orientation: int) -> int:
    """Clockwise quarter turns from the stored pixels to the upright photo."""
    return _CLOCKWISE_TURNS.get(orientation, 0)


def read_camera_tags(photo: Photo) -> CameraTags:
    tags = {**photo.exif, **photo.exif.get_ifd(IFD.Exif)}
    size = np.sort(photo.size)
    shot = np.sort([_positive(tags, Base.ExifImageWidth), _positive(tags, Base.ExifImageHeight)])
    shot = shot if shot.all() else size
    scale = size / shot
    cropped = bool(abs(np.log(scale[0] / scale[1])) > 0.01 + 1 / size[0])
    focal_35mm = _positive(tags, Base.FocalLengthIn35mmFilm) or _focal_35mm_from_sensor(tags, shot)
    focal_px = None
    if _FOCAL_35MM_RANGE[0] <= focal_35mm <= _FOCAL_35MM_RANGE[1]:
        focal_px = float(focal_35mm / FULL_FRAME_DIAGONAL_MM * np.hypot(*shot) * scale.max())
    # A crop may also have straightened the photo, and the front camera's axes and mirroring are unconfirmed.
    usable = not cropped and "front" not in str(tags.get(Base.LensModel)).lower()
    gravity = apple_acceleration(tags.get(Base.MakerNote)) if usable else None
    if gravity is None or (shake_g := abs(float(np.linalg.norm(gravity)) - 1)) > _MAX_SHAKE_G:
        return CameraTags(focal_px, cropped)
    return CameraTags(focal_px, cropped, _up_in_photo(gravity, photo), shake_g)


def apple_acceleration(maker_note: Any) -> NDArray | None:
    """An iPhone's AccelerationVector: gravity in g, with x right, y to the top and z out of the screen."""
    if not isinstance(maker_note, bytes) or not maker_note.startswith(_APPLE_HEADER):
        return None
    try:
        (entries,) = struct.unpack_from(">H", maker_note, len(_APPLE_HEADER))
        for index in range(entries):
            *kind, offset = struct.unpack_from(">HHII", maker_note, len(_APPLE_HEADER) + 2 + 12 * index)
            if tuple(kind) == _APPLE_ACCELERATION:
                parts = struct.unpack_from(">6i", maker_note, offset)
                return np.array([top / bottom for top, bottom in zip(parts[::2], parts[1::2], strict=True)])
    except (struct.error, ZeroDivisionError):
        pass
    return None


def _positive(tags: dict[int, Any], tag: int) -> float:
    try:
        value = float(tags.get(tag, 0))
    except (TypeError, ValueError, ZeroDivisionError):
        return 0.0
    return value if 0 < value < math.inf else 0.0


def _focal_35mm_from_sensor(tags: dict[int, Any], shot_size: NDArray) -> float:
    """Canon and others give the sensor's pixel pitch in place of an equivalent focal length."""
    per_unit = _positive(tags, Base.FocalPlaneXResolution)
    unit_mm = _MM_PER_UNIT.get(int(_positive(tags, Base.FocalPlaneResolutionUnit) or 2))
    if not per_unit or unit_mm is None:
        return 0.0
    diagonal_mm = np.hypot(*shot_size) / per_unit * unit_mm
    # An editor that resizes a photo rewrites its size tags and leaves the pitch, which shrinks the sensor.
    if not _SENSOR_DIAGONAL_RANGE_MM[0] <= diagonal_mm <= _SENSOR_DIAGONAL_RANGE_MM[1]:
        return 0.0
    if Base.Software in tags and not str(tags[Base.Software]).lower().startswith(("digital camera", "ver")):
        return 0.0
    zoom = max(_positive(tags, Base.DigitalZoomRatio), 1)
    return float(_positive(tags, Base.FocalLength) * zoom * FULL_FRAME_DIAGONAL_MM / diagonal_mm)


def _up_in_photo(gravity: NDArray, photo: Photo) -> NDArray | None:
    if photo.orientation != 1 and not quarter_turns(photo.orientation):
        return None  # mirrored
    x, y, z = gravity / np.linalg.norm(gravity)
    by_turns = np.array([[y, x, z], [-x, y, z], [-y, -x, z], [x, -y, z]])
    turns = quarter_turns(photo.orientation)
    nearly_flat = abs(z) > 0.9
    if (photo.size[1] > photo.size[0]) != turns % 2:
        # The sensor is landscape, so an editor turned the pixels and reset the tag: upright, we presume.
        if nearly_flat:
            return None
        turns = 1 if y < 0 else 3
    up = by_turns[turns]
    return up if nearly_flat or -up[1] > abs(up[0]) / 2 else None
