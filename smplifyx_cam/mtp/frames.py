"""A clip's frames, one at a time: their people, what each says of its camera, and a copy for the data set."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.bundle.footage import Footage, Shot
from smplifyx_cam.bundle.pictures import Thumbnails
from smplifyx_cam.bundle.priors import CameraCues
from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import GivenCamera, estimate_camera
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.mtp.annotations import undistorted
from smplifyx_cam.run.progress import progress_bar

_LEAST_FRAMES_OF_A_SHORT_CLIP = 20
_INDEPENDENT_FRAMES, _LEAST_LOG_FOCAL_SIGMA = 3, 0.025


@dataclass(frozen=True)
class Frames:
    shots: list[Shot]
    cues: CameraCues
    estimates: Camera
    """From each picture alone, with no lens given."""
    saved: list[Path]
    seen_lens: tuple[float, float]
    """The log of the focal length that the pictures alone suggest, over the cues'; and its standard deviation."""


def interval_s(footage: Footage, fps: float | None) -> float:
    if fps is not None:
        return 1 / fps
    duration_s = footage.video.duration_s if footage.video else 0
    return min(1.0, duration_s / _LEAST_FRAMES_OF_A_SHORT_CLIP) or 1.0


def _pooled(log_focal: NDArray, sigma: NDArray) -> tuple[float, float]:
    """The weighted median, and its error. Frames of one scene share their mistakes, so only a few count."""
    weight = sigma**-2
    centre = np.quantile(log_focal, 0.5, weights=weight, method="inverted_cdf")
    scatter = 1.5 * np.quantile(np.abs(log_focal - centre), 0.5, weights=weight, method="inverted_cdf")
    own = min(_INDEPENDENT_FRAMES * weight.mean(), weight.max()) ** -0.5
    return float(centre), max(own, scatter, _LEAST_LOG_FOCAL_SIGMA)


def _log_focal(cues: CameraCues) -> NDArray:
    return np.log(cues.camera.K[:, 1, 1] / np.linalg.norm(cues.camera.image_size, axis=1))


def read_frames(
    footage: Footage,
    fps: float | None,
    given: GivenCamera,
    method: CameraMethod,
    folder: Path,
    thumbnails: Thumbnails,
    root: Path,
    most_thumbnails: int,
) -> Frames:
    """The frames are saved in `folder` as they pass, so that memory does not grow with the clip."""
    shots: list[Shot] = []
    saved, alone, with_lens, tagged = [], [], [], []
    if footage.video:
        given.lens_for(*footage.video.size, footage.video.turns)  # a refusal comes before the detector loads
    with progress_bar("Reading", None) as advance:
        for shot, pixels in footage.shots(interval_s(footage, fps)):
            photo, lens, boxes = pixels(), given.lens_for(*shot.size, shot.turns), shot.people.boxes
            straight = replace(photo, rgb=undistorted(photo.rgb, lens))
            alone.append(estimate_camera(straight, boxes=boxes, method=method))
            if lens is None:
                tagged.append(estimate_camera(photo, method=CameraMethod.METADATA))
            else:
                with_lens.append(estimate_camera(photo, given=given, boxes=boxes, method=method))
            saved.append(folder / (f"{shot.frame:06d}.jpg" if footage.video else f"{shot.path.name}.jpg"))
            write_picture(saved[-1], straight.rgb)
            if len(thumbnails) < most_thumbnails:
                thumbnails.add(shot.path.relative_to(root).as_posix(), shot.frame, photo.rgb)
            shots.append(shot)
            advance(1)
    if not shots:
        raise footage.problems.pop(0)[1] if footage.problems else InputError("No frame has keypoints.")

    free = CameraCues.of(alone)
    if with_lens:
        cues = CameraCues.of(with_lens)
        seen_lens = _pooled(_log_focal(free) - _log_focal(cues), free.log_focal_sigma)
        return Frames(shots, cues, free.camera, saved, seen_lens)
    # One lens took all the frames, unless their tags say otherwise; and a pitch is only as good as its lens.
    zoom = _log_focal(CameraCues.of(tagged)) * all("exif" in estimate.source for estimate in tagged)
    log_focal, sigma = _pooled(_log_focal(free) - zoom, free.log_focal_sigma)
    focal_px = np.exp(log_focal + zoom) * np.linalg.norm(free.camera.image_size, axis=1)
    for shot, copy, focal in zip(shots, saved, focal_px, strict=True):
        path, boxes = copy if footage.video else shot.path, shot.people.boxes  # a copy has lost its tags
        with_lens.append(estimate_camera(path, given=GivenCamera(focal_px=focal), boxes=boxes, method=method))
    cues = replace(CameraCues.of(with_lens), log_focal_sigma=np.full(len(shots), sigma), source=free.source)
    return Frames(shots, cues, free.camera, saved, (0.0, sigma))
