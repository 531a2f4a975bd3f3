"""Every figure of docs/mtp.md.

python -m tools.benchmark_mtp DATA [--only PART...] [--cases 30] [--tuning]
"""

import argparse
import csv
import json
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from smplifyx_cam import GivenCamera, InputError, estimate_camera, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.measures import height_m, mass_kg
from smplifyx_cam.bundle.priors import CameraCues, Measurements
from smplifyx_cam.contact import Contacts, contact_gaps_m, penetration_m
from smplifyx_cam.geometry.calibration import Calibration
from smplifyx_cam.io.images import read_photo
from smplifyx_cam.io.video import Video
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import LIMB_POINTS, point_names, take_points
from smplifyx_cam.metrics import aligned_error_m, best_rotation
from smplifyx_cam.mtp.fit import OrbitFitter
from smplifyx_cam.mtp.presented import load_presented, on_body
from smplifyx_cam.synthetic.multiview import disturbed, draw_orbit, settled
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import draw_bodies
from tools.costs import cost_of
from tools.footage import write_clip, write_keypoints, write_lens
from tools.real_sets import R_YUP_ZUP, rig_cameras

NO_CONTACTS = Contacts(np.zeros((0, 2), str), np.zeros((0, 2, 3)))
ROUGH = {"sway_deg": 2, "bias_m": 0.015}


def limb_error_mm(keypoints3d, truth, layout="coco17"):
    limbs = (take_points(points, point_names(layout), LIMB_POINTS) for points in (keypoints3d, truth))
    return 1000 * aligned_error_m(*limbs)


def angle_deg(R, other):
    return np.degrees(Rotation.from_matrix(R @ other.mT).magnitude())


def camera_errors_deg(R, truth):
    """After the one rotation of the world that suits all the cameras best."""
    return angle_deg(R @ best_rotation(R.reshape(-1, 3), truth.reshape(-1, 3)).T, truth)


def fit_orbit(fitter, keypoints, camera, layout="coco17", **given):
    """With the lens known, and nothing known of gravity."""
    return fitter.fit(list(keypoints[:, None]), layout, CameraCues.of_lenses(camera), **given)


def measured(body, held):
    betas = held.shape[:10, 0].numpy()
    return Measurements(float(height_m(body, betas)), float(mass_kg(body, betas)))


def mimicking(body, presented, random, off_deg=10):
    """Somebody of a random shape who copies the pose roughly, but makes its contacts."""
    bodies = presented.bodies
    shape = torch.cat([torch.tensor(random.normal(size=(10, 1))).float(), bodies.shape[10:]])
    held = replace(bodies, rotations=bodies.rotations[: len(MAIN_JOINTS)], shape=shape)
    return settled(body, disturbed(held, off_deg, random), presented.contacts)


def drawn(options, seed):
    """A random generator, and a body in a pose that no network was trained on."""
    torch.manual_seed(seed)
    return np.random.default_rng(seed), draw_bodies(pose_bank(options.data, not options.tuning), 1)


@cache
def pose_bank(data, test_subjects):
    return PoseBank.read(data / "mocap/pose_bank.npz", test_subjects)


def scores_of(fits, orbit):
    ok, layout = fits.ok, str(fits.layout)
    truth = take_points(orbit.truth["keypoints3d"], point_names("coco17"), point_names(layout))
    return {
        "PA mm": limb_error_mm(fits.keypoints3d[ok][:1], truth, layout)[0],
        "cameras deg": camera_errors_deg(fits.R[ok], orbit.camera.R[ok]).mean(),
        "pitch deg": np.abs(fits.camera.pitch_deg - orbit.camera.pitch_deg)[ok].mean(),
        "roll deg": np.abs(fits.camera.roll_deg - orbit.camera.roll_deg)[ok].mean(),
        "dropped": (~ok).sum(),
    }


