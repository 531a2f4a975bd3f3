"""The files that each page of the manual supposes its reader to have, made in the current folder."""

import shutil
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from smplifyx_cam import Camera, fit_images
from smplifyx_cam.body.files import open_body, write_body
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.mtp.presented import load_presented
from smplifyx_cam.resources import ASSETS
from smplifyx_cam.synthetic.multiview import draw_orbit
from smplifyx_cam.synthetic.protocol import draw_sample
from smplifyx_cam.synthetic.scenes import Scene, draw_scene
from tests.commands import write_json
from tests.people import everyday_poses
from tests.test_calibrate import photos_of_printed_board
from tests.test_views_command import record, write_toml
from tools.benchmark_mtp import mimicking
from tools.coco_files import coco_content, eft_content
from tools.footage import write_clip, write_keypoints, write_lens
from tools.motions import filmed, stroll
from tools.rigs import film, walker
from tools.stand_in_priors import write_vposer
from tools.stand_ins import stand_in


def photos(page):
    camera = Camera.from_angles(480, 360, 55, 10, 2)
    scene = draw_scene(
        open_body(), everyday_poses(), camera, np.random.default_rng(0), 1, height_share=(0.6, 0.7)
    )
    rgb, truth = scene.photograph(camera)
    for name in ("photos/a.jpg", "photo.jpg", "data/images/a.jpg"):
        write_picture(Path(name), rgb)
    people = {"people": [{"pose_keypoints_2d": truth.keypoints2d.ravel().tolist()}]}
    for folder in ("data/keypoints", *["keypoints"] * (page != "keypoints")):
        write_json(Path(folder, "a_keypoints.json"), people)
    truth.with_arrays(image=["a.jpg"]).save("truth.npz")
    if page in ("results", "evaluation"):
        fit_images("photos", "photos_fits", keypoints="keypoints")
    if page == "smplify-x":
        write_body(stand_in("smplx"), Path("models/SMPLX_NEUTRAL.npz"))
        Path("vposer_v1_0").mkdir()
        write_vposer(Path("vposer_v1_0/TR00_E096.pt"), 1)


def demo(page):
    shutil.copytree(ASSETS / "demo", "assets/demo")
    if page == "report":
        fit_images("assets/demo/street.jpg", "out")


def labels(_):
    sample = draw_sample(stand_in("smpl"), everyday_poses(), 2)
    coco = coco_content(sample.keypoints)
    write_json(Path("annotations.json"), coco)
    write_json(Path("eft.json"), eft_content(stand_in("smpl"), sample, coco, 2))
    room = draw_scene(open_body(), everyday_poses(), sample.camera[0], np.random.default_rng(0), 1)
    rgb = room.photograph(sample.camera[0])[0]
    for image in coco["images"]:
        write_picture(Path("photos", image["file_name"]), rgb)


def calibration(_):
    pictures = photos_of_printed_board(Path(), ["--board", "9x6"])
    write_clip("board.mp4", [rgb[60:420] for rgb in pictures], 1)


def mtp(_):
    body, random = open_body(), np.random.default_rng(0)
    held = mimicking(body, load_presented("hand_on_hip", body), random, 4)
    orbit = draw_orbit(body, held, random, 6, sweep_deg=160).resized(360)
    write_clip("walk.mp4", orbit.pictures(body, random), 1)
    write_lens("grid.npz", orbit.camera[0])


def _walk(cameras, frames):
    """The truth, and each camera's pictures of it."""
    truth = stroll(np.arange(frames) / 30).staged(open_body(), 0.5, 3.5)
    scenes = [
        Scene.around(
            open_body(), {k: v[n : n + 1] for k, v in truth.items()}, cameras, np.random.default_rng(0)
        )
        for n in range(frames)
    ]
    return truth, [[scene.photograph(camera)[0] for scene in scenes] for camera in cameras]


def video(_):
    cameras = Camera.from_angles(480, 360, [50], 10)
    truth, (pictures,) = _walk(cameras, 8)
    write_clip("clip.mp4", pictures, 30)
    write_keypoints("openpose_json", filmed(truth, 1, camera=cameras[0]), (480, 360))


def views(_):
    eyes = np.array([[-1.7, 0, -0.6], [1.7, 0, -0.6], [3.2, 0, -4.5]])
    turns = Rotation.from_euler("y", -np.arctan2(eyes[:, :1], eyes[:, 2:] + 3.5)).as_matrix()
    level = Camera.from_angles(480, 360, 50, 10)
    R = level.R @ turns
    pictures = _walk(Camera.from_opencv(480, 360, level.K, R, -(R @ eyes[..., None])[..., 0]), 4)[1]
    for name, frames in zip(("left.mp4", "right.mp4"), pictures, strict=False):
        write_clip(name, frames, 30)
    for name, frames in zip(("front.jpg", "side.jpg", "back.jpg"), pictures, strict=True):
        write_picture(Path(name), frames[0])

    rig = film(walker(6, 0.4)[None], 4, np.random.default_rng(0), distance_m=4.5)
    record(Path("videos"), rig.keypoints[:3])
    Path("videos/pose").rename("pose")
    write_toml(Path("Calib.toml"), rig.camera)
    return {"keypoints": rig.keypoints[:, :, 0]}


INPUTS = {
    **dict.fromkeys(
        ("photos", "keypoints", "camera", "results", "evaluation", "models", "smplify-x"), photos
    ),
    **dict.fromkeys(("README", "hands-and-face", "export", "report"), demo),
    **{make.__name__: make for make in (labels, calibration, mtp, video, views)},
}
