"""Measure the fit of a video: `python -m tools.benchmark_video DATA [PART...]`."""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from itertools import chain, cycle, islice
from pathlib import Path

import cv2
import numpy as np

from smplifyx_cam import Camera, fit_keypoints, fit_motion, fit_video, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.io.images import read_photo
from smplifyx_cam.io.video import Video
from smplifyx_cam.layouts import LIMB_POINTS, point_names, take_points
from smplifyx_cam.metrics import aligned_error_m, centred_error_m, mean_distance_m
from smplifyx_cam.render.panorama import view_of_panorama
from smplifyx_cam.render.shading import vertex_normals
from smplifyx_cam.synthetic.outfits import draped
from smplifyx_cam.synthetic.scenes import Scene
from tools.costs import cost_of
from tools.footage import write_clip, write_keypoints
from tools.motions import CAMERA, FPS, Performance, acceleration_error, filmed, hand_held, stroll
from tools.real_sets import R_YUP_ZUP, rig_cameras

_HIPS = [LIMB_POINTS.index("left_hip"), LIMB_POINTS.index("right_hip")]
_HEADINGS = 4


def limbs(points, layout="coco17"):
    return take_points(points, point_names(layout), LIMB_POINTS)


def errors(points, truth):
    """Acceleration in m/s^2; then world, centred and Procrustes-aligned position in mm."""
    position = (
        mean_distance_m(points, truth),
        centred_error_m(points, truth, _HIPS),
        aligned_error_m(points, truth),
    )
    return [acceleration_error(points, truth), *(1000 * np.nanmean(part) for part in position)]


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
    """Positions against the triangulated keypoints. Those jitter, so the acceleration is the fit's own."""
    folder = data / "multiview/pose2sim_balancing"
    given, cameras, scores = np.load(folder / "keypoints.npz"), rig_cameras(folder), []
    truth = limbs(given["joints3d"] @ R_YUP_ZUP.T, "body25b")
    for view, keypoints in enumerate(given["keypoints2d"]):
        alone = fit_keypoints(keypoints, cameras[view], "body25b", body="open")
        together = fit_motion(keypoints, cameras[view], "body25b", fps=60, body="open")
        rows = together[together.ok & alone.ok[together.frame]]
        both = (limbs(fits.keypoints3d, "body25b") for fits in (alone[rows.frame], rows))
        scores.append([[acceleration_error(p, 0, 60), *errors(p, truth[rows.frame])[1:]] for p in both])
    compare("Pose2Sim, each view alone", scores)


def _kept_ids(fits, truths, camera):
    """Whether there are two tracks, and each is nearer to its own person in its first and last ten frames."""
    owners = []
    for track in (fits[fits.ok & (fits.person_id == person)] for person in np.unique(fits.person_id)):
        ends = track[np.r_[:10, -10:0] % len(track)]
        found = ends.camera.project(limbs(ends.keypoints3d, str(fits.layout)))
        apart = [mean_distance_m(found, camera.project(limbs(t["keypoints3d"][ends.frame]))) for t in truths]
        owners.append(np.unique(np.argmin(apart, 0)).tolist())
    return sorted(owners) == [[0], [1]]


def _rendered(truths, camera, random):
    body, scene = open_body(), None
    for frame in range(len(truths[0]["joints"])):
        people = {key: np.stack([truth[key][frame] for truth in truths]) for key in truths[0]}
        scene, vertices = scene or Scene.around(body, people, camera, random), body.vertices(people)
        normals = draped(body, np.array([vertex_normals(mesh, body.faces) for mesh in vertices]))
        yield replace(scene, people=people, vertices=vertices, normals=normals).photograph(camera)[0]


def crossing(_, seed):
    """Two walkers of one build pass each other. Of their keypoints, the farther one's are dropped meanwhile."""
    random, time_s, kept = np.random.default_rng(seed), np.arange(75) / FPS, {"keypoints": [], "pixels": []}
    for source in ["keypoints"] * 20 + ["pixels"] * 3:
        paths = ((np.pi / 2, 4.0), (-np.pi / 2, random.uniform(4.5, 5.5)))
        truths = [
            stroll(time_s + random.uniform(), random.uniform(0.7, 1.5)).staged(
                open_body(), heading + random.uniform(-0.3, 0.3), distance_m
            )
            for heading, distance_m in paths
        ]
        if source == "keypoints":
            camera, keypoints = CAMERA, np.stack([filmed(t, seed=random.integers(2**31)) for t in truths], 1)
            keypoints[np.abs(np.diff(keypoints[:, :, 11, 0])[:, 0]) < 80, 1] = 0
            fits = fit_motion(keypoints, camera, body="open")
        else:
            camera = hand_held(time_s, (800, 450), 0)[0]
            with tempfile.TemporaryDirectory() as name:
                write_clip(Path(name, "a.mp4"), _rendered(truths, camera, random), FPS)
                fits = fit_video(Path(name, "a.mp4"), body="open", detector="builtin")
        kept[source].append(_kept_ids(fits, truths, camera))
    print("Crossings with both ids kept:", {source: f"{sum(k)} of {len(k)}" for source, k in kept.items()})


