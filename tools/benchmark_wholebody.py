"""Every figure of docs/hands-and-face.md: `python -m tools.benchmark_wholebody DATA [SECTION...]`."""

import time
from itertools import combinations
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from smplifyx_cam import fit_keypoints
from smplifyx_cam.body.files import open_body
from smplifyx_cam.contact import penetration_m
from smplifyx_cam.layouts import FACE_POINTS, HAND_POINTS, LAYOUTS, LIMB_POINTS, take_points
from smplifyx_cam.metrics import aligned_error_m, centred_error_m
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import draw_bodies
from smplifyx_cam.synthetic.wholebody import seen_up_close, with_gestures
from tools.real_sets import box_share, errors_mm, fit_coco, pose2sim, synthetic
from tools.stand_ins import stand_in

WHOLE = LAYOUTS["wholebody133"]


def draw(data, body, count, seed):
    torch.manual_seed(seed)
    bank = PoseBank.read(data / "mocap/pose_bank.npz", test_subjects=True)
    return with_gestures(body, draw_bodies(bank, count), np.random.default_rng(seed))


def timed(function, *args, **options):
    """The result of a second call, and its CPU time in milliseconds a person."""
    function(*args, **options)
    start = time.process_time()
    fits = function(*args, **options)
    return fits, 1000 * (time.process_time() - start) / len(fits)


def pair(fits, sample, names):
    return (take_points(points, WHOLE, names) for points in (fits.keypoints3d, sample.truth["keypoints3d"]))


def hands(data, seed, count=200):
    for body in (open_body(), stand_in("smplx")):
        sample = seen_up_close(body, draw(data, body, count, seed), np.random.default_rng(seed))
        body_only = sample.keypoints * (np.arange(len(WHOLE)) < WHOLE.index("face0"))[:, None]
        for name, keypoints in (("without their points", body_only), ("whole body", sample.keypoints)):
            fits, ms = timed(
                fit_keypoints, keypoints, sample.camera, "wholebody133", body=body, prior="learned"
            )
            fingers = [aligned_error_m(*pair(fits, sample, h)) for h in (HAND_POINTS[:21], HAND_POINTS[21:])]
            face = aligned_error_m(*pair(fits, sample, FACE_POINTS[17:]))
            limbs = list(pair(fits, sample, LIMB_POINTS))
            jaw_deg = np.degrees(np.abs(fits.jaw_pose - sample.truth["jaw_pose"])[:, 0].mean())
            print(
                f"{body.name}, {name}: fingers PA {1000 * np.mean(fingers):.1f} mm,"
                f" face PA {1000 * face.mean():.1f} mm, jaw {jaw_deg:.1f} deg,"
                f" limbs W / PA {1000 * centred_error_m(*limbs, [6, 7]).mean():.1f}"
                f" / {1000 * aligned_error_m(*limbs).mean():.1f} mm,"
                f" {fits.observed[:, [25, 40]].mean():.1%} of hands fitted, {ms:.2f} ms a person"
            )


def paper(data, seed):
    body = open_body()
    sample = seen_up_close(body, draw(data, body, 384, seed), np.random.default_rng(seed))
    options = {"layout": "wholebody133", "body": body, "prior": "learned"}
    ours, start = timed(fit_keypoints, sample.keypoints, sample.camera, **options)[1], time.process_time()
    fits = fit_keypoints(sample.keypoints[:32], sample.camera[:32], config="paper", **options)
    theirs = 1000 * (time.process_time() - start) / len(fits)
    print(
        f"whole body: {ours:.2f} ms a person; paper config: {theirs:.0f} ms, {theirs / ours:.0f} times as long"
    )


def layouts(data, seed, count=200):
    """One set of poses in each layout, without noise: how far apart the fits' limb keypoints are."""
    body, limbs = open_body(), {}
    bodies = draw(data, body, count, seed)
    for layout in LAYOUTS:
        sample = seen_up_close(body, bodies, np.random.default_rng(seed), layout, noise_px=0)
        fits = fit_keypoints(sample.keypoints, sample.camera, layout, body=body, prior="learned")
        limbs[layout] = take_points(fits.keypoints3d, LAYOUTS[layout], LIMB_POINTS)
    apart_mm = {(a, b): 1000 * centred_error_m(limbs[a], limbs[b], [6, 7]) for a, b in combinations(limbs, 2)}
    worst = max(apart_mm, key=lambda both: apart_mm[both].mean())
    print(
        f"layouts: {np.mean(list(apart_mm.values())):.1f} mm apart on average; the furthest, {' and '.join(worst)},"
        f" {apart_mm[worst].mean():.1f} mm, with {np.mean(apart_mm[worst] < 25):.0%} of poses within 25 mm"
    )


def collisions(data, seed, count=500):
    path, body = data / "coco/annotations/person_keypoints_no_images.json", open_body()
    truths = {"synthetic": synthetic(data), "pose2sim": pose2sim(data)}
    for on in (False, True):
        fits, ms = timed(fit_coco, path, body=body, collisions=on, prior="learned")
        rows = np.random.default_rng(seed).choice(np.flatnonzero(fits.ok), count, replace=False)
        depth_m = np.concatenate([penetration_m(body, fits[part].vertices()) for part in np.split(rows, 10)])
        print(
            f"collisions {'on' if on else 'off'}: {np.mean(depth_m > 0.02):.1%} of {count} deeper than 2 cm,"
            f" {np.mean(box_share(fits) < 0.03):.1%} of {len(fits)} within 3% of their box, {ms:.2f} ms a person"
        )
        for name, truth in truths.items():
            known = fit_keypoints(
                truth.keypoints, truth.camera, truth.layout, body=body, collisions=on, prior="learned"
            )
            print(
                f"  {name} W / PA "
                + " / ".join(f"{np.nanmean(e):.1f}" for e in errors_mm(known, truth))
                + " mm"
            )


SECTIONS = {section.__name__: section for section in (hands, layouts, collisions, paper)}


def main(
    data: Path,
    sections: Annotated[list[str] | None, typer.Argument(help=", ".join(SECTIONS))] = None,
    seed: int = 0,
) -> None:
    torch.set_num_threads(1)
    for name in sections or SECTIONS:
        SECTIONS[name](data, seed)


if __name__ == "__main__":
    typer.run(main)
