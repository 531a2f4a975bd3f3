"""Each view's people, and what its picture says of its camera."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.bundle.footage import Footage, PeopleSource, Shot
from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import CameraEstimate, GivenCamera, estimate_camera
from smplifyx_cam.io.archives import DAMAGED_NPZ, open_npz
from smplifyx_cam.io.video import Frame, Video
from smplifyx_cam.keypoints.checks import as_keypoints, check_inside_image, cleaned
from smplifyx_cam.keypoints.json_files import blamed_on
from smplifyx_cam.keypoints.naming import resolve_names
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.layouts import layout_for, point_names, take_points
from smplifyx_cam.run.progress import progress_bar
from smplifyx_cam.views.inputs import ViewInput

_ARRAY_KEYS = ("keypoints2d", "keypoints")


class _ArrayFootage(Footage):
    """A video whose people are given as (frames, people, K, 3)."""

    def __init__(self, video: Path, path: Path, people: NDArray, source: PeopleSource) -> None:
        super().__init__([video], True, path, source)
        self._people = people

    def _frames(self, video: Video, interval_s: float | None) -> Iterator[tuple[Frame, People]]:
        with blamed_on(self.keypoints or video.path):
            check_inside_image(self._people, video.size)
        rows = iter(self._people)
        for frame, people in zip(video.frames(), rows, strict=False):
            yield frame, People.of(people, str(self.source.layout))
        if surplus := sum(1 for _ in rows):
            self.problems.append(
                (video.path, InputError(f"The keypoints go on for {surplus} frames after it."))
            )


def _read_array(path: Path, layout: str | None, views: int) -> tuple[NDArray, str]:
    """(V, frames, people, K, 3), and the layout."""
    try:
        with open_npz(path) as archive:
            values = cleaned(next((archive[key] for key in _ARRAY_KEYS if key in archive), np.zeros((0, 3))))
            own_names = archive["joint_names"].astype(str).tolist() if "joint_names" in archive else None
    except (IndexError, *DAMAGED_NPZ) as error:
        raise InputError(f"{path} is damaged, or holds no array of keypoints ({error}).") from None
    if values.ndim not in (4, 5) or len(values) != views or values.shape[-1] != 3 or not values.size:
        raise InputError(
            f"{path} must hold {' or '.join(_ARRAY_KEYS)} of shape ({views} views, frames, points, 3), with or"
            " without a people axis after the frames."
        )
    with blamed_on(path):
        names = resolve_names(values.reshape(-1, *values.shape[-2:]), layout, own_names)
        layout = layout or layout_for(names)
        values = as_keypoints(take_points(values, names, point_names(layout)), layout)
    return values.reshape(*values.shape[:2], -1, *values.shape[-2:]), layout


def open_footage(
    views: Sequence[ViewInput], keypoints: Sequence[Path], source: PeopleSource
) -> list[Footage]:
    """`keypoints` is empty, or has a path for each view, or one for them all."""
    source.check(next(iter(keypoints), None))
    if len(keypoints) not in (0, 1, len(views)):
        raise InputError(
            f"Give --keypoints once, or once for each of the {len(views)} views, not {len(keypoints)} times."
        )
    if missing := [path for path in keypoints if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist.")
    if any(path.suffix.lower() == ".npz" for path in keypoints):
        if len(keypoints) > 1 or any(view.photos for view in views):
            raise InputError("An npz of keypoints is read for videos only, and holds all of their views.")
        people, layout = _read_array(keypoints[0], source.layout, len(views))
        source = replace(source, layout=layout)
        return [
            _ArrayFootage(view.path, keypoints[0], own, source)
            for view, own in zip(views, people, strict=True)
        ]
    paths = [keypoints[index % len(keypoints)] if keypoints else None for index in range(len(views))]
    return [
        Footage(view.photos or [view.path], not view.photos, path, source)
        for view, path in zip(views, paths, strict=True)
    ]


@dataclass(frozen=True)
class Recording:
    view: ViewInput
    shots: list[Shot]
    """All of one size."""
    estimate: CameraEstimate
    fps: float

    @classmethod
    def read(
        cls, view: ViewInput, footage: Footage, given: GivenCamera, method: CameraMethod, folder_fps: float
    ) -> Recording:
        """The camera is judged by the first picture with somebody in it."""
        shots, estimate, numbers = list[Shot](), None, dict(zip(view.photos, view.numbers, strict=True))
        video, settled = footage.video, False
        with progress_bar(
            view.name, round(video.duration_s * video.fps) if video else len(numbers)
        ) as advance:
            for shot, pixels in footage.shots():
                advance(1)
                if shots and shot.size != shots[0].size:
                    footage.problems.append(
                        (shot.path, InputError("Its size is not that of the view's first picture."))
                    )
                    continue
                if estimate is None or (len(shot.people) and not settled):
                    estimate = estimate_camera(pixels(), given=given, boxes=shot.people.boxes, method=method)
                    settled = len(shot.people) > 0
                shots.append(shot if video else replace(shot, time_s=numbers[shot.path] / folder_fps))
        if estimate is None:
            source, problem = next(iter(footage.problems), (view.path, "No frame has keypoints."))
            raise InputError(str(problem) if str(source) in str(problem) else f"{source}: {problem}")
        return cls(view, shots, estimate, video.fps if video else folder_fps)

    @property
    def step_s(self) -> float:
        """The usual time from one picture to the next, whatever was dropped."""
        steps = np.diff([shot.time_s for shot in self.shots])
        steps = steps[steps > 0]
        if self.view.photos or not len(steps):
            return 1 / self.fps
        return float(steps[steps < 1.5 * np.quantile(steps, 0.5, method="lower")].mean())

    def on_clock(self, step_s: float) -> list[Shot | None]:
        """The picture nearest to each tick, where one is near."""
        time_s = np.maximum.accumulate([shot.time_s for shot in self.shots])
        ticks = np.arange(round(time_s[-1] / step_s) + 1) * step_s
        nearest = np.searchsorted((time_s[1:] + time_s[:-1]) / 2, ticks)
        near = np.abs(time_s[nearest] - ticks) < 0.6 * step_s
        return [self.shots[index] if ok else None for index, ok in zip(nearest, near, strict=True)]

    @property
    def seen(self) -> NDArray:
        return np.concatenate([shot.people.keypoints for shot in self.shots])


def common_layout(recordings: Sequence[Recording]) -> str:
    """Refuses views that have other layouts, or that were given the very same keypoints."""
    first_with: dict[bytes, str] = {}
    layouts = {}
    for own in recordings:
        if own.seen.any():
            name = own.view.name
            layouts[own.shots[0].people.layout] = name
            if (other := first_with.setdefault(own.seen.tobytes(), name)) != name:
                raise InputError(
                    f"{other} and {name} have the very same keypoints. Each view needs its own pictures, and"
                    " its own --keypoints."
                )
    if len(layouts) > 1:
        raise InputError(
            f"The views' keypoints differ in layout: {', '.join(f'{v} has {k}' for k, v in layouts.items())}."
        )
    return next(iter(layouts), recordings[0].shots[0].people.layout)
