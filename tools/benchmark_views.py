"""Every figure of docs/views.md.

python -m tools.benchmark_views DATA [--only pose2sim command pixels mvor synthetic crowds offsets speed]
"""

import time
from functools import partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from smplifyx_cam import fit_views, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.measures import height_m
from smplifyx_cam.bundle.config import load_bundle_config
from smplifyx_cam.bundle.fit import Setup
from smplifyx_cam.bundle.priors import CameraCues
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.layouts import COCO17, LIMB_POINTS, point_names, take_points
from smplifyx_cam.metrics import aligned_error_m, mean_distance_m
from smplifyx_cam.run.job import Destination
from smplifyx_cam.synthetic.detections import noise_per_height
from smplifyx_cam.synthetic.multiview import observe, rig_cameras
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import draw_bodies
from smplifyx_cam.views.crowd import Crowd
from smplifyx_cam.views.job import ViewsJob, ViewsSettings
from smplifyx_cam.views.rays import Rays
from smplifyx_cam.views.rig import fit_crowd
from smplifyx_cam.views.sync import find_offsets
from tools import real_sets
from tools.benchmark_mtp import angle_deg, limb_error_mm, run_parts
from tools.motions import Performance
from tools.rigs import film

BALANCING = "multiview/pose2sim_balancing"
CLIPS = ("walk", "dance", "sit_stool", "jumping_jacks")


def pair_errors_deg(R, truth):
    return np.array(
        [angle_deg(R[a] @ R[b].T, truth[a] @ truth[b].T) for a, b in combinations(range(len(R)), 2)]
    )


def balancing(data):
    given = np.load(data / BALANCING / "keypoints.npz")
    return (
        given["keypoints2d"],
        real_sets.rig_cameras(data / BALANCING),
        given["joints3d"] @ real_sets.R_YUP_ZUP.T,
    )


def _limbs(fits, truth):
    """The fitted and the triangulated ones, at the first camera's frames."""
    frame = fits.frame[:, 0]
    inside = (frame >= 0) & (frame < len(truth)) & (fits.person_id == 0)
    return (
        take_points(fits.keypoints3d[inside], point_names(str(fits.layout)), LIMB_POINTS),
        take_points(truth[frame[inside]], point_names("body25b"), LIMB_POINTS),
    )


def _uncalibrated(title, fits, camera, truth):
    found = fits.camera[0]
    pairs, focals = pair_errors_deg(found.R, camera.R), 100 * (found.K[:, 1, 1] / camera.K[:, 1, 1] - 1)
    gravity = np.degrees(np.arccos((found.R[..., 1] * camera.R[..., 1]).sum(1))).mean()
    print(
        f"{title}: pairs {pairs.mean():.2f} deg (worst {pairs.max():.2f}), focals {np.abs(focals).mean():.1f}%"
        f" {focals.round(1)}, PA {1000 * np.nanmean(aligned_error_m(*_limbs(fits, truth))):.1f} mm, gravity"
        f" {gravity:.1f} deg, height {height_m(fits.body(), fits.betas[0]):.2f} m, offsets"
        f" {fits.frame[0] - fits.frame[0, 0]}, people {len(np.unique(fits.person_id))}"
    )


def _balancing_figures(title, fit, camera, truth):
    """`fit` takes the views, and whether they are calibrated."""
    _uncalibrated(f"{title}, four views", fit([0, 1, 2, 3], False), camera, truth)
    pairs = [fit(list(pair), False) for pair in combinations(range(4), 2)]
    errors = [1000 * np.nanmean(aligned_error_m(*_limbs(fits, truth))) for fits in pairs]
    print(f"{title}, two views: PA {np.mean(errors):.1f} mm {np.round(errors, 1)}")
    unaligned = np.nanmean(mean_distance_m(*_limbs(fit([0, 1, 2, 3], True), truth)))
    print(f"{title}, calibrated: {1000 * unaligned:.1f} mm, unaligned")


def pose2sim(options):
    """`fit_views` on OpenPose's keypoints, with no pictures."""
    keypoints, camera, truth = balancing(options.data)

    def fit(views, calibrated):
        given = {"cameras": camera[views]} if calibrated else {"image_sizes": camera.image_size[views]}
        return fit_views(keypoints[views], layout="body25b", config=options.config, **given)

    _balancing_figures("keypoints", fit, camera, truth)
    exact = np.stack([observe(truth, camera[view], 0.0, np.random.default_rng(0)) for view in range(4)])
    fits = fit_views(exact, camera, "body25b", config=options.config)
    least_mm = 1000 * np.nanmean(aligned_error_m(*_limbs(fits, truth)))
    print(f"the reference's own projections, calibrated: PA {least_mm:.1f} mm")


