"""`fit-mtp` and `show-pose` on files, as a user runs them."""

import json
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from PIL.ExifTags import IFD, Base

from smplifyx_cam import Camera, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.measures import height_m, mass_kg
from smplifyx_cam.geometry.spec_frame import SPIN24
from smplifyx_cam.io.images import read_photo
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.keypoints.photo_files import write_photo_file
from smplifyx_cam.layouts import COCO17, mirrored, take_points
from smplifyx_cam.mtp.annotations import undistorted
from smplifyx_cam.mtp.presented import load_presented
from smplifyx_cam.synthetic.multiview import draw_orbit
from tests.commands import refused, run
from tests.test_video import write_video
from tools.benchmark_mtp import measured, mimicking, scores_of
from tools.footage import write_clip, write_keypoints, write_lens

FRAMES, SIZE, SWAPPED = 12, (270, 480), 7
QUICK = ("--camera-method", "metadata", "--no-contact", "--max-pictures", 0)


@pytest.fixture(scope="module")
def shoot(tmp_path_factory):
    """A walk round a hand on the hip, at a frame a second. The detector swapped one frame's sides."""
    body, random, folder = open_body(), np.random.default_rng(0), tmp_path_factory.mktemp("Zoë s clips")
    held = mimicking(body, load_presented("hand_on_hip", body), random, 4)
    orbit = draw_orbit(body, held, random, FRAMES, sweep_deg=300).resized(SIZE[0])
    pictures, detected = list(orbit.pictures(body, random)), orbit.keypoints.copy()
    detected[SWAPPED] = detected[SWAPPED, mirrored(COCO17)]
    write_clip(folder / "walk.mp4", pictures, 1)
    write_keypoints(folder / "points", detected, SIZE)
    write_lens(folder / "grid.npz", orbit.camera[0])
    return SimpleNamespace(
        folder=folder,
        video=folder / "walk.mp4",
        inputs=("--keypoints", folder / "points", "--calib", folder / "grid.npz"),
        orbit=orbit,
        pictures=pictures,
        known=measured(body, held),
    )


@pytest.fixture(scope="module")
def done(shoot):
    out, known = shoot.folder / "out", shoot.known
    given = ("--pose", "hand_on_hip", "--height", known.height_m, "--weight", known.mass_kg)
    result = run("fit-mtp", shoot.video, *shoot.inputs, *given, "--max-pictures", 2, "-o", out)
    assert result.status == 0, result.err
    return SimpleNamespace(out=out, text=result.out, fits=load_fits(out))


def test_a_video_gives_the_body_and_each_frame_s_camera_in_an_upright_world(shoot, done):
    scores, fits = scores_of(done.fits, shoot.orbit), done.fits
    assert scores["PA mm"] < 6 and scores["pitch deg"] < 1 and scores["roll deg"] < 1
    assert fits.frame.tolist() == list(range(FRAMES)) and set(fits.image) == {"walk.mp4"}
    assert height_m(open_body(), fits.betas[0]) == pytest.approx(shoot.known.height_m, abs=0.01)
    assert mass_kg(open_body(), fits.betas[0]) == pytest.approx(shoot.known.mass_kg, abs=1)
    assert_allclose(fits.keypoints2d, shoot.orbit.keypoints, atol=1e-3)


def test_the_run_says_what_it_repaired_and_lists_its_files(done):
    record = json.loads((done.out / "run.json").read_text())
    facts = record["counts"]["clips"]["walk"]
    assert facts["swapped"] == [str(SWAPPED)] and f"repaired: frame {SWAPPED}." in done.text
    assert max(facts["contact_gaps_m"]) < 0.01 and not facts["not_given"]
    files = {path.relative_to(done.out).as_posix() for path in done.out.rglob("*") if path.is_file()}
    assert files - {".lock"} == set(record["files"])
    assert {
        "report.html",
        "meshes/walk.ply",
        "pictures/walk.cameras.jpg",
        "pictures/walk.mp4.000001.jpg",
    } < files


def test_the_annotations_describe_the_extracted_frames_through_a_pinhole(shoot, done):
    labels = np.load(done.out / "spec-mtp/annotations/test.npz")
    assert [read_photo(done.out / "spec-mtp" / name).size for name in labels["imgname"]] == [SIZE] * FRAMES
    body, pose = open_body(), labels["pose_cam"].reshape(FRAMES, -1, 3)
    rest = {"betas": labels["shape"], "transl": labels["cam_trans"], "expression": np.zeros((FRAMES, 10))}
    meshes = body.vertices(body.split_pose(pose) | rest)
    assert_allclose(meshes, done.fits.camera.to_camera_frame(done.fits.vertices()), atol=1e-3)
    points = shoot.orbit.camera.to_camera_frame(shoot.orbit.truth["keypoints3d"])
    pixels = (points / points[..., 2:]) @ labels["cam_int"][:, :2].mT
    part = take_points(labels["part"], SPIN24, COCO17)
    assert np.abs(part[..., :2] - pixels)[part[..., 2] > 0].mean() < 1
    assert_allclose(np.degrees(labels["cam_pitch"]), shoot.orbit.camera.pitch_deg, atol=2)
    assert not np.isclose(labels["camcalib_f_pix"], labels["cam_int"][:, 1, 1], atol=1e-3, rtol=0).any()


