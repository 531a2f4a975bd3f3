"""Train assets/start.safetensors in two rounds: `first`, then `label`, then `second`. See docs/fitting.md."""

import shutil
from pathlib import Path

import numpy as np
import torch
import typer

from smplifyx_cam.body.skeleton import BODY_JOINTS, JOINT
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.start.network import WEIGHTS
from smplifyx_cam.synthetic.poses import PoseBank
from tools.real_sets import box_share, fit_coco
from tools.start.training import train

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _train(data: Path, work: Path, name: str, steps: int, photos: PoseBank | None) -> None:
    work.mkdir(parents=True, exist_ok=True)
    mocap = PoseBank.read(data / "mocap/pose_bank.npz", test_subjects=False)
    train(mocap, photos, steps, work / name, first=work / "first.safetensors" if photos else None)
    shutil.copyfile(work / name, WEIGHTS)


@app.command()
def first(data: Path, work: Path, steps: int = 1500) -> None:
    """Train on motion capture alone."""
    _train(data, work, "first.safetensors", steps, None)


@app.command()
def label(data: Path, work: Path) -> None:
    """Fit COCO's fully annotated people, for the poses that motion capture lacks."""
    fits = fit_coco(data / "coco/annotations/person_keypoints_rebuilt.json.gz", least=11, body="open")
    whole = (fits.keypoints2d[:, 5:, 2] > 0).sum(1) >= 11
    fits = fits[whole & (box_share(fits) < 0.02) & (fits.bbox[:, 2:].max(1) > 80)]
    # The open body's rest pose is the canonical one, and the bank's poses have still collars.
    rotvec = torch.from_numpy(fits.body().join_pose(fits.arrays)[:, : len(BODY_JOINTS)])
    rotations = bl.rotvec_to_matrix(bl.first_to_last(rotvec))
    for side in ("left", "right"):
        collar, shoulder = JOINT[f"{side}_collar"], JOINT[f"{side}_shoulder"]
        rotations[shoulder] = bl.compose(rotations[collar], rotations[shoulder])
        rotations[collar] = bl.identity(rotations)
    np.save(work / "photo_poses.npy", bl.last_to_first(bl.matrix_to_rotvec(rotations)).numpy())
    print(f"{len(fits)} model-labelled poses")


@app.command()
def second(data: Path, work: Path, steps: int = 21_000) -> None:
    """Go on from `first`, on motion capture and the poses of `label`."""
    rotvec = torch.from_numpy(np.load(work / "photo_poses.npy"))
    _train(data, work, "second.safetensors", steps, PoseBank(rotvec, torch.ones(len(rotvec))))


if __name__ == "__main__":
    app()
