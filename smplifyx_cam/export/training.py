"""The label files that other projects train on, with the pictures that their readers could not use as they are."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.export.backgrounds import pinhole_pictures
from smplifyx_cam.export.clips import placed_views
from smplifyx_cam.export.options import Format, Options
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.io.paths import path_inside
from smplifyx_cam.io.source_pictures import is_photo
from smplifyx_cam.labels.coco_copy import write_coco
from smplifyx_cam.labels.training_sets import MIN_QUALITY, require_neutral, without_distortion, write_npz
from smplifyx_cam.run.chunks import joined
from smplifyx_cam.run.folder import picture_stem

_IMAGES, _ROWS_AT_ONCE = "images", 2048


def npz_format(reader: str, family: str, labels: Callable[[Fits], dict[str, NDArray]], world: bool) -> Format:
    def write(fits: Fits, folder: Path, options: Options) -> None:
        fits = placed_views(fits)
        fits = fits[(fits.keypoints2d[..., 2] > 0).any(1)]  # one of several views may miss the person
        if fits.dist.any() or (fits.dist_model == "fisheye").any() or not all(map(is_photo, {*fits.image})):
            fits = _with_own_pictures(fits, folder)
        parts = [labels(fits[first : first + _ROWS_AT_ONCE]) for first in range(0, len(fits), _ROWS_AT_ONCE)]
        write_npz(folder / f"{reader.lower()}.npz", dict(joined(parts).arrays))

    return Format(
        write,
        f"Training labels for {reader}",
        MIN_QUALITY,
        partial(require_neutral, family, reader),
        needs_gravity=world,
        needs_keypoints=True,
    )


COCO = Format(
    lambda fits, folder, options: write_coco(folder, fits),
    "The COCO file, with a body and a camera on each annotation",
    MIN_QUALITY,
    needs_gravity=True,
)


def _with_own_pictures(fits: Fits, folder: Path) -> Fits:
    """These readers take a file a row and know no distortion."""
    keys = list(zip(fits.image.tolist(), fits.frame.tolist(), strict=True))
    camera, names = fits.camera, {}
    for key, rgb in pinhole_pictures(
        str(fits.input_root), {key: camera[row] for row, key in enumerate(keys)}
    ):
        names[key] = f"{picture_stem(*key)}.jpg"
        write_picture(path_inside(folder / _IMAGES, names[key]), rgb)
    if missing := next((key for key in keys if key not in names), None):
        raise InputError(
            f"These labels need an undistorted picture file for each row, and {picture_stem(*missing)!r} cannot be read"
            f" from {str(fits.input_root)!r}."
        )
    return without_distortion(fits).with_arrays(
        input_root=_IMAGES, image=np.array([names[key] for key in keys])
    )
