"""A data set in SPEC-MTP's layout: the frames without their lens's distortion, and one file of labels."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.labels.training_sets import spec_labels, without_distortion

FOLDER, IMAGES, LABELS = "spec-mtp", "images", "annotations/test.npz"


def undistorted(rgb: NDArray, lens: Camera | None) -> NDArray:
    """As a pinhole with the same K would see it."""
    if lens is None or not (lens.dist.any() or lens.dist_model == "fisheye"):
        return rgb
    maps = _maps(tuple(lens.K.flat), tuple(lens.dist), lens.dist_model == "fisheye", rgb.shape[1::-1])
    return cv2.remap(rgb, maps[0], maps[1], cv2.INTER_LINEAR)


@lru_cache(maxsize=1)
def _maps(values: tuple, dist: tuple, fisheye: bool, size: tuple) -> tuple[NDArray, NDArray]:
    K = np.reshape(values, (3, 3))
    if fisheye:
        return cv2.fisheye.initUndistortRectifyMap(K, np.array(dist[:4]), np.eye(3), K, size, cv2.CV_16SC2)
    return cv2.initUndistortRectifyMap(K, np.array(dist), np.eye(3), K, size, cv2.CV_16SC2)


def labels_of(fits: Fits, images: list[str], estimates: Camera) -> dict[str, NDArray]:
    """For fitted rows, whose frames are `images` under IMAGES.

    SPEC tests a method on the `camcalib_` cameras, so those are each frame's own estimate and not the truth.
    """
    straight = without_distortion(fits).with_arrays(
        input_root=str(Path(FOLDER, IMAGES)), image=np.array(images)
    )
    pitch, roll, vfov = np.radians([estimates.pitch_deg, estimates.roll_deg, estimates.vfov_deg])
    guessed = {"pitch": pitch, "roll": roll, "vfov": vfov, "f_pix": estimates.K[:, 1, 1]}
    body = {key: fits[key] for key in ("body_model", "body_gender", "body_sha256", "scale_source")}
    return spec_labels(straight) | {f"camcalib_{key}": value for key, value in guessed.items()} | body
