"""One picture that shows how a run went: its best, median and worst fits."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.layouts import BONES, point_names
from smplifyx_cam.render.framing import camera_for, window
from smplifyx_cam.render.pictures import Figures

_TILE, _HEADING, _CAPTION, _GAP = 192, 30, 22, 6
_PAPER, _GROUND, _INK = (255, 255, 255), (226, 228, 232), (30, 34, 40)
_SIDE_COLOURS = {"left": (20, 170, 70), "right": (230, 50, 50)}


def contact_sheet(fits: Fits, read_rgb: Callable[[int], NDArray | None], per_row: int = 5) -> NDArray:
    """Each fit is its overlay and keypoints, cropped to the person, beside a side view.

    `read_rgb` takes a row's number and gives its photo (the first view's), or None where there is none.
    """
    fitted = np.flatnonzero(fits.ok)
    ranked = fitted[np.argsort(-fits.quality[fitted], kind="stable")]
    count = min(per_row, -(-len(ranked) // 3))
    best, worst = ranked[:count], ranked[max(count, len(ranked) - count) :]
    between = ranked[count : len(ranked) - len(worst)]
    median = between[max(0, (len(between) - count) // 2) :][:count]
    groups = {
        name: rows for name, rows in (("Best", best), ("Median", median), ("Worst", worst)) if len(rows)
    }

    step_x, step_y = _TILE * 5 // 3 + _GAP, _HEADING + _TILE + _CAPTION
    sheet = Image.new("RGB", (_GAP + step_x * max(count, 1), step_y * max(len(groups), 1)), _PAPER)
    draw, large, small = ImageDraw.Draw(sheet), ImageFont.load_default(17), ImageFont.load_default(13)
    if not groups:
        draw.text((_GAP, 7), "Nobody was fitted.", _INK, large)
    for line, (name, rows) in enumerate(groups.items()):
        draw.text((_GAP, line * step_y + 7), f"{name} of {len(ranked):,} fits", _INK, large)
        for column, row in enumerate(rows.tolist()):
            left, top = _GAP + column * step_x, line * step_y + _HEADING
            sheet.paste(Image.fromarray(_tile(fits[row].first_view(), read_rgb(row))), (left, top))
            caption = f"quality {fits.quality[row]:.2f}, person {fits.person_id[row]}, row {row}"
            draw.text((left, top + _TILE + 3), caption, _INK, small)
    return np.array(sheet)


def _tile(fit: Fits, rgb: NDArray | None) -> NDArray:
    x, y, width, height = np.nan_to_num(fit.bbox[0]).tolist()
    side = max(1.35 * width, 1.35 * height, 16)
    box = ((2 * x + width - side) / 2, (2 * y + height - side) / 2, side, side)
    camera, figures = window(fit.camera[0], box, (_TILE, _TILE)), Figures.of(fit)
    if rgb is None:
        crop = np.full((_TILE, _TILE, 3), _GROUND, np.uint8)
    else:
        crop = _crop(rgb, camera_for(fit.camera[0], rgb), camera)
    figures.paint(crop, camera)
    keypoints = fit.keypoints2d[0].astype(float)
    keypoints[:, :2] = (keypoints[:, :2] + 0.5 - box[:2]) * _TILE / side - 0.5
    _draw_keypoints(crop, keypoints, point_names(str(fit.layout)))
    return np.concatenate([crop, figures.side_view((_TILE * 2 // 3, _TILE))], 1)


def _crop(rgb: NDArray, whole: Camera, part: Camera) -> NDArray:
    while whole.K[0, 0] > 2 * part.K[0, 0] and min(rgb.shape[:2]) > 1:
        rgb = cv2.resize(rgb, (rgb.shape[1] // 2, rgb.shape[0] // 2))
        whole = window(whole, (0, 0, *whole.image_size), rgb.shape[1::-1])
    return cv2.warpAffine(rgb, (part.K @ np.linalg.inv(whole.K))[:2], (_TILE, _TILE), borderValue=_GROUND)


def _draw_keypoints(rgb: NDArray, keypoints: NDArray, names: tuple[str, ...]) -> None:
    shift = 4  # OpenCV takes fixed-point coordinates
    seen = {
        name: (round(x * 2**shift), round(y * 2**shift))
        for name, (x, y, confidence) in zip(names, keypoints.tolist(), strict=True)
        if confidence > 0 and abs(x) + abs(y) < 1e6
    }
    for a, b in BONES:
        if a in seen and b in seen:
            cv2.line(rgb, seen[a], seen[b], _PAPER, 1, cv2.LINE_AA, shift)
    radius = (2 if len(names) < 40 else 1) << shift
    for name, point in seen.items():
        cv2.circle(rgb, point, radius, _SIDE_COLOURS.get(name.split("_")[0], _INK), -1, cv2.LINE_AA, shift)
