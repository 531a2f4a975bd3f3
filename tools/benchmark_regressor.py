"""Score `train-spec` checkpoints on rendered scenes: as they are, refined, and fine-tuned. See docs/regressors.md."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.devices import chunks
from smplifyx_cam.evaluation.scores import mean_and_interval
from smplifyx_cam.fits import Fits, load_fits
from smplifyx_cam.fitting.single_view import Fitter, keypoint_status
from smplifyx_cam.fitting.unrefined import UnrefinedFitter
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.io.images import read_photo
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.metrics import aligned_error_m, centred_error_m, reprojection_error
from smplifyx_cam.networks.hmr import JOINTS, Hmr, Output
from smplifyx_cam.networks.resnet import ResNet
from smplifyx_cam.regressor.crops import CropCameras, Crops, crop_squares, cut_crops, in_crop
from smplifyx_cam.regressor.exemplar import MOST_LOSS, Tuning, fine_tune, weak_perspective
from smplifyx_cam.regressor.fitting import fit_regressed
from smplifyx_cam.regressor.kinds import Card
from smplifyx_cam.regressor.model import Prediction, Regressor, load_regressor
from smplifyx_cam.scene.pictures import Cameras, Crowd, fit_under
from smplifyx_cam.synthetic.detections import noise_per_height
from smplifyx_cam.training.labelled_crops import LabelledCrops
from smplifyx_cam.training.spec import errors_mm

CPU = torch.device("cpu")


class NoisyTruth:
    """Stands in for a well-trained SPEC: the truth, with noise on each axis of each joint and on the betas."""

    def __init__(self, truth: Fits, noise_deg: float) -> None:
        self.truth, self.noise_deg, self.card = truth, noise_deg, Card.trained_on(truth.body(), "spec", 32)

    def predict(self, crops: Crops, cameras: CropCameras, rows: np.ndarray) -> Prediction:
        truth, body, random = self.truth, self.truth.body(), np.random.default_rng(0)
        pose = body.join_pose(truth.arrays)[:, :JOINTS].reshape(-1, 3)
        noise = Rotation.from_rotvec(random.normal(0, np.radians(self.noise_deg), pose.shape))
        rotations = (Rotation.from_rotvec(pose) * noise).as_matrix().reshape(-1, JOINTS, 3, 3)
        rotations[:, 0] = cameras.R.mT @ truth.R @ rotations[:, 0]
        betas = truth.betas + random.normal(0, 0.1 * self.noise_deg, truth.betas.shape)
        shift = truth.camera.to_camera_frame(truth.joints[:, :1])[:, 0]
        shift -= (cameras.R @ body.rest_joints(betas)[:, 0, :, None])[..., 0]
        scale = 2 * cameras.focal_px / (cameras.side_px * shift[:, 2])
        return Prediction(
            self.card, rotations, betas, np.c_[scale, shift[:, :2] - cameras.ray * shift[:, 2:]]
        )


def detected(truth: Fits) -> tuple[Crowd, Cameras]:
    """The true cameras, and keypoints with the standard protocol's noise. Each person is a picture."""
    count, keypoints = len(truth), truth.keypoints2d.copy()
    stature_px = 1.7 * truth.K[:, 1, 1] / truth.camera.to_camera_frame(truth.joints[:, :1])[:, 0, 2]
    sigma_px = stature_px[:, None, None] * noise_per_height(COCO17).numpy()
    keypoints[..., :2] += sigma_px * np.random.default_rng(1).normal(size=(count, len(COCO17), 2))
    cameras = Cameras(truth.camera, np.zeros((count, 3, 3)), np.full(count, "given"), np.ones(count, bool))
    return Crowd(keypoints, "coco17", np.arange(count)), cameras


def joint_errors_mm(fits: Fits, truth: Fits) -> np.ndarray:
    """(2, N): W-MPJPE and PA-MPJPE."""
    own, true = (f.joints[:, : len(BODY_JOINTS)] for f in (fits, truth))
    return 1000 * np.array([centred_error_m(own, true, [0]), aligned_error_m(own, true)])


def before_and_after(regressor: Regressor | NoisyTruth, truth: Fits, crops: Crops) -> np.ndarray:
    """(2, 2, N): the errors of `--no-refine`, and of the default."""
    fitters = (kind.load(truth.body(), device=CPU, collisions=True) for kind in (UnrefinedFitter, Fitter))
    results = (fit_regressed(regressor, fitter, *detected(truth), crops, truth.bbox) for fitter in fitters)
    return np.array([joint_errors_mm(fits, truth) for fits in results])


def crops_of(truth: Fits, crop_px: int) -> list[np.ndarray]:
    crops = np.empty((len(truth), crop_px, crop_px, 3), np.uint8)
    for name in np.unique(truth.image):
        rows = truth.image == name
        crops[rows] = cut_crops(read_photo(Path(str(truth.input_root), name)).rgb, truth.bbox[rows], crop_px)
    return list(crops)


