"""What people add to the camera estimate, and what the floor adds to them."""

from pathlib import Path

import numpy as np
import torch

from smplifyx_cam import Camera, Fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.measures import height_basis
from smplifyx_cam.estimate import CameraEstimate, estimate_camera
from smplifyx_cam.fitting.single_view import Fitter
from smplifyx_cam.geometry.spec_frame import without_yaw
from smplifyx_cam.io.video import Video
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import LIMB_POINTS, point_names, take_points
from smplifyx_cam.scene.pictures import Cameras, Crowd, fit_pictures
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import draw_bodies
from smplifyx_cam.synthetic.scenes import draw_scene
from tools.real_sets import R_YUP_ZUP, TruthSet, errors_mm, rig_cameras


def gravity_error_deg(camera: Camera, true: Camera) -> np.ndarray:
    return np.degrees(np.arccos((camera.R[..., 1] * true.R[..., 1]).sum(-1).clip(max=1)))


def exactly(camera: Camera) -> CameraEstimate:
    return CameraEstimate(
        camera.with_angles(camera.pitch_deg, camera.roll_deg), np.zeros((3, 3)), "given", True
    )


def standing_poses(bank: PoseBank) -> PoseBank:
    """Upright, with both knees within 30 degrees of straight and both thighs within 35 of hanging."""
    angle = bank.rotvec.norm(dim=-1)
    upright = (
        (angle[:, [0, 3]] < 0.25).all(1) & (angle[:, [4, 5]] < 0.52).all(1) & (angle[:, [1, 2]] < 0.6).all(1)
    )
    return PoseBank(bank.rotvec[upright], bank.frames[upright])


def three_standing(bank: PoseBank, seed: int) -> tuple[np.ndarray, Fits]:
    """A picture with a blank background, and its truth with the protocol's noise. Every other one has a child."""
    random, basis = np.random.default_rng(seed), height_basis(open_body())
    torch.manual_seed(seed)
    bodies = draw_bodies(bank, 3)
    if seed % 2:
        short_by_m = random.uniform(1.1, 1.4) - basis[0] - bodies.shape[:10, 2].numpy() @ basis[1:]
        bodies.shape[:10, 2] += torch.tensor(short_by_m * basis[1:] / (basis[1:] @ basis[1:]))
    camera = Camera.from_angles(
        480, 360, random.uniform(40, 80), random.uniform(-10, 25), random.normal(0, 4)
    )
    rgb, truth = draw_scene(
        open_body(), bodies, camera, random, backdrop="plain", height_share=(0.3, 0.7)
    ).photograph(camera)
    keypoints = truth.keypoints2d.copy()
    keypoints[..., :2] += random.normal(size=(3, 17, 2)) * 0.01 * truth.bbox[:, 3, None, None]
    return rgb, truth.with_arrays(keypoints2d=keypoints * keypoints[..., 2:])


def rendered(data: Path, fitter: Fitter, pictures: int, first_seed: int, test_subjects: bool) -> None:
    bank = standing_poses(PoseBank.read(data / "mocap/pose_bank.npz", test_subjects))
    scenes = [three_standing(bank, first_seed + index) for index in range(pictures)]
    truth = Fits.concatenate([people for _, people in scenes])
    crowd = Crowd(truth.keypoints2d, "coco17", np.repeat(np.arange(pictures), 3))
    alone = Cameras.of([estimate_camera(rgb, boxes=people.bbox) for rgb, people in scenes])
    for name, camera in (
        ("lines alone", alone.camera),
        ("with people", fit_pictures(fitter, crowd, alone).camera[::3]),
    ):
        error = gravity_error_deg(camera, truth.camera[::3])
        print(
            f"three standing, {name}: gravity {np.median(error):.1f} deg (median), {error.mean():.1f} (mean)"
        )

    fits = fit_pictures(fitter, crowd, Cameras.of([exactly(camera) for camera in truth.camera[::3]]))
    whole = (truth.keypoints2d[:, 15:, 2] > 0).all(1).reshape(-1, 3).all(1).repeat(3)
    off_floor_cm = 100 * np.abs(fits.vertices()[..., 1].min(1) - fits.floor_y)[whole]
    print(
        f"true camera: soles {off_floor_cm.mean():.1f} cm off the floor, {np.mean(off_floor_cm < 3):.0%} within 3"
    )
    apart = fitter.fit(crowd.under(Cameras.of([exactly(camera) for camera in truth.camera[::3]])), "coco17")
    for name, result in (("without the floor", apart), ("with it", fits)):
        ratio = np.log(
            np.divide(*(np.linalg.norm(f.joints[whole, 0], axis=1) for f in (result, truth)))
        ).reshape(-1, 3)
        pairs = 100 * np.abs(ratio - np.roll(ratio, 1, 1))
        print(
            f"  relative depth of pairs, {name}: {pairs.mean():.1f}% (mean), {np.median(pairs):.1f}% (median)"
        )


def real_frames(data: Path, fitter: Fitter, every: int) -> None:
    folder, names = data / "multiview/pose2sim_balancing", point_names("body25b")
    given, cameras = np.load(folder / "keypoints.npz"), rig_cameras(folder)
    limbs = take_points(given["joints3d"] @ R_YUP_ZUP.T, names, LIMB_POINTS)
    estimates, where = [], []
    for view in range(4):
        for frame in Video(folder / f"cam{view + 1:02d}.mp4").frames():
            people = np.concatenate(
                [given["keypoints2d"][view, frame.number, None], given["other_people2d"][view, frame.number]]
            )
            if (
                frame.number % every == 0
                and (take_points(people[0], names, LIMB_POINTS)[:, 2] > 0).sum() >= 10
            ):
                estimates.append(estimate_camera(frame.rgb, boxes=boxes_around(people)))
                where.append((view, frame.number))
    view, frame = np.array(where).T
    true, crowd = cameras[view], Crowd(given["keypoints2d"][view, frame], "body25b", np.arange(len(view)))
    truth = TruthSet(crowd.keypoints, "body25b", true, limbs[frame] @ true.R.mT @ without_yaw(true.R))
    estimated = Cameras.of(estimates)
    alone_deg = np.median(gravity_error_deg(estimated.camera, true))
    print(f"real frames ({len(view)}), lines alone: gravity {alone_deg:.1f} deg")
    for name, option in (
        ("estimated", estimated),
        ("true", Cameras.of([exactly(camera) for camera in true])),
    ):
        fits = fit_pictures(fitter, crowd, option)
        error, (world, aligned) = gravity_error_deg(fits.camera, true), errors_mm(fits, truth)
        each = [round(float(np.median(error[view == index])), 1) for index in range(4)]
        print(
            f"  {name} camera: gravity {np.median(error):.1f} deg, by view {each};"
            f" W / PA {np.nanmean(world):.1f} / {np.nanmean(aligned):.1f} mm"
        )


def measure(data: Path) -> None:
    fitter = Fitter.load("open", device="cpu")
    rendered(data, fitter, pictures=200, first_seed=0, test_subjects=True)
    real_frames(data, fitter, every=5)
