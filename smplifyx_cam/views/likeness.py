"""Evidence that sightings in two views are of one person: from 1, surely, to -1, surely not.

Each function gives it for pairs of views, as (T, S, S) over the instants and the two views' slots.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.folding import fold
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.model import Body
from smplifyx_cam.bundle.fit import Setup
from smplifyx_cam.bundle.priors import CameraCues
from smplifyx_cam.bundle.start import as_array
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.layouts import BONES, COCO17, LIMB_POINTS, take_points
from smplifyx_cam.metrics import best_rotation
from smplifyx_cam.views.crowd import Crowd
from smplifyx_cam.views.rays import RAY_POINTS, TWINS, unit, world_rays

Evidence = dict[tuple[int, int], NDArray]

_BONE_ENDS = np.array([[LIMB_POINTS.index(name) for name in bone] for bone in BONES]).T
_FORESHORTENING, _USUAL_DISTANCE_M = 0.85, 3.0
_RAY_MISS_M, _ENOUGH_POINTS = 0.09, 4
_POSE_MISS_M, _SEED_TRACKS = 0.25, 6
# How far two views may disagree on a person's place: always, for each metre from them, and for each metre
# from the person whom they were lined up by.
_PLACE_MISS_M, _PER_DEPTH, _PER_LEVER = 0.4, 0.2, 0.5
_PLACE_WEIGHT = 0.1


def bone_lengths(points: NDArray) -> NDArray:
    """Of points (..., n, 3) that begin with the LIMB_POINTS."""
    return np.linalg.norm(points[..., _BONE_ENDS[0], :] - points[..., _BONE_ENDS[1], :], axis=-1)


@lru_cache(maxsize=8)
def usual_bones_m(body: Body) -> NDArray:
    return bone_lengths(fold(body, LIMB_POINTS, MAIN_JOINTS).shape.sum(1)[..., 0])


def _distance_m(rays: NDArray, body: Body) -> NDArray:
    """From a person's apparent size, so that the unit of the cameras' world does not matter."""
    seen = (rays[..., _BONE_ENDS, 3] > 0).all(-2)
    angle = (bone_lengths(rays[..., :3]) * seen).sum(-1)
    length_m = _FORESHORTENING * seen @ usual_bones_m(body)
    return np.where(angle > 0, length_m / angle.clip(1e-9), _USUAL_DISTANCE_M)


def _meeting(
    rays: NDArray, others: NDArray, distances_m: tuple[NDArray, NDArray], baseline: NDArray
) -> NDArray:
    first, second = rays[:, :, None], others[:, None]
    near_m, far_m = distances_m[0][:, :, None, None], distances_m[1][:, None, :, None]
    normal, other = np.cross(baseline, first[..., :3]), np.cross(baseline, second[..., :3])
    off, other_off = np.linalg.norm(normal, axis=-1) * near_m, np.linalg.norm(other, axis=-1) * far_m
    # Sampson's distance from the epipolar plane, in metres at the person.
    volume = np.abs((normal * second[..., :3]).sum(-1)) * near_m * far_m
    miss_m = np.sqrt(2) * volume / np.hypot(off, other_off).clip(1e-9)
    miss_m = np.where((normal * other).sum(-1) < 0, off + other_off, miss_m)
    diverge = (first[..., :3] - second[..., :3]) @ baseline < -_RAY_MISS_M / near_m
    weight = np.minimum(first[..., 3], second[..., 3])
    score = np.where(diverge, -1, (1 - miss_m / _RAY_MISS_M).clip(-1))
    sureness = ((weight > 0).sum(-1) / _ENOUGH_POINTS).clip(max=1)
    return sureness * (score * weight).sum(-1) / weight.sum(-1).clip(1e-9)


def by_rays(crowd: Crowd, camera: Camera, body: Body) -> Evidence:
    """Under placed cameras (V,), in any world and unit: whether lines of sight meet, under either labelling."""
    rays = [world_rays(own, crowd.layout, camera[view]) for view, own in enumerate(crowd.keypoints)]
    distance_m, eyes = [_distance_m(own, body) for own in rays], camera.position
    return {
        (a, b): np.maximum(
            *(
                _meeting(rays[a], others, (distance_m[a], distance_m[b]), unit(eyes[b] - eyes[a]))
                for others in (rays[b], rays[b][..., TWINS, :])
            )
        )
        for a, b in combinations(range(len(rays)), 2)
    }


@dataclass(frozen=True)
class _Guesses:
    """One view's people as the start network reads them, in the camera's frame."""

    points: NDArray
    """(T, S, 13, 3), centred."""
    place: NDArray
    """(T, S, 3)."""
    track: NDArray
    seeds: NDArray


def _guesses(setup: Setup, crowd: Crowd, cues: CameraCues) -> list[_Guesses]:
    views, *rest = crowd.track.shape
    keypoints = crowd.keypoints.reshape(views, -1, *crowd.keypoints.shape[-2:])
    sightings, readings = setup.read(keypoints, cues.camera, cues.tilt_sigma.mean(1))
    points = np.zeros((*keypoints.shape[:2], len(RAY_POINTS), 3))
    points[sightings.view.cpu().numpy(), sightings.pose.cpu().numpy()] = take_points(
        as_array(readings.points + readings.origin), COCO17, RAY_POINTS
    )
    return [
        _Guesses(
            own - own.mean(-2, keepdims=True),
            own.mean(-2),
            crowd.track[view],
            crowd.prominent(view, _SEED_TRACKS),
        )
        for view, own in enumerate(points.reshape(views, *rest, -1, 3))
    ]


def _best_of_each(evidence: NDArray) -> NDArray:
    """Zero but where two sightings (..., S, S) prefer each other."""
    mutual = (evidence == evidence.max(-1, keepdims=True)) & (evidence == evidence.max(-2, keepdims=True))
    return evidence.clip(0) * mutual


def _lined_up(first: _Guesses, second: _Guesses) -> NDArray:
    """Each pair of tracks proposes how the cameras stand to each other. The proposal that suits most people wins."""
    there = (first.track >= 0)[:, :, None] & (second.track >= 0)[:, None]
    proposals = [
        (first.track == a)[:, :, None] & (second.track == b)[:, None]
        for a, b in product(first.seeds, second.seeds)
    ]
    weight = np.array([pairs for pairs in proposals if pairs.any()], float)
    if not len(weight):
        return -np.ones(there.shape)
    outer = np.einsum("tbkj,taki->tabji", second.points, first.points) / len(RAY_POINTS)
    own, other = (np.square(view.points).sum(-1).mean(-1) for view in (first, second))
    depth = np.square(first.place).sum(-1)[:, :, None] + np.square(second.place).sum(-1)[:, None]
    for _ in range(2):
        weight = weight / weight.sum((1, 2, 3), keepdims=True).clip(1e-12)
        lever = first.place - np.einsum("htab,tai->hi", weight, first.place)[:, None, None]
        other_lever = second.place - np.einsum("htab,tbi->hi", weight, second.place)[:, None, None]
        places = np.einsum("htbj,htbi->hji", other_lever, weight.mT @ lever)
        R = best_rotation(np.eye(3), (np.tensordot(weight, outer, 3) + _PLACE_WEIGHT * places).mT)
        pose_miss = own[:, :, None] + other[:, None] - 2 * np.tensordot(R, outer, ((1, 2), (3, 4)))
        place_miss = np.square((lever @ R.mT[:, None])[:, :, :, None] - other_lever[:, :, None]).sum(-1)
        allowed = (
            _PLACE_MISS_M**2 + _PER_DEPTH**2 * depth + _PER_LEVER**2 * np.square(lever).sum(-1)[..., None]
        )
        evidence = np.where(there, (1 - pose_miss / _POSE_MISS_M**2 - place_miss / allowed).clip(-1), -1)
        weight = _best_of_each(evidence)
    return evidence[weight.sum((1, 2, 3)).argmax()]


def by_poses(setup: Setup, crowd: Crowd, cues: CameraCues) -> Evidence:
    """Without cameras: whether the single-view poses and places agree, once the views are lined up."""
    guesses = _guesses(setup, crowd, cues)
    return {(a, b): _lined_up(guesses[a], guesses[b]) for a, b in combinations(range(len(guesses)), 2)}
