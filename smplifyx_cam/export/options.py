"""What a format is, and what a user may ask of it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from smplifyx_cam.body.model import Body
from smplifyx_cam.fits import Fits


@dataclass(frozen=True)
class Options:
    camera_frame: bool = False
    """Coordinates in each camera's axes (x right, y down, z ahead), not the world's."""
    t_pose: bool = False
    """Bind a photo's rigs in the T-pose, as a clip's always are."""
    rotations_only: bool = False
    """Carry another body's joint rotations over to SMPL-X, with its average shape."""


@dataclass(frozen=True)
class Format:
    write: Callable[[Fits, Path, Options], None]
    """Gets the selected rows, all fitted, and an empty folder whose files are moved into place afterwards."""
    summary: str
    min_quality: float = 0.0
    check: Callable[[Body], None] | None = None
    """Raises InputError, before any work, for a body that the format cannot hold."""
    takes: tuple[str, ...] = ()
    """The fields of `Options` that it heeds. Others are refused, and `rotations_only` waives `check`."""
    needs_gravity: bool = False
    """Its world frame passes for truth, so rows whose camera is only the prior are left out."""
    needs_keypoints: bool = False
    """Rows that bridge a gap in a video are left out."""
