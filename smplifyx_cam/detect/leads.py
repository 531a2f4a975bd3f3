"""Where to look for a person in the next frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect.crops import Region
from smplifyx_cam.keypoints.people import People, boxes_around
from smplifyx_cam.keypoints.tracks import main_points

_SURE_POINT, _LEAST_SURE_POINTS = 0.4, 6
_FLESH = 0.08
"""A person's box exceeds their keypoints' by about this share of its longer side, all round."""


@dataclass(frozen=True, eq=False)
class Lead:
    keypoints: NDArray
    box: NDArray
    region: Region | None = None
    """The next crop, from a model that says so itself."""

    @classmethod
    def around(cls, keypoints: NDArray, region: Region | None = None) -> "Lead":
        box = boxes_around(keypoints * (keypoints[:, 2:] >= _SURE_POINT))
        return cls(keypoints, box + _FLESH * box[2:].max() * np.array([-1, -1, 2, 2]), region)


def leads_of(people: People) -> list[Lead]:
    return [Lead(*person) for person in zip(people.keypoints, people.boxes, strict=True)]


def follow_boxes(
    in_boxes: Callable[[NDArray, NDArray], People], rgb: NDArray[np.uint8], leads: Sequence[Lead]
) -> list[Lead]:
    """For models that take a box and always answer: a person is gone when few points are sure."""
    people = in_boxes(rgb, np.array([lead.box for lead in leads], np.float32))
    sure = (main_points(people.keypoints, people.layout)[..., 2] >= _SURE_POINT).sum(1)
    followed = [Lead.around(keypoints) for keypoints in people.keypoints[sure >= _LEAST_SURE_POINTS]]
    return [lead for lead in followed if lead.box[2:].min() >= 1]
