"""The lens that explains the views, and how well they pin it down."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.calibrate.boards import Corners
from smplifyx_cam.errors import InputError

MIN_VIEWS = 3
_OUTLIER_FACTOR, _NEVER_AN_OUTLIER_PX = 3.0, 0.5
_MAX_FOCAL_SIGMA = 0.05
_MIN_TILT_SPREAD_DEG = 8.0
_MAX_RMS_PER_DIAGONAL = 0.003
# Beyond this share of the way to a corner, the views can support a third radial coefficient.
_REACH_FOR_K3 = 0.85
_TILT_ADVICE = (
    "Tilt the board by 20 to 45 degrees in several directions, and fill more of the picture with it."
)


@dataclass(frozen=True, eq=False)
class LensFit:
    K: NDArray
    dist: NDArray
    """k1 k2 p1 p2 k3."""
    sigma_px: NDArray
    """Of fx, fy, cx, cy."""
    rms_px: float
    view_rms_px: dict[str, float]
    """The views that were used."""
    outliers: list[str]


def fit_lens(views: Mapping[str, Corners], size: tuple[int, int]) -> LensFit:
    """Drop the worst view while it stands out, and refuse a set that leaves the focal length open."""
    kept, outliers = dict(views), []
    if len(kept) < MIN_VIEWS:
        raise InputError(
            f"Only {len(kept)} distinct views of the board; {MIN_VIEWS} are needed. {_TILT_ADVICE}"
        )
    while True:
        rms, K, dist, turns, _, sigma, _, errors = _calibrate(list(kept.values()), size)
        errors = errors.ravel()
        if len(kept) == MIN_VIEWS or errors.max() <= max(
            _OUTLIER_FACTOR * np.median(errors), _NEVER_AN_OUTLIER_PX
        ):
            break
        outliers.append(list(kept)[errors.argmax()])
        del kept[outliers[-1]]
    if not rms <= _MAX_RMS_PER_DIAGONAL * np.hypot(*size):
        raise InputError(
            f"No one lens explains these views (RMS {rms:.1f} px). The board must be flat and as --board says,"
            " the zoom must not change, and the lens must not be a fisheye."
        )
    normals = np.array([cv2.Rodrigues(turn)[0][:, 2] for turn in turns])
    if np.abs(normals @ normals.T).min() > np.cos(np.radians(_MIN_TILT_SPREAD_DEG)):
        raise InputError(
            f"The board faces one way in every view, which cannot fix the focal length. {_TILT_ADVICE}"
        )
    sigma_px = np.maximum(sigma.ravel()[:4], _jackknife_sigma(list(kept.values()), size, K, dist))
    if not sigma_px[0] <= _MAX_FOCAL_SIGMA * K[0, 0]:
        raise InputError(
            f"These views cannot fix the focal length ({K[0, 0]:.0f} +- {sigma_px[0]:.0f} px). {_TILT_ADVICE}"
        )
    return LensFit(K, dist.ravel(), sigma_px, rms, dict(zip(kept, errors.tolist(), strict=True)), outliers)


def _calibrate(
    views: Sequence[Corners], size: tuple[int, int], K: NDArray | None = None, dist: NDArray | None = None
) -> tuple:
    pixels = [view.pixels for view in views]
    reach = np.linalg.norm(2 * np.concatenate(pixels) - size, axis=1).max() / np.hypot(*size)
    flags = (0 if reach > _REACH_FOR_K3 else cv2.CALIB_FIX_K3) | (
        0 if K is None else cv2.CALIB_USE_INTRINSIC_GUESS
    )
    K, dist = (np.eye(3), np.zeros(5)) if K is None else (K.copy(), np.array(dist))
    try:
        return cv2.calibrateCameraExtended(
            [view.on_board_m for view in views], pixels, size, K, dist, flags=flags
        )
    except cv2.error:
        raise InputError(f"These views cannot fix the focal length. {_TILT_ADVICE}") from None


def _jackknife_sigma(views: Sequence[Corners], size: tuple[int, int], K: NDArray, dist: NDArray) -> NDArray:
    """From leaving views out. OpenCV's own figure takes a view's corners as independent, which they are not."""
    groups = min(len(views), 8)
    if groups <= MIN_VIEWS:
        return np.zeros(4)
    subsets = ([view for index, view in enumerate(views) if index % groups != out] for out in range(groups))
    lenses = np.array([_calibrate(subset, size, K, dist)[1] for subset in subsets])
    return lenses[:, [0, 1, 0, 1], [0, 1, 2, 2]].std(0) * np.sqrt(groups - 1)