def _with_bystanders(data):
    given = np.load(data / BALANCING / "keypoints.npz")
    return np.concatenate([given["other_people2d"], given["keypoints2d"][:, :, None]], 2)


def _run(options, views, keypoints=None, **settings):
    with TemporaryDirectory() as folder:
        if keypoints is not None:
            np.savez(Path(folder, "keypoints.npz"), keypoints=keypoints[views])
            settings |= {"keypoints": [Path(folder, "keypoints.npz")], "layout": "body25b"}
        videos = [options.data / BALANCING / f"cam0{view + 1}.mp4" for view in views]
        to = Destination(Path(folder, "out"), max_pictures=0, max_meshes=0)
        ViewsJob(videos, ViewsSettings(config=options.config, **settings), to).run()
        return load_fits(to.out)


def command(options):
    """`fit-views` on the videos, with all of OpenPose's detections."""
    (_, camera, truth), keypoints = balancing(options.data), _with_bystanders(options.data)
    calib = options.data / BALANCING / "cameras.json"
    _balancing_figures(
        "command",
        lambda views, calibrated: _run(options, views, keypoints, calib=calib if calibrated else None),
        camera,
        truth,
    )


def pixels(options):
    """`fit-views` on the videos alone."""
    _uncalibrated("videos alone", _run(options, [0, 1, 2, 3]), *balancing(options.data)[1:])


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
            f"mvor, {name}: median {np.median(error[scored]):.1f} mm, mean {error[scored].mean():.1f},"
            f" {scored.sum()} joints"
        )


def _bank(options):
    return PoseBank.read(options.data / "mocap/pose_bank.npz", test_subjects=not options.tuning)


def synthetic(options):
    """One instant, with the noise and gaps of the standard protocol."""
    body, bank = open_body(), _bank(options)
    for views in (2, 4):
        errors = []
        for seed in options.seeds:
            random = np.random.default_rng(seed)
            torch.manual_seed(seed)
            truth = body_rows(body, "coco17", draw_bodies(bank, 1))
            points = truth["keypoints3d"]
            camera = rig_cameras(points[0].mean(0), views, random, 4.0)
            depth_m = camera.to_camera_frame(points)[..., 2].mean(1)
            height_px = height_m(body, truth["betas"][0]) * camera.K[:, 1, 1] / depth_m
            noise_px = height_px[:, None, None] * noise_per_height(COCO17).numpy()
            keypoints = observe(points, camera, noise_px, random) * (random.random((views, 17, 1)) > 0.05)
            fits = fit_views(keypoints, image_sizes=camera.image_size, config=options.config)
            known = fit_views(keypoints, camera, config=options.config)
            errors.append([limb_error_mm(own.keypoints3d, points)[0] for own in (fits, known)])
        unknown, known = np.mean(errors, 0)
        print(f"one instant, {views} views: PA {unknown:.1f} mm, or {known:.1f} with the true cameras")


def _clip(options, name, random):
    """(T, 17, 3): on a random body, at a random heading, over the origin."""
    motion = Performance.read(options.data / f"mocap/clips/{name}.npz")
    return motion.staged(open_body(), random.uniform(0, 2 * np.pi), 0.0, random.normal(size=10))[
        "keypoints3d"
    ]


def _gathering(options, frames, random):
    """Three subjects about a metre from the middle, and two bystanders further out. The last dances backwards."""
    people = []
    for index, (name, radius_m) in enumerate(
        zip([*random.permutation(CLIPS), "dance"], (1, 1, 1, 2, 2), strict=True)
    ):
        points = _clip(options, name, random)[:: -1 if index == len(CLIPS) else 1]
        points = points[random.integers(len(points) - frames) :][:frames]
        angle = 2 * np.pi * index / 3 + random.normal(0, 0.3) + (radius_m > 1)
        people.append(
            points + radius_m * np.array([np.cos(angle), 0, np.sin(angle)]) - points.mean((0, 1)) * (1, 0, 1)
        )
    return np.array(people[:3]), people[3:]


def _setup(options, layout):
    return Setup(open_body(), layout, load_bundle_config(options.config), torch.device("cpu"))


