"""A regressor's square crops, and the camera as it is seen from each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect.crops import Patch, Region
from smplifyx_cam.geometry.camera import Camera, angles_from_up, rotation_from_angles
from smplifyx_cam.geometry.spec_frame import BOX_UNIT_PX, Y_FLIP, boxes_to_crops

Crops = Sequence[NDArray | None]
"""(side, side, 3) bytes for each person whose picture was read."""


def crop_squares(boxes: NDArray) -> tuple[NDArray, NDArray]:
    """Centres (N, 2) and sides (N,) in pixels, from x, y, width, height."""
    centre, scale = boxes_to_crops(np.nan_to_num(boxes.astype(float), posinf=0, neginf=0))
    return centre, (BOX_UNIT_PX * scale).clip(min=1)


def cut_crops(rgb: NDArray[np.uint8], boxes: NDArray, crop_px: int) -> NDArray[np.uint8]:
    """(N, crop_px, crop_px, 3), black outside the picture."""
    crops = np.empty((len(boxes), crop_px, crop_px, 3), np.uint8)
    for crop, region in zip(crops, map(Region, *crop_squares(boxes)), strict=True):
        crop[:] = Patch.around(rgb, region, crop_px).crop(region, crop_px)
    return crops


def in_crop(pixels: NDArray, centre_px: NDArray, side_px: NDArray) -> NDArray:
    """(N, K, 2) to units in which each crop spans -1 to 1."""
    return (pixels - centre_px[:, None]) * (2 / side_px[:, None, None])


@dataclass(frozen=True)
class CropCameras:
    """A row per crop."""

    up: NDArray
    """(N, 3): the world's up direction in the camera's axes."""
    vfov: NDArray
    """In radians, of the whole picture."""
    focal_px: NDArray
    ray: NDArray
    """(N, 2): x / z and y / z of the ray through the crop's centre."""
    side_px: NDArray

    @classmethod
    def of(cls, camera: Camera, centre_px: NDArray, side_px: NDArray) -> CropCameras:
        ray = camera.rays(centre_px[:, None])[:, 0, :2]
        return cls(camera.R[:, :, 1], np.radians(camera.vfov_deg), camera.K[:, 1, 1], ray, side_px)

    @property
    def R(self) -> NDArray:
        """(N, 3, 3): SPEC's Rx(pitch) Rz(roll). Its world turns with the camera's heading."""
        return rotation_from_angles(*angles_from_up(self.up)) @ Y_FLIP

    @property
    def features(self) -> NDArray:
        """(N, 7), for SPEC's head."""
        return np.concatenate([self.R[:, :, :2].reshape(-1, 6), self.vfov[:, None]], 1).astype(np.float32)

    def translation(self, scale: NDArray, shift: NDArray) -> NDArray:
        """(N, 3) in the camera's axes, for a body that lands at `scale (X + shift)` in the crop: SPEC's Eq. 7."""
        depth = (2 * self.focal_px / (scale * self.side_px))[:, None]
        return np.concatenate([shift + self.ray * depth, depth], 1)
