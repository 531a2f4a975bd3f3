"""Train assets/quality.safetensors on people with known truth: `python -m tools.calibrate_quality DATA`."""

from pathlib import Path

import numpy as np
import torch
import typer
from safetensors.torch import save_file

from smplifyx_cam.body.files import open_body
from smplifyx_cam.devices import in_batches
from smplifyx_cam.fitting.quality import WEIGHTS, new_judge
from smplifyx_cam.fitting.single_view import Fitter, Subjects, keypoint_status
from smplifyx_cam.metrics import centred_error_m
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import Protocol, corrupted, cut_short, draw_sample

_VIEWS = Protocol(vfov_deg=(15, 100), pitch_deg=(-25, 50), height_share=(0.05, 0.9))


def examples(bank: PoseBank, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The signs of fits to clean, cut-off and corrupted keypoints under sure and unsure cameras; their errors."""
    random = np.random.default_rng(seed)
    views = Protocol(
        **vars(_VIEWS) | {"noise_scale": random.uniform(0.4, 1.5), "missing": random.uniform(0, 0.15)}
    )
    layout = "halpe26" if seed % 3 == 0 else "coco17"
    sample = draw_sample(open_body(), bank, count, views, layout, seed)
    keypoints = cut_short(sample.keypoints, layout, random.random(count) < 0.3, random)
    keypoints = corrupted(keypoints, random.random(count) < 0.15, random)
    doubted = random.random((count, 1)) < 0.5
    keypoints[..., 2] *= 1 - doubted * 0.5 * random.random(keypoints.shape[:2]) ** 3
    sigma_deg = np.repeat(random.uniform(0, 4, (count, 1)) ** 2 * (random.random((count, 1)) < 0.6), 3, 1)
    off_deg = random.normal(size=(2, count)) * sigma_deg[:, 0]
    camera = sample.camera.with_angles(
        sample.camera.pitch_deg + off_deg[0], sample.camera.roll_deg + off_deg[1]
    )

    subjects, fitter = Subjects(keypoints, camera, sigma_deg), Fitter.load("open", device="cpu")
    signs, errors = [], []
    usable = np.flatnonzero(keypoint_status(keypoints, layout) == "ok")
    for rows, (solved, arrays) in in_batches(
        lambda r: fitter.fit_chunk(subjects[r], layout), usable, fitter.chunk
    ):
        error = centred_error_m(
            arrays["keypoints3d"][:, 5:17], sample.truth["keypoints3d"][rows, 5:17], [6, 7]
        )
        signs.append(arrays["evidence"][solved])
        errors.append(error[solved])
    return np.concatenate(signs), np.concatenate(errors)


def calibrate(data: Path, people: int = 90_000, steps: int = 6000) -> None:
    torch.manual_seed(0)
    bank = PoseBank.read(data / "mocap/pose_bank.npz", test_subjects=False)
    parts = [examples(bank, people // 30, seed) for seed in range(100, 130)]
    signs, errors = (torch.tensor(np.concatenate(part)).float() for part in zip(*parts, strict=True))
    judge = new_judge()
    torch.nn.init.constant_(judge[-1].bias, -2.5)
    optimiser = torch.optim.AdamW(judge.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(len(errors), (512,))
        predicted = judge(signs[rows])[:, 0]
        # The gamma likelihood: its optimum is the mean error, where a squared log would give less.
        loss = (predicted + errors[rows] * (-predicted).exp()).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    save_file(judge.state_dict(), WEIGHTS)


if __name__ == "__main__":
    typer.run(calibrate)
