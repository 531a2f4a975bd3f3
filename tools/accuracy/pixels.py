"""From pixels alone, with the built-in detector: SPEC's Table 9 and Fig. 12 on our data, and recall on COCO."""

import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from smplifyx_cam import Camera, Fits, fit_images, load_fits
from smplifyx_cam.evaluation.scores import evaluate
from smplifyx_cam.fitting.single_view import Fitter
from smplifyx_cam.geometry.spec_frame import without_yaw
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.io.video import Video
from smplifyx_cam.keypoints.coco import read_coco
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.layouts import LIMB_POINTS, point_names, take_points
from smplifyx_cam.scene.pictures import Cameras, Crowd, fit_pictures
from tools.accuracy.scene import exactly
from tools.benchmark_detector import score_image
from tools.real_sets import R_YUP_ZUP, TruthSet, errors_mm, rig_cameras

_METRICS = ("W-MPJPE", "W-MPJPE, turned", "PA-MPJPE", "W-PVE", "W-PVE, turned")
_FOCAL_CHANGES = (-0.7, -0.5, -0.3, 0, 0.3, 0.5, 1.0, 1.5)


def _from_pixels(images: Path) -> Fits:
    with warnings.catch_warnings(action="ignore"):  # of pictures in which nobody is found
        fits = fit_images(images, body="open", device="cpu")
    return fits[fits.ok]


def _refitted(fits: Fits, cameras: list[Camera]) -> Fits:
    """The same keypoints under other cameras, which are given for each row."""
    _, first, picture = np.unique(fits.image, return_index=True, return_inverse=True)
    again = fit_pictures(
        Fitter.load("open", device="cpu", collisions=True),
        Crowd(fits.keypoints2d, str(fits.layout), picture),
        Cameras.of([exactly(cameras[row]) for row in first]),
    )
    return again.with_arrays(image=fits.image, bbox=fits.bbox)


def _level(fits: Fits, focal_px: np.ndarray | float) -> Fits:
    camera = Camera.from_angles(*fits.image_size.T, 60)
    K = camera.K.copy()
    K[:, 0, 0] = K[:, 1, 1] = focal_px
    return _refitted(
        fits, list(replace(camera, K=K))
    )  # past the check that refuses the sweep's shortest lenses


def _settings(fits: Fits, true: Camera) -> dict[str, Fits]:
    return {
        "level, true f": _level(fits, true.K[:, 1, 1]),
        "level, f = 5000": _level(fits, 5000),
        "level, f = 2200": _level(fits, 2200),
        "level, estimated f": _level(fits, fits.K[:, 1, 1]),
        "estimated camera": fits,
        "true camera": _refitted(fits, list(true)),
    }


def _rendered(data: Path, folder: Path) -> None:
    render = ("tools.render_scenes", data / "mocap/pose_bank.npz", folder, "--panoramas", data / "panoramas")
    subprocess.run([sys.executable, "-m", *render, "--pictures", "140", "--size", "1920", "1080"], check=True)
    fits, truth = _from_pixels(folder / "images"), load_fits(folder)
    fits.save(estimated := folder / "estimated.npz")
    true = truth.camera[np.searchsorted(truth.image, fits.image)]
    print(evaluate(fits, folder), "\n\n" + ", ".join(_METRICS))
    for name, result in _settings(fits, true).items():
        errors = evaluate(result, folder, estimated).errors
        print(f"{name:<20}", *(f"{errors[f'{metric} (mm)'].mean():7.1f}" for metric in _METRICS))
    for change in _FOCAL_CHANGES:
        errors = evaluate(_level(fits, (1 + change) * true.K[:, 1, 1]), folder).errors
        print(f"level, true f {change:+.0%}: W-MPJPE {errors['W-MPJPE (mm)'].mean():.1f}")


def _real_frames(data: Path, folder: Path, every: int = 5) -> None:
    source, names = data / "multiview/pose2sim_balancing", point_names("body25b")
    given = np.load(source / "keypoints.npz")
    for view in range(4):
        for frame in Video(source / f"cam{view + 1:02d}.mp4").frames():
            if frame.number % every == 0:
                write_picture(folder / f"{view}-{frame.number}.png", frame.rgb)
    fits = _from_pixels(folder)
    view, frame = np.array([name.removesuffix(".png").split("-") for name in fits.image], int).T
    limbs = take_points(given["joints3d"] @ R_YUP_ZUP.T, names, LIMB_POINTS)[frame]
    true, layout = rig_cameras(source)[view], str(fits.layout)
    found = take_points(fits.keypoints2d, point_names(layout), LIMB_POINTS)[..., :2]
    subject = np.nanmedian(np.linalg.norm(true.project(limbs) - found, axis=-1), 1) < 150
    fits, true, limbs = fits[subject], true[subject], limbs[subject]
    truth = TruthSet(fits.keypoints2d, layout, true, limbs @ true.R.mT @ without_yaw(true.R))
    print(f"pose2sim_balancing: the subject is found in {len(fits)} of {4 * 100 // every} frames; W / PA")
    for name, result in _settings(fits, true).items():
        print("{:<20}{:7.1f} / {:.1f}".format(name, *np.nanmean(errors_mm(result, truth), 1)))


def _coco(data: Path) -> None:
    coco = read_coco(data / "coco/annotations/person_keypoints_with_images.json")
    fits, scores = _from_pixels(data / "coco/images"), []
    pixels = fits.camera.project(fits.keypoints3d)
    projected = np.nan_to_num(np.concatenate([pixels, np.isfinite(pixels[..., :1])], -1))
    for image, name in enumerate(coco.images.file_names):
        rows = fits.image == name
        people = People(projected[rows], str(fits.layout), fits.bbox[rows], fits.person_id[rows])
        size_px, similarity, _ = score_image(coco, image, people)
        scores += similarity[size_px >= 200].tolist()
    reached = np.array(scores) >= 0.5
    print(
        f"COCO: {reached.sum()} of {len(reached)} people of 200 px get a body at OKS 0.5 ({reached.mean():.1%})"
    )


def measure(data: Path) -> None:
    _coco(data)
    for part in (_rendered, _real_frames):
        with tempfile.TemporaryDirectory() as folder:
            part(data, Path(folder))
