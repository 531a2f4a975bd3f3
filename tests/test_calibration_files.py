import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from smplifyx_cam import InputError
from smplifyx_cam.io.calibration import Calibration, read_calibrations, read_lens

K = np.array([[900.0, 0, 650], [0, 910, 350], [0, 0, 1]])
DIST = np.array([-0.2, 0.05, 0.002, -0.003, 0, 0, 0, 0])
LENS = Calibration("lens", K, DIST, size=(1280, 720))
POINTS = np.array([[0.5, 0.2, -2], [-1, 0.4, -2.5], [0.3, -0.6, -2]])
TURN, SHIFT = np.array([0.1, -0.4, 0.2]), [0.5, 1, 3]
TEXTS = {
    "ros.yaml": """image_width: 1280
image_height: 720
camera_name: narrow
camera_matrix: {rows: 3, cols: 3, data: [900, 0, 650, 0, 910, 350, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.2, 0.05, 2e-3, -0.003, 0]}
projection_matrix: {rows: 3, cols: 4, data: [800, 0, 650, 0, 0, 810, 350, 0, 0, 0, 1, 0]}
""",
    "old_opencv.YML": """%YAML:1.0
---
Image_Width: 1280
Image_Height: 720
Camera_Matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 900., 0., 650., 0.,
       910., 350., 0., 0., 1. ]
Distortion_Coefficients: !!opencv-matrix
   data: [ -0.2, 0.05, 0.002, -0.003 ]
""",
    "kalibr.yaml": """cam0:
  camera_model: pinhole
  intrinsics: [900, 910, 650, 350]
  distortion_model: radtan
  distortion_coeffs: [-0.2, 0.05, 0.002, -0.003]
  resolution: [1280, 720]
""",
    "cameras.txt": "# Camera list\n1 OPENCV 1280 720 900 910 650.5 350.5 -0.2 0.05 0.002 -0.003\n",
    "rig.toml": f"""[cam_0]
name = "left"
size = [1280.0, 720.0]
matrix = {K.tolist()}
distortions = {DIST[:4].tolist()}
rotation = {TURN.tolist()}
translation = {SHIFT}
fisheye = false

[metadata]
error = 0.1
""",
    "rig.json": json.dumps(
        {"cameras": [{"width": 1280, "height": 720, "K": K.tolist(), "dist": list(DIST[:5])}]}
    ),
}


