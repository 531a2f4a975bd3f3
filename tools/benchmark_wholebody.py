"""Every figure of docs/hands-and-face.md: `python -m tools.benchmark_wholebody DATA [SECTION...]`."""

import time
import warnings
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import torch
import typer

from smplifyx_cam import fit_images, fit_keypoints
from smplifyx_cam.body.files import open_body
from smplifyx_cam.contact import penetration_m
from smplifyx_cam.fitting.config import load_config
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.layouts import COCO17, FACE_POINTS, HAND_POINTS, LAYOUTS, LIMB_POINTS, take_points
from smplifyx_cam.metrics import aligned_error_m, centred_error_m
from smplifyx_cam.priors.parts import parts_of
from smplifyx_cam.priors.pose import load_prior
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import draw_bodies, draw_sample
from smplifyx_cam.synthetic.wholebody import seen_up_close, with_gestures
from tools.real_sets import TruthSet, box_share, errors_mm, fit_coco, pose2sim, synthetic
from tools.stand_in_priors import write_mixture_of, write_vposer
from tools.stand_ins import stand_in

WHOLE = LAYOUTS["wholebody133"]


def draw(data, body, count, seed):
    torch.manual_seed(seed)
    bank = PoseBank.read(data / "mocap/pose_bank.npz", test_subjects=True)
    return with_gestures(body, draw_bodies(bank, count), np.random.default_rng(seed))


def timed(function, *args, **options):
    """The result, and the least CPU time of three calls in milliseconds a person."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        fits = function(*args, **options)
        seconds.append(time.process_time() - start)
    return fits, 1000 * min(seconds) / len(fits)


def pair(fits, sample, names):
    return (take_points(points, WHOLE, names) for points in (fits.keypoints3d, sample.truth["keypoints3d"]))


def hands(data, seed, count=200):
    for body in (open_body(), stand_in("smplx")):
        sample = seen_up_close(body, draw(data, body, count, seed), np.random.default_rng(seed))
        plain = sample.keypoints * (np.arange(len(WHOLE)) < WHOLE.index("face0"))[:, None]
        for name, keypoints in (("without their points", plain), ("whole body", sample.keypoints)):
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


def body_only(data, seed):
    """What the hands' and the face's settings cost people who show neither."""
    truth, config = synthetic(data), load_config()
    for name, own in (("with", config), ("without", config.model_copy(update={"hands": None, "face": None}))):
        ms = timed(fit_keypoints, truth.keypoints, truth.camera, body="open", config=own, prior="learned")[1]
        print(f"coco17, {name} hands and face in the config: {ms:.2f} ms a person")


def photos(data, seed):
    """How near the fitted points come to the built-in detector's, as a share of the part's size."""
    with warnings.catch_warnings(action="ignore"):  # of the photos that show nobody
        fits = fit_images(data / "coco/images", detector="builtin-wholebody133", body="open", prior="learned")
    fits = fits[fits.ok]
    miss_px = np.linalg.norm(fits.camera.project(fits.keypoints3d) - fits.keypoints2d[..., :2], axis=-1)
    for part in parts_of(open_body()):
        slots = [WHOLE.index(name) for name in part.points]
        rows = (fits.keypoints2d[:, slots, 2] > 0).all(1)
        share = miss_px[rows][:, slots].mean(1) / np.ptp(fits.keypoints2d[rows][:, slots, :2], axis=1).max(1)
        fitted = fits.observed[rows, open_body().joint_names.index(part.joints[0])]
        print(
            f"{part.name}: {rows.sum()} found whole on {len(fits)} people, {fitted.sum()} fitted;"
            f" median miss {np.median(share):.1%}"
        )


def limb_errors(truths, **options):
    errors = {
        name: errors_mm(fit_keypoints(truth.keypoints, truth.camera, truth.layout, **options), truth)
        for name, truth in truths.items()
    }
    return ", ".join(
        f"{name} W / PA {np.nanmean(w):.1f} / {np.nanmean(pa):.1f}" for name, (w, pa) in errors.items()
    )


def priors(data, seed):
    """Stand-ins that are trained here on the motion capture, on the SMPL-X stand-in."""
    torch.manual_seed(seed)
    body, truths = stand_in("smplx"), {"synthetic": synthetic(data), "pose2sim": pose2sim(data)}
    bodies = draw_bodies(PoseBank.read(data / "mocap/pose_bank.npz", test_subjects=False), 10_000)
    poses, some = body_rows(body, "coco17", bodies)["body_pose"], truths["synthetic"]
    with TemporaryDirectory() as folder:
        write_mixture_of(gmm := Path(folder, "gmm.pkl"), poses)
        write_vposer(vposer := Path(folder, "vposer.ckpt"), 2, poses)
        for name in ("learned", gmm, f"{gmm}:alone", vposer, f"{vposer}:alone"):
            options = {"body": body, "prior": load_prior(name) or "learned"}
            ms = timed(fit_keypoints, some.keypoints[:200], some.camera[:200], **options)[1]
            print(f"{Path(name).name}: {limb_errors(truths, **options)} mm, {ms:.2f} ms a person")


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

    def collide(arrays, rows):
        parts = (
            {key: array[part] for key, array in arrays.items() if np.ndim(array)}
            for part in np.array_split(rows, 10)
        )
        return np.concatenate([penetration_m(body, body.vertices(part)) for part in parts]) > 0.02

    # Captured motion on a body of another build often passes through it, so that the truth itself collides.
    bank = PoseBank.read(data / "mocap/pose_bank.npz", test_subjects=True)
    sample, truths = draw_sample(body, bank, count, seed=seed), {"pose2sim": pose2sim(data)}
    limbs, tangled = (
        take_points(sample.truth["keypoints3d"], COCO17, LIMB_POINTS),
        collide(sample.truth, np.arange(count)),
    )
    for name, rows in (("clear", ~tangled), ("colliding", tangled)):
        truth = TruthSet(sample.keypoints[rows], "coco17", sample.camera[rows], limbs[rows])
        truths[f"{rows.sum()} synthetic with a {name} truth"] = truth
    people = fit_coco(path, body=body, prior="learned")
    given, rows = (
        (people.keypoints2d, people.camera),
        np.random.default_rng(seed).permutation(people.ok.sum()),
    )
    for on in (False, True):
        options = {"body": body, "collisions": on, "prior": "learned"}
        fits, ms = timed(fit_keypoints, *given, camera_sigma_deg=people.camera_sigma_deg, **options)
        fits = fits.with_arrays(bbox=people.bbox)
        deep = collide(fits.arrays, np.flatnonzero(people.ok)[rows[:count]])
        print(
            f"collisions {'on' if on else 'off'}: {deep.mean():.1%} of {count} deeper than 2 cm,"
            f" {np.mean(box_share(fits) < 0.03):.1%} of {len(fits)} within 3% of their box, {ms:.2f} ms a person"
            f"\n  {limb_errors(truths, **options)} mm"
        )


SECTIONS = {
    section.__name__: section for section in (hands, body_only, layouts, photos, collisions, priors, paper)
}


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
