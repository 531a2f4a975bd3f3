"""Exported scenes in Khronos's validator, Blender and pyrender. `-rP` prints the gaps that are measured."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from smplifyx_cam.export.command import export_fits
from smplifyx_cam.export.options import Options
from smplifyx_cam.render.framing import window
from smplifyx_cam.render.raster import rasterise
from tests.drawn import (
    BARREL,
    HOSTILE_NAME,
    LANDSCAPE,
    OFF_CENTRE,
    PORTRAIT,
    clip,
    gltf_document,
    photo,
    two_views,
)
from tools.stand_ins import stand_in

pytestmark = pytest.mark.external

STILLS = ["landscape", "portrait", "off-centre", "barrel"]
SCENES = [*STILLS, "smplx photo", "smpl t-pose", "clip", "smplx clip", "two views", "relay"]
VALIDATE = """
const { validateBytes } = require("gltf-validator"), { readFileSync } = require("fs");
Promise.all(process.argv.slice(1).map((path) => validateBytes(new Uint8Array(readFileSync(path)))))
  .then((reports) => console.log(JSON.stringify(reports.map((report) => report.issues))));
"""


def enlarged(fits):
    """To 1920 px, since the bounds are in pixels."""
    K = fits.K.copy()
    K[..., :2, :] *= 4
    K[..., :2, 2] += 1.5
    return fits.with_arrays(K=K, image_size=4 * fits.image_size)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """By name, the fits and their .glb."""
    inputs = tmp_path_factory.mktemp("données d'entrée")
    made = {
        "landscape": photo(camera=LANDSCAPE, name=HOSTILE_NAME, folder=inputs),
        "portrait": photo(camera=PORTRAIT),
        "off-centre": photo(camera=OFF_CENTRE),
        "barrel": photo(camera=BARREL, folder=inputs),
        "smplx photo": photo(stand_in("smplx")),
        "smpl t-pose": photo(stand_in("smpl")),
        "clip": clip(folder=inputs),
        "smplx clip": clip(stand_in("smplx"), fps=25),
        "two views": two_views(inputs),
    }
    walk = made["clip"]
    made["relay"] = walk[np.where(walk.person_id == 7, walk.frame < 3, walk.frame > 8)]
    for name, fits in made.items():
        export_fits(enlarged(fits), "glb", inputs / name, options=Options(t_pose="t-pose" in name))
    return {name: (enlarged(fits), next((inputs / name).glob("*.glb"))) for name, fits in made.items()}


@pytest.fixture(scope="module")
def imported(scenes, tmp_path_factory):
    """By name, Blender's facts, arrays and silhouette. Its world is z up."""
    folder, command = tmp_path_factory.mktemp("blender"), ["blender", "--background", "--factory-startup"]
    command += ["--python-exit-code", "1"]
    for _, glb in scenes.values():
        command += [
            "--python",
            glb.with_suffix(".blender.py"),
            "--python",
            Path(__file__).with_name("blender_probe.py"),
        ]
    # Blender takes the first Python on the path for its own, which should be Debian's and not the venv's.
    done = subprocess.run([*command, "--", folder], capture_output=True, text=True, env={"PATH": os.defpath})
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return {
        name: (
            json.loads((folder / f"{number}.json").read_bytes()),
            np.load(folder / f"{number}.npz"),
            np.array(Image.open(folder / f"{number}.png"))[..., 3] > 127,
        )
        for number, name in enumerate(scenes)
    }


def z_up(points, floor_y):
    x, y, z = points.T
    return np.stack([x, -z, y - floor_y], 1)


def pinhole(camera):
    return replace(camera, dist=0 * camera.dist)


def assert_same_silhouette(drawn, fits, camera):
    camera = window(pinhole(camera), (0, 0, *camera.image_size), drawn.shape[::-1])
    raster = rasterise(fits.vertices(), fits.body().faces, camera)
    ours = raster.image(np.ones(len(raster.pixel), bool))
    overlap = (drawn & ours).sum() / (drawn | ours).sum()
    print(f"silhouettes: intersection over union {overlap:.4f}")
    assert overlap > 0.98
    assert (
        max(np.percentile(distance_transform_edt(~a)[b], 99.9) for a, b in ((ours, drawn), (drawn, ours)))
        <= 1
    )


def test_khronos_validator_finds_no_error(scenes):
    modules = {"NODE_PATH": str(Path(sys.prefix, "node/node_modules"))}
    paths = [glb for _, glb in scenes.values()]
    done = subprocess.run(
        ["node", "-e", VALIDATE, *paths], capture_output=True, env=os.environ | modules, check=True
    )
    reports = json.loads(done.stdout)
    print({message["code"] for report in reports for message in report["messages"]})
    assert [(report["numErrors"], report["numWarnings"]) for report in reports] == [(0, 0)] * len(SCENES)


