"""Photo-like crops of level panoramas, with cameras drawn as for Pano360."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.geometry.pitch_then_roll import from_pitch_then_roll
from smplifyx_cam.io.images import photo_size, read_photo
from smplifyx_cam.networks.camcalib import HIGHEST, LOWEST
from smplifyx_cam.render.panorama import view_of_panorama

_ASPECTS = {4 / 3: 0.66, 3 / 2: 0.20, 1: 0.09, 16 / 9: 0.04, 5 / 4: 0.01}
_PORTRAIT_SHARE = 0.2


def draw_angles(rng: np.random.Generator, portrait: bool) -> NDArray:
    """vfov, pitch and roll in radians, within the range of CamCalib's bins."""
    while True:
        focal_35mm = 14 + 17 * rng.lognormal(0, 0.8)
        horizon = rng.normal(0.523, 0.3)  # in image heights from the top
        roll = rng.standard_cauchy() * (0.1 if rng.random() < 0.67 else 0.001)
        vfov = 2 * np.arctan((18 if portrait else 12) / focal_35mm)
        angles = np.array([vfov, -np.arctan(24 * (horizon - 0.5) / focal_35mm), roll])
        usual = focal_35mm < 100 and -1 < horizon < 0.95 and abs(roll) < np.radians(30)
        if usual and (angles > LOWEST).all() and (angles < HIGHEST).all():
            return angles


class PanoramaCrops:
    def __init__(self, paths: Sequence[Path], short_side: int) -> None:
        for path in paths:
            width, height = photo_size(path)
            if abs(width - 2 * height) > 2:
                raise InputError(f"{path} is {width}x{height}, not an equirectangular panorama (2:1).")
        self.paths, self.short_side = paths, short_side

    def draw(self, rng: np.random.Generator, count: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Crops of one size, (count, height, width, 3), and their angles (count, 3)."""
        long_side = round(self.short_side * rng.choice(list(_ASPECTS), p=list(_ASPECTS.values())))
        portrait = rng.random() < _PORTRAIT_SHARE
        size = (self.short_side, long_side) if portrait else (long_side, self.short_side)
        angles = np.array([draw_angles(rng, portrait) for _ in range(count)], np.float32)
        return np.stack([self._crop(rng, size, *row) for row in angles]), angles

    def _crop(
        self, rng: np.random.Generator, size: tuple[int, int], vfov: float, pitch: float, roll: float
    ) -> NDArray:
        camera = Camera.from_angles(*size, *np.degrees(np.append(vfov, from_pitch_then_roll(pitch, roll))))
        levels = _pyramid(self.paths[int(rng.integers(len(self.paths)))])
        # The coarsest level that still has a pixel for each of the crop's, lest it alias.
        sharp = [level for level in levels if level.shape[1] >= 2 * np.pi * camera.K[1, 1]] or levels[:1]
        if rng.random() < 0.5:
            return view_of_panorama(sharp[-1], camera, rng.uniform(0, 2 * np.pi))
        twin = camera.with_angles(camera.pitch_deg, -camera.roll_deg)  # of the mirrored scene
        return view_of_panorama(sharp[-1], twin, rng.uniform(0, 2 * np.pi))[:, ::-1]


@lru_cache(maxsize=64)
def _pyramid(path: Path) -> list[NDArray]:
    levels: list[NDArray] = [read_photo(path).rgb]
    while levels[-1].shape[0] > 128:
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return levels
