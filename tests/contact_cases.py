"""Poses with self-contact, made by reaching for targets on the canonical skeleton."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.synthetic.wholebody import with_gestures

# For the left arm, in the trunk's axes: where the upper arm, the forearm and the hand point, and the hand's back.
ARMS = {
    "down": ((0.2, -1, 0), (0.2, -1, 0.15), (0.2, -1, 0.15), (1, 0, 0)),
    "on_hip": ((0.65, -0.72, -0.25), (-0.42, -0.85, 0.3), (-0.1, -0.8, 0.6), (1, 0, 0)),
    "crossed_over": ((0.05, -0.75, 0.66), (-0.95, 0.25, 0.15), (-0.9, 0.1, -0.3), (0, 0, 1)),
    "crossed_under": ((0.05, -0.88, 0.45), (-0.95, -0.05, 0.25), (-0.9, 0, -0.3), (0, 0, 1)),
    "in_belly": ((0.15, -1, 0), (-0.85, -0.3, 0.35), (-0.85, -0.3, 0.35), (0, 0, 1)),
}


def _frame(x, y):
    return Rotation.align_vectors([x, y], [(1, 0, 0), (0, 1, 0)], [np.inf, 1])[0].as_matrix()


def posed(left="down", right="down", **turns):
    """One body. `turns` are further joints' rotation vectors."""
    rotations = np.tile(np.eye(3), (len(JOINT), 1, 1))
    for side, arm, flip in (("left", left, np.eye(3)), ("right", right, np.diag([-1.0, 1, 1]))):
        upper, lower, hand, back = ARMS[arm]
        hinge = np.cross(lower, upper)
        world = [np.eye(3), _frame(upper, hinge), _frame(lower, hinge), _frame(hand, back)]
        for n, joint in enumerate(("shoulder", "elbow", "wrist")):
            rotations[JOINT[f"{side}_{joint}"]] = flip @ world[n].T @ world[n + 1] @ flip
    for joint, turn in turns.items():
        rotations[JOINT[joint]] = Rotation.from_rotvec(turn).as_matrix()
    return Bodies(torch.tensor(rotations[..., None]).float(), torch.zeros(SHAPE, 1), torch.zeros(3, 1))


def gesturing(body, count=12):
    torch.manual_seed(0)
    poses = [posed(), posed("on_hip"), posed("crossed_over", "on_hip")]
    rotations = torch.cat([poses[n % 3].rotations for n in range(count)], -1)
    rotations[0] = bl.rotvec_to_matrix(torch.randn(count) * torch.tensor([[0], [0.4], [0]]))
    standing = Bodies(rotations, torch.zeros(SHAPE, count), torch.zeros(3, count))
    return with_gestures(body, standing, np.random.default_rng(0))
