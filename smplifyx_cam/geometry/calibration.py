"""A calibrated lens, and how it carries over to a resized or turned image."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry.camera import Camera

# Without a stated size, the principal point is the only sign of which images a calibration is for.
_MAX_CENTRE_OFFSET = 0.075
# A quarter turn of unknown direction loses the principal point; this much may be given up.
_MAX_LOST_OFFSET_DEG = 2.0


@dataclass(frozen=True, eq=False)
class Calibration:
    name: str
    K: NDArray
    dist: NDArray
    """(8,), as in `Camera`."""
    dist_model: str = "opencv"
    size: tuple[int, int] | None = None
    """Width and height of the images that K is for."""
    R: NDArray | None = None
    t: NDArray | None = None
    """`x_cam = R X + t`, in the file's own world and unit."""
    turns: int | None = None
    """Clockwise quarter turns from the stored pixels to the calibrated images, where that is recorded."""

    def fitted_to(self, width: int, height: int, turns: int = 0) -> Camera:
        """This lens on a level camera, for an upright image of the given size.

        `turns` is the number of clockwise quarter turns that made the stored image upright, by its EXIF
        orientation or rotation tag. It settles which way a calibration of the other orientation turns.
        """
        lens = self._for_size(width, height, turns)
        return Camera.from_opencv(width, height, lens.K, dist=lens.dist, dist_model=lens.dist_model)

    def _for_size(self, width: int, height: int, turns: int) -> Calibration:
        if self.size is None:
            offset = (self.K[:2, 2] + 0.5) / (width, height) - 0.5
            if np.abs(offset).max() > _MAX_CENTRE_OFFSET:
                raise InputError(
                    f"The calibration {self.name!r} states no image size, and its principal point"
                    f" ({self.K[0, 2]:.0f}, {self.K[1, 2]:.0f}) is far from the centre of a {width}x{height}"
                    " image. Add its width and height to the file."
                )
            return self
        # A turn of zero may only mean that the tag was lost, so it proves nothing against a shape.
        tagged = turns % 2 * turns if self.turns is None else turns - self.turns
        if self.size[0] == self.size[1] and self.turns is None:
            tagged = 0
        for candidate in (self._turned(tagged), self):
            if resized := candidate._resized(width, height):
                return resized
        if resized := self._turned(1)._resized(width, height):
            return resized._centred()
        raise InputError(
            f"The calibration {self.name!r} is for {self.size[0]}x{self.size[1]} images, which cannot be"
            f" scaled or turned to {width}x{height}. Calibrate in the mode that took this picture."
        )

    def _turned(self, turns: int) -> Calibration:
        if turns % 4 == 0:
            return self
        assert self.size is not None
        width, height = self.size
        (fx, _, cx), (_, fy, cy) = self.K[:2]
        K = np.array([[fy, 0, height - 1 - cy], [0, fx, cx], [0, 0, 1]])
        dist = self.dist.copy()
        if self.dist_model == "opencv":
            dist[2:4] = self.dist[3], -self.dist[2]
        return replace(self, K=K, dist=dist, size=(height, width))._turned(turns - 1)

    def _resized(self, width: int, height: int) -> Calibration | None:
        assert self.size is not None
        old, new = np.array(self.size), np.array([width, height])
        larger, smaller = np.maximum(old, new), np.minimum(old, new)
        # Video codecs pad 1080 to 1088 at the far edge, which moves no pixel.
        if (old == new).any() and ((larger == smaller) | (larger == -(-smaller // 16) * 16)).all():
            return replace(self, size=(width, height))
        scale = new / old
        if abs(np.log(scale[0] / scale[1])) > (1 / smaller).sum():  # more than rounding to whole pixels
            return None
        K = self.K.copy()
        K[:2] *= scale[:, None]
        K[:2, 2] += (scale - 1) / 2
        return replace(self, K=K, size=(width, height))

    def _centred(self) -> Calibration:
        """The mean of this lens and its half turn."""
        other = self._turned(2)
        offset_px = np.linalg.norm(self.K[:2, 2] - other.K[:2, 2]) / 2
        if np.degrees(offset_px / self.K[0, 0]) > _MAX_LOST_OFFSET_DEG:
            raise InputError(
                f"The calibration {self.name!r} is a quarter turn from this picture, no tag says which way,"
                f" and its principal point is {offset_px:.0f} px off centre. Calibrate with the camera held"
                " as it was for the picture."
            )
        return replace(self, K=(self.K + other.K) / 2, dist=(self.dist + other.dist) / 2)
