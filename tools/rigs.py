"""Several people before a rig of still cameras, as a detector would report them, with truth."""

from dataclasses import dataclass

import numpy as np

from smplifyx_cam.body.files import open_body
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.layouts import COCO17, mirrored
from smplifyx_cam.synthetic.multiview import observe, rig_cameras
from smplifyx_cam.views.crowd import Crowd
from tools.motions import FPS, stroll


@dataclass(frozen=True)
class Filmed:
    truth: np.ndarray
    """(people, T, 17, 3): the subjects."""
    camera: Camera
    keypoints: np.ndarray
    """(V, T, people, 17, 3): the subjects in order, then any bystander."""

    def crowd(self, seed=0):
        """In another order in every picture."""
        random = np.random.default_rng(seed)
        views = [[People.of(random.permutation(frame), "coco17") for frame in own] for own in self.keypoints]
        return Crowd.of(views, 1 / FPS)

    def whose(self, fits, instant, views):
        """(N, V): which person each row holds in each view, under any labelling; -1 for none."""
        given = self.keypoints[views][:, instant].swapaxes(0, 1)
        same = (np.sort(given[..., 0]) == np.sort(fits.keypoints2d[..., 0])[:, :, None]).all(-1)
        return np.where(fits.keypoints2d.any((2, 3)), same.argmax(-1), -1)


def walker(frames, heading, *, swing_hz=None, start_s=0.0, at=(0, 0), body=None):
    """(frames, 17, 3): a made-up walk, centred over `at` (x, z)."""
    walk = stroll(start_s + np.arange(frames) / FPS, 0.6, swing_hz)
    return walk.staged(body or open_body(), heading, 0.0)["keypoints3d"] + np.insert(at, 1, 0)


def film(truth, views, random, *, noise_px=3.0, missed=0.0, swapped=0.0, bystanders=(), distance_m=5.5):
    """`missed` and `swapped` are shares of the sightings. Bystander k (T, 17, 3) is seen by view k alone."""
    camera = rig_cameras(truth.mean((0, 1, 2)), views, random, distance_m)
    keypoints = np.zeros((views, truth.shape[1], len(truth) + 1, 17, 3), np.float32)
    for view in range(views):
        people = np.stack([*truth, *bystanders[view : view + 1]], 1)
        keypoints[view, :, : people.shape[1]] = observe(people, camera[view], noise_px, random)
    wrong = random.random(keypoints.shape[:3]) < swapped
    keypoints[wrong] = keypoints[wrong][:, mirrored(COCO17)]
    keypoints[random.random(keypoints.shape[:3]) < missed] = 0
    return Filmed(truth, camera, keypoints)
