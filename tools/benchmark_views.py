"""Every figure of docs/views.md.

python -m tools.benchmark_views DATA [--only pose2sim mvor synthetic offsets speed] [--tuning]
"""

import time
from itertools import combinations

import numpy as np
import torch

from smplifyx_cam import fit_views
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.measures import height_m
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import COCO17, LIMB_POINTS, point_names, take_points
from smplifyx_cam.metrics import mean_distance_m
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.synthetic.detections import noise_per_height
from smplifyx_cam.synthetic.multiview import observe, rig_cameras
from smplifyx_cam.synthetic.poses import PoseBank, from_mocap
from smplifyx_cam.synthetic.protocol import draw_bodies
from smplifyx_cam.views.rays import Rays
from tools import real_sets
from tools.benchmark_mtp import angle_deg, limb_error_mm, run_parts


def pair_errors_deg(R, truth):
    return np.array(
        [angle_deg(R[a] @ R[b].T, truth[a] @ truth[b].T) for a, b in combinations(range(len(R)), 2)]
    )


def _balancing(data):
    folder = data / "multiview/pose2sim_balancing"
    given = np.load(folder / "keypoints.npz")
    return given["keypoints2d"], real_sets.rig_cameras(folder), given["joints3d"] @ real_sets.R_YUP_ZUP.T


def pose2sim(options):
    (keypoints, camera, truth), shared = (
        _balancing(options.data),
        {"layout": "body25b", "config": options.config},
    )
    fits = fit_views(keypoints, image_sizes=camera.image_size, **shared)
    pairs, focals = (
        pair_errors_deg(fits.cameras.R, camera.R),
        100 * (fits.cameras.K[:, 1, 1] / camera.K[:, 1, 1] - 1),
    )
    gravity = np.degrees(np.arccos((fits.cameras.R[..., 1] * camera.R[..., 1]).sum(1))).mean()
    print(
        f"four views: pairs {pairs.mean():.2f} deg (worst {pairs.max():.2f}), focals {np.abs(focals).mean():.1f}% {focals.round(1)},"
        f" PA {np.nanmean(limb_error_mm(fits.keypoints3d, truth, 'body25b')):.1f} mm, gravity {gravity:.1f} deg,"
        f" height {height_m(fits.body(), fits.betas[0]):.2f} m, offsets {fits.frame[50] - 50}, swaps {fits.swapped.sum(0)}"
    )
    errors = []
    for pair in map(list, combinations(range(4), 2)):
        fits = fit_views(keypoints[pair], image_sizes=camera.image_size[pair], **shared)
        errors.append(np.nanmean(limb_error_mm(fits.keypoints3d, truth, "body25b")))
    print(f"two views: PA {np.mean(errors):.1f} mm {np.round(errors, 1)}")
    fits = fit_views(keypoints, camera, **shared)
    limbs = (take_points(points, point_names("body25b"), LIMB_POINTS) for points in (fits.keypoints3d, truth))
    print(f"calibrated: {1000 * np.nanmean(mean_distance_m(*limbs)):.1f} mm, unaligned")


def mvor(options):
    """Shoulders, elbows and wrists that two or more views show with a confidence over 0.2."""
    folder, arms = options.data / "multiview/mvor", LIMB_POINTS[:6]
    given, camera = np.load(folder / "keypoints.npz"), real_sets.rig_cameras(folder)
    keypoints = given["keypoints2d"] * (given["keypoints2d"][..., 2:] > 0.2)
    truth = take_points(
        given["joints3d"] @ real_sets.R_YUP_ZUP.T, given["joint_names_3d"].tolist(), arms, np.nan
    )
    fits = fit_views(keypoints, camera, person_id=np.arange(len(truth)), config=options.config)
    found = {
        "fit": take_points(fits.keypoints3d, COCO17, arms),
        "triangulation": Rays.of(keypoints, "coco17", camera).meet()[0][:, :6],
    }
    errors = {name: 1000 * np.linalg.norm(points - truth, axis=-1) for name, points in found.items()}
    scored = np.isfinite(sum(errors.values()))
    for name, error in errors.items():
        print(
            f"mvor, {name}: median {np.median(error[scored]):.1f} mm, mean {error[scored].mean():.1f}, {scored.sum()} joints"
        )


def synthetic(options):
    """One instant, with the noise and gaps of the standard protocol."""
    body, bank = (
        open_body(),
        PoseBank.read(options.data / "mocap/pose_bank.npz", test_subjects=not options.tuning),
    )
    for views in (2, 4):
        errors = []
        for seed in options.seeds:
            random = np.random.default_rng(seed)
            torch.manual_seed(seed)
            truth = body_rows(body, "coco17", draw_bodies(bank, 1))
            camera = rig_cameras(truth["keypoints3d"][0].mean(0), views, random, 4.0)
            points = truth["keypoints3d"]
            sigma_px = (
                height_m(body, truth["betas"][0])
                * camera.K[:, 1, 1]
                / camera.to_camera_frame(points)[..., 2].mean(1)
            )
            keypoints = observe(
                points, camera, sigma_px[:, None, None] * noise_per_height(COCO17).numpy(), random
            )
            keypoints *= random.random((views, 17, 1)) > 0.05
            fits = fit_views(keypoints, image_sizes=camera.image_size, config=options.config)
            errors.append(limb_error_mm(fits.keypoints3d, points)[0])
        print(f"one instant, {views} views: PA {np.mean(errors):.1f} mm (worst {max(errors):.0f})")


def clip_points(data, name):
    """(T, 17, 3): a motion-capture clip on the mean body."""
    clip = np.load(data / f"mocap/clips/{name}.npz")
    rotations = bl.rotvec_to_matrix(
        bl.first_to_last(from_mocap(clip["rotvec"], clip["joint_names"].tolist()))
    )
    bodies = Bodies(
        rotations, torch.zeros(SHAPE, rotations.shape[-1]), torch.tensor(clip["root_position"].T).float()
    )
    return body_rows(open_body(), "coco17", bodies)["keypoints3d"]


def offsets(options):
    for name in ("walk", "dance", "sit_stool", "jumping_jacks"):
        points, random = clip_points(options.data, name)[:110], np.random.default_rng(options.seeds[0])
        camera = rig_cameras(points.mean((0, 1)), 3, random, 4.5)
        views = [observe(points, camera[view], 3.0, random) for view in range(3)]
        fits = fit_views([views[0][5:-5], views[1][:-10], views[2][10:]], image_sizes=camera.image_size)
        print(
            f"{name}: offsets {fits.frame[20] - 20} for [0 5 -5], PA {limb_error_mm(fits.keypoints3d, points[5:-5]).mean():.1f} mm"
        )
    keypoints, camera, _ = _balancing(options.data)
    fits = fit_views(
        [keypoints[0, 5:], keypoints[1, :-5], *keypoints[2:, 5:]],
        image_sizes=camera.image_size,
        layout="body25b",
    )
    print(f"pose2sim: offsets {fits.frame[20] - 20} for [0 5 0 0]")


def speed(options):
    keypoints, camera, _ = _balancing(options.data)
    for repeats in (1, 1, 1, 10):
        started = time.process_time()
        fit_views(np.tile(keypoints, (1, repeats, 1, 1)), image_sizes=camera.image_size, layout="body25b")
        print(f"4 views x {100 * repeats} frames: {time.process_time() - started:.2f} s of CPU")


if __name__ == "__main__":
    run_parts(__doc__, (pose2sim, mvor, synthetic, offsets, speed), "views", 60)
