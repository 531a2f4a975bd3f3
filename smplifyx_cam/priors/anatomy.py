"""How fingers and the jaw move, stated about axes that are read from each body's own flat hand."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.layouts import FINGERS


@dataclass(frozen=True)
class Bend:
    """One way in which a joint moves: it swings `axis` in the direction `towards`, both canonical."""

    joint: str
    axis: NDArray
    towards: NDArray
    spread_deg: float
    """Its own standard deviation about the relaxed pose, on top of what it shares with others."""
    range_deg: tuple[float, float] | None = None
    """From the flat hand or the shut mouth."""

    @property
    def turn(self) -> NDArray:
        return np.cross(self.axis, self.towards)


@dataclass(frozen=True)
class Anatomy:
    bends: Mapping[str, Bend]
    synergies: tuple[Mapping[str, float], ...] = ()
    """Bends that go together: each is a standard deviation of one common movement, in degrees."""


def _unit(vector: NDArray) -> NDArray:
    return vector / np.linalg.norm(vector)


def _across(vector: NDArray, axis: NDArray) -> NDArray:
    return _unit(vector - (vector @ axis) * axis)


# By joint from the base: (spread, range). The ranges are those of clinical goniometry, with a little to spare.
_FINGER_FLEXION = ((12, (-30, 95)), (12, (-8, 110)), (9, (-10, 85)))
_THUMB_FLEXION = ((20, (-45, 55)), (16, (-30, 65)), (22, (-35, 85)))
_THUMB_SWAY = ((20, (-50, 50)), (7, (-25, 25)))
_FANNING = {"index": 7, "middle": 2, "ring": -4, "pinky": -10}


def hand_anatomy(side: str, points: Mapping[str, NDArray]) -> Anatomy:
    """From the 21 keypoints of the flat hand in canonical axes, by their names without the side."""
    to_thumb = _unit(points["index1"] - points["pinky1"])
    to_palm = _unit(np.cross(points["middle1"] - points["hand_root"], to_thumb)) * (
        1 if side == "left" else -1
    )
    bends = {}
    for finger in FINGERS:
        # The thumb is set at an angle to the fingers, and so closes across the palm.
        closing = to_palm - 1.4 * to_thumb if finger == "thumb" else to_palm
        for n, flexion in enumerate(_THUMB_FLEXION if finger == "thumb" else _FINGER_FLEXION, 1):
            name, joint = f"{finger}{n}", f"{side}_{finger}{n}"
            bone = _unit(points[f"{finger}{n + 1}"] - points[name])
            inward = _across(closing, bone)
            hinge = np.cross(bone, inward) * (-1 if side == "left" else 1)
            bends[name] = Bend(joint, bone, inward, *flexion)
            # Sideways bends are read from the hinge, which stays put however far the finger curls.
            if finger == "thumb" and n < 3:
                bends[f"{name}_sway"] = Bend(joint, hinge, -bone, *_THUMB_SWAY[n - 1])
            elif n == 1:
                bends[f"{name}_sway"] = Bend(joint, hinge, -bone, 7, (-30, 30))
            if name == "thumb1":
                bends["thumb1_roll"] = Bend(joint, hinge, inward, 14)

    def curl(fingers: tuple[str, ...], *degrees: float) -> dict[str, float]:
        return {f"{finger}{n}": angle for finger in fingers for n, angle in enumerate(degrees, 1)}

    synergies: tuple[Mapping[str, float], ...] = (
        curl(FINGERS[1:], 20, 24, 15) | curl(("thumb",), 6, 8, 10),
        curl(FINGERS[1:], 16, -8, -5),
        curl(("ring", "pinky"), 12, 15, 10),
        *(curl((finger,), 12, 20, 13) for finger in FINGERS[1:]),
        {f"{finger}1_sway": angle for finger, angle in _FANNING.items()},
    )
    return Anatomy(bends, synergies)


def jaw_anatomy() -> Anatomy:
    right_to_left, up, forward = np.eye(3)
    return Anatomy(
        {
            "open": Bend("jaw", forward, -up, 12, (-1, 32)),
            "sideways": Bend("jaw", forward, right_to_left, 1),
        }
    )
