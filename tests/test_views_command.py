"""`fit-views` on the files that a user brings."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from smplifyx_cam import InputError, load_fits
from smplifyx_cam.geometry.calibration import Calibration
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.views.world import calibrations_for, placed_cameras
from tests.commands import refused, run
from tools.benchmark_mtp import limb_error_mm
from tools.benchmark_views import pair_errors_deg
from tools.footage import write_clip, write_keypoints
from tools.real_sets import R_YUP_ZUP
from tools.rigs import film, walker

SIZE, FRAMES = (1920, 1080), 36
SMALL = np.full((108, 192, 3), 90, np.uint8)
QUICK = ("--max-pictures", 0, "--max-meshes", 0)
IN_STEP = (*QUICK, "--max-offset", 0)


@pytest.fixture(scope="module")
def scene():
    truth, bystander = walker(FRAMES, 0.4, swing_hz=0.7), walker(FRAMES, 2, at=(1.2, 1.2), start_s=3)
    return film(truth[None], 3, np.random.default_rng(0), bystanders=[bystander], distance_m=4.5)


def record(folder, keypoints, fps=(30, 30, 30)):
    """Small videos, with keypoints made on the full-size ones."""
    for view, own in enumerate(keypoints):
        write_clip(
            folder / f"cam0{view + 1}.mp4", [np.full((360, 640, 3), 90, np.uint8)] * len(own), fps[view]
        )
        write_keypoints(folder / "pose" / f"cam0{view + 1}_json", own, SIZE)
    return [folder, "--keypoints", folder / "pose", "--layout", "coco17"]


@pytest.fixture(scope="module")
def videos(scene, tmp_path_factory):
    return record(tmp_path_factory.mktemp("prise é 1"), scene.keypoints[:, :8])


def write_toml(path, camera, R_world_calib=R_YUP_ZUP, unit_m=0.001, names=("cam_1", "cam_2", "cam_3")):
    """As Pose2Sim and anipose write it, but last camera first."""
    tables = [
        f'[cam_{view}]\nname = "{name}"\nsize = [1920.0, 1080.0]\nmatrix = {camera.K[view].tolist()}\n'
        f"distortions = [0.0, 0.0, 0.0, 0.0]\ntranslation = {(camera.t[view] / unit_m).tolist()}\n"
        f"rotation = {Rotation.from_matrix(camera.R[view] @ R_world_calib).as_rotvec().tolist()}\n"
        for view, name in enumerate(names)
    ]
    path.write_text("\n".join(tables[::-1]) + "\n[metadata]\nerror = 0.0\n")
    return path


def fitted(*arguments, out, status=0):
    result = run("fit-views", *arguments, "-o", out)
    assert result.status == status, result.err + result.out
    return load_fits(out), result.out


def test_unsynchronised_videos_give_one_body_the_cameras_and_every_output(scene, tmp_path):
    given = record(tmp_path / "in", [scene.keypoints[0, 5:], scene.keypoints[1], scene.keypoints[2, 2:-3]])
    out = tmp_path / "out"
    fits, said = fitted(*given, "--max-pictures", 6, "--max-meshes", 1, out=out)
    assert fits.frame[[0, 10]].tolist() == [[-5, 0, -2], [5, 10, 8]]
    assert fits.image[0].tolist() == ["cam01.mp4", "cam02.mp4", "cam03.mp4"]
    np.testing.assert_allclose(fits.time_s, np.arange(FRAMES) / 30, atol=1e-3)
    assert limb_error_mm(fits.keypoints3d, scene.truth[0])[2:].mean() < 16
    assert pair_errors_deg(fits.R[0], scene.camera.R).max() < 2
    assert "Offsets in frames: 0, 5, 3" in said and "Bystanders left out: 1" in said
    files = json.loads((out / "run.json").read_text())["files"]
    assert {"report.html", "pictures/cameras.jpg", "pictures/cam02.mp4.000000.jpg"} < set(files)
    assert all((out / name).is_file() for name in files)
    assert run("export", out, "--format", "glb", "-o", tmp_path / "glb").status == 0

    again, _ = fitted(
        *given, "--calib", out / "rig.json", "--offsets", "0,5,3", *QUICK, out=tmp_path / "again"
    )
    assert np.linalg.norm(again.joints - fits.joints, axis=-1).mean() < 0.015
    assert refused(run("fit-views", *given, "-o", out), "--overwrite")


def test_a_calibration_with_z_up_in_millimetres_is_recognised(scene, videos, tmp_path):
    calib = write_toml(tmp_path / "Calib.toml", scene.camera)
    fits, said = fitted(*videos, "--calib", calib, *IN_STEP, out=tmp_path / "out")
    assert "taken to be mm" in said and "taken to be z" in said
    assert np.linalg.norm(fits.keypoints3d - scene.truth[0, :8], axis=-1).mean() < 0.015
    np.testing.assert_allclose(fits.T_world_calib[0, :3, :3], 0.001 * R_YUP_ZUP, atol=1e-9)
    told, said = fitted(
        *videos, "--calib", calib, "--up", "z", "--unit", "mm", *IN_STEP, out=tmp_path / "told"
    )
    assert "taken to be" not in said
    np.testing.assert_array_equal(told.joints, fits.joints)
    wrong = run("fit-views", *videos, "--calib", calib, "--unit", "m", "-o", tmp_path / "wrong")
    assert refused(wrong, "times life size")


def test_a_colmap_world_is_stood_up_and_scaled(scene, videos, tmp_path):
    turn, unit_m, camera = Rotation.from_rotvec([2, 0.5, -1]), 0.8, scene.camera
    (tmp_path / "cameras.txt").write_text(
        "".join(f"{n} SIMPLE_PINHOLE 1920 1080 {K[0, 0]} 960 540\n" for n, K in enumerate(camera.K))
    )
    poses = np.c_[(Rotation.from_matrix(camera.R) * turn).as_quat()[:, [3, 0, 1, 2]], camera.t / unit_m]
    (tmp_path / "images.txt").write_text(
        "".join(
            f"{n} {' '.join(map(str, pose))} {n} cam0{n + 1}/0001.jpg\n\n" for n, pose in enumerate(poses)
        )
    )
    fits, _ = fitted(*videos, "--calib", tmp_path, *IN_STEP, out=tmp_path / "out")
    T = fits.T_world_calib[0, :3, :3]
    assert np.linalg.norm(T[0]) == pytest.approx(unit_m, rel=0.04) and fits.scale_source[0] == "prior"
    np.testing.assert_allclose(fits.camera[0].pitch_deg, camera.pitch_deg, atol=6)
    in_theirs = fits.keypoints3d @ np.linalg.inv(T).T
    assert (
        np.linalg.norm(unit_m * in_theirs @ turn.as_matrix().T - scene.truth[0, :8], axis=-1).mean() < 0.015
    )


def test_a_calibration_of_lenses_alone_keeps_them(scene, videos, tmp_path):
    unplaced = replace(scene.camera, t=np.zeros((3, 3)))
    fits, said = fitted(
        *videos, "--calib", write_toml(tmp_path / "a.toml", unplaced), *IN_STEP, out=tmp_path / "out"
    )
    np.testing.assert_allclose(3 * fits.K[0, :, 1, 1], scene.camera.K[:, 1, 1], rtol=1e-5)
    assert "only lenses" in said and pair_errors_deg(fits.R[0], scene.camera.R).max() < 2


@pytest.mark.parametrize(
    ("cameras", "views"),
    [
        (("cam1", "cam10", "cam2"), ("Cam01.mp4", "CAM10.MOV", "cam02.mp4")),
        (
            ("A", "B", "C"),
            ("2019-08-02-vid01-camA.avi", "2019-08-02-vid01-camB.avi", "2019-08-02-vid01-camC.avi"),
        ),
        (("int_cam01_img", "int_cam02_img", "int_cam03_img"), ("cam01.mp4", "cam02.mp4", "cam03.mp4")),
        (("1", "2", "3"), ("take2_view1.mp4", "take2_view2.mp4", "take2_view3.mp4")),
        (("left", "right", "côté"), ("left/IMG_1.MOV", "right/IMG_1.MOV", "côté/IMG_1.MOV")),
    ],
)
def test_cameras_are_paired_with_views_by_name(scene, tmp_path, cameras, views):
    path = write_toml(tmp_path / "a.toml", scene.camera, names=cameras)
    assert tuple(own.name for own in calibrations_for(path, views)) == cameras
    with pytest.raises(InputError, match="--calib-name"):
        calibrations_for(path, ["x.mp4", "y.mp4"])
    assert [own.name for own in calibrations_for(path, ["x.mp4", "y.mp4"], cameras[:0:-1])] == [
        *cameras[:0:-1]
    ]


@pytest.mark.parametrize("turns", [1, 3])
def test_a_camera_calibrated_on_stored_pixels_turns_with_its_video(scene, turns):
    camera, points = scene.camera[0], scene.truth[0, 0]
    calibration = Calibration("a", camera.K, np.zeros(8), size=SIZE, R=camera.R, t=camera.t)
    lenses = Camera.stack([calibration.fitted_to(1080, 1920, turns)])
    x, y = camera.project(points).T
    expected = np.c_[1079 - y, x] if turns == 1 else np.c_[y, 1919 - x]
    np.testing.assert_allclose(placed_cameras([calibration], lenses, [turns])[0].project(points), expected)
    with pytest.raises(InputError, match="quarter turn"):
        placed_cameras([calibration], lenses, [0])


def test_other_frame_rates_and_an_empty_view(scene, tmp_path):
    keypoints = [scene.keypoints[0, :16], scene.keypoints[1, :16:2], np.zeros((16, 0, 17, 3))]
    fits, said = fitted(
        *record(tmp_path / "in", keypoints, (30, 15, 30)), *IN_STEP, out=tmp_path / "out", status=3
    )
    assert "cam03.mp4: Left out: it shows nobody" in said
    assert fits.frame[:8].tolist() == [[2 * n, n] for n in range(8)]
    assert limb_error_mm(fits.keypoints3d[:8], scene.truth[0, :16:2]).mean() < 25


def test_photos_of_an_instant_and_folders_of_frames(scene, tmp_path):
    for view, name in enumerate("abc"):
        write_keypoints(tmp_path / "pose" / name, scene.keypoints[view, :4], SIZE)
        for frame in {0, 1, 2, 3} - {view}:
            write_picture(tmp_path / "images" / name / f"{frame:06d}.png", SMALL)
    given = ("--keypoints", tmp_path / "pose", *IN_STEP)
    fits, _ = fitted(tmp_path / "images", *given, out=tmp_path / "frames")
    assert fits.image[1].tolist() == ["a/000001.png", "b", "c/000001.png"]
    assert limb_error_mm(fits.keypoints3d, scene.truth[0, :4]).mean() < 25
    fits, _ = fitted(
        *(tmp_path / "images" / name / "000003.png" for name in "abc"), *given, out=tmp_path / "one"
    )
    assert len(fits) == 1 and limb_error_mm(fits.keypoints3d, scene.truth[0, 3:4])[0] < 20


def test_an_npz_holds_every_view(scene, videos, tmp_path):
    np.savez(tmp_path / "all.npz", keypoints=scene.keypoints[:, :8] / (3, 3, 1))
    given = (videos[0], "--keypoints", tmp_path / "all.npz", "--layout", "coco17")
    fits, _ = fitted(*given, *IN_STEP, out=tmp_path / "out")
    assert limb_error_mm(fits.keypoints3d, scene.truth[0, :8]).mean() < 16
    np.savez(tmp_path / "all.npz", keypoints=scene.keypoints[:2])
    assert refused(run("fit-views", *given, "-o", tmp_path / "bad"), "3 views")


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (("--up", "z"), "--calib"),
        (("--calib", "a.toml", "--up", "north"), "--up must"),
        (("--calib", "a.toml", "--unit", "-1"), "--unit must"),
        (("--offsets", "0,1"), "each of the 3 views"),
        (("--offsets", "0,1,500"), "do not overlap"),
        (("--min-views", 4), "there are 3 views"),
        (("--height", 172), "metres"),
        (("--keypoints", "more"), "once for each"),
    ],
)
def test_mistakes_are_refused_in_a_line(videos, tmp_path, more, cause):
    assert refused(run("fit-views", *videos, *more, "-o", tmp_path), cause)
    assert not (tmp_path / "fits.npz").exists()


def test_wrong_inputs_and_a_file_in_the_way_are_refused(videos, tmp_path):
    folder, out = videos[0], ("-o", tmp_path / "out")
    assert refused(run("fit-views", folder / "cam01.mp4", folder / "cam01.mp4", *out), "as 2 views")
    assert refused(run("fit-views", folder / "cam09.mp4", *out), "does not exist")
    assert refused(run("fit-views", tmp_path, *out), "holds no video")
    assert refused(
        run("fit-views", folder, "--keypoints", folder / "pose/cam01_json", *out), "very same keypoints"
    )
    shutil.copy(folder / "cam01.mp4", tmp_path / "out/rig.json")
    assert refused(run("fit-views", *videos, *out), "rig.json")