@pytest.mark.parametrize("model", ["opencv", "fisheye"])
def test_extracted_frames_lose_their_distortion(model):
    lens = Camera.from_opencv(
        200, 200, [[150, 0, 95], [0, 150, 104], [0, 0, 1]], dist=[-0.2, 0.03, 0, 0], dist_model=model
    )
    ray, rgb = np.array([[0.5, 0.4, 1]]), np.zeros((200, 200, 3), np.uint8)
    cv2.circle(rgb, lens.project(ray @ lens.R)[0].round().astype(int).tolist(), 3, (255, 255, 255), -1)
    assert_allclose(np.argwhere(undistorted(rgb, lens)[..., 0] > 127).mean(0), (164, 170), atol=1)


def test_earlier_results_are_kept(shoot, done):
    before = (done.out / "fits.npz").read_bytes()
    assert refused(run("fit-mtp", shoot.video, *shoot.inputs, "-o", done.out), "--overwrite")
    assert refused(
        run("fit-mtp", shoot.video, *shoot.inputs, "--fps", 0.1, "-o", done.out, "--overwrite"), "at least 3"
    )
    assert (done.out / "fits.npz").read_bytes() == before


def test_with_nothing_given_it_says_what_that_costs(shoot, tmp_path):
    result = run("fit-mtp", shoot.video, *shoot.inputs[:2], "--max-pictures", 0, "-o", tmp_path)
    fits = load_fits(tmp_path)
    assert all(f"No {what}:" in result.out for what in ("calibration", "height", "weight", "presented pose"))
    assert set(fits.scale_source) == {"prior"} and "not metric" in result.out
    assert_allclose(fits.K[:, 1, 1], shoot.orbit.camera.K[:, 1, 1], rtol=0.08)


def test_a_turned_video_of_uneven_rate_gives_its_sharpest_frames_under_a_larger_calibration(shoot, tmp_path):
    """Stored on its side, with a blurred copy before each frame; calibrated on its side, at twice the size."""
    stored = [np.rot90(rgb).copy() for sharp in shoot.pictures for rgb in (cv2.blur(sharp, (5, 5)), sharp)]
    times_ms = [1000 * second + late for second in range(FRAMES) for late in (0, 50 + 70 * second)]
    video = write_video(tmp_path / "turned.mp4", stored, times_ms, rotation=-90)
    write_keypoints(tmp_path / "points", shoot.orbit.keypoints.repeat(2, 0), SIZE)
    np.savez(tmp_path / "grid.npz", mtx=[[750, 0, 479.5], [0, 750, 269.5], [0, 0, 1]], width=960, height=540)
    inputs = ("--keypoints", tmp_path / "points", "--calib", tmp_path / "grid.npz", "--fps", 1)
    assert run("fit-mtp", video, *inputs, *QUICK, "-o", tmp_path / "out").status == 0
    fits = load_fits(tmp_path / "out")
    assert fits.frame.tolist() == list(range(1, 2 * FRAMES, 2))
    assert_allclose(fits.time_s, np.array(times_ms[1::2]) / 1000, atol=2e-3)
    assert_allclose(fits.K, shoot.orbit.camera.K, atol=0.01)
    assert scores_of(fits, shoot.orbit)["PA mm"] < 6


def write_photos(folder, points, pictures, keypoints, focal_35mm=None):
    folder.mkdir(parents=True)
    for number, (rgb, seen) in enumerate(zip(pictures, keypoints, strict=True)):
        exif = Image.Exif()
        if focal_35mm:
            exif.get_ifd(IFD.Exif)[Base.FocalLengthIn35mmFilm] = focal_35mm[number]
        Image.fromarray(rgb).save(folder / f"IMG_{number}.jpg", exif=exif)
        write_photo_file(points / f"IMG_{number}.json", People.of(seen, "coco17"), SIZE, "synthetic")


def test_photos_keep_the_zoom_that_their_tags_state(shoot, tmp_path):
    keypoints, centre = shoot.orbit.keypoints.copy(), shoot.orbit.camera.K[0, :2, 2]
    keypoints[::3, :, :2] = (keypoints[::3, :, :2] - centre) * 15 / 29 + centre
    write_photos(tmp_path / "photos", tmp_path / "points", shoot.pictures, keypoints, [15, 29, 29] * 4)
    run("fit-mtp", tmp_path / "photos", "--keypoints", tmp_path / "points", *QUICK, "-o", tmp_path / "out")
    assert_allclose(load_fits(tmp_path / "out").K[:, 1, 1], [375 * 15 / 29, 375, 375] * 4, rtol=0.04)


