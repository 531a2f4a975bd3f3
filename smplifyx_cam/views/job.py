"""`fit-views`: from videos or photos to an output folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.bundle.config import load_bundle_config
from smplifyx_cam.bundle.fit import Setup
from smplifyx_cam.bundle.footage import PeopleSource, Shot
from smplifyx_cam.bundle.priors import CameraCues, Measurements
from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.devices import choose_device
from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import GivenCamera, check_method
from smplifyx_cam.fits import Fits
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.model_store import load_body
from smplifyx_cam.run.folder import open_run
from smplifyx_cam.run.job import Destination
from smplifyx_cam.run.record import Record
from smplifyx_cam.views import outputs
from smplifyx_cam.views.crowd import Crowd
from smplifyx_cam.views.inputs import ViewInput, find_views
from smplifyx_cam.views.recordings import Recording, common_layout, open_footage
from smplifyx_cam.views.rig import RigResult, fit_crowd
from smplifyx_cam.views.world import Stated, calibrations_for, placed_cameras

_SAME_RATE = 1.02


@dataclass(frozen=True)
class ViewsSettings:
    calib: Path | None = None
    calib_names: Sequence[str] = ()
    up: str | None = None
    unit: str | None = None
    focal_35mm: float | None = None
    camera_method: CameraMethod = CameraMethod.AUTO
    offsets: str | None = None
    max_offset: int = 300
    fps: float = 30.0
    min_views: int | None = None
    height_m: float | None = None
    keypoints: Sequence[Path] = ()
    layout: str | None = None
    detector: str | None = None
    body: str | None = None
    config: str = "views"
    device: str = "auto"


def _given_offsets(text: str | None, views: int) -> NDArray | None:
    if text is None:
        return None
    try:
        offsets = np.array(text.replace(",", " ").split(), np.int32)
    except (ValueError, OverflowError):
        offsets = np.zeros(0, np.int32)
    if len(offsets) != views:
        raise InputError(
            f"--offsets takes a whole number of frames for each of the {views} views, as in 0,5,-3."
        )
    return offsets - offsets[0]


def _given_cameras(settings: ViewsSettings, views: list[ViewInput]) -> list[GivenCamera]:
    if settings.calib is None:
        if settings.calib_names or settings.up or settings.unit:
            raise InputError("--calib-name, --up and --unit describe --calib, which was not given.")
        return [GivenCamera(focal_35mm=settings.focal_35mm)] * len(views)
    calibrations = calibrations_for(settings.calib, [view.name for view in views], settings.calib_names)
    return [GivenCamera(own, focal_35mm=settings.focal_35mm) for own in calibrations]


class ViewsJob:
    """Whatever can be refused before the work is refused when this is made."""

    def __init__(self, sources: Sequence[Path], settings: ViewsSettings, to: Destination) -> None:
        check_method(settings.camera_method)
        if not 0 < settings.fps < np.inf:
            raise InputError(f"--fps must be a positive number of frames a second, not {settings.fps:g}.")
        self.settings, self.to, self.known = settings, to, Measurements(settings.height_m)
        self.root, self.views = find_views(sources, to.out)
        if (settings.min_views or 0) > len(self.views):
            raise InputError(f"--min-views is {settings.min_views}, but there are {len(self.views)} views.")
        self.offsets = _given_offsets(settings.offsets, len(self.views))
        self.stated = Stated.of(settings.up, settings.unit, settings.calib)
        self.given = _given_cameras(settings, self.views)
        self.body, self.config = load_body(settings.body), load_bundle_config(settings.config)
        self.device = choose_device(settings.device)
        source = PeopleSource(settings.layout, settings.detector, str(self.device))
        self.footage = open_footage(self.views, settings.keypoints, source)
        for given, footage in zip(self.given, self.footage, strict=True):
            if footage.video:
                footage.video.check_pixels(given.calibration is not None)
                given.lens_for(*footage.video.size, footage.video.turns)
        self.record = Record("fit-views", asdict(settings), {"device": str(self.device)})

    def run(self) -> Record:
        to, record = self.to, self.record
        with open_run(to.out, to.overwrite) as folder:
            if not to.overwrite and (to.out / outputs.RIG_FILE).exists():
                raise InputError(
                    f"{to.out} already holds {outputs.RIG_FILE}. Give --overwrite, or another -o."
                )
            with record.timed("reading and detecting"):
                recordings = self._read()
            with record.timed("matching and fitting"):
                fits, names = self._fit(recordings)
            with record.timed("pictures"):
                outputs.write_rig(folder, fits, names)
                outputs.write_pictures(folder, fits, names, to.max_pictures)
            folder.finish(fits, record, 0, to.max_meshes)
        return record

    def _read(self) -> list[Recording]:
        recordings = []
        for view, footage, given in zip(self.views, self.footage, self.given, strict=True):
            recordings.append(
                Recording.read(view, footage, given, self.settings.camera_method, self.settings.fps)
            )
            for source, problem in footage.problems:
                self.record.fail(source, problem)
        self.record.used["keypoints"] = ", ".join(
            dict.fromkeys(footage.described for footage in self.footage)
        )
        return recordings

    def _fit(self, recordings: list[Recording]) -> tuple[Fits, list[str]]:
        layout, steps_s = common_layout(recordings), [own.step_s for own in recordings]
        step_s, nobody = max(steps_s), People.of(np.zeros(0), layout)
        if step_s > _SAME_RATE * min(steps_s):
            self.record.notes.append(
                f"The views' frame rates differ; all are taken at the lowest, {1 / step_s:.4g}."
            )
        ticks = [own.on_clock(step_s) for own in recordings]
        people = [[shot.people if shot and len(shot.people) else nobody for shot in own] for own in ticks]
        crowd = Crowd.of(people, step_s)
        offsets = crowd.offsets(self.settings.max_offset) if self.offsets is None else self.offsets
        if np.ptp(offsets) >= crowd.track.shape[1]:
            raise InputError(
                f"At those --offsets the views, of up to {crowd.track.shape[1]} frames, do not overlap."
            )
        delays = offsets.max() - offsets

        cues, placed = CameraCues.of([own.estimate for own in recordings]), None
        if calibrations := [given.calibration for given in self.given if given.calibration]:
            placed = placed_cameras(calibrations, cues.camera, [own.shots[0].turns for own in recordings])
            if placed is None:
                self.record.notes.append(
                    "The calibration gives only lenses; the cameras' places are estimated."
                )
        setup = Setup(self.body, layout, self.config, self.device, self.known)
        result = fit_crowd(setup, crowd.delayed(delays), cues, placed, self.stated, self.settings.min_views)
        self._tell(result, offsets, crowd.shows.sum(1))
        sources = [
            self._sources(recordings[view], ticks[view], result.instant - delays[view], step_s)
            for view in result.views
        ]
        image, frame = (np.stack(column, 1) for column in zip(*sources, strict=True))
        fits = result.fits.with_arrays(
            input_root=str(self.root), image=image, frame=frame, time_s=result.instant * step_s
        )
        return fits, [self.views[view].name for view in result.views]

    def _sources(
        self, recording: Recording, shots: list[Shot | None], ticks: NDArray, step_s: float
    ) -> tuple[NDArray, NDArray]:
        """`image` and `frame`. Where a view has no picture they are its own name, and the number it would have."""
        found = [shots[tick] if 0 <= tick < len(shots) else None for tick in ticks]
        image = [
            shot.path.relative_to(self.root).as_posix() if shot else recording.view.name for shot in found
        ]
        counted = (ticks * step_s * recording.fps).round().astype(np.int64)
        return np.array(image), np.array(
            [shot.frame if shot else n for shot, n in zip(found, counted, strict=True)]
        )

    def _tell(self, result: RigResult, offsets: NDArray, with_people: NDArray) -> None:
        record, fits, notes = self.record, result.fits, self.record.notes
        for view, reason in sorted(result.untied.items()):
            record.fail(self.views[view].name, f"Left out: {reason}.")
        record.counts |= {
            "subjects": len(np.unique(fits.person_id)),
            "instants": len(np.unique(result.instant)),
            "bystanders": result.bystanders,
            "views": {},
        }
        notes.append(
            f"Views: {len(result.views)}. "
            + "Instants: {instants}. Subjects: {subjects}.".format(**record.counts)
        )
        for slot, view in enumerate(result.views):
            name, given = self.views[view].name, fits.keypoints2d[:, slot]
            used = len(np.unique(result.instant[given.any((1, 2))]))
            miss_px = np.linalg.norm(fits.camera[0, slot].project(fits.keypoints3d) - given[..., :2], axis=-1)
            calibration = self.given[view].calibration
            record.counts["views"][name] = {
                "offset": int(offsets[view]),
                "instants used": used,
                "median miss in px": round(float(np.nanmedian(miss_px[given[..., 2] > 0])), 1),
                "sides exchanged": int(fits.swapped[:, slot].sum()),
                **({"calibration": calibration.name} if calibration else {}),
            }
            if used < with_people[view] / 2:
                notes.append(
                    f"{name} matches a subject in only {used} of its {with_people[view]} frames with people."
                )
        if offsets.any():
            notes.append(f"Offsets in frames: {', '.join(map(str, offsets))}; see --offsets.")
        if result.bystanders:
            notes.append(
                f"Bystanders left out: {result.bystanders}, seen only briefly or by fewer than"
                f" {result.least_views} views; see --min-views."
            )
        if self.known.height_m is not None and record.counts["subjects"] > 1:
            notes.append("--height is taken as that of person 0, who is largest in the pictures for longest.")
        if result.world is not None:
            notes += result.world.notes
            record.used["T_world_calib"] = result.world.T_world_calib.tolist()
        elif self.known.height_m is None:
            notes.append("No --height: the scale is that of people of usual size.")
