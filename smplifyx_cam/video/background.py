"""How the background moves through a shot, which tells a still camera from a moving one, and how that turns."""

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.metrics import best_rotation

_CORNERS, _LEAST_CORNERS, _LEAST_CORNER_STRENGTH = 80, 10, 3e-4
_BOX_MARGIN = 0.15
# In shares of the picture's diagonal: a camera that strays less than the first is still, and one that strays
# more than the second is measured from a new frame. Until then nothing adds up, so a still camera cannot drift.
_STILL, _NEW_ANCHOR = 0.006, 0.02
_HIDDEN_S = 0.7
"""Somebody may pass in front of the lens. A background that stays lost for longer has moved."""


class Background:
    """Give it each frame of a shot in turn."""

    def __init__(self) -> None:
        self.moves = False
        self.strayed = 0.0
        """The length of the background's path, in shares of the diagonal."""
        self._matches: list[tuple[int, NDArray] | None] = []
        """For each frame, its anchor and corners (2, n, 2) there and here, in shares of the picture's sides."""
        self._anchor: NDArray = np.zeros((0, 0), np.uint8)
        self._anchor_frame, self._seen_s = 0, 0.0
        self._corners = self._expected = np.zeros((0, 2), np.float32)

    def add(self, small: NDArray, boxes: NDArray, time_s: float) -> None:
        """`boxes` are the people's, in the pixels of this small copy."""
        grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
        free, size = _outside(boxes, grey.shape), np.array(grey.shape[::-1], np.float32)
        renew = len(self._corners) < _LEAST_CORNERS
        pairs = None if renew else self._find(grey, free)
        self._matches.append(None if pairs is None else (self._anchor_frame, (pairs + 0.5) / size))
        if pairs is not None:
            shift = np.linalg.norm(self._expected - self._corners, axis=1).mean() / np.hypot(*size)
            self.moves, self._seen_s = self.moves or bool(shift > _STILL), time_s
            if renew := shift > _NEW_ANCHOR:
                self.strayed += shift
        elif not renew and (self.moves or time_s - self._seen_s > _HIDDEN_S):
            self.moves = renew = True
            self.strayed += _NEW_ANCHOR
        if renew:
            self._anchor, self._anchor_frame, self._seen_s = grey, len(self._matches) - 1, time_s
            self._corners = self._expected = _corners(grey, free)

    def turns(self, lens: Camera) -> NDArray:
        """(frames, 3, 3): from the first frame's camera axes to each frame's. It drifts, the more with parallax."""
        turns = np.tile(np.eye(3), (len(self._matches), 1, 1))
        for frame, match in enumerate(self._matches):
            if match is None:
                turns[frame] = turns[max(frame - 1, 0)]
                continue
            rays = np.nan_to_num(lens.rays(match[1] * lens.image_size - 0.5))
            turns[frame] = (
                best_rotation(*rays / np.linalg.norm(rays, axis=-1, keepdims=True).clip(1)) @ turns[match[0]]
            )
        return turns

    def _find(self, grey: NDArray, free: NDArray) -> NDArray | None:
        """The anchor's corners that move as one (2, n, 2), there and here."""
        expected = self._expected.copy()
        # Optical flow takes brightness to be constant, and a phone's exposure is not.
        alike = cv2.convertScaleAbs(grey, alpha=(self._anchor.mean() + 1) / (grey.mean() + 1))
        found, tracked, _ = cv2.calcOpticalFlowPyrLK(
            self._anchor, alike, self._corners, expected, winSize=(13, 13), flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        column, row = np.nan_to_num(found).clip(0, np.array(grey.shape[::-1]) - 1).astype(int).T
        kept = (tracked[:, 0] > 0) & (free[row, column] > 0)
        if kept.sum() < _LEAST_CORNERS / 2:
            return None
        matrix, agree = cv2.estimateAffinePartial2D(
            self._corners[kept], found[kept], ransacReprojThreshold=1.0
        )
        if matrix is None or agree.sum() < max(_LEAST_CORNERS / 2, kept.sum() / 4):
            return None
        self._expected = (self._corners @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)
        return np.stack([self._corners, found])[:, kept][:, agree[:, 0] > 0]


def _outside(boxes: NDArray, shape: tuple[int, ...]) -> NDArray:
    mask = np.ones(shape, np.uint8)
    for box in boxes:
        margin = _BOX_MARGIN * box[2:].max()
        left, top, right, bottom = np.r_[box[:2] - margin, box[:2] + box[2:] + margin].clip(0).astype(int)
        mask[top:bottom, left:right] = 0
    return mask


def _corners(grey: NDArray, mask: NDArray) -> NDArray:
    """None on a plain backdrop, whose noise would seem to move."""
    strongest = (cv2.cornerMinEigenVal(grey, 3) * mask).max()
    if strongest <= _LEAST_CORNER_STRENGTH:
        return np.zeros((0, 2), np.float32)
    quality = max(0.005, _LEAST_CORNER_STRENGTH / strongest)
    found = cv2.goodFeaturesToTrack(grey, _CORNERS, quality, max(grey.shape) / 25, mask=mask)
    return np.zeros((0, 2), np.float32) if found is None else found[:, 0].astype(np.float32)
