"""`fit VIDEO` and `fit_video`: watch each shot, fit it, and then draw the whole."""

from __future__ import annotations

import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.bundle.footage import PeopleSource
from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import GivenCamera, check_method
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.video import Frame, TruncatedVideo, Video
from smplifyx_cam.keypoints.tracks import Tracker
from smplifyx_cam.photos.settings import PhotoSettings, digest
from smplifyx_cam.run.chunks import ChunkStore, joined
from smplifyx_cam.run.folder import RunFolder, locked
from smplifyx_cam.run.job import Destination
from smplifyx_cam.run.progress import progress_bar
from smplifyx_cam.run.record import Record
from smplifyx_cam.video.camera import CameraWatch
from smplifyx_cam.video.config import load_video_config
from smplifyx_cam.video.cuts import Glimpse, shots_of
from smplifyx_cam.video.footage import Footage, Sightings
from smplifyx_cam.video.overlay import OVERLAY_NAME, with_stills, write_overlay
from smplifyx_cam.video.people import DetectedPeople, FiledPeople
from smplifyx_cam.video.shot import ShotFitter


class VideoJob:
    """Whatever can be refused before the work is refused when this is made."""

    def __init__(
        self, path: Path, settings: PhotoSettings, keypoints: Path | None, layout: str | None
    ) -> None:
        PeopleSource(layout, settings.detector).check(keypoints)
        check_method(settings.camera_method)
        self.video, config = Video(path), load_video_config(settings.config)
        self.video.check_pixels(settings.camera.calibration is not None)
        settings.camera.lens_for(*self.video.size, self.video.turns)
        self.settings = replace(settings, config=config.frames, init="network")
        self.fitter = ShotFitter.of(self.settings.fitter(), config, self.settings.known(1))
        self.record = Record("fit", self.settings.described() | {"video": config.model_dump()})
        self.record.used["device"] = str(self.fitter.fitter.device)
        self._files = None if keypoints is None else FiledPeople(keypoints, layout, self.video)
        if self._files is None:
            self.record.settings["detector"] = self.settings.load_detector().name

    def run(self, to: Destination, overlay: bool = True) -> tuple[Fits, Record]:
        path, store, record = self.video.path.resolve(), ChunkStore(to.out), self.record
        if path == (to.out / OVERLAY_NAME).resolve():
            raise InputError(f"{self.video.path} is where the overlay would go; give another -o.")
        with locked(to.out):
            if (to.out / OVERLAY_NAME).exists() and not (to.overwrite or store.folder.exists()):
                raise InputError(f"{to.out} already holds {OVERLAY_NAME}. Give --overwrite, or another -o.")
            source = digest(str(path), path.stat().st_size, path.stat().st_mtime_ns)
            store.begin(record, source, 1, self.settings.body, to.overwrite)
            try:
                fits = self.fit(store)
            except InputError:
                if (
                    self._files is not None
                ):  # nothing to resume, and the corrected command must not be refused
                    store.remove()
                raise
            folder = RunFolder(to.out)
            with record.timed("overlay"):
                frames = with_stills(folder, fits, self._frames("Drawing"), to.max_pictures)
                if overlay:
                    write_overlay(folder, fits, frames, self.video.fps)
                elif to.max_pictures:
                    deque(frames, 0)
            folder.finish(fits, record, 0, to.max_meshes)
            store.remove()
        return fits, record

    def fit(self, store: ChunkStore | None = None) -> Fits:
        record, tracker, parts, moving = self.record, Tracker(), [], []
        people = self._files or DetectedPeople(self.settings.load_detector(), store)
        if people.frames_saved:
            print(f"Resuming: the people of {people.frames_saved} frames are known.", file=sys.stderr)
        for number, shot in enumerate(shots_of(self._frames("Fitting", record))):
            tracker.forget()
            with record.timed("keypoints and cameras"):
                footage, watch = self._watch(shot, people, tracker)
                camera = watch.camera(self.fitter.fitter, footage)
            with record.timed("fitting"):
                fits = self.fitter.fit(footage, camera)
            parts.append({**fits.arrays, "shot": np.full(len(fits), number)})
            moving.append(camera.moves)
        frames = footage.first_frame + len(footage.time_s)
        people.conclude(frames, record)
        path, fits = self.video.path.resolve(), joined(parts)
        fits = fits.with_arrays(input_root=str(path.parent), image=np.full(len(fits), path.name))
        fits.body(self.fitter.fitter.body)
        record.used["keypoints"] = people.name
        self._describe(fits, frames, moving)
        return fits

    def _frames(self, doing: str, record: Record | None = None) -> Iterator[Frame]:
        """As many as can be read. `record` is told if that is not all."""
        with progress_bar(doing, round(self.video.duration_s * self.video.fps) or None) as advance:
            try:
                for frame in self.video.frames():
                    yield frame
                    advance(1)
            except TruncatedVideo as error:
                if record is not None:
                    record.fail(self.video.path.name, error)

    def _watch(
        self, shot: Iterable[Glimpse], source: DetectedPeople | FiledPeople, tracker: Tracker
    ) -> tuple[Footage, CameraWatch]:
        watch, found, time_s = CameraWatch(self.settings.camera, self.settings.camera_method), [], []
        smalls: deque[NDArray] = deque()  # of the frames that the detector has taken and not yet given back

        def frames() -> Iterator[Frame]:
            for frame, small in shot:
                smalls.append(small)
                yield frame

        for frame, people in source.in_shot(frames()):
            found.append(tracker(people, frame.time_s))
            watch.add(frame, smalls.popleft(), found[-1].boxes)
            time_s.append(frame.time_s)
        first = frame.number + 1 - len(found)
        return Footage(first, np.maximum.accumulate(time_s), source.layout, Sightings.of(found)), watch

    def _describe(self, fits: Fits, frames: int, moving: list[bool]) -> None:
        record, fitted = self.record, fits.ok
        record.counts |= {
            "frames": frames,
            "frames with a fit": len(np.unique(fits.frame[fitted])),
            "shots": len(moving),
            "tracks": len(np.unique(fits.person_id[fitted])),
            "bridged": int(fits.bridged[fitted].sum()),
        }
        if not fitted.any():
            record.fail(
                self.video.path.name, "Nobody could be fitted." if len(fits) else "No people were found."
            )
        record.notes.append(
            "Frames: {frames}. Tracks: {tracks}. Rows that bridge a gap: {bridged}.".format(**record.counts)
        )
        if len(moving) > 1:
            record.notes.append(f"There are {len(moving)} shots, each with its own camera, world and ids.")
        if any(moving):
            where = f" in {sum(moving)} of them" if len(moving) > 1 else ""
            record.notes.append(f"The camera moves{where}, so positions and headings are relative to it.")


