"""One lens for a shot; and one gravity if the camera is still, or else one for each frame."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.estimate import CameraEstimate, GivenCamera, estimate_camera
from smplifyx_cam.fitting.single_view import Fitter
from smplifyx_cam.geometry.camera import Camera, angles_from_up
from smplifyx_cam.io.video import Frame
from smplifyx_cam.scene.pictures import Cameras, Crowd, refined_by_people
from smplifyx_cam.video.background import Background
from smplifyx_cam.video.footage import Footage, ShotCamera, evenly

_SOONEST_S, _NEW_VIEW = 0.5, 0.02
_FRAMES_FOR_GRAVITY = 16
_DRIFT_S = 1.5
"""A moving camera's gravity is the mean of the estimates within about this time, each turned to the frame."""
_OUTLIER_DOF, _REWEIGHTINGS = 3.0, 4
_TINY = 1e-10


class CameraWatch:
    """Give it each frame of a shot in turn. It estimates the camera in a few, as for photos."""

    def __init__(self, given: GivenCamera, method: CameraMethod) -> None:
        self._given, self._method, self._background = given, method, Background()
        self._estimates: dict[int, CameraEstimate] = {}
        self._first_s, self._last_s, self._strayed = 0.0, 0.0, 0.0

    def add(self, frame: Frame, small: NDArray, boxes: NDArray) -> None:
        self._background.add(small, boxes * small.shape[1] / frame.size[0], frame.time_s)
        if not self._estimates:
            self._first_s = frame.time_s
        else:
            # The same view has less and less to add.
            has_moved = self._background.strayed - self._strayed >= _NEW_VIEW
            wait_s = _SOONEST_S if has_moved else max(_SOONEST_S, self._last_s - self._first_s)
            if frame.time_s - self._last_s < wait_s:
                return
        self._last_s, self._strayed = frame.time_s, self._background.strayed
        self._estimates[frame.number] = estimate_camera(
            frame.photo(), given=self._given, boxes=boxes, method=self._method
        )

    def camera(self, fitter: Fitter, footage: Footage) -> ShotCamera:
        keys = _with_one_lens(Cameras.of(list(self._estimates.values())))
        if self._background.moves:
            at = np.array(list(self._estimates)) - footage.first_frame
            keys = _with_people(keys, at, fitter, footage)
            camera, sigma = self._followed(keys, at, footage.time_s)
        else:
            # Frame by frame: as one crowd, the same two people on a step would pass for a sloping floor.
            at = evenly(np.unique(footage.sightings.frame[footage.enough]), _FRAMES_FOR_GRAVITY)
            keys = _pooled(keys, max(len(at), 1))
            keys = _pooled(_with_people(keys, at, fitter, footage), 1)
            camera, sigma = keys.camera[0], keys.sigma
        count = len(footage.time_s)
        source = max(keys.source.tolist(), key=lambda source: ("prior" not in source, len(source)))
        return ShotCamera(
            camera.broadcast_to((count,)),
            np.broadcast_to(np.degrees(sigma), (count, 3)),
            source,
            bool(keys.knows_gravity.any()),
            self._background.moves,
        )

    def _followed(self, keys: Cameras, at: NDArray, time_s: NDArray) -> tuple[Camera, NDArray]:
        """The background gives the quick turns, and the estimates keep them from drifting."""
        turns, sigma = self._background.turns(keys.camera[0]), keys.sigma
        up_first = (turns[at].mT @ keys.camera.R[..., 1:2])[..., 0]
        variance = np.square(sigma[:, :2]).mean(1) + _TINY
        nearness = (np.exp(-np.square((key_s - time_s[at]) / _DRIFT_S) / 2) for key_s in time_s[at])
        agreed = [_consensus(up_first, variance, share) for share in nearness]
        up_first = np.array([mean for mean, _ in agreed])
        sigma[:, :2] = np.minimum(sigma[:, :2], np.sqrt([[spread] for _, spread in agreed]))
        up_first, sigma = (
            np.stack([np.interp(time_s, time_s[at], column) for column in values.T], 1)
            for values in (up_first, sigma)
        )
        found = np.degrees(angles_from_up((turns @ up_first[..., None])[..., 0]))
        fixed = (self._given.pitch_deg, self._given.roll_deg)
        angles = (own if given is None else given for own, given in zip(found, fixed, strict=True))
        return keys.camera[0].with_angles(*angles), sigma


def _consensus(values: NDArray, variance: NDArray, share: NDArray | float = 1.0) -> tuple[NDArray, float]:
    """A robust mean of (N, D), and its variance. Views of one place err alike, so many are no surer than one."""
    weight = share / variance
    for _ in range(_REWEIGHTINGS):
        miss = np.square(values - np.average(values, 0, weight)).mean(1) / variance
        weight = share / variance / (_OUTLIER_DOF + miss)
    return np.average(values, 0, weight), float(np.average(variance, weights=weight))


def _angles(cameras: Cameras) -> NDArray:
    return np.radians([cameras.camera.pitch_deg, cameras.camera.roll_deg]).T


def _with_one_lens(keys: Cameras) -> Cameras:
    """Each estimate's pitch and roll move with its field of view, as its covariance says."""
    vfov, variance = np.radians(keys.camera.vfov_deg), keys.covariance[:, 2, 2]
    if not variance.all():
        return keys
    (shared,), shared_variance = _consensus(vfov[:, None], variance)
    slope = keys.covariance[:, 2] / variance[:, None]
    angles = _angles(keys) + slope[:, :2] * (shared - vfov)[:, None]
    covariance = (
        keys.covariance + slope[:, None] * slope[..., None] * (shared_variance - variance)[:, None, None]
    )
    width, height = keys.camera.image_size[0]
    camera = Camera.from_angles(width, height, np.degrees(shared), *np.degrees(angles).T)
    return replace(keys, camera=camera, covariance=covariance)


def _with_people(keys: Cameras, at: NDArray, fitter: Fitter, footage: Footage) -> Cameras:
    """Each estimate, refined by the people of its frame."""
    seen = footage.sightings[np.isin(footage.sightings.frame, at)]
    return refined_by_people(fitter, Crowd(seen.keypoints, footage.layout, at.searchsorted(seen.frame)), keys)


def _pooled(keys: Cameras, copies: int) -> Cameras:
    """One estimate from several of the same view."""
    variance = np.square(keys.sigma[:, :2]).mean(1) + _TINY
    angles, typical = _consensus(_angles(keys), variance)
    like = [np.abs(variance - typical).argmin()] * copies
    camera = keys.camera[like].with_angles(*np.degrees(angles))
    return Cameras(camera, keys.covariance[like], keys.source[like], keys.knows_gravity[like])
