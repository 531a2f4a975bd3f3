"""The people of one picture, as a detector or a keypoint file gives them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.layouts import point_names


@dataclass(frozen=True)
class People:
    keypoints: NDArray[np.float32]
    """(people, points, 3): x and y in pixels of the upright picture, and confidence from 0 (unseen) to 1."""
    layout: str
    boxes: NDArray[np.float32]
    """(people, 4): x, y, width, height."""
    ids: NDArray[np.int64]
    """(people,): index in the picture, or COCO annotation id."""

    @classmethod
    def of(
        cls, keypoints: NDArray, layout: str, boxes: NDArray | None = None, ids: NDArray | None = None
    ) -> Self:
        """Ids default to the index, and boxes that are missing or NaN to the bounds of the seen points."""
        keypoints = np.asarray(keypoints, np.float32).reshape(-1, len(point_names(layout)), 3)
        bounds = boxes_around(keypoints)
        if boxes is not None:
            boxes = np.asarray(boxes, np.float32).reshape(-1, 4)
            bounds = np.where(np.isfinite(boxes).all(-1, keepdims=True), boxes, bounds)
        return cls(
            keypoints, layout, bounds, np.asarray(range(len(keypoints)) if ids is None else ids, np.int64)
        )

    def __len__(self) -> int:
        return len(self.keypoints)


def boxes_around(keypoints: NDArray[np.float32]) -> NDArray[np.float32]:
    """(..., points, 3) to (..., 4) x, y, width, height. Zeros for a person with no seen point."""
    seen = keypoints[..., 2:] > 0
    low = keypoints[..., :2].min(-2, where=seen, initial=np.inf)
    high = keypoints[..., :2].max(-2, where=seen, initial=-np.inf)
    return np.where(seen.any(-2), np.concatenate([low, high - low], -1), np.float32(0))


def largest_first(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return boxes[np.argsort(-boxes[:, 2:].prod(-1), kind="stable")]


def corners_to_boxes(corners: NDArray) -> NDArray:
    """(..., 4) left, top, right, bottom to x, y, width, height."""
    return np.concatenate([corners[..., :2], corners[..., 2:] - corners[..., :2]], -1)
