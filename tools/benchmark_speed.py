"""`fit_keypoints` beside the paper's recipe and Momentum: `python -m tools.benchmark_speed DATA`.

Times are CPU time on one thread, or the wall clock on CUDA. Momentum needs `--momentum-python`: a Python 3.12
with `pymomentum-core`.
"""

import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import typer
from scipy.spatial.transform import Rotation

from smplifyx_cam import Fits, fit_keypoints
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.folding import fold
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.model import Body
from smplifyx_cam.fitting.config import load_config
from smplifyx_cam.fitting.rebuild import bodies_of
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import Sample, draw_sample
from tools.stand_ins import stand_in


def fit_ms(sample: Sample, rows: np.ndarray, repeats: int, **options) -> float:
    """The median time of a whole call, for each person."""
    clock = time.process_time if options["device"] == "cpu" else time.perf_counter
    keypoints, camera, times = sample.keypoints[rows], sample.camera[rows], []
    for _ in range(repeats):
        began = clock()
        fit_keypoints(keypoints, camera, **options)
        times.append(clock() - began)
    return 1000 * float(np.median(times)) / len(rows)


def pixel_error(sample: Sample, points: np.ndarray) -> float:
    miss = np.linalg.norm(sample.camera.project(points) - sample.keypoints[..., :2], axis=-1)
    return float(np.nanmedian(miss[sample.keypoints[..., 2] > 0]))


def momentum(python: Path, body: Body, sample: Sample, start: Fits) -> tuple[float, float]:
    """Milliseconds a person, and the median pixel error. It is given our network's start for nothing."""
    joints = fold(body, [f"joint:{body.joint_names[j]}" for j in MAIN_JOINTS], MAIN_JOINTS)
    points, bodies = fold(body, COCO17, MAIN_JOINTS).shape[..., 0], bodies_of(start)
    rest, moved = joints.shape[..., 0].sum(1), np.linalg.norm(points, axis=-1) > 1e-3
    carriers = np.array([np.flatnonzero(row)[-1] for row in moved], np.int32)
    rotations = bl.last_to_first(bodies.rotations).numpy()
    angles = Rotation.from_matrix(rotations.reshape(-1, 3, 3)).as_euler("xyz").reshape(len(start), -1)
    rays = sample.camera.rays(sample.keypoints[..., :2])[..., :2]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder, "problem.npz"),
            parents=joints.parents,
            rest=rest,
            carriers=carriers,
            offsets=(points.sum(1) - rest[carriers]).astype("f"),
            starts=np.c_[bodies.origin.T.numpy() + rotations[:, 0] @ rest[0], angles].astype("f"),
            projections=np.concatenate([sample.camera.R, sample.camera.t[..., None]], -1).astype("f"),
            keypoints=np.concatenate([rays, sample.keypoints[..., 2:]], -1).astype("f"),
        )
        script = Path(__file__).with_name("momentum_peer.py")
        done = subprocess.run(
            [python, script, Path(folder, "problem.npz")], check=True, stdout=subprocess.PIPE
        )
    result = json.loads(done.stdout)
    return 1000 * result["seconds"] / len(start), pixel_error(sample, np.array(result["points"]))


def benchmark(
    data: Path,
    momentum_python: Path | None = None,
    people: int = 2000,
    paper_people: int = 32,
    many: int = 100_000,
    device: str = "cpu",
) -> None:
    torch.set_num_threads(1)
    bank = PoseBank.read(data / "mocap/pose_bank.npz", test_subjects=True)
    everybody = np.arange(people)
    if many:  # first, while the peak of memory is its own
        sample = draw_sample(open_body(), bank, people, seed=7)
        each = fit_ms(sample, np.arange(many) % people, 1, body=open_body(), device=device)
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{many} people: {1000 / each:.0f} a second, {peak_gb:.2f} GB at the peak")
    for name, body in (("open body", open_body()), ("SMPL-X stand-in, with correctives", stand_in("smplx"))):
        sample, options = draw_sample(body, bank, people, seed=7), {"body": body, "device": device}
        error_px = pixel_error(sample, fit_keypoints(sample.keypoints, sample.camera, **options).keypoints3d)
        ours = fit_ms(sample, everybody, 5, **options)
        print(f"{name}\n  default   {ours:9.3f} ms a person, median miss {error_px:.1f} px")
        print(f"  one alone {fit_ms(sample, everybody[:1], 21, **options):9.1f} ms")
        if momentum_python:
            unrefined = load_config().model_copy(update={"stages": ()})
            start = fit_keypoints(sample.keypoints, sample.camera, config=unrefined, **options)
            theirs, error_px = momentum(momentum_python, body, sample, start)
            print(f"  Momentum  {theirs:9.3f} ms ({theirs / ours:.1f} times), median miss {error_px:.1f} px")
        if paper_people:
            paper = fit_ms(sample, everybody[:paper_people], 1, config="paper", **options)
            print(f"  paper     {paper:9.0f} ms ({paper / ours:.0f} times)")


if __name__ == "__main__":
    typer.run(benchmark)