def accuracy(truth: Fits, regressors: list[Regressor]) -> None:
    results = []
    for regressor in regressors:
        people = LabelledCrops(truth, truth.body(), str(truth.input_root), regressor.card.crop_px)
        batches = map(people.examples, chunks(np.arange(len(people)), 64))
        results.append(errors_mm(regressor.network(), truth.body(), regressor.card.kind, batches))
        print(regressor.card.name, ", ".join(f"{name} {e.mean():.1f}" for name, e in results[-1].items()))
    for regressor, errors in zip(regressors[1:], results[1:], strict=True):
        for name in ("W-MPJPE", "W-MPJPE, turned", "PA-MPJPE"):
            gap = "{:.1f} (95%: {:.1f} to {:.1f})".format(
                *mean_and_interval(errors[name] - results[0][name], truth.image)
            )
            print(f"{regressor.card.name} less {regressors[0].card.name}, {name}: {gap}")


def refinement(truth: Fits, regressors: list[Regressor]) -> None:
    alone = joint_errors_mm(
        fit_under(Fitter.load(truth.body(), device=CPU, collisions=True), *detected(truth)), truth
    )
    print("from the keypoint network: W / PA {:.1f} / {:.1f}".format(*np.nanmean(alone, 1)))
    starts = {r.card.name: (r, crops_of(truth, r.card.crop_px)) for r in regressors}
    starts |= {f"truth + {deg} deg": (NoisyTruth(truth, deg), [None] * len(truth)) for deg in (2, 4, 8)}
    for name, (regressor, crops) in starts.items():
        errors = before_and_after(regressor, truth, crops)
        means = "{:.1f} / {:.1f}, refined {:.1f} / {:.1f}".format(*np.nanmean(errors, 2).ravel())
        better, failed = np.mean(errors[1, 0] < errors[0, 0]), np.isnan(errors).any((0, 1)).sum()
        print(f"from {name}: {means}; W falls for {better:.0%}; {failed} failed", flush=True)


def tuned_reprojection(regressor: Regressor, truth: Fits, tuning: Tuning) -> tuple[np.ndarray, np.ndarray]:
    """Each person's mean miss under EFT's camera, as a share of their box, and EFT's keypoint loss."""
    keypoints, (centre_px, side_px) = truth.keypoints2d.copy(), crop_squares(truth.bbox)
    keypoints[..., :2] = in_crop(keypoints[..., :2], centre_px, side_px)
    crops, body = crops_of(truth, regressor.card.crop_px), truth.body()
    tuned, loss = fine_tune(regressor, body, crops, keypoints, np.arange(len(truth)), tuning)
    output = Output(
        *(bl.first_to_last(torch.tensor(a)) for a in (tuned.rotations[..., :2], tuned.betas, tuned.cam))
    )
    pixels = weak_perspective(regressor.card, body, output).permute(2, 0, 1).numpy()
    pixels = centre_px[:, None] + pixels * side_px[:, None, None] / 2
    return reprojection_error(truth.keypoints2d, pixels, truth.bbox), loss


def tuning(truth: Fits, regressors: list[Regressor]) -> None:
    for regressor in (r for r in regressors if not r.card.kind.centre):
        before = tuned_reprojection(regressor, truth[:40], Tuning(steps=0))[0]
        print(f"{regressor.card.name} misses the keypoints by {before.mean():.1%} of the box")
        for settings in (Tuning(), Tuning(learning_rate=1e-4)):
            miss, loss = tuned_reprojection(regressor, truth[:40], settings)
            print(
                f"  after {settings.steps} steps at {settings.learning_rate:g}: {miss.mean():.1%};"
                f" lower for {np.mean(miss < before):.0%}, within EFT's limit for {np.mean(loss <= MOST_LOSS):.0%}",
                flush=True,
            )


def speed(truth: Fits, _: list[Regressor]) -> None:
    """Of the released size, with random weights."""
    truth, network = truth[:16], Hmr(ResNet(), sees_camera=False)
    network.head.init_cam[0, 0] = 1
    regressor, crops = Regressor(network.state_dict(), Card("eft"), CPU), crops_of(truth, 224)
    cameras, rows = CropCameras.of(truth.camera, *crop_squares(truth.bbox)), np.arange(len(truth))
    regressor.predict(crops, cameras, rows[:8])
    started = time.process_time()
    regressor.predict(crops, cameras, rows)
    print(f"ResNet-50: {1000 * (time.process_time() - started) / len(rows):.0f} ms of CPU a person")
    started = time.process_time()
    tuned_reprojection(regressor, truth[:1], Tuning(learning_rate=1e-9))  # so that it never stops early
    print(f"20 steps of fine-tuning: {time.process_time() - started:.1f} s of CPU")


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, refinement, tuning, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path, help="from tools.render_scenes")
    parser.add_argument("checkpoints", nargs="*", help="the others are compared with the first")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    truth = load_fits(args.scenes)
    truth = truth[keypoint_status(truth.keypoints2d, str(truth.layout)) == "ok"]
    print(f"{len(truth)} people; errors in mm")
    regressors = [load_regressor(path, CPU) for path in args.checkpoints]
    for name in args.only:
        parts[name](truth, regressors)


if __name__ == "__main__":
    main()
