"""The detector that needs no registration: DETR finds the people, and BlazePose their landmarks."""

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.detect import downloads
from smplifyx_cam.detect.blazepose import BlazePose, Landmarks
from smplifyx_cam.detect.detr import Detr
from smplifyx_cam.keypoints.checks import cleaned
from smplifyx_cam.keypoints.people import People

_MOST_THREADS = 4
"""The landmark models are too small to gain from more."""


class BuiltinDetector:
    name = "builtin"
    layout = "blazepose33"

    def __init__(self, device: str = "cpu") -> None:
        self._threads = min(torch.get_num_threads(), _MOST_THREADS)
        self._pose = BlazePose(downloads.landmark_model(downloads.POSE), self._threads)
        self._detr = Detr(downloads.detr_weights(), device)

    def detect(self, rgb: NDArray[np.uint8]) -> People:
        boxes = self._detr.person_boxes(rgb)
        found = [self._pose.in_box(rgb, box) for box in boxes]
        kept = sorted(_distinct_people(found), key=lambda index: -boxes[index, 2:].prod())
        keypoints = np.array([self._keypoints(rgb, found[index]) for index in kept])
        return People.of(cleaned(keypoints) if kept else keypoints, self.layout, boxes[kept])

    def _keypoints(self, rgb: NDArray[np.uint8], body: Landmarks) -> NDArray:
        keypoints = body.keypoints
        # The model guesses at limbs beyond the picture's edge, at times with a high peak.
        size = np.array(rgb.shape[1::-1])
        keypoints[(np.abs(keypoints[:, :2] - (size - 1) / 2) > size / 2).any(-1)] = 0
        return keypoints


def _distinct_people(found: list[Landmarks]) -> list[int]:
    """Overlapping boxes can lead to the same person; the surer result stands."""
    kept: list[int] = []
    for index in sorted(range(len(found)), key=lambda index: -found[index].mean_peak):
        if found[index].is_person and not any(found[index].same_person(found[other]) for other in kept):
            kept.append(index)
    return kept
