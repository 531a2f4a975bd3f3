"""A glTF scene for each photo or clip: rigged people, cameras and a floor at zero."""

from __future__ import annotations

from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.model import Body
from smplifyx_cam.export.backgrounds import write_background
from smplifyx_cam.export.clips import Clip, clips
from smplifyx_cam.export.glb import INDICES, VERTICES, Glb
from smplifyx_cam.export.options import Options
from smplifyx_cam.export.rig import Rig, continuous, rig_of
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.paths import path_inside
from smplifyx_cam.render.floor import floor_quad
from smplifyx_cam.render.framing import gl_pose
from smplifyx_cam.render.shading import person_colours, vertex_normals

_FLOOR_COLOUR = np.array([205, 205, 210])
_ABSENT_SCALE = 1e-4  # glTF cannot hide a node, and a scale of zero has no inverse
_SHORT_GAP_S = 0.5


def write_scenes(fits: Fits, folder: Path, options: Options) -> None:
    script = files(__package__).joinpath("blender_import.py").read_bytes()
    fits.body()  # loaded once, before the rows are divided
    for clip in clips(fits):
        stem = path_inside(folder, clip.name)
        _scene(clip, stem, options.t_pose or clip.moves).write(Path(f"{stem}.glb"))
        Path(f"{stem}.blender.py").write_bytes(script)


def _scene(clip: Clip, stem: Path, t_pose: bool) -> Glb:
    glb, body = Glb(), clip.fits.body()
    lowered = clip.fits.with_arrays(
        transl=clip.fits.transl - (0, clip.floor_y, 0), t=clip.fits.t + clip.floor_y * clip.fits.R[..., 1]
    )
    tracks = list(Clip(clip.name, lowered, clip.instant, clip.times_s).tracks())
    shared, roots = _shared_attributes(glb, body), []
    colours = person_colours(np.array([person for person, _, _ in tracks]))
    for (person, rows, instants), colour in zip(tracks, colours, strict=True):
        rig, name, times = rig_of(rows, t_pose), f"person_{person}", glb.array(clip.times_s[instants])
        skeleton, skin = _add_skeleton(glb, name, body, rig, times)
        if len(instants) < len(clip.times_s):
            pelvis = glb.document["skins"][skin]["joints"][0]
            _hide_when_absent(glb, pelvis, clip, instants)
        mesh = _add_mesh(glb, name, body, rig, shared, _add_material(glb, name, colour))
        roots += [skeleton, glb.add("nodes", name=f"{name}_mesh", mesh=mesh, skin=skin)]
        if len(rig.morphs):
            glb.animate(roots[-1], "weights", times, rig.morph_weights)

    by_instant = lowered[np.unique(clip.instant, return_index=True)[1]].per_view()
    views = len(by_instant) // len(clip.times_s)
    for view in range(views):
        name, rows = "camera" if views == 1 else f"camera_{view}", by_instant[view::views]
        if np.isfinite(rows.K).all() and np.isfinite(rows.R).all() and np.isfinite(rows.t).all():
            background = write_background(rows, clip, Path(f"{stem}.{name}"))
            roots.append(_add_camera(glb, name, rows, clip.times_s, background))
    roots.append(_add_floor(glb, clip.fits.joints[:, 0]))
    extras = {"fps": clip.fps, "frames": clip.frame_count, "floor_y": clip.floor_y}
    glb.document["scene"] = glb.add("scenes", nodes=roots, extras=extras)
    return glb


@lru_cache(maxsize=2)
def _split_at_seams(body: Body) -> tuple[NDArray, NDArray, NDArray | None]:
    """glTF has one UV a vertex. Gives each of its vertices' number in the body, its faces, and its UVs."""
    if "vt" not in body.extras or "ft" not in body.extras:
        return np.arange(len(body.template)), body.faces, None
    uv = body.extras["vt"]
    pairs, faces = np.unique(
        body.faces.astype(np.int64) * len(uv) + body.extras["ft"].astype(int), return_inverse=True
    )
    return pairs // len(uv), faces.reshape(-1, 3), uv[pairs % len(uv)] * (1, -1) + (0, 1)


