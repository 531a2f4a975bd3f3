"""Who is who: across the views of each instant, and from one instant to the next."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment

from smplifyx_cam.body.model import Body
from smplifyx_cam.bundle.fit import Setup, spread_over
from smplifyx_cam.bundle.priors import CameraCues, Measurements
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.keypoints.tracks import distances, main_points
from smplifyx_cam.views.crowd import Crowd
from smplifyx_cam.views.likeness import Evidence, by_poses, by_rays
from smplifyx_cam.views.solve import survey

_WINDOW = 24
"""A pair of tracks pools its evidence over so many instants."""
_LEAST_EVIDENCE, _NEVER = 0.1, -1e3
_SEED_INSTANTS, _SEED_ROUNDS = 10, 2
_LEAST_INSTANTS = 5


@dataclass(frozen=True)
class Matches:
    """P poses: one person at one instant each."""

    instant: NDArray
    person: NDArray
    slot: NDArray
    """(P, V): where each view has them in the crowd, or -1."""

    def __getitem__(self, poses: NDArray) -> Matches:
        return Matches(self.instant[poses], self.person[poses], self.slot[poses])

    @property
    def views(self) -> NDArray:
        """(P,): how many show each pose."""
        return (self.slot >= 0).sum(1)

    def keypoints(self, crowd: Crowd) -> NDArray:
        """(V, P, K, 3)."""
        slot = self.slot.T
        return (
            crowd.keypoints[np.arange(len(slot))[:, None], self.instant, slot] * (slot >= 0)[..., None, None]
        )


def _pooled(evidence: NDArray, track: NDArray, other: NDArray) -> NDArray:
    """Half an instant's own, so that it still tells when a tracker has exchanged two people."""
    pair = np.unique((track[:, :, None] + 1) * (other.max() + 2) + other[:, None] + 1, return_inverse=True)[1]
    mean = np.bincount(pair.ravel(), evidence.ravel()) / np.bincount(pair.ravel())
    return (evidence + mean[pair]) / 2


def _groups(crowd: Crowd, evidence: Evidence) -> list[NDArray]:
    """For each instant, its people's slots (G, V)."""
    views, instants, slots = crowd.track.shape
    table = np.full((instants, views, slots, views, slots), _NEVER)
    for (a, b), own in evidence.items():
        table[:, a, :, b] = _pooled(own, crowd.track[a], crowd.track[b])
    found = []
    for own, track in zip(table, crowd.track.swapaxes(0, 1), strict=True):
        view, slot = np.nonzero(track >= 0)
        group = np.zeros(len(view), int)
        if len(view) > 1:
            i, j = np.triu_indices(len(view), 1)
            tree = linkage(1 - own[view[i], slot[i], view[j], slot[j]], "average")
            group = fcluster(tree, 1 - _LEAST_EVIDENCE, "distance") - 1
        found.append(np.full((group.max(initial=-1) + 1, views), -1))
        found[-1][group, view] = slot
    return found


class _Roll:
    """Names each instant's groups, by whose tracks they hold and, where those disagree, whom they lie nearest."""

    def __init__(self) -> None:
        self._owner: dict[tuple[int, int], int] = {}
        self._last_seen: list[NDArray] = []

    def __call__(self, tracks: NDArray, points: NDArray) -> NDArray:
        """For tracks (G, V) and their keypoints (G, V, 17, 3). A stray sighting of someone present gets -1."""
        owners = np.array(
            [[self._owner.get(key, -1) for key in enumerate(own)] for own in tracks.tolist()], int
        )
        owners, people = owners.reshape(tracks.shape), np.unique(owners[owners >= 0])
        votes = (owners[..., None] == people).sum(1).astype(float)
        if ((votes > 0).sum(0) > 1).any() or ((votes > 0).sum(1) > 1).any():
            before = np.array([self._last_seen[who] for who in people])
            for now, then in zip(points.swapaxes(0, 1), before.swapaxes(0, 1), strict=True):
                votes += (votes > 0) * (1 - distances(now, then, boxes_around(now)[:, 2:].max(1))).clip(0)
        person = np.full(len(tracks), -1)
        for group, who in zip(*linear_sum_assignment(votes, maximize=True), strict=True):
            person[group] = people[who] if votes[group, who] else -1
        for group, own in enumerate(tracks):
            views = np.flatnonzero(own >= 0)
            if person[group] < 0:
                if len(views) == 1 and votes[group].any():
                    continue
                person[group] = len(self._last_seen)
                self._last_seen.append(np.zeros_like(points[group]))
            self._last_seen[person[group]][views] = points[group, views]
            self._owner |= {(view, own[view]): person[group] for view in views.tolist()}
        return person


