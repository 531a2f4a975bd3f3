"""2D keypoints: their checks, and the files of OpenPose, MMPose, COCO and `detect`. Needs no torch."""

from smplifyx_cam.keypoints.people import People
from smplifyx_cam.keypoints.sources import KeypointSource, open_keypoints

__all__ = ["KeypointSource", "People", "open_keypoints"]
