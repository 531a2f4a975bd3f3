"""`label-coco` on real annotations; how well `quality` finds bad fits; and what EFT's starts add."""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr

from smplifyx_cam import Fits, fit_keypoints
from smplifyx_cam.body.files import write_body
from smplifyx_cam.fitting.rebuild import bodies_of
from smplifyx_cam.labels.job import coco_job
from smplifyx_cam.photos.settings import PhotoSettings
from smplifyx_cam.run.job import run_in_memory
from smplifyx_cam.solver.terms import backward_bend
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import corrupted, cut_short, draw_sample
from tools import real_sets
from tools.accuracy.keypoints import as_truth_set
from tools.coco_files import cameras_content, coco_content, eft_content
from tools.real_sets import box_share, errors_mm, fit_coco
from tools.stand_ins import stand_in

BACKWARDS_DEG = 10.0


def is_unsound(fits: Fits) -> np.ndarray:
    """Who has a knee or elbow bent backwards, or a keypoint behind the camera."""
    bent = backward_bend(bodies_of(fits).rotations) > torch.tensor(BACKWARDS_DEG).deg2rad().sin()
    return bent.any(0).numpy() | (fits.camera.to_camera_frame(fits.keypoints3d)[..., 2] <= 0).any(1)


def _real_annotations(data: Path) -> None:
    for path in sorted((data / "coco/annotations").iterdir()):
        images = data / "coco/images" if "with_images" in path.name else None
        fits = run_in_memory(coco_job(path, PhotoSettings(body="open"), images))
        enough = fits[((fits.keypoints2d[..., 2] > 0).sum(1) >= 6) & (fits.status != "crowd")]
        print(
            f"{path.name}: {fits.ok.sum()} of {len(fits)} fitted. Of {len(enough)} with six keypoints,"
            f" {np.mean(box_share(enough) < 0.03):.1%} are within 3% of their box"
            f" and {is_unsound(enough[enough.ok]).mean():.2%} are unsound."
        )


def _quality(data: Path) -> None:
    random, given = np.random.default_rng(0), real_sets.synthetic(data)
    real = fit_coco(data / "coco/annotations/person_keypoints_no_images.json", body="open")
    for name, keypoints, camera, sigma_deg in (
        ("synthetic", given.keypoints, given.camera, (0, 0, 0)),
        ("COCO", real.keypoints2d, real.camera, real.camera_sigma_deg),
    ):
        tenth = len(keypoints) // 10
        spoiled = random.permutation(len(keypoints)) < tenth
        fits = fit_keypoints(
            corrupted(keypoints, spoiled, random), camera, body="open", camera_sigma_deg=sigma_deg
        )
        print(f"{name}, a tenth corrupted: {spoiled[fits.quality.argsort()[:tenth]].mean():.0%} score worst")
    keypoints = cut_short(given.keypoints, "coco17", random.random(len(given.keypoints)) < 0.4, random)
    fits = fit_keypoints(keypoints, given.camera, body="open")
    error_mm, expected_mm = errors_mm(fits, given)[0][fits.ok], 1000 * fits.expected_error_m[fits.ok]
    print(
        f"synthetic, 40% cut off: rank correlation {spearmanr(expected_mm, error_mm)[0]:.2f};"
        f" mean error {error_mm.mean():.0f} mm, expected {expected_mm.mean():.0f}"
    )


def _eft(data: Path, folder: Path) -> None:
    smpl, bank = stand_in("smpl"), PoseBank.read(data / "mocap/pose_bank.npz", test_subjects=True)
    sample, body = draw_sample(smpl, bank, 500), folder / "SMPL_NEUTRAL.npz"
    coco, annotations, eft, cameras = coco_content(sample.keypoints), *(folder / f"{n}.json" for n in "abc")
    write_body(smpl, body)
    annotations.write_text(json.dumps(coco))
    cameras.write_text(json.dumps(cameras_content([i["file_name"] for i in coco["images"]], sample.camera)))
    for noise_deg in (2.5, 5.0):
        eft.write_text(json.dumps(eft_content(smpl, sample, coco, noise_deg)))
        for name, starts, refine in (("start", eft, False), ("refined", eft, True), ("ours", None, True)):
            settings = PhotoSettings(body=str(body), refine=refine, collisions=False)
            fits = run_in_memory(coco_job(annotations, settings, None, starts, cameras))
            world, aligned = np.nanmean(errors_mm(fits, as_truth_set(sample)), 1)
            print(
                f"EFT, {noise_deg} deg of noise, {name}: {world:.1f} / {aligned:.1f} mm,"
                f" {np.nanmean(box_share(fits)):.1%} of the box"
            )


def measure(data: Path) -> None:
    _real_annotations(data)
    _quality(data)
    with tempfile.TemporaryDirectory() as folder:
        _eft(data, Path(folder))
