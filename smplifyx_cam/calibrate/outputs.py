"""What `calibrate` writes: the calibration, a picture of its coverage, and boards to print."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from smplifyx_cam.calibrate.boards import Board, Corners
from smplifyx_cam.calibrate.solve import LensFit
from smplifyx_cam.calibrate.views import Views
from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write

_COVERAGE_SIDE_PX = 960
_PRINT_SQUARE_PX = 300
_BLUE, _RED = np.array([30, 90, 200]), (220, 40, 40)


def write_calibration(path: Path, lens: LensFit, views: Views) -> None:
    with atomic_write(path) as file:
        np.savez(
            file,
            K=lens.K,
            dist=lens.dist,
            width=views.size[0],
            height=views.size[1],
            rms=lens.rms_px,
            sigma_px=lens.sigma_px,
            turns=views.turns,
            views=list(lens.view_rms_px),
            view_rms=list(lens.view_rms_px.values()),
        )


def draw_coverage(lens: LensFit, views: Views) -> tuple[NDArray[np.uint8], float]:
    """Where the board was, darker with each view and outliers in red; and the share of the image it reached."""
    scale = _COVERAGE_SIDE_PX / max(views.size)
    used = [views.corners[name] for name in lens.view_rms_px]
    depth = np.zeros([max(1, round(side * scale)) for side in views.size[::-1]])
    for outline in _outlines(used, scale):
        depth += cv2.fillConvexPoly(np.zeros(depth.shape, np.uint8), outline, (1,))
    picture = (255 + 0.6 * (1 - 0.7 ** depth[..., None]) * (_BLUE - 255)).astype(np.uint8)
    for x, y in np.rint(np.concatenate([view.pixels for view in used]) * scale).astype(int).tolist():
        cv2.circle(picture, (x, y), 2, _BLUE.tolist(), -1, cv2.LINE_AA)
    outliers = _outlines([views.corners[name] for name in lens.outliers], scale)
    cv2.polylines(picture, outliers, True, _RED, 2, cv2.LINE_AA)
    return picture, float((depth > 0).mean())


def write_board(path: Path, board: Board) -> tuple[float, float]:
    """A PDF or PNG that is true to size at 100%. Gives its width and height in millimetres."""
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("pdf", "png"):
        raise InputError(f"{path}: a board is written as .pdf or .png.")
    page = np.pad(board.draw(_PRINT_SQUARE_PX), _PRINT_SQUARE_PX // 2, constant_values=255)
    px_per_mm = _PRINT_SQUARE_PX / (1000 * board.square_m)
    with atomic_write(path) as file:
        Image.fromarray(page > 127).save(file, kind, dpi=(25.4 * px_per_mm,) * 2)
    return page.shape[1] / px_per_mm, page.shape[0] / px_per_mm


def _outlines(views: Sequence[Corners], scale: float) -> list[NDArray]:
    return [cv2.convexHull(np.rint(view.pixels * scale).astype(np.int32)) for view in views]
