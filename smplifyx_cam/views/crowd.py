"""Everybody in every view, on one clock, before anyone is matched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.fitting.single_view import keypoint_status
from smplifyx_cam.keypoints.people import People, boxes_around
from smplifyx_cam.keypoints.tracks import Tracker
from smplifyx_cam.views.sync import find_offsets, shifted

_TRACKS_FOR_SYNC = 5


@dataclass(frozen=True)
class Crowd:
    """V views of T instants, each with S slots for people."""

    keypoints: NDArray
    """(V, T, S, K, 3), zero in an empty slot."""
    track: NDArray
    """(V, T, S): an id that lasts within its view; -1 in an empty slot."""
    layout: str

    @classmethod
    def of(cls, views: Sequence[Sequence[People]], step_s: float) -> Crowd:
        """From each view's people at each of its instants. Those with too few keypoints to fit are left out."""
        some = views[0][0]
        shape = len(views), max(map(len, views)), max(1, *(len(people) for own in views for people in own))
        keypoints, track = np.zeros((*shape, *some.keypoints.shape[1:]), np.float32), np.full(shape, -1)
        for view, own in enumerate(views):
            tracker = Tracker()
            for instant, found in enumerate(own):
                people = tracker(found, instant * step_s)
                keypoints[view, instant, : len(people)] = people.keypoints
                track[view, instant, : len(people)] = people.ids
        unusable = keypoint_status(keypoints, some.layout) != "ok"
        keypoints[unusable], track[unusable] = 0, -1
        return cls(keypoints, track, some.layout)

    def at(self, instants: NDArray | slice) -> Crowd:
        return Crowd(self.keypoints[:, instants], self.track[:, instants], self.layout)

    def of_views(self, views: NDArray) -> Crowd:
        return Crowd(self.keypoints[views], self.track[views], self.layout)

    @property
    def shows(self) -> NDArray:
        """(V, T): whether anybody is there."""
        return self.track.max(-1) >= 0

    def prominent(self, view: int, most: int) -> NDArray:
        """The view's tracks that are largest for longest."""
        there = self.track[view] >= 0
        total = np.bincount(self.track[view][there], boxes_around(self.keypoints[view][there])[:, 2:].max(-1))
        return np.argsort(-total, kind="stable")[: min(most, np.count_nonzero(total))]

    def offsets(self, most: int) -> NDArray:
        """(V,): each view's instant that shows the first view's instant 0."""
        tracks = [
            [
                (keypoints * (track == id_)[..., None, None]).sum(1)
                for id_ in self.prominent(view, _TRACKS_FOR_SYNC)
            ]
            for view, (keypoints, track) in enumerate(zip(self.keypoints, self.track, strict=True))
        ]
        return find_offsets(tracks, self.layout, min(most, self.track.shape[1]))

    def delayed(self, delays: NDArray) -> Crowd:
        """With so many empty instants before each view's first."""
        instants = self.track.shape[1] + delays.max()
        return Crowd(
            np.stack([shifted(own, -d, instants) for own, d in zip(self.keypoints, delays, strict=True)]),
            np.stack([shifted(own, -d, instants, -1) for own, d in zip(self.track, delays, strict=True)]),
            self.layout,
        )
