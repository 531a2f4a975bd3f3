"""Fit SMPL-family bodies to photos, upright in the world, under the photo's own camera."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from smplifyx_cam.errors import InputError

if TYPE_CHECKING:
    from smplifyx_cam.estimate import GivenCamera, estimate_camera
    from smplifyx_cam.fits import Fits, load_fits
    from smplifyx_cam.fitting.single_view import fit_keypoints
    from smplifyx_cam.geometry.camera import Camera
    from smplifyx_cam.photos.job import fit_images
    from smplifyx_cam.video.job import fit_video
    from smplifyx_cam.video.shot import fit_motion
    from smplifyx_cam.views.fit import fit_views

__all__ = [
    "Camera",
    "Fits",
    "GivenCamera",
    "InputError",
    "estimate_camera",
    "fit_images",
    "fit_keypoints",
    "fit_motion",
    "fit_video",
    "fit_views",
    "load_fits",
]

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "fit_images": "photos.job",
    "Fits": "fits",
    "load_fits": "fits",
    "fit_keypoints": "fitting.single_view",
    "fit_motion": "video.shot",
    "fit_video": "video.job",
    "fit_views": "views.fit",
    "Camera": "geometry.camera",
    "GivenCamera": "estimate",
    "estimate_camera": "estimate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
