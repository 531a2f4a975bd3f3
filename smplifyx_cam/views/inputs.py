"""Which views the paths on a command line stand for."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.inputs import find_photos, is_hidden, is_video, natural_order

_MOST_PHOTOS_OF_AN_INSTANT = 64


@dataclass(frozen=True)
class ViewInput:
    path: Path
    """A video, a photo, or a folder of frames."""
    name: str
    """Relative to the folder that holds every view."""
    photos: tuple[Path, ...] = ()
    numbers: tuple[int, ...] = ()
    """Each photo's frame number."""


def _videos_in(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir(), key=lambda path: natural_order(path.name))
    return [path for path in entries if is_video(path) and not is_hidden(path.name)]


def _photos_in(path: Path, out: Path) -> tuple[Path, ...]:
    root, photos = find_photos([path], [out])
    return tuple(root / photo for photo in photos)


def _views_in(folder: Path, out: Path) -> list[Path]:
    """Its videos; or else its folders of frames; or else its photos."""
    if videos := _videos_in(folder):
        return videos
    try:
        photos = _photos_in(folder, out)
    except InputError as error:
        raise InputError(f"{folder} holds no video. {error}") from None
    parents = list(dict.fromkeys(photo.parent for photo in photos if photo.parent != folder))
    if len(parents) > 1:
        return parents
    if len(photos) > _MOST_PHOTOS_OF_AN_INSTANT:
        raise InputError(
            f"{folder} holds {len(photos)} photos, too many to be the views of one instant. Give a folder for"
            " each camera, or use `fit` or `fit-mtp`."
        )
    return list(photos)


def _one_view(path: Path) -> Path:
    videos = _videos_in(path) if path.is_dir() else []
    if len(videos) > 1:
        raise InputError(f"{path} holds {len(videos)} videos. Give that folder alone, or name each video.")
    return videos[0] if videos else path


def _frame_numbers(photos: list[tuple[Path, ...]]) -> list[tuple[int, ...]]:
    """By name where the folders share most of their names, so that a missing frame shifts nothing."""
    stems = [[photo.stem for photo in own] for own in photos]
    count = Counter(stem for own in stems for stem in set(own))
    if any(len(set(own)) < len(own) or sum(count[s] > 1 for s in own) < len(own) / 2 for own in stems):
        return [tuple(range(len(own))) for own in stems]
    number = {stem: index for index, stem in enumerate(sorted(count, key=natural_order))}
    return [tuple(number[stem] for stem in own) for own in stems]


def find_views(sources: Sequence[Path], out: Path) -> tuple[Path, list[ViewInput]]:
    """The folder that holds them all, and the views. One folder alone holds the views; else each path is one."""
    given = [Path(os.path.abspath(path)) for path in sources]  # noqa: PTH100 (links keep their names)
    if missing := [path for path in given if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist.")
    paths = _views_in(given[0], out) if len(given) == 1 and given[0].is_dir() else list(map(_one_view, given))
    twice, count = Counter(path.resolve() for path in paths).most_common(1)[0]
    if count > 1:
        raise InputError(f"{twice} is given as {count} views.")
    photos = [() if is_video(path) else _photos_in(path, out) for path in paths]
    if len({len(own) == 1 for own in photos}) > 1:
        raise InputError("Some views are one photo and others a sequence; give all of one kind.")
    try:
        root = Path(os.path.commonpath([path.parent for path in paths]))
    except ValueError:
        raise InputError("The views are on different drives; put them on one.") from None
    return root, [
        ViewInput(path, path.relative_to(root).as_posix(), own, numbers)
        for path, own, numbers in zip(paths, photos, _frame_numbers(photos), strict=True)
    ]
