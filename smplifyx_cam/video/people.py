"""Each frame's people, from the user's keypoint files or from a detector whose work outlasts a Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import count, groupby, takewhile
from pathlib import Path

import numpy as np

from smplifyx_cam.detect import Detector
from smplifyx_cam.detect.follow import follow_people
from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.io.video import Frame, Video
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.keypoints.video_files import open_video_keypoints
from smplifyx_cam.run.chunks import ChunkStore
from smplifyx_cam.run.record import Record
from smplifyx_cam.video.footage import Sightings

FRAMES_A_CHUNK = 120
_SPARE_FRAMES = 2
"""Decoders disagree about a clip's last frames."""


class DetectedPeople:
    def __init__(self, detector: Detector, store: ChunkStore | None) -> None:
        self.layout, self.name, self._detector, self._store = detector.layout, detector.name, detector, store
        self._unsaved: list[People] = []
        self._saved = [
            person for path in takewhile(Path.exists, self._paths()) for person in self._read(path)
        ]

    @property
    def frames_saved(self) -> int:
        return len(self._saved)

    def in_shot(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, People]]:
        for is_saved, some in groupby(frames, lambda frame: frame.number < len(self._saved)):
            if is_saved:
                yield from ((frame, self._saved[frame.number]) for frame in some)
                continue
            for frame, people in follow_people(self._detector, some):
                self._keep(frame.number, people)
                yield frame, people

    def conclude(self, frames: int, record: Record) -> None:
        """A detector has nothing to add."""

    def _paths(self) -> Iterator[Path]:
        # From 1: chunk 0 stands for the fits, so that `merge` sees an unfinished run.
        return iter(()) if self._store is None else map(self._store.path, count(1))

    def _keep(self, number: int, people: People) -> None:
        if self._store is None:
            return
        self._unsaved.append(people)
        if len(self._unsaved) == FRAMES_A_CHUNK:
            with atomic_write(self._store.path((number + 1) // FRAMES_A_CHUNK)) as file:
                np.savez(file, **asdict(Sightings.of(self._unsaved)))
            self._unsaved.clear()

    def _read(self, path: Path) -> list[People]:
        with np.load(path) as archive:
            rows = Sightings(**archive)
        by_frame = (rows[rows.frame == frame] for frame in range(FRAMES_A_CHUNK))
        return [People(some.keypoints, self.layout, some.boxes, some.person) for some in by_frame]


class FiledPeople:
    frames_saved = 0

    def __init__(self, path: Path, layout: str | None, video: Video) -> None:
        self._path, self._video, self._files = path, video, open_video_keypoints(path, layout, video.path)
        self.layout, self.name = self._files.layout, f"{path} ({self._files.layout})"
        self._problems: dict[int, str] = {}
        self._has_people = False

    def in_shot(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, People]]:
        for frame in frames:
            people = People.of(np.zeros(0), self.layout)
            try:
                if frame.number in self._files.numbers:
                    people = self._files.people(frame.number, frame.size, frame.orientation)
            except InputError as error:
                self._problems[frame.number] = str(error)
            self._has_people |= len(people) > 0
            yield frame, people

    def conclude(self, frames: int, record: Record) -> None:
        """Refuse keypoints that cannot be this video's, and list the frames whose files were of no use."""
        last, name = max(self._files.numbers), self._video.path.name
        if last >= frames + _SPARE_FRAMES and not record.failures:
            raise InputError(
                f"{self._path} has keypoints up to frame {last}, but {name} has {frames} frames."
                " Are they another video's, or made at another frame rate?"
            )
        if self._problems and not self._has_people:
            raise InputError(next(iter(self._problems.values())))
        for number, reason in self._problems.items():
            record.fail(f"{name}, frame {number}", reason)
        if (missing := frames - sum(number < frames for number in self._files.numbers)) > _SPARE_FRAMES:
            record.notes.append(f"{self._path} has no keypoints for {missing} of the {frames} frames.")
