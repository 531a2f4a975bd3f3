"""The face from Google's face mesh, in a crop that the body's landmarks point to."""

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect import downloads
from smplifyx_cam.detect.blazepose import NAMES, Landmarks
from smplifyx_cam.detect.crops import Region
from smplifyx_cam.detect.lite_model import LiteModel, sigmoid

MIN_FACE_PX = 24
_FACE_PER_REGION = 1 / 15
"""A face's usual width as a share of the body's crop, which unlike the face is never foreshortened."""
_MIN_PRESENCE, _MIN_BODY_PEAK = 0.8, 0.3
_HEAD = slice(0, NAMES.index("left_shoulder"))

_MESH_JAW_HALVES = (
    (127, 234, 93, 132, 58, 172, 136, 150, 149, 176, 148, 152),
    (152, 377, 400, 378, 379, 365, 397, 288, 361, 323, 454, 356),
)
_MESH_INNER_POINTS = (
    *(70, 63, 105, 66, 107, 336, 296, 334, 293, 300),  # brows
    *(168, 197, 5, 4, 98, 97, 2, 326, 327),  # nose
    *(33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380),  # eyes
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181),  # outer lips
    *(78, 82, 13, 312, 308, 317, 14, 87),  # inner lips
)
_HEAD_POINTS_IN_FACE = {
    "nose": [30],
    "right_eye_outer": [36],
    "right_eye": [36, 37, 38, 39, 40, 41],
    "right_eye_inner": [39],
    "left_eye_inner": [42],
    "left_eye": [42, 43, 44, 45, 46, 47],
    "left_eye_outer": [45],
    "right_mouth": [48],
    "left_mouth": [54],
}


class FaceMesh:
    def __init__(self, threads: int = 1) -> None:
        self._model = LiteModel(downloads.landmark_model(downloads.FACE), ("conv2d_21", "conv2d_31"), threads)

    def find(self, rgb: NDArray[np.uint8], body: Landmarks) -> NDArray | None:
        """(68, 3), or None if the face is small, hidden or turned away."""
        width = body.region.side * _FACE_PER_REGION
        if width < MIN_FACE_PX or body.peaks[_HEAD].mean() < _MIN_BODY_PEAK:
            return None
        head, size = body.points[_HEAD], self._model.size
        side = max(2 * np.ptp(head, axis=0).max(), 1.5 * width)
        across = head[NAMES.index("left_eye")] - head[NAMES.index("right_eye")]
        for _ in range(2):  # The second crop is drawn round the first mesh, as in the model's training.
            region = Region.upright_along((head.min(0) + head.max(0)) / 2, side, across[::-1] * (1, -1))
            mesh, presence_logit = self._model.in_region(rgb, region)
            mesh, presence = mesh.reshape(-1, 3), sigmoid(presence_logit).item()
            head, face = region.to_image(mesh[:, :2], size), region.to_image(_face68(mesh)[:, :2], size)
            side = 1.5 * np.ptp(mesh[:, :2], axis=0).max() * region.side / size
            across = face[45] - face[36]
        return np.insert(face, 2, presence, axis=1) if presence >= _MIN_PRESENCE else None


def with_head_from(face: NDArray, keypoints: NDArray) -> NDArray:
    """BlazePose's (33, 3) with the nose, eyes and mouth of the face, which sees them much larger."""
    keypoints = keypoints.copy()
    for name, slots in _HEAD_POINTS_IN_FACE.items():
        keypoints[NAMES.index(name)] = face[slots].mean(0)
    return keypoints


def _face68(mesh: NDArray) -> NDArray:
    """The 68 points of 300-W from the (468, 3) face mesh. The jaw's 17 are spread evenly along it."""
    halves = []
    for vertices in _MESH_JAW_HALVES:
        line = mesh[list(vertices)]
        distances = np.r_[0, np.linalg.norm(np.diff(line, axis=0), axis=-1).cumsum()]
        steps = np.linspace(0, distances[-1], 9)
        halves.append(np.stack([np.interp(steps, distances, axis) for axis in line.T], -1))
    return np.concatenate([halves[0], halves[1][1:], mesh[list(_MESH_INNER_POINTS)]])
