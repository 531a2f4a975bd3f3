"""Fit everybody in a batch of pictures, with one camera and one floor for each picture."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.measures import height_m
from smplifyx_cam.estimate import CameraEstimate
from smplifyx_cam.fits import Fits
from smplifyx_cam.fitting.rebuild import landmarks_of
from smplifyx_cam.fitting.single_view import Fitter, Subjects, keypoint_status
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.scene.floor import (
    STANCE_POINTS,
    feet_seen,
    find_floors,
    is_standing,
    lowest_foot,
    worth_resizing,
)
from smplifyx_cam.scene.gravity import refine_gravity
from smplifyx_cam.scene.survey import Survey, survey
from smplifyx_cam.start.given import GivenStarts
from smplifyx_cam.start.guess import KnownShape

# People cannot improve on a camera that is surer than this.
_WORTH_REFINING = np.radians(1.0)
_FLESH_M = 0.06


@dataclass(frozen=True)
class Cameras:
    """An estimate for each picture."""

    camera: Camera
    covariance: NDArray
    source: NDArray
    knows_gravity: NDArray

    @classmethod
    def of(cls, estimates: Sequence[CameraEstimate]) -> Cameras:
        return cls(
            Camera.stack([estimate.camera for estimate in estimates]),
            *(
                np.array([getattr(e, name) for e in estimates])
                for name in ("covariance", "source", "knows_gravity")
            ),
        )

    @property
    def sigma(self) -> NDArray:
        """(P, 3): pitch, roll and vfov, in radians."""
        return np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2).clip(min=0))


@dataclass(frozen=True)
class Crowd:
    """The people of all the pictures, a row each."""

    keypoints: NDArray
    layout: str
    picture: NDArray
    known: KnownShape = KnownShape()  # noqa: RUF009
    starts: GivenStarts | None = None

    def under(self, cameras: Cameras) -> Subjects:
        sigma_deg = np.degrees(cameras.sigma)[self.picture]
        return Subjects(self.keypoints, cameras.camera[self.picture], sigma_deg, self.known, self.starts)


def refined_by_people(fitter: Fitter, crowd: Crowd, cameras: Cameras) -> Cameras:
    unsure = cameras.sigma[:, :2].max(1) > _WORTH_REFINING
    rows = np.flatnonzero(unsure[crowd.picture] & (keypoint_status(crowd.keypoints, crowd.layout) == "ok"))
    if not len(rows):
        return cameras
    people = survey(fitter, crowd.under(cameras)[rows], crowd.layout)
    sound = np.isfinite(people.stance).all((1, 2)) & np.isfinite(people.across).all((1, 2))
    people, rows = Survey(people.up[sound], people.across[sound], people.stance[sound]), rows[sound]
    before = np.radians([cameras.camera.pitch_deg, cameras.camera.roll_deg]).T
    has_feet = feet_seen(crowd.keypoints[rows], crowd.layout)
    covariance = cameras.covariance.copy()
    angles, covariance[:, :2, :2] = refine_gravity(
        before, covariance[:, :2, :2], people, has_feet, crowd.picture[rows]
    )
    helped = np.bincount(crowd.picture[rows], minlength=len(before)) > 0
    source = np.char.add(cameras.source, np.where(helped, "+people", ""))
    return Cameras(
        cameras.camera.with_angles(*np.degrees(angles).T), covariance, source, cameras.knows_gravity
    )


def _on_floors(fitter: Fitter, crowd: Crowd, cameras: Cameras, fits: Fits) -> Fits:
    rows = np.flatnonzero(fits.ok & feet_seen(crowd.keypoints, crowd.layout))
    stance, up = landmarks_of(fits[rows], STANCE_POINTS, fitter.device), np.tile([0.0, 1, 0], (len(rows), 1))
    standing, feet = is_standing(stance, up), lowest_foot(stance, up)
    floors = find_floors(feet[standing], crowd.picture[rows[standing]], cameras.sigma[:, :2].max(1))

    # Where nobody stands, the floor is under the lowest of those who sit or lie.
    lowest = np.full(len(floors.height_m), np.nan)
    np.fmin.at(
        lowest, crowd.picture[rows], np.minimum(feet[:, 1], fits.joints[rows, :10, 1].min(1) - _FLESH_M)
    )
    floor_y = np.where(np.isnan(floors.height_m), lowest, floors.height_m)

    heights = height_m(fitter.body, fits.betas[rows[standing]]) * floors.scale
    resized = worth_resizing(floors.scale, heights)
    if resized.any() and crowd.known.source == "prior":
        rows = rows[standing][resized]
        subjects = replace(crowd.under(cameras)[rows], known=KnownShape(height_m=heights[resized]))
        again = fitter.fit(subjects, crowd.layout).with_arrays(scale_source=np.full(len(rows), "floor"))
        fits = fits.with_rows(rows[again.ok], again[again.ok])
    return fits.with_arrays(floor_y=floor_y[crowd.picture].astype(np.float32))


def fit_pictures(fitter: Fitter, crowd: Crowd, cameras: Cameras) -> Fits:
    return fit_under(fitter, crowd, refined_by_people(fitter, crowd, cameras))


def fit_under(fitter: Fitter, crowd: Crowd, cameras: Cameras) -> Fits:
    """The cameras stay as they are."""
    fits = _on_floors(fitter, crowd, cameras, fitter.fit(crowd.under(cameras), crowd.layout))
    return fits.with_arrays(
        camera_source=cameras.source[crowd.picture], camera_knows_gravity=cameras.knows_gravity[crowd.picture]
    )
