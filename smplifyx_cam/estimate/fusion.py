"""All the evidence on a photo's camera, in one estimate."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate.belief import LOG_FOCAL, PITCH, ROLL, Belief, Cue
from smplifyx_cam.estimate.given import GivenCamera, pinhole
from smplifyx_cam.estimate.lines import camera_from_lines
from smplifyx_cam.estimate.segments import find_segments
from smplifyx_cam.geometry.camera import Camera, angles_from_up
from smplifyx_cam.io.camcalib_files import camcalib_path
from smplifyx_cam.io.exif import quarter_turns, read_camera_tags
from smplifyx_cam.io.images import Photo, read_photo

NOTHING_GIVEN = GivenCamera()
_SOURCE_ORDER = ("calibration", "given", "exif", "gravity", "camcalib", "lines", "prior")
# Whole millimetres and makers' differing rules for the equivalent focal length each cost about 2%.
_EXIF_LOG_FOCAL_SCALE = 0.025
# A crop keeps one whole side at most, so the true focal length is at least the tags' bound.
_CROP_LOG_FOCAL_SHIFT, _CROP_LOG_FOCAL_SCALE = 0.1, 0.15
_GRAVITY_TAG_SCALE = np.radians(1.5)
_WIDEST_FOCAL_PER_DIAGONAL = 0.15


@dataclass(frozen=True, eq=False)
class CameraEstimate:
    camera: Camera
    covariance: NDArray
    """(3, 3) over pitch, roll and vfov, in radians. Zero where the user fixed the value."""
    source: str
    """The evidence used, joined by "+": calibration, given, exif, gravity, camcalib, lines, prior."""
    knows_gravity: bool
    """Whether anything but the prior informed pitch and roll."""

    @property
    def sigma_deg(self) -> NDArray:
        """(3,): pitch, roll, vfov."""
        return np.degrees(np.sqrt(np.diag(self.covariance)))


def estimate_camera(
    photo: Photo | NDArray | Path | str,
    *,
    given: GivenCamera = NOTHING_GIVEN,
    boxes: ArrayLike | None = None,
    method: CameraMethod | str = CameraMethod.AUTO,
) -> CameraEstimate:
    """Estimate pitch, roll and field of view from a file, a `Photo` or an upright RGB array.

    `boxes` are people, (n, 4) as x, y, width, height: limbs and clothes say little about gravity, so lines
    inside them are left out.
    """
    check_method(method)
    photo, people = _as_photo(photo), _as_boxes(boxes)
    lens = given.lens_for(*photo.size, quarter_turns(photo.orientation))
    belief = Belief.from_cues(cues := _given_cues(given, lens) + _metadata_cues(photo))
    if not belief.free.any() or method == CameraMethod.METADATA:
        return _estimate(photo.size, lens, belief)
    if method != CameraMethod.LINES and camcalib_path().is_file() and _has_detail(photo.rgb):
        from smplifyx_cam.estimate.camcalib import camcalib_cues  # imports torch

        belief = Belief.from_cues(cues + camcalib_cues(photo.rgb, camcalib_path()))
    if method == CameraMethod.CAMCALIB:
        return _estimate(photo.size, lens, belief)
    return _estimate(
        photo.size, lens, belief, camera_from_lines(find_segments(photo.rgb, lens, people), belief)
    )


def check_method(method: CameraMethod | str) -> None:
    """Refuse a method that cannot run, so that a command need not fail on every photo in turn."""
    if method not in tuple(CameraMethod):
        raise InputError(f"Unknown camera method {method!r}; choose one of {', '.join(CameraMethod)}.")
    if method == CameraMethod.CAMCALIB and not camcalib_path().is_file():
        raise InputError("CamCalib is not installed; add its checkpoint with `smplifyx-cam models add FILE`.")


def prior_estimate(width: int, height: int, given: GivenCamera = NOTHING_GIVEN) -> CameraEstimate:
    """The camera of a photo whose pixels are not at hand."""
    lens = given.lens_for(width, height)
    return _estimate((width, height), lens, Belief.from_cues(_given_cues(given, lens)))


def _as_photo(photo: Photo | NDArray | Path | str) -> Photo:
    if isinstance(photo, Photo):
        return photo
    if isinstance(photo, Path | str):
        return read_photo(Path(photo))
    rgb = np.asarray(photo)
    if rgb.ndim == 2:
        rgb = np.dstack([rgb] * 3)
    if rgb.ndim != 3 or rgb.shape[2] not in (3, 4) or rgb.dtype != np.uint8 or not rgb.size:
        raise InputError(f"A photo is a uint8 array (height, width, 3), not {rgb.dtype} {rgb.shape}.")
    return Photo(rgb[..., :3], Image.Exif(), 1)


def _as_boxes(boxes: ArrayLike | None) -> NDArray | None:
    people = np.asarray([] if boxes is None else boxes, float)
    if people.size and people.shape[-1:] != (4,):
        raise InputError(f"Boxes are (n, 4) as x, y, width, height, not {people.shape}.")
    return people.reshape(-1, 4) if people.size else None


def _has_detail(rgb: NDArray) -> bool:
    """A network answers as confidently for a blank or tiny picture as for any other."""
    step = max(1, min(rgb.shape[:2]) // 64)
    return min(rgb.shape[:2]) >= 32 and np.ptp(rgb[::step, ::step], axis=(0, 1)).max() > 8


def _given_cues(given: GivenCamera, lens: Camera | None) -> list[Cue]:
    angles = ((PITCH, given.pitch_deg), (ROLL, given.roll_deg))
    cues = [Cue("given", axis, np.radians(degrees), 0) for axis, degrees in angles if degrees is not None]
    if lens is not None:
        log_focal = np.log(lens.K[1, 1] / np.hypot(*lens.image_size))
        cues.append(Cue("calibration" if given.calibration else "given", LOG_FOCAL, log_focal, 0))
    return cues


def _metadata_cues(photo: Photo) -> list[Cue]:
    tags = read_camera_tags(photo)
    cues = []
    if tags.focal_px is not None:
        log_focal = np.log(tags.focal_px / np.hypot(*photo.size))
        if tags.cropped:
            cues.append(Cue("exif", LOG_FOCAL, log_focal + _CROP_LOG_FOCAL_SHIFT, _CROP_LOG_FOCAL_SCALE))
        else:
            cues.append(Cue("exif", LOG_FOCAL, log_focal, _EXIF_LOG_FOCAL_SCALE))
    if tags.up_cam is not None:
        # The hand's acceleration along gravity shows in the norm; as much again is likely across it.
        scale = float(np.hypot(_GRAVITY_TAG_SCALE, tags.shake_g))
        pitch, roll = angles_from_up(tags.up_cam)
        cues += [Cue("gravity", PITCH, float(pitch), scale), Cue("gravity", ROLL, float(roll), scale)]
    return cues


def _estimate(
    size: tuple[int, int], lens: Camera | None, belief: Belief, lines: tuple[NDArray, NDArray] | None = None
) -> CameraEstimate:
    """`lines` is the state's mean and covariance once the lines are weighed in."""
    mean, covariance = lines or (belief.mean_and_sigma[0], np.diag(belief.mean_and_sigma[1] ** 2))
    lens = lens or pinhole(*size, max(np.exp(mean[LOG_FOCAL]), _WIDEST_FOCAL_PER_DIAGONAL) * np.hypot(*size))
    to_vfov = np.diag([1, 1, -np.sin(np.radians(lens.vfov_deg))])
    sources = {cue.source for cue in belief.cues}
    if lines:
        sources = sources - {"prior"} | {"lines"}
    return CameraEstimate(
        lens.with_angles(*np.degrees(mean[:2])),
        to_vfov @ covariance @ to_vfov + 0.0,
        "+".join(sorted(sources, key=_SOURCE_ORDER.index)),
        bool(lines) or all(cue.source != "prior" for cue in belief.cues if cue.axis != LOG_FOCAL),
    )
