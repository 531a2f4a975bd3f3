"""Fits with known truth for the tests of pictures, exports and reports. None depends on the fitter."""

import json
import pickle
import struct

import av
import numpy as np
import smplx
import torch

from smplifyx_cam.body.files import body_arrays, open_body
from smplifyx_cam.fits import VIEW_KEYS, Fits
from smplifyx_cam.geometry.camera import Camera, rotation_from_angles
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.synthetic.scenes import draw_scene
from tests.people import everyday_poses
from tools.stand_ins import stand_in

TILTED = rotation_from_angles(0.25, -0.08)
LANDSCAPE = Camera.from_angles(480, 320, 55, 14, -5)
PORTRAIT = Camera.from_angles(300, 480, 70, -6, 8)
OFF_CENTRE = Camera.from_opencv(480, 320, [[400, 0, 205], [0, 384, 188], [0, 0, 1]], TILTED, [0.3, 1.2, 2])
BARREL = Camera.from_opencv(480, 320, LANDSCAPE.K, TILTED, dist=[-0.3, 0.05, 0.003, -0.002, -0.004])
FISHEYE = Camera.from_opencv(480, 320, LANDSCAPE.K, TILTED, dist=[0.05, -0.01, 0, 0], dist_model="fisheye")
HOSTILE_NAME = "=1+1 <img src=x onerror=alert(1)> '\"&$data é<!--<script>.png"


def scene(body=None, camera=LANDSCAPE, count=2, seed=0):
    random = np.random.default_rng(seed)
    return draw_scene(body or open_body(), everyday_poses(), camera, random, count, height_share=(0.5, 0.7))


def photo(body=None, camera=LANDSCAPE, count=2, seed=0, name="a.png", folder=None):
    """The fits of one picture, which is saved if there is a folder for it."""
    rgb, fits = scene(body, camera, count, seed).photograph(camera)
    if folder:
        write_picture(folder / name, rgb)
    return fits.with_arrays(image=[name] * count, input_root=str(folder or ""))


def clip(body=None, frames=12, fps=30000 / 1001, folder=None):
    """Person 7 throughout and person 3 in the second half, changing in every parameter. Frame n is grey 10 n."""
    ends = photo(body, count=3, name="walk.mp4")
    share = np.linspace(0, 1, frames, dtype=np.float32)[:, None]
    moving = [
        key for key in ends.arrays if key.endswith("pose") or key in ("global_orient", "betas", "transl")
    ]
    tracks = []
    for row, person in enumerate((7, 3)):
        track = ends[[row] * frames].with_arrays(
            **{key: ends[key][row] * (1 - share) + ends[key][2] * share for key in moving},
            person_id=np.full(frames, person),
            frame=np.arange(frames),
            time_s=np.arange(frames) / fps,
            t=share * [0.2, 0.05, 0.1],
        )
        if "expression" in track:
            track = track.with_arrays(expression=np.sin(share * np.arange(10), dtype=np.float32))
        tracks.append(track)
    if folder:
        with av.open(str(folder / "walk.mp4"), "w") as container:
            stream = container.add_stream("mpeg4", 30, width=480, height=320)
            for number in range(frames):
                grey = np.full((320, 480, 3), 10 * number, np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(grey, "rgb24")))
            container.mux(stream.encode())
    return Fits.concatenate([tracks[0], tracks[1][frames // 2 :]]).with_arrays(input_root=str(folder or ""))


def two_views(folder=None, body=None):
    """One person, with a views axis."""
    world, views = scene(body, count=1), []
    for name, camera in (("left.png", LANDSCAPE), ("right.png", LANDSCAPE.with_angles(10, 12))):
        rgb, fits = world.photograph(camera)
        views.append(fits.with_arrays(image=[name], input_root=str(folder or "")))
        if folder:
            write_picture(folder / name, rgb)
    return views[0].with_arrays(**{key: np.stack([view[key] for view in views], 1) for key in VIEW_KEYS})


def unfitted(fits, row):
    blank = {key: np.nan * fits[key][[row]] for key in ("body_pose", "global_orient", "transl", "joints")}
    return fits.with_rows(
        [row], Fits(blank | {"status": ["too_few_keypoints"], "quality": np.zeros(1, "f4")})
    )


def stock_model(family, folder, **settings):
    path = folder / f"{family}_model.pkl"
    path.write_bytes(pickle.dumps(body_arrays(stand_in(family))))
    return smplx.create(str(path), ext="pkl", **settings)


def stock_vertices(model, **arrays):
    return (
        model(**{key: torch.tensor(value).float() for key, value in arrays.items()}).vertices.detach().numpy()
    )


def gltf_document(path):
    raw = path.read_bytes()
    return json.loads(raw[20 : 20 + struct.unpack_from("<I", raw, 12)[0]])
