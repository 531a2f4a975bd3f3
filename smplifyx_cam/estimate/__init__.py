"""The camera of one photo, from what the user gave, its metadata, its lines and a prior."""

from smplifyx_cam.estimate.fusion import CameraEstimate, check_method, estimate_camera, prior_estimate
from smplifyx_cam.estimate.given import GivenCamera

__all__ = ["CameraEstimate", "GivenCamera", "check_method", "estimate_camera", "prior_estimate"]
