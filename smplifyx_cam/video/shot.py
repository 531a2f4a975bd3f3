"""Fit everybody in one shot: a shape for each track, one floor, and then each track through time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from smplifyx_cam.body.measures import height_m
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits, Status
from smplifyx_cam.fitting.rebuild import landmarks_of
from smplifyx_cam.fitting.rows import blank_fits
from smplifyx_cam.fitting.single_view import Fitter, Subjects, keypoint_status, known_shape
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.checks import as_keypoints
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.keypoints.tracks import Tracker
from smplifyx_cam.scene.floor import (
    STANCE_POINTS,
    feet_seen,
    find_floors,
    is_standing,
    lowest_foot,
    worth_resizing,
)
from smplifyx_cam.start.guess import KnownShape
from smplifyx_cam.video.config import VideoConfig, load_video_config
from smplifyx_cam.video.footage import Footage, ShotCamera, Sightings, evenly
from smplifyx_cam.video.repair import filled, unswapped
from smplifyx_cam.video.track import Stretch, TrackFitter

_FRAMES_FOR_A_SHAPE, _FRAMES_FOR_A_FLOOR = 48, 512
_UP = np.array([0.0, 1, 0])


@dataclass(frozen=True)
class ShotFitter:
    fitter: Fitter
    config: VideoConfig
    known: KnownShape
    """Of one person, and taken for everybody."""

    @classmethod
    def of(cls, fitter: Fitter, config: VideoConfig, known: KnownShape) -> ShotFitter:
        if fitter.prior is not None and fitter.prior.alone:
            raise InputError("A video needs the learned prior; give --prior without `:alone`.")
        return cls(replace(fitter, config=config.frame_config), config, known)

    def fit(self, footage: Footage, camera: ShotCamera) -> Fits:
        """A row for each person in each frame, by frame and then by id."""
        layout, body = footage.layout, self.fitter.body
        rows, bridged = footage.bridged(self.config.longest_bridge_s)
        status = np.where(bridged, Status.OK.value, keypoint_status(rows.keypoints, layout))
        fits = blank_fits(body, layout, rows.keypoints, camera.camera[rows.frame], status).with_arrays(
            frame=footage.first_frame + rows.frame,
            time_s=footage.time_s[rows.frame],
            person_id=rows.person,
            bbox=rows.boxes,
            bridged=bridged,
            camera_moves=np.full(len(status), camera.moves),
            camera_source=np.full(len(status), camera.source),
            camera_sigma_deg=camera.sigma_deg[rows.frame].astype(np.float32),
            camera_knows_gravity=np.full(len(status), camera.knows_gravity),
            scale_source=np.full(len(status), self.known.source, "U6"),
        )
        tracks = [np.flatnonzero(fits.ok & (rows.person == id_)) for id_ in np.unique(rows.person[fits.ok])]
        samples = [self._sample(fits, track) for track in tracks]
        if not camera.moves and self.known.source == "prior":
            for index, height in self._heights_on_one_floor(samples, camera).items():
                samples[index] = self._sample(fits, tracks[index], KnownShape(height_m=np.array([height])))
                fits.scale_source[tracks[index]] = "floor"
        for track, sample in zip(tracks, samples, strict=True):
            if not len(sample):
                fits.status[track] = Status.NO_SOLUTION.value
                continue
            track_fitter = TrackFitter(self.fitter, self.config, layout, _mean_shape(sample), camera.moves)
            for stretch in np.split(track, 1 + np.flatnonzero(np.diff(rows.frame[track]) > 1)):
                self._fill(fits, stretch, track_fitter)
        if not camera.moves:
            fits.floor_y[:] = _floor_y(fits)
        return fits

    def _sample(self, fits: Fits, track: NDArray, known: KnownShape | None = None) -> Fits:
        """Some of the track's frames, each fitted alone."""
        some = fits[evenly(track[~fits.bridged[track]], _FRAMES_FOR_A_SHAPE)]
        known = (known or self.known)[np.zeros(len(some), int)]
        body_only = self.fitter.config.model_copy(update={"hands": None, "face": None})
        subjects = Subjects(some.keypoints2d, some.camera, some.camera_sigma_deg, known)
        sample = replace(self.fitter, config=body_only, collisions=False).fit(subjects, str(fits.layout))
        return sample[sample.ok]

    def _heights_on_one_floor(self, samples: list[Fits], camera: ShotCamera) -> dict[int, float]:
        """For the tracks whose size the others' feet correct."""
        feet = {index: _feet(sample, standing=True) for index, sample in enumerate(samples)}
        usual = {index: np.median(found, 0) for index, found in feet.items() if len(found)}
        if len(usual) < 2:
            return {}
        gravity_sigma = np.radians(camera.sigma_deg[:1, :2].max(1))
        floors = find_floors(np.array(list(usual.values())), np.zeros(len(usual), int), gravity_sigma)
        betas = np.array([_mean_shape(samples[index])[:BETAS] for index in usual])
        heights = floors.scale * height_m(self.fitter.body, betas)
        resized = worth_resizing(floors.scale, heights)
        return dict(zip(np.array(list(usual))[resized].tolist(), heights[resized].tolist(), strict=True))

    def _fill(self, fits: Fits, rows: NDArray, track_fitter: TrackFitter) -> None:
        """Solve one unbroken stretch, and write it into its rows."""
        keypoints, time_s, bridged = fits.keypoints2d[rows], fits.time_s[rows], fits.bridged[rows]
        keypoints[~bridged] = unswapped(keypoints[~bridged], track_fitter.layout, time_s[~bridged])
        for_start = filled(keypoints, time_s, bridged, self.config.longest_bridge_s)
        subjects = Subjects(for_start, fits.camera[rows], fits.camera_sigma_deg[rows])
        for some, arrays in track_fitter.windows(Stretch(subjects, keypoints, time_s, bridged)):
            depth_m = subjects.camera[some].to_camera_frame(arrays["joints"])[..., 2]
            solved = np.isfinite(depth_m).all(1) & (depth_m[:, 0] > 0) & np.isfinite(arrays["quality"])
            fits.status[rows[some[~solved]]] = Status.NO_SOLUTION.value
            for key, values in arrays.items():
                fits[key][rows[some[solved]]] = values[solved]


