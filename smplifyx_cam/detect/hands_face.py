"""Hands and face from Google's landmark models, in crops that the body's landmarks point to."""

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect import downloads
from smplifyx_cam.detect.blazepose import Landmarks
from smplifyx_cam.detect.crops import Patch, Region
from smplifyx_cam.detect.lite_model import LiteModel, sigmoid
from smplifyx_cam.layouts import LAYOUTS, take_points

MIN_HAND_PX, MIN_FACE_PX = 32, 24
"""Length of a flat hand, and width of a face, under which the models are not run."""
_HAND_PER_REGION, _FACE_PER_REGION = 1 / 12, 1 / 15
"""Their usual shares of the side of the body's own crop, which unlike them is never foreshortened."""
_MIN_PRESENCE, _MIN_BODY_PEAK = 0.5, 0.3

# BlazePose's foot tip lies next to the big toe, which is the nearest that the layout has.
_BODY = tuple(name.replace("foot_tip", "big_toe") for name in LAYOUTS["blazepose33"])
_WHOLE = LAYOUTS["wholebody133"]
_HEAD = slice(0, _BODY.index("left_shoulder"))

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


class HandsAndFace:
    def __init__(self, threads: int = 1) -> None:
        self._recrop = LiteModel(downloads.landmark_model(downloads.HAND_RECROP), ("output_crop",), threads)
        self._hand = LiteModel(downloads.landmark_model(downloads.HAND), ("Identity", "Identity_1"), threads)
        self._face = LiteModel(downloads.landmark_model(downloads.FACE), ("conv2d_21", "conv2d_31"), threads)

    def whole_body(self, rgb: NDArray[np.uint8], body: Landmarks) -> NDArray:
        """(133, 3). A hand that is not found keeps the body model's three knuckles."""
        keypoints = take_points(body.keypoints, _BODY, _WHOLE)
        parts = {}
        if body.region.side * _FACE_PER_REGION >= MIN_FACE_PX:
            parts["face0"] = self._find_face(rgb, body)
        if body.region.side * _HAND_PER_REGION >= MIN_HAND_PX:
            parts["left_hand_root"], parts["right_hand_root"] = self._find_hands(rgb, body)
        for first, part in parts.items():
            if part is not None:
                keypoints[_WHOLE.index(first) :][: len(part)] = part
        return keypoints

    def _find_hands(self, rgb: NDArray[np.uint8], body: Landmarks) -> list[NDArray | None]:
        hands = [self._find_hand(rgb, body, side) for side in ("left", "right")]
        left, right = hands
        # When one hand hides the other, both crops find the same one. It belongs to the nearer wrist.
        if left is not None and right is not None:
            apart = np.linalg.norm(left[:, :2] - right[:, :2], axis=-1).mean()
            if apart < 0.15 * np.ptp(left[:, :2], axis=0).max():
                wrists = body.points[[_BODY.index("left_wrist"), _BODY.index("right_wrist")]]
                hands[np.linalg.norm(wrists - left[0, :2], axis=-1).argmax()] = None
        return hands

    def _find_hand(self, rgb: NDArray[np.uint8], body: Landmarks, side: str) -> NDArray | None:
        slots = [_BODY.index(f"{side}_{name}") for name in ("wrist", "index1", "pinky1")]
        if body.peaks[slots[0]] < _MIN_BODY_PEAK:
            return None
        wrist, index, pinky = body.points[slots]
        length = body.region.side * _HAND_PER_REGION
        knuckles = (2 * index + pinky) / 3
        along = knuckles - wrist
        region = Region.upright_along(
            knuckles + 0.2 * along, max(5.4 * np.hypot(*along), 1.5 * length), along
        )
        (ends,) = _run(self._recrop, rgb, region)
        top, base = region.to_image(ends.reshape(2, 2), self._recrop.size)
        region = Region.upright_along(top + 0.2 * (top - base), 2 * np.hypot(*(top - base)), top - base)
        points, presence = _run(self._hand, rgb, region)
        points = region.to_image(points.reshape(-1, 3)[:, :2], self._hand.size)
        if presence.item() < _MIN_PRESENCE or np.hypot(*(points[0] - wrist)) > 0.75 * length:
            return None
        return np.insert(points, 2, presence.item(), axis=1)

    def _find_face(self, rgb: NDArray[np.uint8], body: Landmarks) -> NDArray | None:
        if body.peaks[_HEAD].mean() < _MIN_BODY_PEAK:
            return None
        head = body.points[_HEAD]
        side = max(2 * np.ptp(head, axis=0).max(), 1.5 * body.region.side * _FACE_PER_REGION)
        across = head[_BODY.index("left_eye")] - head[_BODY.index("right_eye")]
        for _ in range(
            2
        ):  # The second crop is drawn round the first mesh, as the model saw faces in training.
            region = Region.upright_along((head.min(0) + head.max(0)) / 2, side, across[::-1] * (1, -1))
            mesh, presence_logit = _run(self._face, rgb, region)
            mesh, presence = mesh.reshape(-1, 3), sigmoid(presence_logit).item()
            head = region.to_image(mesh[:, :2], self._face.size)
            side = 1.5 * np.ptp(mesh[:, :2], axis=0).max() * region.side / self._face.size
            across = head[263] - head[33]
        if presence < _MIN_PRESENCE:
            return None
        return np.insert(region.to_image(face68(mesh)[:, :2], self._face.size), 2, presence, axis=1)


def face68(mesh: NDArray) -> NDArray:
    """The 68 points of 300-W from the (468, 3) face mesh. The jaw's 17 are spread evenly along it."""
    halves = []
    for vertices in _MESH_JAW_HALVES:
        line = mesh[list(vertices)]
        distances = np.r_[0, np.linalg.norm(np.diff(line, axis=0), axis=-1).cumsum()]
        steps = np.linspace(0, distances[-1], 9)
        halves.append(np.stack([np.interp(steps, distances, axis) for axis in line.T], -1))
    return np.concatenate([halves[0], halves[1][1:], mesh[list(_MESH_INNER_POINTS)]])


def _run(model: LiteModel, rgb: NDArray[np.uint8], region: Region) -> list[NDArray[np.float32]]:
    return model(Patch.around(rgb, region, model.size).crop(region, model.size, border=cv2.BORDER_REPLICATE))
