"""One camera's video or photos, as a stream of pictures with their people."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

from smplifyx_cam.detect import Detector, load_detector
from smplifyx_cam.detect.follow import follow_people
from smplifyx_cam.errors import InputError
from smplifyx_cam.io.exif import quarter_turns
from smplifyx_cam.io.images import Photo, read_photo
from smplifyx_cam.io.video import Frame, TruncatedVideo, Video
from smplifyx_cam.keypoints import People, open_keypoints
from smplifyx_cam.keypoints.video_files import open_video_keypoints


@dataclass(frozen=True)
class PeopleSource:
    """Where keypoints come from: the user's files, or else a detector, which is loaded when first needed."""

    layout: str | None = None
    detector_name: str | None = None
    device: str = "cpu"

    @cached_property
    def detector(self) -> Detector:
        return load_detector(self.detector_name, self.device)

    def check(self, keypoints: Path | None) -> None:
        if keypoints is None and self.layout is not None:
            raise InputError("--layout describes --keypoints, which was not given.")
        if keypoints is not None and self.detector_name is not None:
            raise InputError("Give --keypoints or --detector, not both.")


@dataclass(frozen=True)
class Shot:
    path: Path
    frame: int
    """0 for a photo."""
    time_s: float
    size: tuple[int, int]
    turns: int
    people: People


Shots = Iterator[tuple[Shot, Callable[[], Photo]]]
"""Each comes with the way to its pixels, which are not worth keeping."""


class Footage:
    def __init__(
        self, files: Sequence[Path], video: bool, keypoints: Path | None, source: PeopleSource
    ) -> None:
        """`files` is one video, or photos in order."""
        self.files, self.keypoints, self.source = list(files), keypoints, source
        self.video = Video(files[0]) if video else None
        self.problems: list[tuple[Path | str, InputError]] = []
        """What could not be read. The rest is used."""

    @property
    def described(self) -> str:
        return self.source.detector.name if self.keypoints is None else str(self.keypoints)

    def shots(self, interval_s: float | None = None) -> Shots:
        """Every picture or, of a video, the sharpest in each interval."""
        if self.video is None:
            yield from self._photos()
            return
        try:
            for frame, people in self._frames(self.video, interval_s):
                shot = Shot(self.video.path, frame.number, frame.time_s, frame.size, frame.turns, people)
                yield shot, frame.photo
        except TruncatedVideo as error:
            self.problems.append((self.video.path, error))

    def _frames(self, video: Video, interval_s: float | None) -> Iterator[tuple[Frame, People]]:
        if self.keypoints is None:
            if interval_s is None:
                yield from follow_people(self.source.detector, video.frames())
            else:
                yield from (
                    (frame, self.source.detector.detect(frame.rgb)) for frame in video.sharpest(interval_s)
                )
            return
        files = open_video_keypoints(self.keypoints, self.source.layout, video.path)
        frames: Iterator[Frame] = (frame for frame in video.frames() if frame.number in files.numbers)
        if interval_s is not None:
            groups = groupby(frames, lambda frame: (frame.time_s + 1e-6) // interval_s)
            frames = (max(group, key=lambda frame: frame.sharpness) for _, group in groups)
        for frame in frames:
            try:
                yield frame, files.people(frame.number, frame.size, frame.orientation)
            except InputError as error:
                self.problems.append((f"{video.path}, frame {frame.number}", error))

    def _photos(self) -> Shots:
        names = [Path(path.parent.name, path.name) for path in self.files]
        files = None if self.keypoints is None else open_keypoints(self.keypoints, self.source.layout, names)
        detector = self.source.detector if files is None else None
        for index, (path, name) in enumerate(zip(self.files, names, strict=True)):
            try:
                photo = read_photo(path)
                if detector is not None:
                    people = detector.detect(photo.rgb)
                elif files is not None:
                    people = files.people(name, photo.size, photo.orientation)
            except InputError as error:
                self.problems.append((path, error))
                continue
            yield (
                Shot(path, 0, float(index), photo.size, quarter_turns(photo.orientation), people),
                partial(_itself, photo),
            )


def _itself(photo: Photo) -> Photo:
    return photo
