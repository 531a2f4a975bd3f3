"""Cutting a network's input out of a picture, and mapping its answers back."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

_MOST_STEP = 1.5
"""Bilinear sampling begins to alias when one pixel of a crop spans more pixels than this."""


@dataclass(frozen=True)
class Region:
    """A part of the picture, `side` pixels wide, turned clockwise by `angle` radians."""

    centre: NDArray
    side: float
    angle: float = 0.0

    @classmethod
    def upright_along(cls, centre: NDArray, side: float, up: NDArray) -> Self:
        return cls(centre, float(side), math.atan2(up[0], -up[1]))

    def to_image(self, crop_pixels: NDArray, width: int, height: int | None = None) -> NDArray:
        """(..., 2) pixels of this region's crop, which is square by default, to pixels of the picture."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        offsets = (crop_pixels - np.array([width, height or width]) / 2) * (self.side / width)
        return self.centre + offsets @ np.array([[cos, sin], [-sin, cos]])


class Patch:
    """The part of a picture between two corners, shrunk once so that its crops do not alias."""

    def __init__(self, rgb: NDArray[np.uint8], low: NDArray, high: NDArray, finest_step: float) -> None:
        """`finest_step` is the least number of the picture's pixels that one pixel of a crop will span."""
        size = np.array(rgb.shape[1::-1])
        self._low = np.floor(low).clip(0, size - 1).astype(int)
        high = np.ceil(high).clip(self._low + 1, size).astype(int)
        self._pixels = rgb[self._low[1] : high[1], self._low[0] : high[0]]
        if finest_step > _MOST_STEP:
            self._pixels = resized(self._pixels, np.ceil((high - self._low) * _MOST_STEP / finest_step))
        self._scale = np.array(self._pixels.shape[1::-1]) / (high - self._low)

    @classmethod
    def around(cls, rgb: NDArray[np.uint8], region: Region, width: int, height: int | None = None) -> Self:
        """Just enough for one crop."""
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * (width, height or width)
        corners = region.to_image(corners, width, height)
        return cls(rgb, corners.min(0) - 1, corners.max(0) + 2, region.side / width)

    def crop(
        self, region: Region, width: int, height: int | None = None, border: int = cv2.BORDER_CONSTANT
    ) -> NDArray[np.uint8]:
        corners = region.to_image(np.array([[0, 0], [1, 0], [0, 1]]), width, height)
        origin, right, down = (corners - self._low + 0.5) * self._scale - 0.5
        affine = np.stack([right - origin, down - origin, origin], 1)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(self._pixels, affine, (width, height or width), flags=flags, borderMode=border)
        return np.asarray(crop, np.uint8)


def resized(rgb: NDArray[np.uint8], size: NDArray) -> NDArray[np.uint8]:
    """To (width, height), without aliasing."""
    width, height = map(int, size)
    method = cv2.INTER_AREA if width < rgb.shape[1] and height < rgb.shape[0] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(rgb, (width, height), interpolation=method), np.uint8)
