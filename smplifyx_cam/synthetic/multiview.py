"""People seen from many places, with truth: a hand-held walk round a held pose, and a rig of still cameras."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.contact import Contacts, contact_term
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera, rotation_from_angles
from smplifyx_cam.layouts import mirrored, point_names
from smplifyx_cam.render.framing import window
from smplifyx_cam.render.panorama import view_of_panorama
from smplifyx_cam.solver.batch import take
from smplifyx_cam.solver.problem import Prior, solve
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.synthetic.scenes import Scene

PHONE_SIZE, PHONE_FOCAL_PX, PHONE_DIST = (1080, 1920), 1500.0, (0.08, -0.15, 0.001, -0.001, 0.05)
_BIAS_EVERY_DEG = 45
_GIVE = {"shoulder": 0.1, "elbow": 0.1, "wrist": 0.1, "hip": 0.03, "knee": 0.03}


def looking_at(
    target: NDArray,
    eyes: NDArray,
    focal_px: NDArray | float,
    size: tuple[int, int],
    random: np.random.Generator,
) -> Camera:
    """Pinholes at `eyes` (V, 3), aimed by hand: off by 3 degrees in heading and pitch, and rolled by 2.8."""
    x, y, z = (eyes - target).T
    wobble = np.radians(random.normal(size=(3, len(eyes))) * [[3], [3], [2.8]])
    heading = Rotation.from_rotvec(np.outer(np.arctan2(x, z) + wobble[0], (0, 1, 0))).as_matrix()
    R = rotation_from_angles(np.arctan2(y, np.hypot(x, z)) + wobble[1], wobble[2]) @ heading.mT
    K = Camera.from_angles(*size, np.degrees(2 * np.arctan(size[1] / 2 / np.asarray(focal_px)))).K
    return Camera.from_opencv(*size, K, R, -(R @ eyes[..., None])[..., 0])


def _ring(target: NDArray, azimuth: NDArray, radius_m: NDArray, rise_m: NDArray) -> NDArray:
    return target + np.stack([radius_m * np.sin(azimuth), rise_m, radius_m * np.cos(azimuth)], 1)


def orbit_cameras(
    target: NDArray, frames: int, random: np.random.Generator, sweep_deg: float | None = None
) -> Camera:
    """A phone carried half a circle or more round `target`, 2.2 to 3.2 m away."""
    sweep = np.radians(random.uniform(180, 360) if sweep_deg is None else sweep_deg)
    azimuth = (
        random.uniform(0, 2 * np.pi) + sweep * (np.arange(frames) + random.normal(0, 0.2, frames)) / frames
    )
    radius_m = random.uniform(2.2, 3.2) + random.normal(0, 0.1, frames)
    rise_m = random.uniform(0.2, 0.7) + random.normal(0, 0.05, frames)
    camera = looking_at(target, _ring(target, azimuth, radius_m, rise_m), PHONE_FOCAL_PX, PHONE_SIZE, random)
    return Camera.from_opencv(*PHONE_SIZE, camera.K, camera.R, camera.t, PHONE_DIST)


def rig_cameras(target: NDArray, views: int, random: np.random.Generator, distance_m: float = 3.5) -> Camera:
    """Cameras of 22 to 38 mm round `target`, a quarter of a circle apart or less, give or take 15 degrees."""
    azimuth = np.arange(views) * 2 * np.pi / max(views, 4) + np.radians(random.normal(0, 15, views))
    radius_m = distance_m * random.uniform(0.8, 1.25, views)
    eyes = _ring(target, azimuth + random.uniform(0, 2 * np.pi), radius_m, random.uniform(0, 1.2, views))
    return looking_at(target, eyes, random.uniform(1120, 1930, views), (1920, 1080), random)


def disturbed(bodies: Bodies, degrees: float, random: np.random.Generator) -> Bodies:
    """With every joint but the root turned at random, by that angle in the root mean square."""
    turns = random.normal(0, np.radians(degrees) / np.sqrt(3), bodies.rotations[:, 0].shape)
    turns[0] = 0
    turned = bl.compose(bodies.rotations, bl.rotvec_to_matrix(bodies.rotations.new_tensor(turns)))
    return Bodies(turned, bodies.shape, bodies.origin)


def settled(body: Body, bodies: Bodies, contacts: Contacts | None = None) -> Bodies:
    """One body, with its limbs moved until it makes these contacts and does not overlap itself."""
    sigma = torch.zeros(len(JOINT), 3)
    for name, index in JOINT.items():
        sigma[index] = _GIVE.get(name.rpartition("_")[2], 0)
    sigma = torch.cat([sigma.view(-1, 1), torch.zeros(4, 1)])
    prior = Prior(bodies, sigma, torch.zeros(len(sigma), 1, 1), torch.zeros(SHAPE, 1))
    z = torch.zeros(prior.unknowns, 1)
    for _ in range(12):
        previous, z = z, solve(prior, [contact_term(body, prior.bodies(z)[0], contacts)], z, 4, 0.01)
        if (z - previous).abs().max() < 0.01:
            break
    return prior.bodies(z)[0]


def observe(
    points: NDArray, camera: Camera, noise_px: NDArray | float, random: np.random.Generator
) -> NDArray:
    """Keypoints (..., K, 3) of world points. Those outside the picture are unseen."""
    pixels = camera.project(points)
    pixels += random.normal(0, noise_px, pixels.shape)
    seen = (np.abs(pixels / camera.image_size[..., None, :] - 0.5) < 0.5).all(-1, keepdims=True)
    return np.where(seen, np.concatenate([pixels, seen], -1), 0).astype(np.float32)


@dataclass(frozen=True)
class Orbit:
    keypoints: NDArray
    """(F, K, 3)."""
    camera: Camera
    truth: dict[str, NDArray]
    """The held pose's one row."""
    swapped: NDArray

    def resized(self, width: int) -> Orbit:
        size = np.array(PHONE_SIZE) * width // PHONE_SIZE[0]
        camera = Camera.stack([window(self.camera[n], (0, 0, *PHONE_SIZE), size) for n in range(len(self))])
        keypoints = self.keypoints.copy()
        keypoints[..., :2] = (keypoints[..., :2] + 0.5) * width / PHONE_SIZE[0] - 0.5
        return replace(self, keypoints=keypoints * (keypoints[..., 2:] > 0), camera=camera)

    def __len__(self) -> int:
        return len(self.keypoints)

    def pictures(
        self, body: Body, random: np.random.Generator, backdrop: str | NDArray = "room"
    ) -> Iterator[NDArray]:
        """Of the held pose. A panorama is left bare, since a drawn floor's tiles would give gravity away."""
        scene = Scene.around(body, self.truth, self.camera, random, backdrop)
        if not isinstance(backdrop, str):
            scene = replace(
                scene, backdrop=lambda camera: view_of_panorama(backdrop, camera).transpose(2, 0, 1)
            )
        # The one lens is inverted once, and bends each pinhole picture.
        lens, pinhole = self.camera[0], replace(self.camera, dist=np.zeros_like(self.camera.dist))
        pixels = np.stack(np.meshgrid(*map(np.arange, lens.image_size)), -1)
        x, y = (lens.rays(pixels) @ lens.K[:2].T).astype(np.float32).transpose(2, 0, 1)
        for frame in range(len(self)):
            rgb = scene.photograph(pinhole[frame])[0]
            yield cv2.remap(rgb, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def draw_orbit(
    body: Body,
    held: Bodies,
    random: np.random.Generator,
    frames: int = 20,
    layout: str = "coco17",
    *,
    noise_px: float = 3.0,
    sway_deg: float = 0.0,
    bias_m: float = 0.0,
    swapped_share: float = 0.0,
    sweep_deg: float | None = None,
    joints: tuple[int, ...] | None = None,
) -> Orbit:
    """`bias_m` moves each keypoint by that much in the root mean square, in a direction that drifts with the
    viewpoint and is new after 45 degrees."""
    joints = joints or tuple(range(len(held.rotations)))
    truth = body_rows(body, layout, held, joints)
    middle = np.nanmean(truth["keypoints3d"][0], 0)
    camera = orbit_cameras(middle, frames, random, sweep_deg)
    swaying = disturbed(take(held, torch.zeros(frames, dtype=torch.long)), sway_deg, random)
    points = body_rows(body, layout, swaying, joints)["keypoints3d"]
    x, _, z = (camera.position - middle).T
    knots = np.radians(np.arange(0, 360, _BIAS_EVERY_DEG))
    apart = np.abs((np.arctan2(x, z)[:, None] - knots + np.pi) % (2 * np.pi) - np.pi)
    shares = np.sqrt((1 - apart / np.radians(_BIAS_EVERY_DEG)).clip(0))
    points = points + np.tensordot(
        shares, random.normal(0, bias_m / np.sqrt(3), (len(knots), *points.shape[1:])), 1
    )
    keypoints = observe(points, camera, noise_px, random)
    swapped = random.permutation(frames) < round(swapped_share * frames)
    keypoints[swapped] = keypoints[swapped][:, mirrored(point_names(layout))]
    return Orbit(keypoints, camera, truth, swapped)
