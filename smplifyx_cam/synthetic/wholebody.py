"""People with gestures and expressions, near enough for their hands and faces to be made out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.model import EXPRESSIONS, Body
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.fitting.hands_and_face import joints_with
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.layouts import FINGERS
from smplifyx_cam.priors.parts import FACE, Part, part_model, parts_of
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.synthetic.protocol import Sample

HAND_M = 0.185
_SIZE_PX, _DISTANCE_M = 2000, 4.0
_OUT, _LOOSE, _ROUND, _SHUT = (0, 3, 2), (20, 28, 12), (40, 55, 28), (80, 95, 55)
_THUMB_OUT, _THUMB_NEAR, _THUMB_IN = (-20, -5, -10), (12, 18, 20), (25, 40, 45)
# Flexion of each joint from the flat hand, in degrees, from the thumb to the little finger.
GESTURES = {
    "flat": (_THUMB_OUT, _OUT, _OUT, _OUT, _OUT),
    "loose": ((0, 5, 10), _LOOSE, _LOOSE, _LOOSE, _LOOSE),
    "grip": (_THUMB_NEAR, _ROUND, _ROUND, _ROUND, _ROUND),
    "fist": (_THUMB_IN, _SHUT, _SHUT, _SHUT, _SHUT),
    "point": (_THUMB_IN, _OUT, _SHUT, _SHUT, _SHUT),
    "two": (_THUMB_IN, _OUT, _OUT, _SHUT, _SHUT),
    "thumb_up": (_THUMB_OUT, _SHUT, _SHUT, _SHUT, _SHUT),
    "pinch": (_THUMB_NEAR, _ROUND, _LOOSE, _OUT, _OUT),
    "claw": (_THUMB_NEAR, *[(0, 70, 50)] * 4),
    "shelf": ((0, 5, 10), *[(70, 8, 4)] * 4),
}


def _gestures(body: Body, part: Part, count: int, random: np.random.Generator) -> NDArray:
    """(count, 15, 3): a gesture, blended a little with another, with every joint jittered about every axis."""
    bends = part_model(body, part, torch.device("cpu")).anatomy.bends
    first, second = np.array(list(GESTURES.values()))[random.integers(len(GESTURES), size=(2, count))]
    flexion = (
        first + (second - first) * random.uniform(0, 0.35, (count, 1, 1)) + random.normal(0, 6, first.shape)
    )
    turns = np.zeros((count, len(part.joints), 3))
    for slot, joint in enumerate(part.joints):
        name = joint.partition("_")[2]
        jitter = random.normal(0, {"thumb1": 12}.get(name, 6 if name.endswith("1") else 2), (count, 3))
        bent = flexion[:, FINGERS.index(name[:-1]), int(name[-1]) - 1, None] * bends[name].turn
        turns[:, slot] = (Rotation.from_rotvec(jitter, True) * Rotation.from_rotvec(bent, True)).as_rotvec()
    return turns


def with_gestures(body: Body, bodies: Bodies, random: np.random.Generator) -> Bodies:
    """Over all the body's parts: turned wrists, gestures, jaws open by up to 20 degrees, and expressions."""
    count, rotations, shape = bodies.origin.shape[-1], [bodies.rotations.clone()], bodies.shape

    def matrices(turns: NDArray) -> torch.Tensor:
        return bl.rotvec_to_matrix(bl.first_to_last(torch.tensor(turns, dtype=torch.float32)))

    for part in parts_of(body):
        if part is FACE:
            rotations.append(matrices(np.radians(random.uniform(-10, 20, (count, 1, 1))).clip(0) * (1, 0, 0)))
            shape = torch.cat([shape[:SHAPE], torch.tensor(random.normal(size=(EXPRESSIONS, count))).float()])
        else:
            rotations.append(matrices(_gestures(body, part, count, random)))
            wrist = matrices(np.radians(random.normal(0, (25, 8, 18), (count, 3))))
            rotations[0][JOINT[part.root]] = bl.compose(rotations[0][JOINT[part.root]], wrist)
    return Bodies(torch.cat(rotations), shape, bodies.origin)


def seen_up_close(
    body: Body,
    bodies: Bodies,
    random: np.random.Generator,
    layout: str = "wholebody133",
    hand_px: float = 100.0,
    noise_px: float = 1.5,
) -> Sample:
    """Bodies `with_gestures`, from four metres, with every keypoint seen."""
    count = bodies.origin.shape[-1]
    vfov_deg = np.degrees(2 * np.arctan(_SIZE_PX / 2 * HAND_M / (hand_px * _DISTANCE_M)))
    camera = Camera.from_angles(_SIZE_PX, _SIZE_PX, vfov_deg, random.uniform(-10, 25, count), 0.0)
    placed = replace(bodies, origin=torch.tensor(_DISTANCE_M * camera.R[:, 2].T).float())
    truth = body_rows(body, layout, placed, joints_with(body, parts_of(body)))
    pixels = camera.project(truth["keypoints3d"])
    pixels += random.normal(0, noise_px, pixels.shape)
    seen = np.isfinite(pixels).all(-1, keepdims=True)
    return Sample(np.where(seen, np.concatenate([pixels, seen], -1), 0).astype(np.float32), camera, truth)
