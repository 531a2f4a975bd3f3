"""Everybody in every frame of a video, for little more than the cost of the landmarks.

People are searched for now and then. In between, each is looked for where the last frame left them, and
whoever a search finds anew is followed backwards too, so that nobody's entrance is missed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect import Detector
from smplifyx_cam.detect.leads import Lead, leads_of
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.keypoints.tracks import distances, main_points

if TYPE_CHECKING:
    from smplifyx_cam.io.video import Frame

SEARCH_EVERY_S = 1.0
_MOST_FRAMES_HELD, _MOST_PIXELS_HELD = 60, 125e6
_SAME_PERSON = 0.08
"""Two results whose points lie closer than this share of their size are one person."""
_SURER_BY = 0.1
"""A search takes over from the following only if it is this much surer, since the change shows as a jolt."""


@runtime_checkable
class Follower(Protocol):
    def follow(self, rgb: NDArray[np.uint8], leads: Sequence[Lead]) -> list[Lead]:
        """Those of a neighbouring frame's people who are in this one too."""


def follow_people(
    detector: Detector, frames: Iterable[Frame], search_every_s: float = SEARCH_EVERY_S
) -> Iterator[tuple[Frame, People]]:
    """For the frames of one shot, in order. Ids are indices; `keypoints.tracks.Tracker` gives lasting ones."""
    if not isinstance(detector, Follower):
        yield from ((frame, detector.detect(frame.rgb)) for frame in frames)
        return
    layout, follow = detector.layout, detector.follow
    held: list[tuple[Frame, list[Lead]]] = []

    def search() -> Iterator[tuple[Frame, People]]:
        frame, leads = held[-1]
        found = leads_of(detector.detect(frame.rgb))
        leads[:] = _distinct([*leads, *found], layout, favoured=len(leads))
        newcomers = [lead for lead in leads if lead in found]
        for earlier, known in held[-2::-1]:
            if not newcomers:
                break
            candidates = follow(replace(earlier).rgb, newcomers)
            known[:] = _distinct([*known, *candidates], layout, favoured=len(known))
            newcomers = [lead for lead in known if lead in candidates]
        while held:
            frame, leads = held.pop(0)
            keypoints, boxes = np.array([p.keypoints for p in leads]), np.array([p.box for p in leads])
            yield frame, People.of(keypoints, layout, boxes)

    leads: list[Lead] = []
    searched_s = -np.inf
    for frame in frames:
        leads = _distinct(follow(frame.rgb, leads), layout) if leads else []
        held.append((replace(frame), leads))  # a copy has no RGB pixels, which would triple its size
        full = len(held) >= min(_MOST_FRAMES_HELD, _MOST_PIXELS_HELD / np.prod(frame.size))
        if full or frame.time_s - searched_s >= search_every_s - 1e-6:
            searched_s = frame.time_s
            yield from search()
    if held:
        yield from search()


def _distinct(leads: list[Lead], layout: str, favoured: int = 0) -> list[Lead]:
    """Of those who are one person, the surest. The first `favoured` have a head start."""
    if len(leads) < 2:
        return leads
    points = main_points(np.array([lead.keypoints for lead in leads]), layout)
    apart = distances(points, points, np.array([lead.box[2:].max() for lead in leads]))
    sureness = points[..., 2].mean(1) + _SURER_BY * (np.arange(len(leads)) < favoured)
    kept: list[int] = []
    for index in np.argsort(-sureness, kind="stable"):
        if not (apart[kept, index] < _SAME_PERSON).any():
            kept.append(index)
    return [leads[index] for index in sorted(kept)]
