"""The evaluation sets, as keypoints, cameras and truth in our conventions."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from smplifyx_cam import Camera, Fits, fit_keypoints
from smplifyx_cam.estimate import prior_estimate
from smplifyx_cam.keypoints.coco import read_coco
from smplifyx_cam.layouts import COCO17, LIMB_POINTS, point_names, take_points
from smplifyx_cam.metrics import aligned_error_m, centred_error_m, reprojection_error

R_YUP_ZUP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True)
class TruthSet:
    keypoints: np.ndarray
    layout: str
    camera: Camera
    truth: np.ndarray
    """(N, len(scored), 3), in a y-up world; NaN where unknown."""
    scored: tuple[str, ...] = LIMB_POINTS
    centre: tuple[str, ...] = ("left_hip", "right_hip")


def synthetic(data: Path) -> TruthSet:
    people = np.load(data / "synthetic/people.npz")
    camera = Camera.from_angles(1920, 1080, people["vfov_deg"], people["pitch_deg"], people["roll_deg"])
    return TruthSet(people["keypoints"], "coco17", camera, take_points(people["truth"], COCO17, LIMB_POINTS))


def rig_cameras(folder: Path) -> Camera:
    """A z-up rig's cameras, in the y-up world."""
    content = json.loads((folder / "cameras.json").read_text())
    cameras = content["cameras"]
    return Camera.stack(
        [
            Camera.from_opencv(c["width"], c["height"], c["K"], c["R"] @ R_YUP_ZUP.T, c["t"], c["dist"])
            for c in (cameras.values() if isinstance(cameras, dict) else cameras)
        ]
    )


def pose2sim(data: Path) -> TruthSet:
    """Each view alone, in frames with ten or more limb keypoints."""
    folder = data / "multiview/pose2sim_balancing"
    given, names = np.load(folder / "keypoints.npz"), point_names("body25b")
    keypoints = given["keypoints2d"]
    view, frame = np.nonzero((take_points(keypoints, names, LIMB_POINTS)[..., 2] > 0).sum(-1) >= 10)
    truth = take_points(given["joints3d"] @ R_YUP_ZUP.T, names, LIMB_POINTS)
    return TruthSet(keypoints[view, frame], "body25b", rig_cameras(folder)[view], truth[frame])


def mvor(data: Path) -> TruthSet:
    """Each view alone, where all six arm keypoints have a confidence over 0.2. Only they are scored."""
    given, arms = np.load(data / "multiview/mvor/keypoints.npz"), LIMB_POINTS[:6]
    keypoints = given["keypoints2d"] * (given["keypoints2d"][..., 2:] > 0.2)
    view, pose = np.nonzero((take_points(keypoints, COCO17, arms)[..., 2] > 0).all(-1))
    truth = take_points(given["joints3d"] @ R_YUP_ZUP.T, given["joint_names_3d"].tolist(), arms, np.nan)
    camera = rig_cameras(data / "multiview/mvor")[view]
    return TruthSet(keypoints[view, pose], "coco17", camera, truth[pose], arms, arms[:2])


def errors_mm(fits: Fits, truth: TruthSet) -> tuple[np.ndarray, np.ndarray]:
    """Each person's W (world frame, centred) and PA (after Procrustes) error."""
    points = take_points(fits.keypoints3d, point_names(truth.layout), truth.scored)
    centre = [truth.scored.index(name) for name in truth.centre]
    return 1000 * centred_error_m(points, truth.truth, centre), 1000 * aligned_error_m(points, truth.truth)


def fit_coco(path: Path, least: int = 6, **options) -> Fits:
    """The annotations with at least so many keypoints, under the camera prior."""
    people = read_coco(path)
    rows = (people.keypoints[..., 2] > 0).sum(1) >= least
    sizes, which = np.unique(people.image_sizes[rows], axis=0, return_inverse=True)
    priors = [prior_estimate(*size) for size in sizes]
    camera = Camera.stack([prior.camera for prior in priors])[which]
    sigma_deg = np.array([prior.sigma_deg for prior in priors])[which]
    fits = fit_keypoints(people.keypoints[rows], camera, camera_sigma_deg=sigma_deg, **options)
    return fits.with_arrays(bbox=people.boxes[rows])


def box_share(fits: Fits) -> np.ndarray:
    return reprojection_error(fits.keypoints2d, fits.camera.project(fits.keypoints3d), fits.bbox)
