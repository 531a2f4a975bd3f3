"""Pictures of clothed people on a floor, with the exact truth behind them, in the manner of SPEC-SYN.

scene = draw_scene(body, bank, camera := draw_camera(random), random)
rgb, truth = scene.photograph(camera)
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.body.model import Body
from smplifyx_cam.fits import Fits, Status
from smplifyx_cam.fitting.rows import blank_fits, body_rows, observed_joints
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.people import corners_to_boxes
from smplifyx_cam.layouts import point_names
from smplifyx_cam.render.floor import floor_points, shadows, world_rays
from smplifyx_cam.render.raster import Raster, screen_points
from smplifyx_cam.render.shading import opaque, paint, vertex_normals
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.synthetic.backdrops import Backdrop, draw_backdrop
from smplifyx_cam.synthetic.outfits import Outfits, draped
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.protocol import draw_bodies

_TRIED_PLACES, _APART_M, _NEAREST_M = 96, 0.9, 1.5
_CAMERA_HEIGHT_M = (0.7, 2.2)
# How deep under the skin that faces a camera a keypoint may lie, and still count as seen.
_DEPTH_M = {
    "hip": 0.22,
    "shoulder": 0.16,
    "neck": 0.16,
    "elbow": 0.1,
    "knee": 0.11,
    "ankle": 0.1,
    "wrist": 0.08,
}
_SURFACE_DEPTH_M = 0.045


def draw_camera(random: np.random.Generator, size: tuple[int, int] = (960, 540)) -> Camera:
    """From the distribution of SPEC-SYN."""
    return Camera.from_angles(*size, random.uniform(70, 130), random.uniform(-30, 15), random.normal(0, 2.8))


@dataclass(frozen=True)
class Scene:
    """People in a place. It looks the same to every camera, so it serves for orbits and rigs too."""

    body: Body
    layout: str
    people: Mapping[str, NDArray]
    """World-frame parameters, `joints` and `keypoints3d`, as `body_rows` gives them."""
    vertices: NDArray
    normals: NDArray
    floor_y: float
    outfits: Outfits
    backdrop: Backdrop
    to_light: NDArray

    @classmethod
    def around(
        cls,
        body: Body,
        people: Mapping[str, NDArray],
        cameras: Camera,
        random: np.random.Generator,
        backdrop: str | NDArray = "room",
        layout: str = "coco17",
        vertices: NDArray | None = None,
    ) -> Scene:
        """Clothe people who are already placed, with a floor under the lowest and walls beyond the cameras."""
        vertices = body.vertices(people) if vertices is None else vertices
        floor_y, eyes = float(vertices[..., 1].min()), cameras.position.reshape(-1, 3)
        x, _, z = eyes[0] - people["joints"][0, 0]
        azimuth, height = np.arctan2(x, z) + random.uniform(-1.2, 1.2), random.uniform(1, 2)
        to_light = np.array([np.sin(azimuth), height, np.cos(azimuth)], np.float32) / np.hypot(1, height)
        normals = draped(body, np.array([vertex_normals(mesh, body.faces) for mesh in vertices]))
        outfits = Outfits.draw(len(vertices), random)
        behind = draw_backdrop(backdrop, np.concatenate([people["joints"][:, 0], eyes]), floor_y, random)
        return cls(body, layout, people, vertices, normals, floor_y, outfits, behind, to_light)

    def photograph(self, camera: Camera) -> tuple[NDArray, Fits]:
        """The picture and its truth.

        `keypoints2d` is exact, with confidence 1 inside the picture and 0 outside. The truth's one extra key,
        `occluded` (N, K), marks the points inside it that lie behind someone, the person included.
        """
        x, z, _ = floor_points(world_rays(camera), camera.position, self.floor_y)
        planes = self.backdrop(camera) * (1 - shadows(self.vertices, self.floor_y, self.to_light, x, z))
        rgb = cv2.merge([cv2.convertScaleAbs(np.nan_to_num(plane)) for plane in planes])
        raster = paint(rgb, self.vertices, self.body.faces, camera, self._shade)
        return rgb, self._truth(camera, raster)

    def _shade(self, raster: Raster) -> NDArray:
        sun = self.normals @ self.to_light.astype(np.float32)
        light = 0.6 + 0.1 * self.normals[..., 1] + 0.14 * sun + 0.32 * sun.clip(0)
        rest = np.array([raster.interpolate(np.tile(axis, len(light))) for axis in self.body.template.T])
        return opaque(
            self.outfits.colours_at(self.body, raster.mesh, rest) * raster.interpolate(light)[:, None]
        )

    def _truth(self, camera: Camera, raster: Raster | None) -> Fits:
        count, names, points = len(self.vertices), point_names(self.layout), self.people["keypoints3d"]
        pixels = _pixels(points, camera)
        inside = _inside(pixels, camera)
        keypoints = np.where(
            inside[..., None], np.concatenate([pixels, inside[..., None]], -1), np.float32(0)
        )
        occluded = inside & _hidden(points, names, raster) if raster else np.zeros_like(inside)
        outline = screen_points(self.vertices, camera)[:2].reshape(2, count, -1)
        corners = np.concatenate([np.fmin.reduce(outline, 2), np.fmax.reduce(outline, 2)]).T
        status = np.full(count, Status.OK.value)
        return blank_fits(
            self.body, self.layout, keypoints, camera.broadcast_to((count,)), status
        ).with_arrays(
            **self.people,
            occluded=occluded,
            observed=observed_joints(self.body, names, inside & ~occluded),
            bbox=corners_to_boxes(np.nan_to_num(corners).clip(0, np.tile(camera.image_size - 1, 2))).astype(
                "f4"
            ),
            floor_y=np.full(count, self.floor_y, np.float32),
            quality=np.ones(count, np.float32),
            expected_error_m=np.zeros(count, np.float32),
            start_source=np.full(count, "truth"),
            scale_source=np.full(count, "truth"),
        )


def draw_scene(
    body: Body,
    people: PoseBank | Bodies,
    camera: Camera,
    random: np.random.Generator,
    count: int | None = None,
    backdrop: str | NDArray = "room",
    layout: str = "coco17",
    height_share: tuple[float, float] = (0.2, 0.7),
) -> Scene:
    """Stand people on one floor, apart from each other and in the camera's view.

    They are the given bodies, or `count` from a bank (by default one to five, as SPEC-SYN has three on
    average). `height_share` is the range of an adult's stature as a share of the picture's height.
    """
    if isinstance(people, PoseBank):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(random.integers(2**63)))
            people = draw_bodies(people, count or int(random.integers(1, 6)))
    rows = body_rows(body, layout, people)
    vertices = body.vertices(rows)
    shifts = _places(rows["joints"][:, :22], vertices[..., 1].min(1), camera, height_share, random)
    rows["transl"] = rows["transl"] + shifts
    rows |= {key: rows[key] + shifts[:, None] for key in ("joints", "keypoints3d")}
    return Scene.around(body, rows, camera, random, backdrop, layout, vertices + shifts[:, None])


def _places(
    joints: NDArray, lowest: NDArray, camera: Camera, share: tuple[float, float], random: np.random.Generator
) -> NDArray:
    """(N, 3) shifts, each the best of many tried. The first person's also settles the floor."""
    pelvises: list[NDArray] = []
    floor_y, eye = 0.0, camera.position
    for skeleton, sole_y in zip(joints, lowest, strict=True):
        rays = camera.rays(random.uniform(0.1, 0.9, (_TRIED_PLACES, 2)) * camera.image_size) @ camera.R
        stature_px = camera.image_size[1] * random.uniform(*share, (_TRIED_PLACES, 1))
        tried = eye + rays * np.maximum(1.7 * camera.K[1, 1] / stature_px, _NEAREST_M)
        above_floor = skeleton[0, 1] - sole_y
        if pelvises:
            tried[:, 1] = floor_y + above_floor
            gaps = np.linalg.norm((tried[:, None] - pelvises)[..., ::2], axis=-1)
            cost = 10 * (_APART_M - gaps).clip(0).sum(1)
        else:
            eye_height = eye[1] - tried[:, 1] + above_floor
            cost = 10 * (_CAMERA_HEIGHT_M[0] - eye_height).clip(0)
            cost += 0.02 * (eye_height - _CAMERA_HEIGHT_M[1]).clip(0)
        cost += 1 - _inside(_pixels(skeleton - skeleton[0] + tried[:, None], camera), camera, 0.04).mean(1)
        x, y, depth = camera.to_camera_frame(tried).T
        cost += (np.hypot(x, y) > depth) + (
            depth < 0.9 * _NEAREST_M
        )  # a wide lens's corners stretch people absurdly
        pelvises.append(tried[np.nanargmin(cost)])
        floor_y = pelvises[0][1] - joints[0, 0, 1] + lowest[0]
    return (np.array(pelvises) - joints[:, 0]).astype(np.float32)


def _pixels(points: NDArray, camera: Camera) -> NDArray:
    return screen_points(points, camera)[:2].T.reshape(*points.shape[:-1], 2)


def _inside(pixels: NDArray, camera: Camera, margin: float = 0.0) -> NDArray:
    return (np.abs((pixels + 0.5) / camera.image_size - 0.5) < 0.5 - margin).all(-1)


def _hidden(points: NDArray, names: tuple[str, ...], raster: Raster) -> NDArray:
    column, row, depth = screen_points(points, raster.camera).reshape(3, len(points), -1)
    pixel = np.nan_to_num(np.rint(row).astype(float) * raster.camera.image_size[0] + np.rint(column), nan=-1)
    slot = np.searchsorted(raster.pixel, pixel).clip(max=len(raster.pixel) - 1)
    in_front_m = np.where(raster.pixel[slot] == pixel, depth - raster.depth[slot], 0)
    under_skin_m = [_DEPTH_M.get(name.split("_")[-1], _SURFACE_DEPTH_M) for name in names]
    return in_front_m > np.where(raster.mesh[slot] == np.arange(len(points))[:, None], under_skin_m, 0)