def _mean_shape(sample: Fits) -> NDArray:
    shapes = np.concatenate([sample.betas, sample.placement], 1)
    return np.average(shapes, 0, sample.expected_error_m.astype(float) ** -2)


def _feet(fits: Fits, standing: bool) -> NDArray:
    """(N, 3): the lowest point of the soles, in the rows that show feet."""
    stance = landmarks_of(fits[feet_seen(fits.keypoints2d, str(fits.layout))], STANCE_POINTS)
    up = np.tile(_UP, (len(stance), 1))
    return lowest_foot(stance, up)[is_standing(stance, up) | (not standing)]


def _floor_y(fits: Fits) -> float:
    """People are on the floor more often than above it. Where nobody stands, any feet will do."""
    some = fits[evenly(np.flatnonzero(fits.ok & ~fits.bridged), _FRAMES_FOR_A_FLOOR)]
    for standing in (True, False):
        if len(feet := _feet(some, standing)):
            return float(np.quantile(feet[:, 1], 0.35))
    return np.nan


def fit_motion(
    keypoints: ArrayLike | Tensor,
    camera: Camera,
    layout: str = "coco17",
    *,
    fps: float = 30.0,
    time_s: ArrayLike | None = None,
    body: Body | str | Path | None = None,
    config: VideoConfig | str | Path = "default",
    device: str | torch.device | None = None,
    betas: ArrayLike | None = None,
    height_m: float | None = None,
    collisions: bool = False,
    prior: str | Path | None = None,
) -> Fits:
    """Fit one still camera's keypoints through time: (frames, K, 3), or (frames, people, K, 3).

    People may come in any order in each frame, padded with zeros. `time_s` (frames,) takes the place of `fps`.
    """
    points = as_keypoints(keypoints.detach().cpu() if isinstance(keypoints, Tensor) else keypoints, layout)
    if points.ndim not in (3, 4) or not len(points):
        raise InputError(
            f"Keypoints must be (frames, points, 3) or (frames, people, points, 3); got {points.shape}."
        )
    if camera.shape not in ((), (1,)):
        raise InputError(f"Give one camera for the whole clip, not cameras of shape {camera.shape}.")
    if not 0 < fps < np.inf:
        raise InputError(f"fps must be positive, not {fps:g}.")
    times = np.arange(len(points)) / fps if time_s is None else np.asarray(time_s, float)
    if times.shape != (len(points),) or not (np.isfinite(times).all() and (np.diff(times) > 0).all()):
        raise InputError(f"time_s must be {len(points)} increasing numbers, one for each frame.")
    fitter = Fitter.load(body, "default", device, collisions, prior)
    shot_fitter = ShotFitter.of(fitter, load_video_config(config), known_shape(1, betas, height_m))
    tracker = Tracker()
    people = (tracker(People.of(frame, layout), at_s) for frame, at_s in zip(points, times, strict=True))
    footage = Footage(0, times, layout, Sightings.of(list(people)))
    still = ShotCamera(camera.broadcast_to((len(times),)), np.zeros((len(times), 3)), "given", True, False)
    return shot_fitter.fit(footage, still)