def _named(crowd: Crowd, groups: list[NDArray]) -> Matches:
    roll, points, views = _Roll(), main_points(crowd.keypoints, crowd.layout), np.arange(len(crowd.track))
    person = [
        roll(
            np.where(slot >= 0, crowd.track[views, instant, slot], -1),
            points[views, instant, slot] * (slot >= 0)[..., None, None],
        )
        for instant, slot in enumerate(groups)
    ]
    instants = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    matches = Matches(instants, np.concatenate(person), np.concatenate(groups))
    return matches[matches.person >= 0]


def match_under(crowd: Crowd, camera: Camera, body: Body) -> Matches:
    """Everybody, bystanders too, under placed cameras (V,)."""
    windows = (crowd.at(slice(start, start + _WINDOW)) for start in range(0, crowd.track.shape[1], _WINDOW))
    return _named(crowd, [own for part in windows for own in _groups(part, by_rays(part, camera, body))])


def rough_cameras(setup: Setup, crowd: Crowd, cues: CameraCues) -> tuple[Camera, NDArray, dict[int, str]]:
    """Cameras good enough to match by, from a few instants; which views they are; and why the others have none."""
    shared = [np.flatnonzero(own & (crowd.shows.sum(0) > 1)) for own in crowd.shows]
    sample = crowd.at(
        np.unique(np.concatenate([own[spread_over(len(own), _SEED_INSTANTS)] for own in shared]))
    )
    views, setup = np.arange(len(shared)), replace(setup, known=Measurements())
    camera, untied = cues.camera, dict[int, str]()
    if sample.track.size:
        matches = _named(sample, _groups(sample, by_poses(setup, sample, cues)))
        for _ in range(_SEED_ROUNDS):
            if not len((matches := matches[matches.views > 1]).person):
                break
            person = np.unique(matches.person, return_inverse=True)[1]
            found = survey(setup, matches.keypoints(sample), cues[views], person)
            untied |= {int(views[view]): reason for view, reason in found.untied.items()}
            camera, views, sample = found.bundle.camera, views[found.views], sample.of_views(found.views)
            before, matches = matches.slot[:, found.views], match_under(sample, camera, setup.body)
            if np.array_equal(before, matches.slot[matches.views > 1]):
                break
    return camera, views, untied


def subjects(matches: Matches, crowd: Crowd, least_views: int | None) -> tuple[Matches, int, int]:
    """Without bystanders, and numbered by prominence. Also how many were left out, and the views needed.

    By default that is most of the views, but no more than three or than the best-seen person has.
    """
    people, person = np.unique(matches.person, return_inverse=True)
    counts = [np.sort(matches.views[person == who])[::-1] for who in range(len(people))]
    # A chance match lasts for an instant or two.
    lasting = 1 if least_views else min(_LEAST_INSTANTS, -(-max(map(len, counts)) // (2 * _LEAST_INSTANTS)))
    shown_by = np.array([own[lasting - 1] if len(own) >= lasting else 0 for own in counts])
    needed = least_views or min(len(crowd.track) // 2 + 1, 3, int(shown_by.max()))
    size = boxes_around(matches.keypoints(crowd))[..., 2:].max(-1).sum(0)
    rank = np.argsort(np.argsort(-np.bincount(person, size) * (shown_by >= needed), kind="stable"))
    ranked = replace(matches, person=rank[person])[shown_by[person] >= needed]
    return ranked[np.lexsort((ranked.person, ranked.instant))], int((shown_by < needed).sum()), needed