@lru_cache(maxsize=2)
def _influences(body: Body) -> tuple[NDArray, NDArray]:
    """(V, 4 n) joints and their weights, the strongest first."""
    width = 4 * -(-int((body.weights > 0).sum(1).max()) // 4)
    joints = np.argsort(-body.weights, 1)[:, :width]
    weights = np.take_along_axis(body.weights, joints, 1).clip(0).astype(float)
    return joints * (weights > 0), weights / weights.sum(1, keepdims=True)


def _shared_attributes(glb: Glb, body: Body) -> dict[str, Any]:
    source, faces, uv = _split_at_seams(body)
    joints, weights = (array[source] for array in _influences(body))
    attributes = {} if uv is None else {"TEXCOORD_0": glb.array(uv, VERTICES)}
    for first in range(0, joints.shape[1], 4):
        attributes[f"JOINTS_{first // 4}"] = glb.array(joints[:, first : first + 4], VERTICES, "u1")
        attributes[f"WEIGHTS_{first // 4}"] = glb.array(weights[:, first : first + 4], VERTICES)
    return {"attributes": attributes, "indices": glb.array(faces.ravel(), INDICES, "<u4")}


def _add_skeleton(glb: Glb, name: str, body: Body, rig: Rig, times: int) -> tuple[int, int]:
    """Gives the node that holds the joints, and their skin."""
    nodes: list[int] = []
    for joint, (joint_name, parent) in enumerate(zip(body.joint_names, body.parents, strict=True)):
        channels = {"rotation": rig.quaternions[:, joint], "translation": rig.translations[:, joint]}
        nodes.append(glb.add("nodes", name=joint_name, **{key: c[0].tolist() for key, c in channels.items()}))
        for path, values in channels.items():
            glb.animate(nodes[-1], path, times, values)
        if parent >= 0:
            glb.document["nodes"][nodes[parent]].setdefault("children", []).append(nodes[-1])
    inverse = np.linalg.inv(rig.bind)
    inverse[:, 3] = (0, 0, 0, 1)
    skin = glb.add(
        "skins", name=name, joints=nodes, skeleton=nodes[0], inverseBindMatrices=glb.array(inverse.mT)
    )
    return glb.add("nodes", name=name, children=nodes[:1]), skin


def _hide_when_absent(glb: Glb, node: int, clip: Clip, instants: NDArray) -> None:
    times_s = clip.times_s.copy()
    before = np.searchsorted(instants, np.arange(len(times_s)), "right") - 1
    after = np.searchsorted(instants, np.arange(len(times_s)))
    own_times = np.append(times_s[instants], np.nan)  # which both ends run into
    present = own_times[after] - own_times[before] <= _SHORT_GAP_S
    leaves = 1 + np.flatnonzero(present[:-1] & ~present[1:])  # at once, even if nobody else comes for a while
    times_s[leaves] = np.minimum(times_s[leaves], times_s[leaves - 1] + 1 / clip.fps)
    scale = np.where(present[:, None], np.ones(3), _ABSENT_SCALE)
    glb.animate(node, "scale", glb.array(times_s), scale, "STEP")


def _add_mesh(glb: Glb, name: str, body: Body, rig: Rig, shared: dict[str, Any], material: int) -> int:
    source = _split_at_seams(body)[0]
    normals = vertex_normals(rig.vertices, body.faces)
    normals[np.linalg.norm(normals, axis=1) < 0.5] = (0, 1, 0)  # on triangles of no area
    own = {
        "POSITION": glb.array(rig.vertices[source], VERTICES),
        "NORMAL": glb.array(normals[source], VERTICES),
    }
    primitive = shared | {"attributes": shared["attributes"] | own, "material": material}
    if not len(rig.morphs):
        return glb.add("meshes", name=name, primitives=[primitive])
    primitive["targets"] = [{"POSITION": glb.array(morph[source], VERTICES)} for morph in rig.morphs]
    names = {"targetNames": [f"corrective_{number}" for number in range(len(rig.morphs))]}
    return glb.add(
        "meshes", name=name, primitives=[primitive], weights=rig.morph_weights[0].tolist(), extras=names
    )


def _add_material(glb: Glb, name: str, colour: NDArray) -> int:
    linear = [*((colour / 255) ** 2.2).tolist(), 1]
    surface = {"baseColorFactor": linear, "metallicFactor": 0, "roughnessFactor": 0.65}
    return glb.add("materials", name=name, pbrMetallicRoughness=surface)


def _add_camera(glb: Glb, name: str, rows: Fits, times_s: NDArray, background: str | None) -> int:
    """`rows` has one for each instant. The lens is the first one's."""
    lens, pose = rows.camera[0], gl_pose(rows.camera)
    (fx, _, cx), (_, fy, cy), _ = lens.K.tolist()
    width, height = lens.image_size.tolist()
    perspective = {"yfov": float(np.radians(lens.vfov_deg)), "aspectRatio": width * fy / (height * fx)}
    channels = {
        "rotation": continuous(Rotation.from_matrix(pose[:, :3, :3]).as_quat()),
        "translation": pose[:, :3, 3],
    }
    extras = {"width": width, "height": height, "fx": fx, "fy": fy, "cx": cx, "cy": cy}
    node = glb.add(
        "nodes",
        name=name,
        camera=glb.add(
            "cameras", name=name, type="perspective", perspective=perspective | {"znear": 0.02, "zfar": 2000}
        ),
        extras=extras | {"background": background or ""},
        **{path: values[0].tolist() for path, values in channels.items()},
    )
    times = glb.array(times_s)
    for path, values in channels.items():
        glb.animate(node, path, times, values)
    return node


def _add_floor(glb: Glb, pelvises: NDArray) -> int:
    vertices, faces = floor_quad(pelvises, 0)
    primitive = {
        "attributes": {"POSITION": glb.array(vertices, VERTICES)},
        "indices": glb.array(faces.ravel(), INDICES, "<u4"),
        "material": _add_material(glb, "floor", _FLOOR_COLOUR),
    }
    return glb.add("nodes", name="floor", mesh=glb.add("meshes", name="floor", primitives=[primitive]))
