"""What `Fits` shows of itself in Python and in notebooks."""

import io

import numpy as np
import trimesh
from numpy.typing import NDArray
from PIL import Image

from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.source_pictures import source_pictures
from smplifyx_cam.render.floor import floor_height, floor_quad
from smplifyx_cam.render.framing import gl_pose
from smplifyx_cam.render.pictures import Figures, is_one_picture, overlay, picture_camera, summary_picture
from smplifyx_cam.render.sheet import contact_sheet

_BLANK_SIDE, _BLANK_GREY = 720, 226


def trimesh_scene(fits: Fits) -> trimesh.Scene:
    """trimesh's camera is a centred pinhole, so it lacks any distortion or shift of the photo's."""
    camera, figures = picture_camera(fits.first_view()), Figures.of(fits)
    pinhole = trimesh.scene.Camera(resolution=camera.image_size, focal=camera.K.diagonal()[:2])
    scene = trimesh.Scene(camera=pinhole, camera_transform=gl_pose(camera))
    for person, vertices, colour in zip(
        figures.fits.person_id, figures.vertices, figures.colours, strict=True
    ):
        mesh = trimesh.Trimesh(vertices, figures.faces, vertex_colors=colour, process=False)
        scene.add_geometry(mesh, geom_name=f"person_{person}")
    if len(figures.fits):
        floor = floor_quad(figures.fits.joints[:, 0], floor_height(fits.floor_y, figures.vertices))
        scene.add_geometry(trimesh.Trimesh(*floor, vertex_colors=(212, 212, 216)), geom_name="floor")
    return scene


def overlay_on_source(fits: Fits, rgb: NDArray | None) -> NDArray:
    picture_camera(fits)
    if rgb is None and (rgb := _source(fits)) is None:
        raise InputError(
            f"{str(fits.image[0])!r} cannot be read from {str(fits.input_root)!r}; give its pixels."
        )
    return overlay(fits, rgb)


def notebook_jpeg(fits: Fits) -> bytes:
    """The summary picture of one photo, or the contact sheet of many."""
    first_view = fits.first_view()
    if is_one_picture(first_view):
        if (rgb := _source(first_view)) is None:
            width, height = np.ceil(
                first_view.image_size[0] * _BLANK_SIDE / first_view.image_size.max()
            ).astype(int)
            rgb = np.full((height, width, 3), _BLANK_GREY, np.uint8)
        picture = summary_picture(first_view, rgb)
    else:
        picture = contact_sheet(fits, lambda row: _source(first_view[row]), per_row=3)
    jpeg = io.BytesIO()
    Image.fromarray(picture).save(jpeg, "JPEG", quality=90)
    return jpeg.getvalue()


def _source(rows: Fits) -> NDArray | None:
    key = (str(rows.image[0]), int(rows.frame[0]))
    return dict(source_pictures(str(rows.input_root), [key])).get(key)
