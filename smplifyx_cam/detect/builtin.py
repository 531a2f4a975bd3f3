"""The detector that needs no registration: Google's landmark models in the boxes of a person finder."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.detect import PersonFinder, downloads
from smplifyx_cam.detect.blazepose import NAMES, BlazePose, Landmarks
from smplifyx_cam.detect.face import FaceMesh, with_head_from
from smplifyx_cam.detect.hands import Hands
from smplifyx_cam.detect.leads import Lead
from smplifyx_cam.keypoints.checks import cleaned
from smplifyx_cam.keypoints.people import People, largest_first
from smplifyx_cam.layouts import LAYOUTS, take_points

MIN_PERSON_PX = 32
"""Below this a limb is two or three pixels wide, and the landmarks are guesses."""
_MOST_THREADS = 4
"""The landmark models are too small to gain from more."""


class BuiltinDetector:
    def __init__(self, name: str, finder: PersonFinder, hands_and_face: bool = False) -> None:
        heavy = downloads.POSE_HEAVY.path if downloads.POSE_HEAVY.installed else None
        self.name, self._finder = f"{name}+heavy" if heavy else name, finder
        self.layout = "wholebody133" if hands_and_face else "blazepose33"
        threads = min(torch.get_num_threads(), _MOST_THREADS)
        self._pose = BlazePose(downloads.landmark_model(downloads.POSE), heavy, threads)
        self._face = FaceMesh(threads)
        self._hands = Hands(threads) if hands_and_face else None

    def detect(self, rgb: NDArray[np.uint8]) -> People:
        boxes = largest_first(self._finder.person_boxes(rgb))
        boxes = boxes[boxes[:, 2:].max(-1) >= MIN_PERSON_PX]
        found = [self._pose.in_box(rgb, box) for box in boxes]
        kept = sorted(distinct_people(found))
        keypoints = np.array([self._keypoints(rgb, found[index]) for index in kept])
        return People.of(keypoints, self.layout, boxes[kept])

    def follow(self, rgb: NDArray[np.uint8], leads: Sequence[Lead]) -> list[Lead]:
        found = [
            self._pose.near(rgb, lead.region) if lead.region else self._pose.in_box(rgb, lead.box)
            for lead in leads
        ]
        kept = [body for body in found if body.is_person and body.next_region.side >= MIN_PERSON_PX]
        return [Lead.around(self._keypoints(rgb, body), body.next_region) for body in kept]

    def _keypoints(self, rgb: NDArray[np.uint8], body: Landmarks) -> NDArray:
        face = self._face.find(rgb, body)
        keypoints = body.keypoints if face is None else with_head_from(face, body.keypoints)
        if self._hands is not None:
            keypoints = _whole_body(keypoints, face, *self._hands.find(rgb, body))
        # The models guess at what lies beyond the picture's edge, at times with a high peak.
        size = np.array(rgb.shape[1::-1])
        keypoints[(np.abs(keypoints[:, :2] - (size - 1) / 2) > size / 2).any(-1)] = 0
        return cleaned(keypoints)


def _whole_body(body: NDArray, face: NDArray | None, left: NDArray | None, right: NDArray | None) -> NDArray:
    """(133, 3). A hand that was not found keeps the body model's three knuckles."""
    names = LAYOUTS["wholebody133"]
    # BlazePose's foot tip lies next to the big toe, which is the nearest that this layout has.
    keypoints = take_points(body, [name.replace("foot_tip", "big_toe") for name in NAMES], names)
    for first, part in (("face0", face), ("left_hand_root", left), ("right_hand_root", right)):
        if part is not None:
            keypoints[names.index(first) :][: len(part)] = part
    return keypoints


def distinct_people(found: list[Landmarks]) -> list[int]:
    """Overlapping boxes can lead to the same person; the surer result stands."""
    kept: list[int] = []
    for index in sorted(range(len(found)), key=lambda index: -found[index].mean_peak):
        if found[index].is_person and not any(found[index].same_person(found[other]) for other in kept):
            kept.append(index)
    return kept