def orbit_scores(options, seed, presented=False, contact=False, config=None, **faults):
    (random, held), body = drawn(options, seed), open_body()
    held = settled(body, held) if contact else held
    orbit, known = draw_orbit(body, held, random, **faults), measured(body, held)
    shown = on_body(body, disturbed(held, 10, random).rotations, NO_CONTACTS) if presented else None
    fitter = OrbitFitter(body, config or options.config, contact=contact)
    result = fit_orbit(fitter, orbit.keypoints, orbit.camera, known=known, presented=shown)
    return scores_of(result.fits, orbit) | {
        "height mm": 1000 * abs(result.facts["height_m"] - known.height_m),
        "mass kg": abs(result.facts["mass_kg"] - known.mass_kg),
        "wrong swaps": (result.fits.swapped != orbit.swapped).sum(),
    }


def show(title, scores):
    cells = (
        f"{key} {np.mean([s[key] for s in scores]):.2f} ({max(s[key] for s in scores):.2f})"
        for key in scores[0]
    )
    print(f"{title}: {', '.join(cells)}", flush=True)


def orbits(options):
    """Mean (worst), from keypoints alone."""
    for title, case in {
        "clean": {},
        "clean, presented": {"presented": True},
        "clean, contact terms on": {"contact": True},
        "clean, presented, the paper's stages": {"presented": True, "config": "mtp_paper"},
        "swaps": {"swapped_share": 0.1},
        "sway and bias": ROUGH,
        "sway and bias, presented": {"presented": True, **ROUGH},
        "sway, bias and swaps": {"swapped_share": 0.1, **ROUGH},
    }.items():
        seeds = options.seeds[: len(options.seeds) // 3] if "contact" in case else options.seeds
        show(title, [orbit_scores(options, seed, **case) for seed in seeds])


def unknowns(options):
    """What it costs to give no calibration, height or weight, with sway and bias and from keypoints alone."""
    body, scores = open_body(), []
    for seed in options.seeds:
        random, held = drawn(options, seed)
        orbit, known = draw_orbit(body, held, random, **ROUGH), measured(body, held)
        cues = CameraCues.of_sizes(orbit.camera.image_size.tolist())
        result = OrbitFitter(body, options.config, contact=False).fit(
            list(orbit.keypoints[:, None]), "coco17", cues
        )
        shares = {
            "focal %": result.fits.K[result.fits.ok][0, 1, 1] / orbit.camera.K[0, 1, 1],
            "height %": result.facts["height_m"] / known.height_m,
            "mass %": result.facts["mass_kg"] / known.mass_kg,
        }
        scores.append(scores_of(result.fits, orbit) | {k: 100 * abs(v - 1) for k, v in shares.items()})
    show("nothing given", scores)


def cues_of(pictures, camera, keypoints):
    """What each picture says of gravity, under its known lens."""
    estimates = []
    for view, rgb in enumerate(pictures):
        lens = Calibration("known", camera.K[view], camera.dist[view], size=tuple(camera.image_size[view]))
        estimates.append(estimate_camera(rgb, given=GivenCamera(lens), boxes=boxes_around(keypoints[[view]])))
    return CameraCues.of(estimates)


def cues_of_panorama(orbit, random, path):
    """Rendered 360 px wide, which holds all the detail that these panoramas have."""
    small = orbit.resized(360)
    cues = cues_of(small.pictures(open_body(), random, read_photo(path).rgb), small.camera, small.keypoints)
    return replace(cues, camera=orbit.camera.with_angles(cues.camera.pitch_deg, cues.camera.roll_deg))


def panoramas(options):
    """One orbit before each. Pitch and roll are in the result's own world, with no alignment."""
    with (options.data / "panoramas/scenes.csv").open() as file:
        scenes = list(csv.DictReader(file))
    body, errors, kinds = open_body(), defaultdict(list), np.array([scene["kind"] for scene in scenes])
    for seed, scene in enumerate(scenes, options.seeds[0]):
        random, held = drawn(options, seed)
        orbit = draw_orbit(body, held, random)
        cues = cues_of_panorama(orbit, random, options.data / f"panoramas/{scene['scene']}.jpg")
        fitter = OrbitFitter(body, options.config, contact=False)
        fits = fitter.fit(list(orbit.keypoints[:, None]), "coco17", cues, measured(body, held)).fits
        for title, camera in (("each picture alone", cues.camera), ("fitted", fits.camera)):
            errors[title].append(
                [camera.pitch_deg - orbit.camera.pitch_deg, camera.roll_deg - orbit.camera.roll_deg]
            )
    for (title, found), kind in product(errors.items(), ("all", *np.unique(kinds))):
        some = np.abs(found)[(kinds == kind) | (kind == "all")]
        print(
            f"{title}, {kind} ({len(some)}): pitch and roll {some.mean((0, 2)).round(2)} deg, worst"
            f" {some.max((0, 2)).round(1)}, worst orbit {some.mean(2).max(0).round(1)},"
            f" within 2 deg {(100 * (some < 2).mean((0, 2))).round(1)}%"
        )


def contact(options):
    """With sway and bias, for a third as many cases."""
    body = open_body()
    for name in ("hand_on_hip", "crossed_arms"):
        presented, scores = load_presented(name, body), defaultdict(list)
        for seed in options.seeds[: len(options.seeds) // 3]:
            random = np.random.default_rng(seed)
            held = mimicking(body, presented, random)
            orbit, known = draw_orbit(body, held, random, **ROUGH), measured(body, held)
            for title, on in (("on", True), ("off", False)):
                fitter = OrbitFitter(body, options.config, contact=on)
                fits = fit_orbit(fitter, orbit.keypoints, orbit.camera, known=known, presented=presented).fits
                mesh = fits[fits.ok][0].vertices()
                scores[title].append(
                    {
                        "widest gap mm": 1000 * contact_gaps_m(body, mesh, presented.contacts).max(),
                        "penetration mm": 1000 * penetration_m(body, mesh)[0],
                        "PA mm": scores_of(fits, orbit)["PA mm"],
                    }
                )
        for title, found in scores.items():
            show(f"{name}, terms {title}", found)


def lens(options):
    """How often a calibration is refused, by its focal length over the true one, from keypoints alone."""
    body, seeds = open_body(), options.seeds[: len(options.seeds) // 3]
    fitter = OrbitFitter(body, options.config, contact=False)
    for ratio in (0.5, 0.7, 1, 1.5, 2):
        refused = 0
        for seed in seeds:
            random, held = drawn(options, seed)
            orbit = draw_orbit(body, held, random, **ROUGH)
            K = orbit.camera.K * [[ratio, 1, 1], [1, ratio, 1], [1, 1, 1]]
            try:
                fit_orbit(fitter, orbit.keypoints, replace(orbit.camera, K=K))
            except InputError as error:
                refused += "focal length" in str(error)
        print(f"focal length x {ratio}: {refused} of {len(seeds)} refused")


def speed(options):
    body, random = open_body(), np.random.default_rng(options.seeds[0])
    presented = load_presented("crossed_arms", body)
    held = mimicking(body, presented, random)
    for frames, on in ((20, False), (20, False), (60, False), (60, True), (200, False), (600, False)):
        orbit, started = draw_orbit(body, held, random, frames, **ROUGH), time.process_time()
        fitter = OrbitFitter(body, options.config, contact=on)
        fit_orbit(fitter, orbit.keypoints, orbit.camera, known=measured(body, held), presented=presented)
        print(f"{frames} frames, contact {on}: {time.process_time() - started:.2f} s of CPU")


def run_command(folder, known, *arguments):
    """`fit-mtp` on the folder's clip in a process of its own. Prints its CPU time and peak memory."""
    given = ("--calib", "grid.npz", "--height", str(known.height_m), "--weight", str(known.mass_kg))
    cost = cost_of("fit-mtp", "clip.mp4", "-o", "out", "--overwrite", *given, *arguments, cwd=folder)
    print(f"{cost.cpu_s:.1f} s of CPU, {cost.peak_gb * 1e9 / 2**30:.2f} GiB", flush=True)
    print(json.loads((folder / "out/run.json").read_text())["timings_s"])
    return load_fits(folder / "out")


def write_looped(source, target, laps, lap_s):
    with av.open(str(source)) as clip, av.open(str(target), "w") as looped:
        stream = looped.add_stream_from_template(clip.streams.video[0])
        for lap in range(laps):
            clip.seek(0)
            for packet in filter(lambda packet: packet.size, clip.demux()):
                later = round(lap * lap_s / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts + later, packet.dts + later, stream
                looped.mux(packet)


@contextmanager
def filmed(options, frames, width, laps=1):
    """A folder with clip.mp4 at a frame a second, grid.npz and keypoints/, of a hand on the hip in a room."""
    body, random = open_body(), np.random.default_rng(options.seeds[0])
    held = mimicking(body, load_presented("hand_on_hip", body), random, 4)
    orbit = draw_orbit(body, held, random, frames, sweep_deg=360)
    pictures, orbit = list(orbit.resized(540).pictures(body, random)), orbit.resized(width)
    size = tuple(orbit.camera.image_size[0].tolist())
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_clip(folder / "lap.mp4", (cv2.resize(rgb, size) for rgb in pictures), 1)
        write_looped(folder / "lap.mp4", folder / "clip.mp4", laps, frames)
        write_keypoints(folder / "keypoints", np.tile(orbit.keypoints, (laps, 1, 1)), size)
        write_lens(folder / "grid.npz", orbit.camera[0])
        yield folder, orbit, measured(body, held)


def rendered(options):
    """The whole command on a rendered video, through the built-in detector."""
    with filmed(options, 20, 540) as (folder, orbit, known):
        fits = run_command(folder, known, "--pose", "hand_on_hip")
        show("rendered", [scores_of(fits, orbit) | {"swaps repaired": fits.swapped.sum()}])


def command(options):
    """The whole command on a minute of 1080p, 20 s of 4K through the detector, and ten minutes of 4K."""
    files = ("--keypoints", "keypoints")
    for width, laps, source in ((1080, 3, files), (2160, 1, ()), (2160, 30, files)):
        with filmed(options, 20, width, laps) as (folder, _, known):
            run_command(folder, known, "--pose", "hand_on_hip", *source)


def real(options):
    """Pose2Sim's four views of one instant, taken for a walk, from OpenPose's keypoints."""
    folder = options.data / "multiview/pose2sim_balancing"
    given, camera = np.load(folder / "keypoints.npz"), rig_cameras(folder)
    fitter, scores = OrbitFitter(open_body(), options.config, contact=False), defaultdict(list)
    videos = [Video(folder / f"cam0{view}.mp4").frames() for view in (1, 2, 3, 4)]
    for instant, frames in islice(enumerate(zip(*videos, strict=False)), int(options.tuning), None, 4):
        keypoints, truth = given["keypoints2d"][:, instant], given["joints3d"][instant, None] @ R_YUP_ZUP.T
        seen = cues_of([frame.rgb for frame in frames], camera, keypoints)
        for title, cues in (("keypoints alone", CameraCues.of_lenses(camera)), ("with the pictures", seen)):
            fits = fitter.fit(list(keypoints[:, None]), "body25b", cues, Measurements(1.72, 70)).fits
            R, limbs = fits.R[fits.ok], limb_error_mm(fits.keypoints3d[fits.ok][:1], truth, "body25b")[0]
            scores[title].append((camera_errors_deg(R, camera.R[fits.ok]).mean(), limbs, 4 - len(R)))
    for title, found in scores.items():
        print(f"{title}: cameras deg, PA mm, dropped: median {np.median(found, 0).round(2)}", end="")
        print(f", worst {np.max(found, 0).round(1)}")


def run_parts(description, parts, config, cases):
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=named, default=list(named))
    parser.add_argument("--cases", type=int, default=cases)
    parser.add_argument("--config", default=config)
    parser.add_argument(
        "--tuning", action="store_true", help="other subjects and seeds than those that are scored"
    )
    options = parser.parse_args()
    options.seeds = range(1000 * options.tuning, 1000 * options.tuning + options.cases)
    for name in options.only:
        started = time.process_time()
        named[name](options)
        print(f"[{name}: {time.process_time() - started:.0f} s of CPU]", flush=True)


if __name__ == "__main__":
    run_parts(
        __doc__, (orbits, unknowns, panoramas, contact, real, lens, speed, rendered, command), "mtp", 30
    )
