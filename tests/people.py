"""People with known truth that need no motion-capture data."""

import numpy as np
import torch

from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.synthetic.poses import PoseBank


def everyday_poses(count=200, seed=0, liveliness=1.0):
    """A bank of people who stand or stride, with their arms anywhere from hanging to raised."""
    random = np.random.default_rng(seed)
    rotvec = random.normal(0, 0.03, (count, 22, 3))

    def up_to(limit):
        return liveliness * random.uniform(0, limit, count)

    stride = up_to(0.8) - 0.4 * liveliness
    for side, out in (("left", 1), ("right", -1)):
        rotvec[:, JOINT[f"{side}_hip"], 0] += out * stride - 0.1
        rotvec[:, JOINT[f"{side}_knee"]] = np.outer(0.15 + up_to(0.4), (1, 0, 0))
        rotvec[:, JOINT[f"{side}_shoulder"], 2] += out * (up_to(0.9) - 1.25)
        rotvec[:, JOINT[f"{side}_elbow"]] = np.outer(0.3 + up_to(1.0), (0, -out, 0))
    return PoseBank(torch.tensor(rotvec, dtype=torch.float32), torch.ones(count))
