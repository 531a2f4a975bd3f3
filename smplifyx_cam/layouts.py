"""Keypoint layouts: which named point each slot of a detector's output is."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError


def _left_right(*parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for part in parts for side in ("left", "right"))


def _of(side: str, *parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for part in parts)


LIMB_POINTS = _left_right("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO17 = ("nose", *_left_right("eye", "ear"), *LIMB_POINTS)
FOOT_POINTS = (*_of("left", "big_toe", "small_toe", "heel"), *_of("right", "big_toe", "small_toe", "heel"))
FINGERS = ("thumb", "index", "middle", "ring", "pinky")
_HAND = ("hand_root", *(f"{finger}{n}" for finger in FINGERS for n in (1, 2, 3, 4)))
HAND_POINTS = (*_of("left", *_HAND), *_of("right", *_HAND))
FACE_POINTS = tuple(f"face{n}" for n in range(68))

_ARM, _LEG = ("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle")
_OPENPOSE_TOP = ("nose", "neck", *_of("right", *_ARM), *_of("left", *_ARM))
_OPENPOSE_REST = (*_of("right", *_LEG), *_of("left", *_LEG), "right_eye", "left_eye", "right_ear", "left_ear")
_BODY25 = (*_OPENPOSE_TOP, "mid_hip", *_OPENPOSE_REST, *FOOT_POINTS)
OPENPOSE_HANDS_FACE = (*HAND_POINTS, *FACE_POINTS, "right_pupil", "left_pupil")

LAYOUTS: dict[str, tuple[str, ...]] = {
    "coco17": COCO17,
    "body25": _BODY25,
    "body25_hands_face": (*_BODY25, *OPENPOSE_HANDS_FACE),
    "body25b": (*COCO17, "upper_neck", "head_top", *FOOT_POINTS),
    "openpose18": (*_OPENPOSE_TOP, *_OPENPOSE_REST),
    "halpe26": (*COCO17, "head_top", "neck", "mid_hip", *_left_right("big_toe", "small_toe", "heel")),
    "wholebody133": (*COCO17, *FOOT_POINTS, *FACE_POINTS, *HAND_POINTS),
    "blazepose33": (
        "nose",
        *_of("left", "eye_inner", "eye", "eye_outer"),
        *_of("right", "eye_inner", "eye", "eye_outer"),
        *_left_right("ear", "mouth", *_ARM, "pinky1", "index1", "thumb3", *_LEG, "heel", "foot_tip"),
    ),
}

BONES = (
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
    *(
        (f"{side}_{a}", f"{side}_{b}")
        for a, b in (("shoulder", "hip"), _ARM[:2], _ARM[1:], _LEG[:2], _LEG[1:])
        for side in ("left", "right")
    ),
)


def point_names(layout: str) -> tuple[str, ...]:
    if layout not in LAYOUTS:
        raise InputError(f"Unknown keypoint layout {layout!r}; choose one of {', '.join(LAYOUTS)}.")
    return LAYOUTS[layout]


def layout_for(names: Sequence[str]) -> str:
    """The smallest of the layouts that hold the most of these points."""
    return min(LAYOUTS, key=lambda layout: (len(set(names) - set(LAYOUTS[layout])), len(LAYOUTS[layout])))


def mirrored(names: Sequence[str]) -> list[int]:
    """For each body point, the slot of its twin on the other side."""
    other = {"left": "right", "right": "left"}
    twins = ["_".join(other.get(word, word) for word in name.split("_")) for name in names]
    return [names.index(twin) for twin in twins]


def take_points(points: NDArray, names: Sequence[str], wanted: Sequence[str], fill: float = 0.0) -> NDArray:
    """Reorder (..., points, values) by name. Points that `names` lacks are set to `fill`."""
    taken = np.full((*points.shape[:-2], len(wanted), points.shape[-1]), fill, points.dtype)
    slots = [slot for slot, name in enumerate(wanted) if name in names]
    taken[..., slots, :] = points[..., [names.index(wanted[slot]) for slot in slots], :]
    return taken
