"""Hands from Google's hand model, in crops that the body's landmarks point to."""

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect import downloads
from smplifyx_cam.detect.blazepose import NAMES, Landmarks
from smplifyx_cam.detect.crops import Region
from smplifyx_cam.detect.lite_model import LiteModel

MIN_HAND_PX = 32
_HAND_PER_REGION = 1 / 12
"""A flat hand's usual length as a share of the body's crop, which unlike the hand is never foreshortened."""
_MIN_PRESENCE, _MIN_BODY_PEAK = 0.8, 0.3


class Hands:
    def __init__(self, threads: int = 1) -> None:
        self._recrop = LiteModel(downloads.landmark_model(downloads.HAND_RECROP), ("output_crop",), threads)
        self._hand = LiteModel(downloads.landmark_model(downloads.HAND), ("Identity", "Identity_1"), threads)

    def find(self, rgb: NDArray[np.uint8], body: Landmarks) -> list[NDArray | None]:
        """Left and right, each (21, 3), or None if it is small or hidden."""
        if body.region.side * _HAND_PER_REGION < MIN_HAND_PX:
            return [None, None]
        hands = [self._find_hand(rgb, body, side) for side in ("left", "right")]
        left, right = hands
        # When one hand hides the other, both crops find the same one. It belongs to the nearer wrist.
        if left is not None and right is not None:
            apart = np.linalg.norm(left[:, :2] - right[:, :2], axis=-1).mean()
            if apart < 0.25 * np.ptp(left[:, :2], axis=0).max():
                wrists = body.points[[NAMES.index("left_wrist"), NAMES.index("right_wrist")]]
                hands[np.linalg.norm(wrists - left[0, :2], axis=-1).argmax()] = None
        return hands

    def _find_hand(self, rgb: NDArray[np.uint8], body: Landmarks, side: str) -> NDArray | None:
        slots = [NAMES.index(f"{side}_{name}") for name in ("wrist", "index1", "pinky1")]
        if body.peaks[slots[0]] < _MIN_BODY_PEAK:
            return None
        wrist, index, pinky = body.points[slots]
        length = body.region.side * _HAND_PER_REGION
        knuckles = (2 * index + pinky) / 3
        along = knuckles - wrist
        region = Region.upright_along(
            knuckles + 0.2 * along, max(5.4 * np.hypot(*along), 1.5 * length), along
        )
        (ends,) = self._recrop.in_region(rgb, region)
        top, base = region.to_image(ends.reshape(2, 2), self._recrop.size)
        region = Region.upright_along(top + 0.2 * (top - base), 2 * np.hypot(*(top - base)), top - base)
        points, presence = self._hand.in_region(rgb, region)
        points = region.to_image(points.reshape(-1, 3)[:, :2], self._hand.size)
        if presence.item() < _MIN_PRESENCE or np.hypot(*(points[0] - wrist)) > 0.75 * length:
            return None
        return np.insert(points, 2, presence.item(), axis=1)
