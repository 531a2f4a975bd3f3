"""Rows gathered into the photos and clips that they show, and names for their files."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.render.floor import floor_height
from smplifyx_cam.run.folder import picture_stem

ASSUMED_FPS = 30
_MESHES_FOR_THE_FLOOR = 32


@dataclass(frozen=True)
class Clip:
    """People who share a world: those of one photo, one shot of a video or one rig of cameras."""

    name: str
    fits: Fits
    instant: NDArray
    """(N,): each row's place in `times_s`."""
    times_s: NDArray
    """From 0, rising. A photo has one."""

    @classmethod
    def of(cls, name: str, fits: Fits) -> Clip:
        times_s = fits.time_s if np.ptp(fits.time_s) > 0 else fits.first_view().frame / ASSUMED_FPS
        times_s, instant = np.unique(times_s, return_inverse=True)
        return cls(name, fits, instant, times_s - times_s[0])

    @property
    def moves(self) -> bool:
        return len(self.times_s) > 1

    @cached_property
    def fps(self) -> float:
        """The video's own mean rate, even where only some of its frames were fitted."""
        frames = max(np.ptp(self.fits.first_view().frame), len(self.times_s) - 1)
        return float(frames / self.times_s[-1]) if self.moves else ASSUMED_FPS

    @property
    def frame_count(self) -> int:
        return round(self.times_s[-1] * self.fps) + 1

    @cached_property
    def floor_y(self) -> float:
        some = self.fits[:: -(-len(self.fits) // _MESHES_FOR_THE_FLOOR)]
        return floor_height(self.fits.floor_y, some.vertices())

    def tracks(self) -> Iterator[tuple[int, Fits, NDArray]]:
        """Each person's id, rows in time order, and instants."""
        for person in dict.fromkeys(self.fits.person_id.tolist()):
            rows = np.flatnonzero(self.fits.person_id == person)
            instants, first = np.unique(self.instant[rows], return_index=True)
            if len(instants) < len(rows):
                raise InputError(f"Two people of {self.name} have the id {person} at one time.")
            yield person, self.fits[rows[first]], instants


def clips(fits: Fits) -> list[Clip]:
    if fits.K.ndim > 3:
        return [Clip.of("views", fits)]
    groups: dict[Hashable, list[int]] = {}
    shots = fits.arrays.get("shot", np.zeros(len(fits), int)).tolist()
    titles = [
        f"{image}.shot{shot}" if shot else image
        for image, shot in zip(fits.image.tolist(), shots, strict=True)
    ]
    for row, title in enumerate(titles):
        # Keypoints fitted from Python have no picture's name, and share a world if they share a camera.
        groups.setdefault(title or (fits.K[row].tobytes(), fits.R[row].tobytes()), []).append(row)
    names = distinct(titles[rows[0]] or "scene" for rows in groups.values())
    return [Clip.of(name, fits[rows]) for name, rows in zip(names, groups.values(), strict=True)]


def placed_views(fits: Fits) -> Fits:
    """A row for each person in each view whose camera has a place."""
    views = fits.per_view()
    placed = np.isfinite(views.t).all(1)
    return views if placed.all() else views[placed]


def row_names(fits: Fits) -> list[str]:
    """The picture and the person, as a run names its meshes."""
    first_view = fits.first_view()
    rows = zip(first_view.image.tolist(), first_view.frame.tolist(), fits.person_id.tolist(), strict=True)
    return distinct(f"{picture_stem(image, frame)}.{person}" for image, frame, person in rows)


def distinct(names: Iterable[str]) -> list[str]:
    """Numbered where they would be one file, even on a disk that ignores case."""
    times_seen: dict[str, int] = {}
    result = []
    for name in names:
        times_seen[name.casefold()] = count = times_seen.get(name.casefold(), 0) + 1
        result.append(name if count == 1 else f"{name}~{count}")
    return result
