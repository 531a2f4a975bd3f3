"""The pictures of one photo's fits. Rows without a fit are skipped."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.render.floor import checkered_floor, floor_height
from smplifyx_cam.render.framing import camera_for, looking_at, shrunk
from smplifyx_cam.render.horizon import draw_horizon
from smplifyx_cam.render.shading import paint, person_colours, studio_shading, vertex_normals

SUMMARY_SIDE = 1280
# Short of a right angle, so that people who stand in a row do not hide each other.
_SIDE_TURN, _SIDE_PITCH = np.radians(68), np.radians(11)
_FRAMED_WITHIN_M = 8.0


@dataclass(frozen=True)
class Figures:
    """The fitted people of one picture, skinned once for any number of views."""

    fits: Fits
    vertices: NDArray
    normals: NDArray
    faces: NDArray
    colours: NDArray

    @classmethod
    def of(cls, fits: Fits, vertices: NDArray | None = None) -> Figures:
        """`vertices` are the fitted rows', for a caller who has skinned many pictures at once."""
        fitted, faces = fits[fits.ok], fits.body().faces
        vertices = fitted.vertices() if vertices is None else vertices
        normals = np.array([vertex_normals(mesh, faces) for mesh in vertices])
        return cls(fitted, vertices, normals, faces, person_colours(fits.person_id)[fits.ok])

    def paint(self, rgb: NDArray, camera: Camera) -> NDArray:
        """Draws in place, and returns `rgb`."""
        if len(self.fits):
            paint(rgb, self.vertices, self.faces, camera, studio_shading(self.normals, self.colours, camera))
        return rgb

    def side_view(self, size: tuple[int, int]) -> NDArray:
        if not len(self.fits):
            return checkered_floor(Camera.from_angles(*size, 40, 11), -1.5, self.vertices)
        floor_y = floor_height(self.fits.floor_y, self.vertices)
        centres = self.vertices[:, ::64].mean(1)
        away = centres - self.fits.camera.position.reshape(-1, 3)[0]
        distance = np.linalg.norm(away, axis=1)
        framed = distance < distance.min() + _FRAMED_WITHIN_M  # or a far passer-by would shrink everybody
        underfoot = centres[framed] * (1, 0, 1) + (0, floor_y, 0)
        points = np.concatenate([self.vertices[framed, ::16].reshape(-1, 3), underfoot])
        x, _, z = away[framed].mean(0)
        camera = looking_at(points, np.arctan2(-x, -z) + _SIDE_TURN, _SIDE_PITCH, size)
        return self.paint(checkered_floor(camera, floor_y, self.vertices[framed]), camera)


def is_one_picture(fits: Fits) -> bool:
    if fits.K.ndim > 3 or not len(fits) or len({*zip(fits.image, fits.frame, strict=True)}) > 1:
        return False
    return all(np.allclose(fits[key], fits[key][0], atol=1e-4) for key in ("K", "R", "t"))


def picture_camera(fits: Fits) -> Camera:
    """The camera of rows that show one picture."""
    if not is_one_picture(fits):
        raise InputError(
            "These fits are not of one picture. Select its rows, as in fits[fits.image == name],"
            " after fits.per_view() if there are several views."
        )
    return fits.camera[0]


def overlay(fits: Fits, rgb: NDArray) -> NDArray:
    """A copy of the photo, at its own size or any other, with the bodies drawn through its lens."""
    if not len(fits):
        return rgb.copy()
    return Figures.of(fits).paint(rgb.copy(), camera_for(picture_camera(fits), rgb))


def side_view(fits: Fits, size: tuple[int, int] = (640, 640)) -> NDArray:
    """The bodies from the camera's right, on a checkered floor. `size` is (width, height)."""
    return Figures.of(fits).side_view(size)


def summary_picture(fits: Fits, rgb: NDArray) -> NDArray:
    """The overlay with the horizon, beside the side view. The photo is scaled down to `SUMMARY_SIDE`."""
    photo, figures = shrunk(rgb, SUMMARY_SIDE), Figures.of(fits)
    if len(fits):
        camera = camera_for(picture_camera(fits), photo)
        photo = figures.paint(draw_horizon(photo, camera), camera)
    height, width = photo.shape[:2]
    return np.concatenate([photo, figures.side_view((min(width, height), height))], 1)
