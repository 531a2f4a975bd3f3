"""Ids that last from frame to frame, by where each person's keypoints were heading."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from smplifyx_cam.keypoints.people import People, boxes_around
from smplifyx_cam.layouts import COCO17, point_names, take_points

REMEMBERED_S = 2.0
# Distances are in shares of a person's size, the longer side of the box round their keypoints.
_FARTHEST_POINT = 2.0
_REACH, _REACH_PER_S = 0.35, 0.6
_ABSENCE_COST_PER_S = 0.1
_VELOCITY_MEMORY_S, _SIZE_MEMORY_S = 0.3, 1.0


def main_points(keypoints: NDArray, layout: str) -> NDArray:
    return take_points(keypoints, point_names(layout), COCO17)


def distances(these: NDArray, those: NDArray, size_px: NDArray) -> NDArray:
    """(A, B): the mean distance of the points that both have, in `size_px` (A,). Infinite if they share none."""
    weight = these[:, None, :, 2] * those[..., 2]
    apart = np.linalg.norm(these[:, None, :, :2] - those[..., :2], axis=-1) / size_px.clip(1)[:, None, None]
    total = weight.sum(-1)
    mean = (weight * apart.clip(max=_FARTHEST_POINT)).sum(-1) / total.clip(1e-12)
    return np.where(total > 0, mean, np.inf)


@dataclass
class _Track:
    id: int
    points: NDArray
    size_px: float
    time_s: float
    velocity_px_s: NDArray
    age_s: float = 0.0

    def expected(self, time_s: float) -> NDArray:
        points = self.points.copy()
        points[:, :2] += self.velocity_px_s * (time_s - self.time_s)
        return points

    def update(self, points: NDArray, size_px: float, time_s: float) -> None:
        expected, step_s = self.expected(time_s), max(time_s - self.time_s, 1e-3)
        weight = expected[:, 2] * points[:, 2]
        surprise_px = weight @ (points - expected)[:, :2] / weight.sum()
        self.age_s += step_s
        self.velocity_px_s += surprise_px / max(step_s, min(self.age_s, _VELOCITY_MEMORY_S))
        # A point that is hidden moves with the others, and counts for ever less.
        expected[:, :2] += surprise_px
        expected[:, 2] *= np.exp(-step_s / _VELOCITY_MEMORY_S)
        self.points, self.time_s = np.where(points[:, 2:] > 0, points, expected), time_s
        self.size_px = max(size_px, self.size_px * np.exp(-step_s / _SIZE_MEMORY_S))


class Tracker:
    """Give it each frame's people in turn. Ids count from 0 in order of appearance."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._count, self._time_s = 0, 0.0

    def forget(self) -> None:
        """At a cut: whoever comes next gets a new id."""
        self._tracks = []

    def __call__(self, people: People, time_s: float) -> People:
        """The same people with their tracks' ids, less any who have no body keypoint."""
        points = main_points(people.keypoints, people.layout)
        present = points[..., 2].any(1)
        points, previous_s, self._time_s = points[present], self._time_s, time_s
        self._tracks = [track for track in self._tracks if previous_s - track.time_s <= REMEMBERED_S]
        matches, ids = self._match(points, time_s), []
        for index, size_px in enumerate(boxes_around(points)[:, 2:].max(1).tolist()):
            if track := matches.get(index):
                track.update(points[index], size_px, time_s)
            else:
                track = _Track(self._count, points[index], size_px, time_s, np.zeros(2))
                self._tracks.append(track)
                self._count += 1
            ids.append(track.id)
        keypoints, boxes = people.keypoints[present], people.boxes[present]
        return replace(people, keypoints=keypoints, boxes=boxes, ids=np.array(ids, np.int64))

    def _match(self, points: NDArray, time_s: float) -> dict[int, _Track]:
        if not self._tracks or not len(points):
            return {}
        size_px, absent_s = np.array([(track.size_px, time_s - track.time_s) for track in self._tracks]).T
        apart = distances(np.array([track.expected(time_s) for track in self._tracks]), points, size_px)
        within = apart < (_REACH + _REACH_PER_S * absent_s)[:, None]
        # A pair out of reach costs little more than the worst within it, or it would break up a good one.
        unmatched = _REACH + (_REACH_PER_S + _ABSENCE_COST_PER_S) * absent_s.max()
        cost = np.where(within, apart + _ABSENCE_COST_PER_S * absent_s[:, None], unmatched)
        pairs = zip(*linear_sum_assignment(np.sqrt(cost + 0.05)), strict=True)
        return {person: self._tracks[track] for track, person in pairs if within[track, person]}
