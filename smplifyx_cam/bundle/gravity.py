"""Which way is up, from every camera's own estimate and from how the people stand.

Evidence is a list of linear forms (n, 3) that the true up direction makes zero, in standard deviations.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.bundle.adjust import Scene
from smplifyx_cam.bundle.priors import CUE_DOF
from smplifyx_cam.bundle.start import as_array
from smplifyx_cam.fitting.rows import to_world
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.start.guess import guess
from smplifyx_cam.start.view import View

UP = np.array([0.0, 1, 0])
ASKED_DOUBT = np.radians(15)
"""The doubt about gravity under which the network is asked for its own opinion."""
_POSE_OPINIONS = 2.0
"""People lean the same way in every view and frame, so all sightings together count as this many."""
_CUE_OPINIONS, _WALK_OPINIONS = 6.0, 5.0
"""Likewise: pictures of one place share its slopes, and an arm rises and sinks slowly."""
_WALK_HEIGHT_SIGMA_M = 0.1


def pose_forms(view: View) -> tuple[NDArray, NDArray]:
    """The network's evidence, with its own prior taken out; and each form's share. `view` has `ASKED_DOUBT`."""
    start = guess(view)[0]
    turn, sigma = as_array(start.gravity_turn), as_array(start.gravity_turn_sigma)
    gained = (sigma**-2 - ASKED_DOUBT**-2).clip(ASKED_DOUBT**-2 / 4)
    slope = np.tan((turn * sigma**-2 / gained).clip(-1, 1))
    forms = (np.cross(UP, as_array(view.level_axes)) - slope[..., None] * UP) * np.sqrt(gained)[..., None]
    return forms.reshape(-1, 3), np.full(2 * len(forms), min(1, _POSE_OPINIONS / len(forms)))


def cue_shares(forms: NDArray) -> NDArray:
    """For the cameras' own estimates, two forms each."""
    return np.full(len(forms), min(1, 2 * _CUE_OPINIONS / len(forms)))


def walk_forms(position: NDArray) -> tuple[NDArray, NDArray]:
    """A carried camera (V, 3) stays at about one height, unless its path shows otherwise; and each form's share."""
    path = position - position.mean(0)
    off_plane_m = np.linalg.svdvals(path)[-1] / np.sqrt(len(path))
    return path / max(_WALK_HEIGHT_SIGMA_M, 2 * off_plane_m), np.full(len(path), _WALK_OPINIONS / len(path))


def likeliest_up(forms: NDArray, shares: NDArray | float, near: NDArray) -> tuple[NDArray, float]:
    """The direction under heavy-tailed errors, on the side of `near`; and its larger standard deviation."""
    up = near / np.linalg.norm(near)
    for _ in range(12):
        weight = shares * (CUE_DOF + 1) / (CUE_DOF + np.square(forms @ up))
        across = np.linalg.svd(up[None])[2][1:]
        slopes = forms @ across.T
        information = slopes.T * weight @ slopes + 0.1 * np.eye(2)
        up = up - np.linalg.solve(information, slopes.T * weight @ (forms @ up)) @ across
        up /= np.linalg.norm(up)
    return up, float(np.linalg.eigvalsh(information)[0] ** -0.5)


def uprighting(up: NDArray) -> NDArray:
    """The least rotation that takes `up` to y."""
    return Rotation.align_vectors([UP], [up])[0].as_matrix()


def moved(scene: Scene, R_new_old: NDArray, shift: NDArray) -> Scene:
    """The same scene in the world `R_new_old X + shift`."""
    R, offset = scene.origin.new_tensor(R_new_old)[..., None], scene.origin.new_tensor(shift)[:, None]
    bodies, cameras = to_world(scene.bodies, R, offset), scene.cameras
    pivot = torch.addmm(offset, R[..., 0], cameras.pivot)
    cameras = replace(cameras, R=bl.compose(cameras.R, bl.transpose(R)), pivot=pivot)
    return replace(scene, rotations=bodies.rotations, origin=bodies.origin, cameras=cameras)
