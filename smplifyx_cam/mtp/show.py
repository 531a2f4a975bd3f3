"""A presented pose as a picture for the subject to copy."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.model import Body
from smplifyx_cam.contact import meshes_of
from smplifyx_cam.mtp.presented import Presented, with_fingers
from smplifyx_cam.render.floor import checkered_floor
from smplifyx_cam.render.framing import looking_at
from smplifyx_cam.render.shading import paint, person_colours, studio_shading, vertex_normals

_HEADINGS_DEG, _PITCH, _SIZE = (0, 50, 90, 180), np.radians(8), (480, 900)


def pose_picture(body: Body, presented: Presented) -> NDArray:
    """From the front, half turned, from the side and from behind."""
    vertices = meshes_of(body, presented.bodies, with_fingers(body))
    normals, colours, panels = (
        vertex_normals(vertices[0], body.faces)[None],
        person_colours(np.zeros(1, int)),
        [],
    )
    reach = np.abs(vertices[0, :, ::2]).max()
    box = [
        (x, y, z)
        for x in (-reach, reach)
        for y in np.quantile(vertices[..., 1], (0, 1))
        for z in (-reach, reach)
    ]
    for heading in np.radians(_HEADINGS_DEG):
        framed = looking_at(np.array(box) * (0.8, 1, 0.8), 0.0, _PITCH, _SIZE)
        camera = replace(framed, R=looking_at(vertices[0, ::16], heading, _PITCH, _SIZE).R)
        panels.append(checkered_floor(camera, vertices[..., 1].min(), vertices))
        paint(panels[-1], vertices, body.faces, camera, studio_shading(normals, colours, camera))
    return np.concatenate(panels, 1)
