"""Every figure of docs/mtp.md.

python -m tools.benchmark_mtp DATA [--only orbits contact real speed lens rendered] [--cases 30] [--tuning]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.measures import height_m, mass_kg
from smplifyx_cam.bundle.priors import CameraCues, Measurements
from smplifyx_cam.contact import Contacts
from smplifyx_cam.layouts import LIMB_POINTS, point_names, take_points
from smplifyx_cam.metrics import aligned_error_m, best_rotation
from smplifyx_cam.mtp.fit import OrbitFitter
from smplifyx_cam.mtp.presented import on_body
from smplifyx_cam.synthetic.multiview import disturbed, draw_orbit
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import draw_bodies
from tools.real_sets import R_YUP_ZUP, rig_cameras

NO_CONTACTS = Contacts(np.zeros((0, 2), str), np.zeros((0, 2, 3)))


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


def orbit_scores(fitter, bank, seed, presented=False, **faults):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    held = draw_bodies(bank, 1)
    orbit, known = draw_orbit(fitter.body, held, random, **faults), measured(fitter.body, held)
    shown = on_body(fitter.body, disturbed(held, 10, random).rotations, NO_CONTACTS) if presented else None
    result = fit_orbit(fitter, orbit.keypoints, orbit.camera, known=known, presented=shown)
    fits, ok = result.fits, result.fits.ok
    up = (fits.R[ok, :, 1] * orbit.camera.R[ok, :, 1]).sum(1)
    return {
        "PA mm": limb_error_mm(fits.keypoints3d[ok][:1], orbit.truth["keypoints3d"])[0],
        "cameras deg": camera_errors_deg(fits.R[ok], orbit.camera.R[ok]).mean(),
        "gravity deg": np.degrees(np.arccos(up.clip(-1, 1))).mean(),
        "height mm": 1000 * abs(result.facts["height_m"] - known.height_m),
        "mass kg": abs(result.facts["mass_kg"] - known.mass_kg),
        "wrong swaps": (fits.swapped != orbit.swapped).sum(),
        "dropped": (~ok).sum(),
    }


def show(title, scores):
    cells = (
        f"{key} {np.mean([s[key] for s in scores]):.2f} ({max(s[key] for s in scores):.2f})"
        for key in scores[0]
    )
    print(f"{title}: {', '.join(cells)}", flush=True)


def orbits(options):
    """Mean (worst)."""
    bank = PoseBank.read(options.data / "mocap/pose_bank.npz", test_subjects=not options.tuning)
    fitter, rough = OrbitFitter(open_body(), options.config, contact=False), {"sway_deg": 2, "bias_m": 0.015}
    for title, faults in {
        "clean": {},
        "clean, presented": {"presented": True},
        "sway and bias, presented": {"presented": True, **rough},
        "swaps": {"swapped_share": 0.1},
        "sway, bias and swaps": {"swapped_share": 0.1, **rough},
    }.items():
        show(title, [orbit_scores(fitter, bank, seed, **faults) for seed in options.seeds])


def real(options):
    folder = options.data / "multiview/pose2sim_balancing"
    given, camera = np.load(folder / "keypoints.npz"), rig_cameras(folder)
    fitter, errors, limbs = OrbitFitter(open_body(), options.config, contact=False), [], []
    for instant in range(int(options.tuning), 100, 4):
        keypoints = given["keypoints2d"][:, instant]
        fits = fit_orbit(fitter, keypoints, camera, "body25b", known=Measurements(1.72, 70)).fits
        errors.append(camera_errors_deg(fits.R[fits.ok], camera.R[fits.ok]).mean())
        limbs.append(
            limb_error_mm(
                fits.keypoints3d[fits.ok][:1], given["joints3d"][instant, None] @ R_YUP_ZUP.T, "body25b"
            )
        )
    print(
        f"pose2sim, one instant: cameras {np.median(errors):.2f} deg (median; worst {max(errors):.1f}), PA {np.mean(limbs):.1f} mm"
    )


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
    run_parts(__doc__, (orbits, real), "mtp", 30)