def fit_video(
    video: str | Path,
    out: str | Path | None = None,
    *,
    keypoints: str | Path | None = None,
    layout: str | None = None,
    detector: str | None = None,
    camera: GivenCamera | None = None,
    camera_method: CameraMethod | str = CameraMethod.AUTO,
    body: str | Path | None = None,
    config: str | Path = "default",
    prior: str | None = None,
    height_m: float | None = None,
    betas: Sequence[float] | None = None,
    collisions: bool = True,
    device: str = "auto",
    overlay: bool = True,
    overwrite: bool = False,
) -> Fits:
    """Fit everybody in a video: a row for each person in each frame. With `out`, write what `fit` writes.

    `camera` holds what is known of the camera; the rest is estimated. Without `out`, what could not be read is
    reported by a warning, since there is no run.json to list it in.
    """
    settings = PhotoSettings.from_call(
        camera,
        camera_method,
        betas,
        height_m=height_m,
        detector=detector,
        body=body,
        config=config,
        prior=prior,
        collisions=collisions,
        device=device,
    )
    job = VideoJob(Path(video), settings, None if keypoints is None else Path(keypoints), layout)
    if out is not None:
        return job.run(Destination(Path(out), overwrite), overlay)[0]
    fits = job.fit()
    for failure in job.record.failures:
        warnings.warn(f"{failure['input']}: {failure['reason']}", stacklevel=2)
    return fits
