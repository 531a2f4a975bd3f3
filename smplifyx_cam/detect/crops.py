"""Cutting a network's input out of a picture, and mapping its answers back."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Region:
    """A square of the picture, turned clockwise by `angle` radians."""

    centre: NDArray
    side: float
    angle: float = 0.0

    @classmethod
    def upright_along(cls, centre: NDArray, side: float, up: NDArray) -> Self:
        return cls(centre, float(side), math.atan2(up[0], -up[1]))

    def to_image(self, crop_pixels: NDArray, size: int) -> NDArray:
        """(..., 2) pixels of this region's crop, `size` wide, to pixels of the picture."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.centre + (crop_pixels - size / 2) @ np.array([[cos, sin], [-sin, cos]]) * (
            self.side / size
        )


class Patch:
    """The part of a picture between two corners, shrunk once so that its crops do not alias."""

    def __init__(self, rgb: NDArray[np.uint8], low: NDArray, high: NDArray, finest_step: float) -> None:
        """`finest_step` is the least number of picture pixels that one pixel of a crop will span."""
        size = np.array(rgb.shape[1::-1])
        self._low = np.floor(low).clip(0, size - 1).astype(int)
        high = np.ceil(high).clip(self._low + 1, size).astype(int)
        self._pixels = rgb[self._low[1] : high[1], self._low[0] : high[0]]
        if finest_step > 1.5:
            self._pixels = resized(self._pixels, np.ceil((high - self._low) / finest_step * 1.5))
        self._scale = np.array(self._pixels.shape[1::-1]) / (high - self._low)

    def crop(
        self, region: Region, size: int, height: int | None = None, border: int = cv2.BORDER_CONSTANT
    ) -> NDArray[np.uint8]:
        """(height, size, 3), by default square. A `height` keeps the region's centre and its width."""
        height = height or size
        corners = region.to_image(np.array([[0, 0], [1, 0], [0, 1]]) + [0, (size - height) / 2], size)  # noqa: RUF005
        origin, right, down = (corners - self._low + 0.5) * self._scale - 0.5
        affine = np.stack([right - origin, down - origin, origin], 1)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(
            cv2.warpAffine(self._pixels, affine, (size, height), flags=flags, borderMode=border), np.uint8
        )


def resized(rgb: NDArray[np.uint8], size: NDArray) -> NDArray[np.uint8]:
    """To (width, height), without aliasing."""
    width, height = map(int, size)
    # Averaging whole blocks is many times quicker than a general ratio, and does most of a large reduction.
    pixels: NDArray = rgb
    while (
        pixels.shape[1] >= 4 * width
        and pixels.shape[0] >= 4 * height
        and not (pixels.shape[0] | pixels.shape[1]) & 1
    ):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    method = cv2.INTER_AREA if width < pixels.shape[1] and height < pixels.shape[0] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method), np.uint8)
