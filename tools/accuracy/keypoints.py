"""Single people from given keypoints under the true camera. Errors are W / PA in millimetres."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from smplifyx_cam import fit_keypoints
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.measures import height_m
from smplifyx_cam.fitting.config import load_config
from smplifyx_cam.layouts import COCO17, LIMB_POINTS, point_names, take_points
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import PROTOCOLS, Sample, draw_sample, without
from tools import real_sets
from tools.real_sets import TruthSet, errors_mm
from tools.stand_ins import stand_in


def scored(given: TruthSet, **options) -> np.ndarray:
    fits = fit_keypoints(given.keypoints, given.camera, given.layout, **{"body": "open"} | options)
    return np.nanmean(errors_mm(fits, given), 1)


def show(name: str, errors: np.ndarray, against: np.ndarray | None = None) -> None:
    change = "" if against is None else "  ({:+.0%} / {:+.0%})".format(*errors / against - 1)
    print(f"{name:<52}{errors[0]:6.1f} / {errors[1]:.1f}{change}")


def as_truth_set(sample: Sample) -> TruthSet:
    limbs = take_points(sample.truth["keypoints3d"], COCO17, LIMB_POINTS)
    return TruthSet(sample.keypoints, "coco17", sample.camera, limbs)


def _waist_up(given: TruthSet) -> None:
    for name, gone, count, centre in (
        ("no knees or ankles, on arms and hips", ("knee", "ankle"), 8, given.centre),
        ("no hips either, on arms", ("hip", "knee", "ankle"), 6, LIMB_POINTS[:2]),
    ):
        whole = replace(given, truth=given.truth[:, :count], scored=LIMB_POINTS[:count], centre=centre)
        cut = replace(whole, keypoints=without(given.keypoints, "coco17", *gone))
        show(f"  {name}", scored(cut), scored(whole))


def _by_direction(given: TruthSet) -> None:
    fits = fit_keypoints(given.keypoints, given.camera, given.layout, body="open")
    points = take_points(fits.keypoints3d, point_names(given.layout), given.scored)
    miss = points - given.truth
    miss -= miss[:, [given.scored.index(name) for name in given.centre]].mean(1, keepdims=True)
    sight = points - given.camera.position[:, None]
    sight /= np.linalg.norm(sight, axis=-1, keepdims=True)
    along, across = np.abs((miss * sight).sum(-1)), np.linalg.norm(np.cross(miss, sight), axis=-1)
    show("  W along / across the line of sight", 1000 * np.array([np.nanmean(along), np.nanmean(across)]))


def measure(data: Path) -> None:
    unrefined = load_config().model_copy(update={"stages": ()})
    for load in (real_sets.synthetic, real_sets.pose2sim, real_sets.mvor):
        given = load(data)
        show(f"{load.__name__} ({len(given.keypoints)} people)", ours := scored(given))
        show("  the start alone", scored(given, config=unrefined), ours)
        _by_direction(given)
        for family in ("smpl", "smplh", "smplx"):
            show(f"  {family} stand-in", scored(given, body=stand_in(family)), ours)
        if load is real_sets.synthetic:
            _waist_up(given)

    bank = PoseBank.read(data / "mocap/pose_bank.npz", test_subjects=True)
    samples = {name: draw_sample(open_body(), bank, 2000, protocol) for name, protocol in PROTOCOLS.items()}
    sample = samples.pop("standard")
    show("our generator, standard (2000 people)", standard := scored(given := as_truth_set(sample)))
    for name, variant in samples.items():
        show(f"  {name}", scored(as_truth_set(variant)), standard)
    heights = height_m(open_body(), sample.truth["betas"])
    show("  standard, with each height given", scored(given, height_m=heights), standard)
    exact = draw_sample(open_body(), bank, 2000, replace(PROTOCOLS["standard"], noise_scale=0, missing=0))
    show("  standard, without noise or gaps", scored(as_truth_set(exact)), standard)
