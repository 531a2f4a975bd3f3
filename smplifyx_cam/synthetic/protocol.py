"""Single people before random cameras: keypoints with noise, and the truth behind them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.measures import height_m
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import point_names
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.synthetic.detections import noise_per_height, points_named
from smplifyx_cam.synthetic.poses import PoseBank, with_any_heading

WIDTH, HEIGHT = 1920, 1080


@dataclass(frozen=True)
class Protocol:
    """Ranges are drawn from uniformly. The defaults are the standard protocol."""

    vfov_deg: tuple[float, float] = (40, 100)
    pitch_deg: tuple[float, float] = (-15, 30)
    roll_deg: float = 0.0
    """To either side, on top of a spread of 2.8 degrees."""
    height_share: tuple[float, float] = (0.25, 0.8)
    """The person's stature, as a share of the image's height."""
    nearest_m: float = 1.6
    missing: float = 0.05
    noise_scale: float = 1.0


PROTOCOLS = {
    "standard": Protocol(),
    "telephoto": Protocol(vfov_deg=(4, 15)),
    "selfie": Protocol(vfov_deg=(80, 105), height_share=(0.8, 1.1), nearest_m=0.9),
    "overhead": Protocol(pitch_deg=(50, 85)),
    "rolled": Protocol(roll_deg=30),
}


@dataclass(frozen=True)
class Sample:
    keypoints: NDArray
    camera: Camera
    truth: dict[str, NDArray]
    """The bodies' parameters, `joints` and `keypoints3d`, as in a result."""


def draw_bodies(bank: PoseBank, count: int) -> Bodies:
    """Poses drawn evenly with any heading, and betas from the unit normal; all at the world's origin."""
    shape = torch.nn.functional.pad(torch.randn(BETAS, count), (0, 0, 0, SHAPE - BETAS))
    return Bodies(with_any_heading(bl.rotvec_to_matrix(bank.draw(count))), shape, torch.zeros(3, count))


def draw_sample(
    body: Body,
    bank: PoseBank,
    count: int,
    protocol: Protocol = PROTOCOLS["standard"],
    layout: str = "coco17",
    seed: int = 0,
) -> Sample:
    random = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        bodies = draw_bodies(bank, count)
    roll_deg = protocol.roll_deg * random.choice([-1, 1], count) + random.normal(0, 2.8, count)
    vfov_deg, pitch_deg = (random.uniform(*span, count) for span in (protocol.vfov_deg, protocol.pitch_deg))
    camera = Camera.from_angles(WIDTH, HEIGHT, vfov_deg, pitch_deg, roll_deg)

    focal_height = camera.K[:, 1, 1] * height_m(body, bodies.shape[:BETAS].T.numpy())
    depth_m = np.maximum(
        focal_height / (HEIGHT * random.uniform(*protocol.height_share, count)), protocol.nearest_m
    )
    pixel = random.uniform((0.2 * WIDTH, 0.35 * HEIGHT), (0.8 * WIDTH, 0.65 * HEIGHT), (count, 1, 2))
    origin = (camera.rays(pixel) @ camera.R)[:, 0] * depth_m[:, None]
    truth = body_rows(body, layout, Bodies(bodies.rotations, bodies.shape, torch.tensor(origin.T).float()))

    pixels = camera.project(truth["keypoints3d"])
    sigma_px = protocol.noise_scale * noise_per_height(point_names(layout)).numpy() * (focal_height / depth_m)
    pixels += random.normal(size=pixels.shape) * sigma_px.T[..., None]
    seen = np.isfinite(pixels).all(-1, keepdims=True) & (
        random.random((*pixels.shape[:2], 1)) > protocol.missing
    )
    return Sample(np.where(seen, np.concatenate([pixels, seen], -1), 0).astype(np.float32), camera, truth)


def without(keypoints: NDArray, layout: str, *parts: str) -> NDArray:
    """The keypoints, less those whose names hold any of these words."""
    return np.where(points_named(*parts, names=point_names(layout)).numpy(), np.float32(0), keypoints)


def cut_short(keypoints: NDArray, layout: str, who: NDArray, random: np.random.Generator) -> NDArray:
    """Those people end at the shins, the thighs or the waist, in equal numbers."""
    feet = ("ankle", "toe", "heel", "foot")
    cuts = [without(keypoints, layout, *feet, *more) for more in ((), ("knee",), ("knee", "hip"))]
    return np.choose((who * random.integers(1, 4, len(who)))[:, None, None], [keypoints, *cuts])


def corrupted(keypoints: NDArray, who: NDArray, random: np.random.Generator) -> NDArray:
    """Half of those people have their seen points shuffled; the others have three to five moved far."""
    keypoints = keypoints.copy()
    for person, size in zip(np.flatnonzero(who), boxes_around(keypoints[who])[:, 2:].max(1), strict=True):
        seen = np.flatnonzero(keypoints[person, :, 2] > 0)
        if random.random() < 0.5:
            keypoints[person, seen] = keypoints[person, random.permutation(seen)]
        else:
            moved = random.permutation(seen)[: random.integers(3, 6)]
            step = (
                size * random.uniform(0.25, 0.7, len(moved)) * np.exp(2j * np.pi * random.random(len(moved)))
            )
            keypoints[person, moved, :2] += np.stack([step.real, step.imag], -1)
    return keypoints
