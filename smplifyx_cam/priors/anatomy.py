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
    limit_sigma_deg: float
    synergies: tuple[Mapping[str, float], ...] = ()
    """Bends that go together: each is a standard deviation of one common movement, in degrees."""


def _unit(vector: NDArray) -> NDArray:
    return vector / np.linalg.norm(vector)


def _across(vector: NDArray, axis: NDArray) -> NDArray:
    return _unit(vector - (vector @ axis) * axis)


# By joint from the base: (spread, range). The ranges are a healthy hand's, with a little to spare.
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
    return Anatomy(bends, 3.0, synergies)


def jaw_anatomy() -> Anatomy:
    right_to_left, up, forward = np.eye(3)
    return Anatomy(
        {
            "open": Bend("jaw", forward, -up, 12, (0, 32)),
            "sideways": Bend("jaw", forward, right_to_left, 1),
        },
        limit_sigma_deg=0.5,
    )


_OUTLINE, _BROWS, _RIDGE, _EYES = slice(0, 17), slice(17, 27), slice(28, 31), slice(36, 48)
_NOSE, _MOUTH, _LIPS, _ALL = slice(28, 36), slice(48, 68), slice(48, 60), slice(0, 68)
# (points, axis, one standard deviation): shifts in metres, and stretches about the points' own centre.
_FACE_SHIFTS = (
    *((_OUTLINE, 1, 0.008), (_OUTLINE, 2, 0.008), (_BROWS, 1, 0.002), (_RIDGE, 1, 0.004)),
    *((_NOSE, 1, 0.002), (_NOSE, 2, 0.003), (_MOUTH, 1, 0.003), (_MOUTH, 2, 0.002)),
)
_FACE_STRETCHES = (
    *((_OUTLINE, 0, 0.06), (_OUTLINE, 1, 0.06), (_BROWS, 0, 0.08), (_EYES, 0, 0.03)),
    *((_NOSE, 0, 0.15), (_MOUTH, 0, 0.04), (_LIPS, 1, 0.15), (_ALL, 1, 0.03)),
)


def face_identities(points: NDArray) -> NDArray:
    """(68, 3, modes): how faces, and detectors' ideas of them, differ from these points (68, 3) at rest.

    Ten betas say little of a face. Without this freedom a short chin would be fitted as a clenched jaw.
    """
    modes = np.zeros((*points.shape, len(_FACE_SHIFTS) + len(_FACE_STRETCHES)))
    for mode, (which, axis, size) in enumerate((*_FACE_SHIFTS, *_FACE_STRETCHES)):
        from_centre = points[which, axis] - points[which, axis].mean()
        modes[which, axis, mode] = size if mode < len(_FACE_SHIFTS) else size * from_centre
    return modes
