"""What is known of one shot before any body is fitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.bundle.fit import spread_over
from smplifyx_cam.fits import Status
from smplifyx_cam.fitting.single_view import keypoint_status
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.people import People


def evenly(rows: NDArray, most: int) -> NDArray:
    return rows[spread_over(len(rows), most)]


@dataclass(frozen=True)
class Sightings:
    """A row for each person in each frame."""

    frame: NDArray
    """Counted from the shot's first."""
    person: NDArray
    keypoints: NDArray
    boxes: NDArray

    @classmethod
    def of(cls, frames: Sequence[People]) -> Sightings:
        frame = np.repeat(np.arange(len(frames)), [len(people) for people in frames])
        columns = ([getattr(people, name) for people in frames] for name in ("ids", "keypoints", "boxes"))
        return cls(frame, *map(np.concatenate, columns))

    @classmethod
    def joined(cls, parts: Sequence[Sightings]) -> Sightings:
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __getitem__(self, rows: NDArray) -> Sightings:
        return Sightings(*(getattr(self, f.name)[rows] for f in fields(self)))


@dataclass(frozen=True)
class Footage:
    first_frame: int
    time_s: NDArray
    """(frames,)."""
    layout: str
    sightings: Sightings

    @property
    def enough(self) -> NDArray:
        """Which sightings could be fitted alone."""
        return keypoint_status(self.sightings.keypoints, self.layout) == Status.OK.value

    def bridged(self, longest_s: float) -> tuple[Sightings, NDArray]:
        """The sightings by frame and id, with rows for each track's short gaps; and which rows lie in such a gap."""
        seen, enough, added = self.sightings, self.enough, []
        in_gap = np.zeros(len(enough), bool)
        for person in np.unique(seen.person[enough]):
            own = np.flatnonzero(seen.person == person)
            good = seen[own[enough[own]]]
            inner = np.setdiff1d(np.arange(good.frame[0], good.frame[-1]), good.frame)
            after = np.searchsorted(good.frame, inner)
            gap_s = self.time_s[good.frame[after]] - self.time_s[good.frame[after - 1] + 1]
            inner = inner[gap_s <= longest_s + 1e-6]
            in_gap[own] = np.isin(seen.frame[own], inner)
            empty = np.setdiff1d(inner, seen.frame[own])
            boxes = np.stack(
                [np.interp(empty, good.frame, side) for side in good.boxes.T], 1, dtype=np.float32
            )
            nothing = np.zeros((len(empty), *seen.keypoints.shape[1:]), np.float32)
            added.append(Sightings(empty, np.full(len(empty), person), nothing, boxes))
        rows = Sightings.joined([seen, *added])
        order = np.lexsort((rows.person, rows.frame))
        return rows[order], np.concatenate([in_gap, np.ones(len(order) - len(in_gap), bool)])[order]


@dataclass(frozen=True)
class ShotCamera:
    camera: Camera
    """(frames,), all with one lens."""
    sigma_deg: NDArray
    """(frames, 3): pitch, roll, vfov."""
    source: str
    knows_gravity: bool
    moves: bool
