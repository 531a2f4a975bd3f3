"""How the background moves through a shot, which tells a still camera from a moving one, and how that turns."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.geometry.camera import Camera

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
        self._steps: list[NDArray] = []
        self._anchor: NDArray | None = None
        self._corners, self._since_anchor, self._seen_s = np.zeros((0, 2), np.float32), np.eye(3), 0.0

    def add(self, small: NDArray, boxes: NDArray, time_s: float) -> None:
        """`boxes` are the people's, in the pixels of this small copy."""
        grey, step = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), np.eye(3)
        diagonal = np.hypot(*grey.shape)
        renew = len(self._corners) < _LEAST_CORNERS
        found = None if renew else self._find(grey, _outside(boxes, grey.shape))
        if found is not None:
            step = found @ np.linalg.inv(self._since_anchor)
            self._since_anchor, self._seen_s = found, time_s
            shift = np.linalg.norm(_moved(self._corners, found) - self._corners, axis=1).mean() / diagonal
            self.moves |= bool(shift > _STILL)
            if renew := shift > _NEW_ANCHOR:
                self.strayed += shift
        elif not renew and (self.moves or time_s - self._seen_s > _HIDDEN_S):
            self.moves = renew = True
            self.strayed += _NEW_ANCHOR
        centre = (np.array(grey.shape[::-1]) - 1) / 2
        shift_x, shift_y = (_moved(centre, step) - centre) / diagonal
        self._steps.append(np.array([shift_x, shift_y, np.arctan2(step[1, 0], step[0, 0])]))
        if renew:
            self._anchor, self._since_anchor, self._seen_s = grey, np.eye(3), time_s
            self._corners = _corners(grey, _outside(boxes, grey.shape))

    def turns(self, lens: Camera) -> NDArray:
        """(frames, 3, 3): from the first frame's camera axes to each frame's. It drifts, the more with parallax."""
        shift_x, shift_y, twist = np.array(self._steps).T
        per_diagonal = np.hypot(*lens.image_size) / lens.K[1, 1]
        steps = Rotation.from_rotvec(np.stack([-shift_y * per_diagonal, shift_x * per_diagonal, twist], 1))
        turns = steps.as_matrix()
        for frame in range(1, len(turns)):
            turns[frame] = turns[frame] @ turns[frame - 1]
        return turns

    def _find(self, grey: NDArray, free: NDArray) -> NDArray | None:
        """The similarity (3, 3) from the anchor's pixels to these."""
        assert self._anchor is not None
        expected = _moved(self._corners, self._since_anchor).astype(np.float32)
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
        return np.vstack([matrix, (0, 0, 1)])


def _moved(points: NDArray, similarity: NDArray) -> NDArray:
    return points @ similarity[:2, :2].T + similarity[:2, 2]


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