def test_a_folder_of_subjects_is_one_job_that_outlives_a_bad_clip(shoot, tmp_path):
    """Ann's is in SMPLify-XMC's layout, with a meta.yaml from Windows."""
    ann, bob, cy = (tmp_path / "study" / name for name in ("ann", "bob", "cy"))
    write_photos(ann / "images/wave", ann / "keypoints/wave", shoot.pictures, shoot.orbit.keypoints)
    (ann / "meta.yaml").write_bytes("Gender: F\r\nHeight: 1.62\r\nWeight: 58\r\n".encode("utf-8-sig"))
    for subject, meta in ((bob, "height: 1.9\nweight: null"), (cy, "height: 178")):
        shutil.copytree(shoot.folder / "points", subject / "keypoints/walk")
        for name in ("walk.mp4", "grid.npz"):
            shutil.copy(shoot.folder / name, subject)
        (subject / "meta.yaml").write_text(meta)
    assert refused(run("fit-mtp", tmp_path / "study", "--height", 1.7, "-o", tmp_path / "out"), "meta.yaml")
    result = run("fit-mtp", tmp_path / "study", *QUICK, "-o", tmp_path / "out")
    fits = load_fits(tmp_path / "out")
    assert result.status == 3 and "A height of 178" in result.out
    assert fits.clip.tolist() == ["ann/images/wave"] * FRAMES + ["bob/walk"] * FRAMES
    assert fits.person_id[[0, -1]].tolist() == [0, 1]
    assert_allclose(height_m(open_body(), fits.betas[[0, -1]]), (1.62, 1.9), atol=0.01)
    assert ["calibration" in source for source in fits.camera_source[[0, -1]]] == [False, True]


def test_a_truncated_video_is_named_and_its_readable_part_is_fitted(shoot, tmp_path):
    times_ms = range(0, 1000 * FRAMES, 1000)
    video = write_video(tmp_path / "walk.mp4", shoot.pictures, times_ms, {"movflags": "faststart"})
    whole = video.read_bytes()
    video.write_bytes(whole[: len(whole) * 2 // 3])
    result = run("fit-mtp", video, *shoot.inputs, *QUICK, "-o", tmp_path / "part")
    assert (
        result.status == 3 and "cut short" in result.out and 3 <= len(load_fits(tmp_path / "part")) < FRAMES
    )
    video.write_bytes(shoot.video.read_bytes()[:20000])  # its index comes last
    assert refused(run("fit-mtp", video, *shoot.inputs, "-o", tmp_path / "none"), "cut short")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--height", 178), "in metres"),
        (("--height", "nan"), "height"),
        (("--weight", 0), "in kilograms"),
        (("--fps", 0), "--fps"),
        (("--pose", "tree"), "crossed_arms"),
        (("--config", "default"), "default.yaml"),
        (("--detector", "builtin"), "not both"),
    ],
)
def test_bad_options_are_refused(shoot, tmp_path, arguments, cause):
    assert refused(run("fit-mtp", shoot.video, *shoot.inputs, *arguments, "-o", tmp_path), cause)


@pytest.mark.parametrize(
    ("size", "focal_px", "cause"), [((360, 480), 375, "cannot be scaled"), (SIZE, 540, "another lens")]
)
def test_a_calibration_of_another_mode_or_lens_is_refused(shoot, tmp_path, size, focal_px, cause):
    write_lens(tmp_path / "grid.npz", Camera.from_angles(*size, np.degrees(2 * np.arctan(240 / focal_px))))
    result = run("fit-mtp", shoot.video, *shoot.inputs[:3], tmp_path / "grid.npz", "-o", tmp_path / "out")
    assert refused(result, cause) and not (tmp_path / "out/fits.npz").exists()


@pytest.mark.parametrize(("frames", "cause"), [(np.s_[:, :0], "No person"), ([0] * FRAMES, "viewpoint")])
def test_a_clip_with_nobody_or_one_viewpoint_is_refused(shoot, tmp_path, frames, cause):
    write_keypoints(tmp_path / "points", shoot.orbit.keypoints[:, None][frames], SIZE)
    inputs = ("--keypoints", tmp_path / "points", *shoot.inputs[2:], *QUICK)
    assert refused(run("fit-mtp", shoot.video, *inputs, "-o", tmp_path / "out"), cause)


def test_show_pose_draws_a_shipped_pose_or_a_fit_and_keeps_an_earlier_picture(done, tmp_path):
    for name, pose in (("shipped.png", "crossed_arms"), ("ours.png", done.out)):
        assert run("show-pose", pose, "-o", tmp_path / name).status == 0
        red, _, blue = read_photo(tmp_path / name).rgb.astype(int).transpose(2, 0, 1)
        assert all(0.05 < panel.mean() < 0.4 for panel in np.split(blue - red > 40, 4, 1))
    assert refused(run("show-pose", "wave", "-o", tmp_path / "ours.png"), "--overwrite")


def test_a_clip_of_a_real_person_runs_through_the_detector(real_data, tmp_path):
    video = real_data / "multiview/orbit/standing.mp4"
    assert run("fit-mtp", video, "--fps", 3, "--max-pictures", 0, "-o", tmp_path).status == 0
    fits = load_fits(tmp_path)
    assert fits.ok.all() and fits.miss_m.max() < 0.035 and np.abs(fits.camera.pitch_deg).max() < 20
    assert (fits.joints[0, 15] - fits.joints[0, 0])[1] > 0.5  # the head is above the hips
