"""Synthetic footage as the files that a user would bring."""

from pathlib import Path

import numpy as np

from smplifyx_cam.io.video import write_video
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.keypoints.photo_files import write_photo_file


def write_clip(path, pictures, fps):
    write_video(Path(path), ((number / fps, rgb) for number, rgb in enumerate(pictures)), fps, crf=16)


def write_keypoints(folder, frames, image_size, layout="coco17"):
    """A file for each frame's (people, K, 3)."""
    size = tuple(map(int, image_size))
    for number, keypoints in enumerate(frames):
        write_photo_file(Path(folder, f"{number:06d}.json"), People.of(keypoints, layout), size, "synthetic")


def write_lens(path, camera):
    width, height = camera.image_size
    np.savez(path, K=camera.K, dist=camera.dist, width=width, height=height)
