"""People in motion before a still camera, with truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.synthetic.multiview import observe
from smplifyx_cam.synthetic.poses import about, from_mocap

FPS = 30.0
CAMERA = Camera.from_angles(1920, 1080, vfov_deg=50, pitch_deg=8, roll_deg=2)
FLOOR_Y = -1.5


@dataclass(frozen=True)
class Performance:
    rotvec: np.ndarray
    """(frames, 22, 3), canonical."""
    hips: np.ndarray
    """(frames, 3), over a floor at zero."""

    @classmethod
    def read(cls, path: Path) -> "Performance":
        with np.load(path) as clip:
            return cls(
                from_mocap(clip["rotvec"], clip["joint_names"].tolist()).numpy(), clip["root_position"]
            )

    def staged(
        self, body: Body, heading: float = 0.0, distance_m: float = 4.5, betas=0.0, layout: str = "coco17"
    ) -> dict[str, np.ndarray]:
        """The rows of a result, for this motion turned by `heading` and centred before `CAMERA`."""
        rotations = bl.rotvec_to_matrix(bl.first_to_last(torch.tensor(self.rotvec, dtype=torch.float32)))
        turn = about(1, torch.tensor([heading], dtype=torch.float32))
        rotations[0] = bl.compose(turn, rotations[0])
        centred = torch.tensor(self.hips - self.hips.mean(0) * (1, 0, 1), dtype=torch.float32).T
        origin = bl.apply(turn, centred) + torch.tensor([0, FLOOR_Y, -distance_m])[:, None]
        shape = torch.zeros(SHAPE, len(self.hips))
        shape[:BETAS] = torch.tensor(betas).reshape(-1, 1)
        return body_rows(body, layout, Bodies(rotations, shape, origin))


def stroll(time_s: np.ndarray, speed_m_s: float = 1.0, swing_hz: float | None = None) -> Performance:
    """A made-up walk along z. With `swing_hz`, the left arm flaps through a right angle at that rate."""
    stride, rotvec = np.sin(2 * np.pi * 0.9 * time_s), np.zeros((len(time_s), 22, 3))
    for side, out in (("left", 1), ("right", -1)):
        rotvec[:, JOINT[f"{side}_hip"], 0] = 0.35 * out * stride - 0.12
        rotvec[:, JOINT[f"{side}_knee"], 0] = 0.35 - 0.25 * out * np.cos(2 * np.pi * 0.9 * time_s)
        rotvec[:, JOINT[f"{side}_shoulder"], 2] = -1.25 * out
        rotvec[:, JOINT[f"{side}_elbow"], 1] = -0.6 * out - 0.25 * stride
    if swing_hz:
        rotvec[:, JOINT["left_shoulder"], 2] = np.pi / 4 * np.sin(2 * np.pi * swing_hz * time_s) - 0.3
        rotvec[:, JOINT["left_elbow"], 1] = -0.3
    return Performance(rotvec, np.outer(time_s, (0, 0, speed_m_s)) + np.array([0, 0.88, 0]))


def hand_held(time_s: np.ndarray, size: tuple[int, int], amount: float = 1.0) -> Camera:
    """`CAMERA`, nodding and rolling by a few degrees, slowly and in a tremor."""
    slow, quick = (np.sin(2 * np.pi * np.outer(hertz, time_s)) for hertz in ((0.3, 0.45), (2.1, 1.7)))
    pitch, roll = amount * (4 * slow + 0.5 * quick)
    return Camera.from_angles(*size, CAMERA.vfov_deg, CAMERA.pitch_deg + pitch, CAMERA.roll_deg + roll)


def filmed(
    truth: dict[str, np.ndarray], noise_px: float = 3.0, seed: int = 0, camera: Camera = CAMERA
) -> np.ndarray:
    return observe(truth["keypoints3d"], camera, noise_px, np.random.default_rng(seed))


def acceleration_error(points: np.ndarray, truth: np.ndarray, fps: float = FPS) -> float:
    """The mean over frames and points (frames, K, 3), in m/s^2."""
    return float(np.nanmean(np.linalg.norm(np.diff(points - truth, 2, 0), axis=-1))) * fps**2