@pytest.mark.parametrize("name", SCENES)
def test_blender_poses_the_mesh_as_we_do_and_projects_it_onto_our_overlay(scenes, imported, name):
    (fits, _), (facts, arrays, silhouette) = scenes[name], imported[name]
    views, floor_y, gap_m, gap_px = fits.per_view(), fits.floor_y[0], 0, 0
    for row, (one, ours) in enumerate(zip(views, views.vertices(), strict=True)):
        person, frame = f"person_{one.person_id[0]}", one.frame[0]
        theirs = arrays[f"{person}_mesh/{frame}"]
        distance, nearest = KDTree(theirs).query(z_up(ours, floor_y))
        assert len(theirs) == len(ours) and len(set(nearest)) > 0.99 * len(ours)
        camera = f"camera_{row}" if name == "two views" else "camera"
        x, y, _, w = (
            arrays[f"{camera}/{frame}"] @ np.pad(theirs[nearest], ((0, 0), (0, 1)), constant_values=1).T
        )
        pixels = np.stack([1 + x / w, 1 - y / w], 1) * facts["size"] / 2 - 0.5
        gap_m = max(gap_m, distance.max())
        gap_px = max(gap_px, np.linalg.norm(pixels - pinhole(one.camera[0]).project(ours), axis=1).max())
    print(f"{name}: vertices within {1000 * gap_m:.3f} mm and {gap_px:.3f} px")
    assert gap_m < 0.001 and gap_px < 1
    assert facts["size"] == views.image_size[0].tolist()
    assert np.abs(arrays["floor/0"][:, 2]).max() < 1e-5
    last = views[views.frame == views.frame.max()]
    assert_same_silhouette(silhouette, last, last.camera[0])


def test_blender_has_named_bones_uvs_and_the_photo(scenes, imported):
    (fits, glb), (facts, arrays, _) = scenes["landscape"], imported["landscape"]
    order = [facts["bones"]["person_1"].index(joint) for joint in fits.body().joint_names]
    np.testing.assert_allclose(arrays["person_1/0"][order], z_up(fits.joints[1], fits.floor_y[0]), atol=1e-3)
    assert facts["uvs"] == {"person_0_mesh": 1, "person_1_mesh": 1, "floor": 0}
    assert facts["backgrounds"] == [[str(glb.with_suffix(".camera.jpg")), [480, 320]]]
    facts = imported["two views"][0]
    assert facts["camera"] == "camera_0" and len(facts["backgrounds"]) == 2


def test_blender_plays_a_clip_at_its_own_rate_and_hides_who_is_absent(imported):
    facts = imported["clip"][0]
    assert (facts["fps"], facts["frames"]) == (pytest.approx(30000 / 1001), 12)
    assert facts["backgrounds"][0][0].endswith("000012.jpg")  # at the last frame
    arrays = imported["relay"][1]
    for person, frames in ((7, [0, 1, 2]), (3, [9, 10, 11])):
        assert [n for n in range(12) if np.ptp(arrays[f"person_{person}_mesh/{n}"][:, 2]) > 0.01] == frames


@pytest.mark.parametrize("name", [*STILLS, "smplx photo"])
def test_pyrender_draws_the_same_silhouette(scenes, name, monkeypatch):
    monkeypatch.setenv("PYOPENGL_PLATFORM", "egl")
    monkeypatch.setenv("EGL_PLATFORM", "surfaceless")
    monkeypatch.setattr(np, "infty", np.inf, raising=False)  # pyrender predates NumPy 2
    import pyrender

    fits, glb = scenes[name]
    document, loaded = gltf_document(glb), trimesh.load(glb)
    node = next(node for node in document["nodes"] if "camera" in node)
    own, lens = node["extras"], document["cameras"][0]["perspective"]
    if name == "off-centre":
        camera = pyrender.IntrinsicsCamera(own["fx"], own["fy"], own["cx"] + 0.5, own["cy"] + 0.5)
    else:
        camera = pyrender.PerspectiveCamera(lens["yfov"], lens["znear"], lens["zfar"], lens["aspectRatio"])
    loaded.delete_geometry("floor")
    scene = pyrender.Scene.from_trimesh_scene(loaded)
    scene.add_node(pyrender.Node(camera=camera, rotation=node["rotation"], translation=node["translation"]))
    renderer = pyrender.OffscreenRenderer(own["width"], own["height"])
    depth = renderer.render(scene, pyrender.RenderFlags.DEPTH_ONLY)
    renderer.delete()
    assert_same_silhouette(depth > 0, fits, fits.camera[0])
