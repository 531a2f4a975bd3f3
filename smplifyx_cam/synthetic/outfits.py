"""Clothes, hair and faces, painted on by where each pixel lies on the resting body."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from smplifyx_cam.body.landmarks import landmark
from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import JOINT

_SKIN, _TOP, _STRIPE, _BOTTOM, _SHOES, _HAIR, _LIPS, _EYE_WHITE, _IRIS = range(9)
_PALEST, _DARKEST = np.array([240, 200, 176]), np.array([96, 62, 44])
_HAIR_COLOURS = ((28, 24, 22), (58, 40, 30), (104, 70, 40), (180, 146, 92), (150, 148, 146))
_TROUSER_COLOURS = ((48, 66, 104), (72, 98, 138), (36, 36, 40), (92, 92, 96), (160, 140, 106), (70, 82, 58))
_SHOE_COLOURS = ((30, 30, 32), (226, 226, 222), (86, 56, 36))
_SMOOTHING_ROUNDS = 8


@dataclass(frozen=True)
class Outfits:
    """One for each person."""

    colours: NDArray
    """(N, 9, 3), from 0 to 255: skin, top, its stripes, bottom, shoes, hair, lips, eye white, iris."""
    sleeve: NDArray
    """Where it ends, from 0 at the shoulder to 1 at the wrist."""
    leg: NDArray
    """The same from the hip to the ankle."""
    hair_m: NDArray
    """How far below the ears it reaches at the back."""

    @classmethod
    def draw(cls, count: int, random: np.random.Generator) -> Outfits:
        colours = np.empty((count, 9, 3), np.float32)
        colours[:, _SKIN] = _PALEST + (_DARKEST - _PALEST) * random.random((count, 1)) ** 1.3
        colours[:, _TOP] = random.uniform(50, 205, (count, 1)) + random.normal(0, 48, (count, 3))
        striped = random.random((count, 1)) < 0.25
        colours[:, _STRIPE] = np.where(striped, random.choice([35, 225], (count, 1)), colours[:, _TOP])
        for part, choices in ((_BOTTOM, _TROUSER_COLOURS), (_SHOES, _SHOE_COLOURS), (_HAIR, _HAIR_COLOURS)):
            colours[:, part] = random.choice(np.array(choices), count) + random.normal(0, 5, (count, 3))
        colours[:, _LIPS] = colours[:, _SKIN] * (0.84, 0.62, 0.64)
        colours[:, _EYE_WHITE], colours[:, _IRIS] = 215, (44, 32, 26)
        return cls(
            colours.clip(15, 240),
            sleeve=random.choice([0.3, 0.62, 0.95], count, p=[0.45, 0.15, 0.4]),
            leg=random.choice([0.42, 0.98], count, p=[0.2, 0.8]),
            hair_m=random.uniform(0.03, 0.1, count),
        )

    def colours_at(self, body: Body, person: NDArray, rest: NDArray) -> NDArray:
        """(n, 3) for points (3, n) of the body's template, each on one of the people."""
        at = _places(body)
        x, y, z = np.abs(rest[0] - at["pelvis"][0]), rest[1], rest[2]
        along_arm = (x - at["left_shoulder"][0]) / (at["left_wrist"][0] - at["left_shoulder"][0])
        along_leg = (at["left_hip"][1] - y) / (at["left_hip"][1] - at["left_ankle"][1])
        collar = at["neck"][1] + 0.005 - 0.45 * (z - at["neck"][2])
        head = (y > collar) & (x < 0.075 + (y - collar))
        eye_x, eye_y, eye_z = at["left_eye"]
        face = head & (z > eye_z - 0.025)
        from_eye = np.hypot(x - eye_x, 2.4 * (y - eye_y))
        hairline = np.minimum(eye_y + 0.06, at["left_ear"][1] + 0.035 + 1.1 * (z - at["left_ear"][2]))
        behind_ears = (z < at["left_ear"][2] - 0.015) & (y > at["left_ear"][1] - self.hair_m[person])
        first_match = {
            _IRIS: face & (np.hypot(x - eye_x, 1.2 * (y - eye_y)) < 0.0062),
            _EYE_WHITE: face & (from_eye < 0.012),
            _LIPS: face & (np.hypot(x, 2.8 * (y - at["nose"][1] + 0.034)) < 0.023),
            _HAIR: (head & ((y > hairline) | behind_ears))
            | (face & (np.hypot(x - eye_x - 0.003, 6 * (y - eye_y - 0.018)) < 0.021)),
            _SHOES: along_leg > 1,
            _SKIN: head | (along_arm > self.sleeve[person]) | (along_leg > self.leg[person]),
            _BOTTOM: along_leg > -0.04,
            _STRIPE: np.sin(95 * np.where(along_arm > 0, x, y)) > 0.5,
        }
        return self.colours[person, np.select(list(first_match.values()), list(first_match), _TOP)]


def draped(body: Body, normals: NDArray) -> NDArray:
    """Normals (N, V, 3) without the anatomy that cloth would hide. The mesh itself stays the true one."""
    columns = normals.transpose(1, 0, 2).reshape(normals.shape[1], -1)
    for _ in range(_SMOOTHING_ROUNDS):
        columns = _torso_smoothing(body) @ columns
    smooth = columns.reshape(len(columns), -1, 3).transpose(1, 0, 2)
    return smooth / np.sqrt(np.einsum("nvi,nvi->nv", smooth, smooth) + 1e-12)[..., None]


@lru_cache(maxsize=8)
def _places(body: Body) -> dict[str, NDArray]:
    places = {name: body.joint_basis[joint, :, 0] for name, joint in JOINT.items()}
    for name in ("nose", "left_eye", "left_ear"):
        point = landmark(body, name)
        assert point is not None
        places[name] = np.array(list(point.vertices.values())) @ body.template[list(point.vertices)]
    return {name: place - (places["pelvis"][0] * (name != "pelvis"), 0, 0) for name, place in places.items()}


@lru_cache(maxsize=8)
def _torso_smoothing(body: Body) -> sparse.csr_array:
    """(V, V): the mean of a vertex's neighbours under clothes and shoes, and the vertex itself elsewhere."""
    count, at = len(body.template), _places(body)
    clothed = (body.template[:, 1] < at["neck"][1]) & (np.abs(body.template[:, 0]) < at["left_elbow"][0])
    rows, columns = body.faces.ravel(), np.roll(body.faces, 1, 1).ravel()
    links = sparse.csr_array((clothed[rows].astype(np.float32), (rows, columns)), (count, count))
    links += sparse.eye_array(count, dtype=np.float32, format="csr")
    return sparse.csr_array(links / links.sum(1)[:, None])