def assert_is_the_lens(path):
    (found,) = read_calibrations(path)
    assert_allclose(found.K, K)
    assert_allclose(found.dist, DIST)
    assert (found.size, found.dist_model) == ((1280, 720), "opencv")


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_text_formats(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(TEXTS[name], encoding, newline=newline)
    assert_is_the_lens(tmp_path / name)


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_files_that_opencv_writes(tmp_path, suffix):
    file = cv2.FileStorage(str(tmp_path / f"a.{suffix}"), cv2.FILE_STORAGE_WRITE)
    fields = {
        "image_width": 1280,
        "image_height": 720,
        "camera_matrix": K,
        "distortion_coefficients": DIST[None],
    }
    for name, value in fields.items():
        file.write(name, value)
    file.release()
    assert_is_the_lens(tmp_path / f"a.{suffix}")


def test_npz_with_numpy_s_shape_and_pickled_extras(tmp_path):
    ragged = np.array([[1], [1, 2]], object)
    np.savez(tmp_path / "a.npz", mtx=K, dist=DIST[None, :5], img_size=(720, 1280), rvecs=ragged)
    assert_is_the_lens(tmp_path / "a.npz")


def test_poses_from_toml_and_colmap(tmp_path):
    angle = np.linalg.norm(TURN)
    pose = " ".join(map(str, [np.cos(angle / 2), *(np.sin(angle / 2) * TURN / angle), *SHIFT]))
    (tmp_path / "images.txt").write_text(f"# Images\n1 {pose} 1 my a.jpg\n\n2 {pose} 1 b.jpg\n1.5 2.5 -1\n")
    for name in ("cameras.txt", "rig.toml"):
        (tmp_path / name).write_text(TEXTS[name])
    found = read_calibrations(tmp_path) + read_calibrations(tmp_path / "rig.toml")
    assert [camera.name for camera in found] == ["my a.jpg", "b.jpg", "left"]
    for camera in found:
        assert_allclose(camera.R, cv2.Rodrigues(TURN)[0])
        assert_allclose(camera.t, SHIFT)


def test_one_of_several_lenses_must_be_named(tmp_path):
    other = TEXTS["rig.toml"].replace("cam_0", "cam_1").replace("left", "right").replace("false", "true")
    (tmp_path / "a.toml").write_text(TEXTS["rig.toml"].replace("[metadata]", "[more]") + other)
    assert read_lens(tmp_path / "a.toml", "right").dist_model == "fisheye"
    with pytest.raises(InputError, match="left, right"):
        read_lens(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("cameras.txt", "OPENCV", "THIN_PRISM_FISHEYE", "THIN_PRISM_FISHEYE"),
        ("cameras.txt", " -0.003", "", "8 parameters"),
        ("kalibr.yaml", "pinhole", "omni", "omni"),
        ("ros.yaml", "plumb_bob", "double_sphere", "double_sphere"),
        ("ros.yaml", "camera_matrix", "other", "no camera matrix"),
        ("rig.json", '"dist"', '"radial"', "'radial' is not read"),
        ("rig.json", "900.0", "null", "missing"),
        ("rig.json", "900.0", "29", "29 px"),
        ("rig.toml", "[cam_0]", "[cam_0", "line 1"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, name, old, new, cause):
    (tmp_path / name).write_text(TEXTS[name].replace(old, new))
    with pytest.raises(InputError, match=cause) as error:
        read_calibrations(tmp_path / name)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", TEXTS)
def test_a_damaged_file_never_crashes(tmp_path, name):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(60):
        damaged = bytearray(TEXTS[name].encode())
        damaged[rng.integers(len(damaged))] = rng.choice(list(b'[]{}:,"-0x \n\xff'))
        (tmp_path / name).write_bytes(damaged)
        try:
            read_calibrations(tmp_path / name)
        except InputError:
            refused += 1
    assert refused


def test_a_resized_image_sees_points_where_resizing_puts_them():
    original = LENS.fitted_to(1280, 720).project(POINTS)
    assert_allclose(LENS.fitted_to(1920, 1080).project(POINTS), (original + 0.5) * 1.5 - 0.5)
    assert_allclose(LENS.fitted_to(854, 480).K[0, 0], 900 * 854 / 1280)


@pytest.mark.parametrize("turns", [1, 3])
def test_a_turned_image_sees_points_where_turning_puts_them(turns):
    (u, v), (x, y, z) = LENS.fitted_to(1280, 720).project(POINTS).T, POINTS.T
    points, pixels = ([y, -x, z], [719 - v, u]) if turns == 1 else ([-y, x, z], [v, 1279 - u])
    assert_allclose(LENS.fitted_to(720, 1280, turns).project(np.transpose(points)), np.transpose(pixels))


def test_a_turn_of_unknown_direction_centres_a_near_centre_or_is_refused():
    assert_allclose(LENS.fitted_to(720, 1280).K, [[910, 0, 359.5], [0, 900, 639.5], [0, 0, 1]])
    with pytest.raises(InputError, match="which way"):
        Calibration("a", K + np.eye(3, k=2) * 60, DIST, size=(1280, 720)).fitted_to(720, 1280)


def test_codec_padding_moves_nothing():
    assert_allclose(Calibration("a", K, DIST, size=(1920, 1088)).fitted_to(1920, 1080).K, K)


def test_shapes_that_cannot_match_are_refused():
    with pytest.raises(InputError, match="1280x720"):
        LENS.fitted_to(1280, 960)
    sizeless = Calibration("a", K, DIST)
    assert_allclose(sizeless.fitted_to(1280, 720).K, K)
    with pytest.raises(InputError, match="no image size"):
        sizeless.fitted_to(1920, 1080)