def _gravity_error_deg(camera, truth):
    return np.degrees(np.arccos((camera.R[..., 1] * truth.R[..., 1]).sum(-1).clip(max=1)))


def _fit_footage(pictures, keypoints, size, layout="coco17", fps=FPS):
    with tempfile.TemporaryDirectory() as name:
        write_clip(Path(name, "a.mp4"), pictures, fps)
        write_keypoints(Path(name, "points"), keypoints, size, layout)
        return fit_video(Path(name, "a.mp4"), keypoints=Path(name, "points"), body="open", collisions=False)


def cameras(data, seed):
    """Shots cut together: Pose2Sim's four views of one room; then panoramas, in turn still and hand-held."""
    folder = data / "multiview/pose2sim_balancing"
    videos, rig = sorted(folder.glob("*.mp4")), rig_cameras(folder)
    pictures = (frame.rgb[:, :1080] for path in videos for frame in Video(path).frames())
    keypoints = np.load(folder / "keypoints.npz")["keypoints2d"].reshape(-1, 25, 3)
    fits = _fit_footage(pictures, keypoints, (1080, 1920), "body25b", 60)
    first = fits[np.unique(fits.shot, return_index=True)[1]]
    print("Pose2Sim's shots begin at", first.frame, "and move:", first.camera_moves)
    print(
        "  gravity",
        _gravity_error_deg(first.camera, rig).round(1),
        "focal",
        first.K[:, 1, 1] / rig.K[:, 1, 1],
    )

    random, time_s, size = np.random.default_rng(seed), np.arange(60) / FPS, (640, 360)
    paths = random.choice(sorted((data / "panoramas").glob("*.jpg")), 16, replace=False)
    truths = [hand_held(time_s, size, index % 2) for index in range(len(paths))]
    walker = stroll(time_s - 1, 0.8).staged(open_body(), 1.0)

    def pictures_of(path, truth, pan_rad_s):
        panorama, yaw = read_photo(path).rgb, random.uniform(0, 6) + pan_rad_s * time_s
        for frame in range(len(time_s)):
            yield cv2.add(
                view_of_panorama(panorama, truth[frame], yaw[frame]),
                random.integers(8, size=(*size[::-1], 3), dtype=np.uint8),
            )

    pictures = chain.from_iterable(map(pictures_of, paths, truths, cycle((0, 0.15, 0, 1.0))))
    fits = _fit_footage(pictures, np.concatenate([filmed(walker, 1, seed, truth) for truth in truths]), size)
    shot, moves = fits.frame // len(time_s), fits.frame // len(time_s) % 2 == 1
    print(f"Panoramas: the shot is right in {(fits.shot == shot).mean():.1%} of frames,", end=" ")
    print(f"still or moving in {(fits.camera_moves == moves).mean():.1%}")
    error = _gravity_error_deg(fits.camera, Camera.stack(truths)[shot, fits.frame % len(time_s)])
    for name, rows in (("still", ~moves), ("hand-held", moves)):
        focal = np.abs(fits.K[rows, 1, 1] / truths[0].K[0, 1, 1] - 1)
        print(f"  {name}: gravity {np.median(error[rows]):.1f} / {error[rows].mean():.1f} degrees,", end=" ")
        print(f"focal {np.median(focal):.0%} / {focal.mean():.0%} (median / mean)")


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
    cost = cost_of("fit", *arguments, "-o", out)
    print("Wall seconds:", json.loads((out / "run.json").read_text())["timings_s"])
    return cost.cpu_s, 1000 * cost.peak_gb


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
    parts = {part.__name__: part for part in (accuracy, real, crossing, cameras, speed, memory, pixels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.data, arguments.seed)
