"""The keypoints of a video: MMPose's one file, or a folder with a file for each frame, as OpenPose writes."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import msgspec

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.archives import read_unpacked
from smplifyx_cam.io.inputs import is_hidden
from smplifyx_cam.keypoints.json_files import blamed_on
from smplifyx_cam.keypoints.matching import match_photos
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.keypoints.photo_files import PhotoFile, mmpose_names, parse_instances, parse_photo_file
from smplifyx_cam.keypoints.sources import KeypointSource, file_names, from_photo_files
from smplifyx_cam.layouts import point_names

_FRAME_FILE = re.compile(r"(.*?)[-_. ]?([0-9]{1,15})(_keypoints|\.jpe?g|\.png)?\.json(\.gz)?", re.IGNORECASE)
_OPENPOSE_DIGITS = 12
_Files = dict[int, PhotoFile | InputError]


@dataclass(frozen=True)
class VideoKeypoints:
    layout: str
    numbers: frozenset[int]
    """The frames that the source speaks of, counted from 0."""
    _source: KeypointSource

    def people(self, number: int, image_size: tuple[int, int], orientation: int = 1) -> People:
        """As `KeypointSource.people`: an InputError concerns this frame alone."""
        return self._source.people(_key(number), image_size, orientation)


def open_video_keypoints(path: str | Path, layout: str | None, video: str | PurePath) -> VideoKeypoints:
    """A folder may hold several videos' files; those named after `video` are then taken."""
    path, video = Path(path), PurePath(PurePath(video).name)
    if layout is not None:
        point_names(layout)
    files = _read_folder(path, video) if path.is_dir() else _read_mmpose(path)
    source = from_photo_files(path, layout, {_key(number): file for number, file in files.items()})
    return VideoKeypoints(source.layout, frozenset(files), source)


def _key(number: int) -> PurePath:
    return PurePath(f"frame {number}")


@dataclass(frozen=True)
class _Frame:
    id: int
    file: PhotoFile


def _as_frame(entry: dict[str, Any]) -> Any:
    """Called while the JSON is parsed, so that a long clip is never held as Python's lists of floats."""
    if "frame_id" not in entry or "instances" not in entry:
        return entry
    return _Frame(msgspec.convert(entry["frame_id"], int, strict=False), parse_instances(entry["instances"]))


def _read_mmpose(path: Path) -> _Files:
    with blamed_on(path):
        content = json.loads(read_unpacked(path), object_hook=_as_frame)
        is_demo = isinstance(content, dict)
        frames = content.get("instance_info") if is_demo else content
        if not isinstance(frames, list) or not frames or not all(isinstance(f, _Frame) for f in frames):
            raise InputError(
                "Not a video's keypoints. Give MMPose's list of `frame_id` and `instances`, or a folder with"
                " a file for each frame."
            )
        id_, count = Counter(frame.id for frame in frames).most_common(1)[0]
        if count > 1:
            raise InputError(f"The frame_id {id_} appears {count} times.")
        if (lowest := min(frame.id for frame in frames)) < 0:
            raise InputError(f"A frame_id of {lowest} is no frame's.")
        # The demo script counts from 1, and the inferencer from 0.
        first, names = (min(1, lowest), mmpose_names(content)) if is_demo else (0, None)
        return {frame.id - first: frame.file.named(names) for frame in frames}


def _read_folder(folder: Path, video: PurePath) -> _Files:
    paths = sorted(path for path in folder.iterdir() if not is_hidden(path.name))
    whole = match_photos([video], [PurePath(path.name) for path in paths], file_names).get(video)
    if isinstance(whole, InputError):
        raise whole
    if whole is not None:
        return _read_mmpose(paths[whole])
    if own := [p for p in paths if p.is_dir() and p.name in (video.name, video.stem, f"{video.stem}_json")]:
        return _read_folder(own[0], video)

    series = defaultdict(list)
    for match in filter(None, (_FRAME_FILE.fullmatch(path.name) for path in paths)):
        series[match[1]].append(match)
    if not series:
        raise InputError(
            f"{folder} has neither {video.stem}.json nor numbered files, like {video.stem}_{0:012d}_keypoints.json."
        )
    if len(series) > 1 and video.stem not in series:
        first, second, *_ = series
        raise InputError(f"{folder} has the frames of {first!r} and {second!r}, but none of {video.stem!r}.")
    matches = series.get(video.stem) or next(iter(series.values()))
    # OpenPose counts from 0. Frames that FFmpeg has cut out as pictures count from 1.
    lowest = min(matches, key=lambda match: int(match[2]))[2]
    from_one = int(lowest) == 1 and len(lowest) != _OPENPOSE_DIGITS
    files: _Files = {}
    for match in matches:
        if (number := int(match[2]) - from_one) in files:
            raise InputError(f"{folder} has two files for frame {int(match[2])}; one is {match[0]}.")
        try:
            with blamed_on(folder / match[0]):
                files[number] = parse_photo_file(read_unpacked(folder / match[0]))
        except InputError as error:
            files[number] = error.with_traceback(None)
    return files
