"""Measure the fit of a video: `python -m tools.benchmark_video DATA [accuracy real speed memory pixels]`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from smplifyx_cam import fit_keypoints, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.io.video import Video
from smplifyx_cam.layouts import LIMB_POINTS, point_names, take_points
from smplifyx_cam.metrics import aligned_error_m, centred_error_m, mean_distance_m
from smplifyx_cam.video.shot import fit_motion
from tools.footage import write_clip, write_keypoints
from tools.motions import CAMERA, FPS, Performance, acceleration_error, filmed, stroll
from tools.real_sets import R_YUP_ZUP, rig_cameras

_HIPS = [LIMB_POINTS.index("left_hip"), LIMB_POINTS.index("right_hip")]
_HEADINGS = 4
_MAIN = "from smplifyx_cam.cli.app import main; main()"


def limbs(points, layout="coco17"):
    return take_points(points, point_names(layout), LIMB_POINTS)


def errors(points, truth, fps=FPS):
    """Acceleration in m/s^2; then world, centred and Procrustes-aligned position in mm."""
    position = (
        mean_distance_m(points, truth),
        centred_error_m(points, truth, _HIPS),
        aligned_error_m(points, truth),
    )
    return [acceleration_error(points, truth, fps), *(1000 * np.nanmean(part) for part in position)]


def compare(name, scores):
    """`scores` is (runs, alone or together, errors)."""
    alone, together = np.mean(scores, 0)
    cells = [f"{a:.0f} -> {t:.0f}" for a, t in zip(alone[1:], together[1:], strict=True)]
    fall = f"{alone[0]:.1f} -> {together[0]:.1f} ({together[0] / alone[0] - 1:+.0%})"
    print(f"| {name} | {' | '.join([fall, *cells])} |")


def accuracy(data, seed):
    print("| clip | acceleration, m/s² | world, mm | centred, mm | PA, mm |")
    random, every = np.random.default_rng(seed), []
    for path in sorted((data / "mocap/clips").glob("*.npz")):
        scores = []
        for heading in (random.uniform() + np.arange(_HEADINGS)) * 2 * np.pi / _HEADINGS:
            truth = Performance.read(path).staged(open_body(), heading, betas=random.normal(size=10))
            keypoints = filmed(truth, seed=random.integers(2**31))
            both = (fit(keypoints, CAMERA, body="open") for fit in (fit_keypoints, fit_motion))
            scores.append([errors(limbs(fits.keypoints3d), limbs(truth["keypoints3d"])) for fits in both])
        compare(path.stem, scores)
        every += scores
    compare("mean", every)
    wrist = point_names("coco17").index("left_wrist")
    for swing_hz in (1, 2, 3, 4, 5):
        truth = stroll(np.arange(120) / FPS, 0, swing_hz).staged(open_body())
        found = fit_motion(filmed(truth, seed=seed), CAMERA, body="open")
        own, true = (CAMERA.project(rows["keypoints3d"])[:, wrist, 1] for rows in (found, truth))
        print(f"A swing at {swing_hz} Hz keeps {own.std() / true.std():.1%} of its reach.")


def real(data, _):
    """Against the triangulated keypoints, whose own jitter is in the acceleration error."""
    folder = data / "multiview/pose2sim_balancing"
    given, cameras, scores = np.load(folder / "keypoints.npz"), rig_cameras(folder), []
    truth = limbs(given["joints3d"] @ R_YUP_ZUP.T, "body25b")
    for view, keypoints in enumerate(given["keypoints2d"]):
        alone = fit_keypoints(keypoints, cameras[view], "body25b", body="open")
        together = fit_motion(keypoints, cameras[view], "body25b", fps=60, body="open")
        rows = together[together.ok & alone.ok[together.frame]]
        both = (alone[rows.frame], rows)
        scores.append([errors(limbs(fits.keypoints3d, "body25b"), truth[rows.frame], 60) for fits in both])
    compare("Pose2Sim, each view alone", scores)


def _there_and_back(data, frames):
    truth = Performance.read(data / "mocap/clips/jumping_jacks.npz").staged(open_body())
    last = len(truth["keypoints3d"]) - 1
    return filmed(
        {"keypoints3d": truth["keypoints3d"][np.abs((np.arange(frames) + last) % (2 * last) - last)]}
    )


def speed(data, _):
    keypoints = _there_and_back(data, 1000)
    fit_motion(keypoints[:10], CAMERA, body="open", collisions=True)
    for collisions in (False, True):
        began = time.process_time()
        fit_motion(keypoints, CAMERA, body="open", collisions=collisions)
        print(
            f"collisions={collisions}: {len(keypoints) / (time.process_time() - began):.0f} frames a CPU second"
        )


def _command(out, *arguments):
    """The CPU seconds and the peak memory in MB of the whole process."""
    process = subprocess.Popen([sys.executable, "-c", _MAIN, "fit", *map(str, arguments), "-o", out])
    usage = os.wait4(process.pid, 0)[2]
    print("Wall seconds:", json.loads((out / "run.json").read_text())["timings_s"])
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def memory(data, _):
    """The whole command, on a small blank video with keypoint files."""
    for frames in (500, 5000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_clip(folder / "a.mp4", [np.full((180, 320, 3), 128, np.uint8)] * frames, FPS)
            write_keypoints(folder / "points", _there_and_back(data, frames), CAMERA.image_size)
            _, peak_mb = _command(folder / "out", folder / "a.mp4", "--keypoints", folder / "points")
            fits, drawn = (
                load_fits(folder / "out"),
                sum(1 for _ in Video(folder / "out/overlay.mp4").frames()),
            )
            print(f"{frames} frames: {peak_mb:.0f} MB, {len(set(fits.frame[fits.ok]))} fitted, {drawn} drawn")


def pixels(data, _):
    """One real person at 1080 x 1920 and 30 frames a second, played forwards and backwards for 20 seconds."""
    source = Video(data / "multiview/pose2sim_balancing/cam03.mp4")
    once = [cv2.imencode(".jpg", frame.rgb[:, :1080])[1] for frame in islice(source.frames(), 0, None, 2)]
    pictures = [*once, *once[::-1]] * 6
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_clip(folder / "a.mp4", (cv2.imdecode(jpeg, cv2.IMREAD_COLOR) for jpeg in pictures), FPS)
        seconds, peak_mb = _command(folder / "out", folder / "a.mp4")
    print(f"{len(pictures) / seconds:.1f} frames a CPU second, from start-up to report; {peak_mb:.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, real, speed, memory, pixels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.data, arguments.seed)