def crowds(options):
    """A row is right if all its views hold one subject, who is also that of most rows with its id."""
    for frames, views, calibrated in (
        (1, 2, False),
        (1, 4, False),
        (1, 2, True),
        (40, 2, False),
        (40, 4, False),
    ):
        right, rows, whole, wanted = 0, 0, 0, 0
        seeds = options.seeds[: len(options.seeds) // (2 if frames == 1 else 6)]
        for seed in seeds:
            random = np.random.default_rng(seed)
            truth, bystanders = _gathering(options, frames, random)
            missed = 0.05 * (frames > 1)
            scene = film(truth, views, random, noise_px=4, missed=missed, swapped=0.05, bystanders=bystanders)
            cues = (
                CameraCues.of_lenses(scene.camera)
                if calibrated
                else CameraCues.of_sizes(scene.camera.image_size.tolist())
            )
            result = fit_crowd(
                _setup(options, "coco17"), scene.crowd(), cues, scene.camera if calibrated else None
            )
            whose, ids = scene.whose(result.fits, result.instant, result.views), result.fits.person_id
            usual = np.array([np.bincount(whose[ids == id_].max(1).clip(0)).argmax() for id_ in ids])
            good = ((whose == usual[:, None]) | (whose < 0)).all(1) & (usual < len(truth))
            expected = scene.keypoints[:, :, :3].any((0, 3, 4)).sum()
            right, rows, wanted = right + good.sum(), rows + len(good), wanted + expected
            whole += good.all() and len(np.unique(ids)) == len(truth) and len(result.views) == views
        print(
            f"{frames} frames, {views} views, {'calibrated' if calibrated else 'uncalibrated'}: {right / rows:.1%} of"
            f" rows right, {right / wanted:.1%} of poses found, {whole} of {len(seeds)} scenes faultless",
            flush=True,
        )


def offsets(options):
    random, found = np.random.default_rng(options.seeds[0]), []
    for name in CLIPS * 3:
        views = film(_clip(options, name, random)[None, :110], 3, random, distance_m=4.5).keypoints[:, :, 0]
        fits = fit_views([views[0][5:-5], views[1][:-10], views[2][10:]], image_sizes=(1920, 1080))
        found += list(fits.frame[0, 1:] == (5, -5))
    print(f"motion capture: {sum(found)} of {len(found)} offsets of 5 frames found exactly")
    found = []
    for cut in (0, 0, 5, 5, 20, 20) * 2:
        truth, bystanders = _gathering(options, 75, random)
        views = film(truth, 2, random, noise_px=4, missed=0.05, swapped=0.05, bystanders=bystanders).keypoints
        crowd = Crowd.of(
            [[People.of(frame, "coco17") for frame in own] for own in (views[0, cut:], views[1])], 1 / 30
        )
        found.append(crowd.offsets(ViewsSettings.max_offset)[1] - cut)
    print(f"three people and bystanders, offsets of 0, 5 and 20: errors {np.array(found)}")
    found = []
    for cut in (0, 5, 60) * 4:
        views = film(_clip(options, "jumping_jacks", random)[None], 2, random, noise_px=6).keypoints[:, :, 0]
        found.append(
            find_offsets([[views[0, cut:]], [views[1]]], "coco17", ViewsSettings.max_offset)[1] - cut
        )
    print(f"8 s of jumping jacks, offsets of 0, 5 and 60: errors {np.array(found)}")
    keypoints, camera, _ = balancing(options.data)
    for late in (1, 2, 3):
        shown = [own[:-5] if view == late else own[5:] for view, own in enumerate(keypoints)]
        fits = fit_views(shown, image_sizes=camera.image_size, layout="body25b")
        print(f"pose2sim, view {late} moved by 5: {fits.frame[0]}")


def speed(options):
    (keypoints, camera, _), everybody = balancing(options.data), _with_bystanders(options.data)
    fit_views(keypoints[:, :2], image_sizes=camera.image_size, layout="body25b")

    def timed(title, work):
        started = time.process_time()
        work()
        print(f"{title}: {time.process_time() - started:.2f} s of CPU")

    def matched():
        crowd = Crowd.of([[People.of(frame, "body25b") for frame in own] for own in everybody], 1 / 60)
        crowd.offsets(ViewsSettings.max_offset)
        fit_crowd(_setup(options, "body25b"), crowd, CameraCues.of_sizes(camera.image_size.tolist()))

    for repeats in (1, 10):
        tiled = np.tile(keypoints, (1, repeats, 1, 1))
        work = partial(fit_views, tiled, image_sizes=camera.image_size, layout="body25b")
        timed(f"fit_views, 4 x {100 * repeats} frames", work)
    timed("with tracking and matching, 4 x 100 frames", matched)


if __name__ == "__main__":
    run_parts(__doc__, (pose2sim, command, pixels, mvor, synthetic, crowds, offsets, speed), "views", 60)
