"""Render the two pictures of assets/demo, whose cameras are known exactly."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.model import BETAS
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.render.framing import shrunk, window
from smplifyx_cam.resources import ASSETS
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.synthetic.poses import LEGS, PoseBank, about
from smplifyx_cam.synthetic.scenes import Scene


@dataclass(frozen=True)
class Demo:
    camera: Camera
    camera_height_m: float
    people: tuple[tuple[float, float, float], ...]
    """Metres to the right, metres ahead, and degrees turned away from facing the camera."""
    seed: int


DEMOS = {
    "room": Demo(Camera.from_angles(960, 720, 56, 20, -3), 1.9, ((-0.65, 2.6, 25), (0.7, 2.9, -35)), 0),
    "street": Demo(
        Camera.from_angles(1080, 720, 55, -6, 4),
        1.0,
        ((-1.35, 3.9, 35), (0.05, 3.3, -10), (1.5, 4.4, -50)),
        2,
    ),
}


def at_ease(bank: PoseBank) -> PoseBank:
    """Standing or strolling, with a level head."""
    angle = bank.rotvec.norm(dim=-1)
    trunk = [JOINT[name] for name in ("pelvis", "spine1", "spine3", "neck", "head")]
    arms = bank.rotvec[:, [JOINT["left_shoulder"], JOINT["right_shoulder"]], 2] - torch.tensor([-1.35, 1.35])
    effort = angle[:, trunk].sum(1) + 0.3 * angle[:, LEGS].sum(1) + arms.abs().sum(1)
    effort += 2 * bank.rotvec[:, [JOINT["left_hip"], JOINT["right_hip"]], 1:].abs().sum((1, 2))
    effort += 0.3 * angle[:, [JOINT["left_elbow"], JOINT["right_elbow"]]].sum(1)
    keep = effort.argsort()[:60]
    return PoseBank(bank.rotvec[keep], bank.frames[keep])


def render(name: str, demo: Demo, bank: PoseBank) -> np.ndarray:
    torch.manual_seed(demo.seed)
    body, count = open_body(), len(demo.people)
    right, ahead, heading_deg = torch.tensor(demo.people).T
    rotations = bl.rotvec_to_matrix(bank.draw(count))
    rotations[0] = bl.compose(about(1, heading_deg.deg2rad()), rotations[0])
    shape = torch.nn.functional.pad(0.6 * torch.randn(BETAS, count), (0, 0, 0, SHAPE - BETAS))
    origin = torch.stack([right, torch.zeros(count), -ahead])
    lowest = body.vertices(body_rows(body, "coco17", Bodies(rotations, shape, origin)))[..., 1].min(1)
    origin[1] = -demo.camera_height_m - torch.tensor(lowest)
    people = body_rows(body, "coco17", Bodies(rotations, shape, origin))
    scene = Scene.around(body, people, demo.camera, np.random.default_rng(demo.seed), name)
    size = demo.camera.image_size
    return shrunk(scene.photograph(window(demo.camera, (0, 0, *size), 2 * size))[0], int(size.max()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank", type=Path, help="pose_bank.npz")
    parser.add_argument("--out", type=Path, default=ASSETS / "demo")
    args = parser.parse_args()
    bank = at_ease(PoseBank.read(args.bank, test_subjects=False))
    for name, demo in DEMOS.items():
        write_picture(args.out / f"{name}.jpg", render(name, demo, bank))


if __name__ == "__main__":
    main()
