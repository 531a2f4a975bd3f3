import io
import json
import struct
import subprocess
import sys
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from PIL.ExifTags import IFD, Base
from typer.testing import CliRunner

from smplifyx_cam import Camera, GivenCamera, InputError, estimate_camera
from smplifyx_cam.cli.app import app
from smplifyx_cam.estimate import prior_estimate
from smplifyx_cam.estimate.files import read_cameras
from smplifyx_cam.io.calibration import Calibration
from smplifyx_cam.io.exif import apple_acceleration
from smplifyx_cam.io.images import write_picture
from tools.benchmark_camera import pose2sim, york

BLANK = np.full((300, 400, 3), 128, np.uint8)


@pytest.fixture(autouse=True)
def nothing_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))


def sticks(camera, count=150):
    """Sticks along the three axes of a room that is turned by 30 degrees."""
    rng = np.random.default_rng(0)
    width, height = camera.image_size
    picture = np.full((height, width, 3), 230, np.uint8)
    axes = cv2.Rodrigues(np.array([0, np.radians(30), 0]))[0].T
    middles = camera.rays(rng.uniform(0.05, 0.95, (count, 2)) * (width, height)) @ camera.R * 6
    paths = middles[:, None] + np.linspace(-0.4, 0.4, 6)[:, None] * axes[np.arange(count) % 3, None]
    lines = np.rint(camera.project(paths) * 16).astype(np.int32)
    return cv2.polylines(picture, list(lines), False, (40, 40, 40), max(2, width // 300), cv2.LINE_AA, 4)


def angles(camera):
    return np.array([camera.pitch_deg, camera.roll_deg, camera.vfov_deg])


def maker_note(acceleration):
    entries = struct.pack(">HHIIHHII", 1, 9, 1, 14, 8, 10, 3, 44)
    values = b"".join(struct.pack(">ii", round(value * 10000), 10000) for value in acceleration)
    return b"Apple iOS\0\0\1MM\0\2" + entries + bytes(4) + values


def tagged(path, rgb=BLANK, orientation=1, **tags):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    exif.get_ifd(IFD.Exif).update({Base[name]: value for name, value in tags.items()})
    Image.fromarray(rgb).save(path, exif=exif, quality=95)
    return path


@pytest.mark.parametrize(
    "truth",
    [(640, 480, 60, 12, -3), (480, 640, 85, -25, 6), (1080, 1920, 60, 22, -26), (3000, 2000, 40, 8, 2)],
)
def test_lines_give_the_camera_within_their_sigma(truth):
    camera = Camera.from_angles(*truth)
    estimate = estimate_camera(sticks(camera))
    assert (estimate.source, estimate.knows_gravity) == ("lines", True)
    assert (np.abs(angles(estimate.camera) - angles(camera)) < 2 * estimate.sigma_deg).all()
    assert_allclose(angles(estimate.camera), angles(camera), atol=1.5)
    assert estimate.sigma_deg.max() < 5


def test_a_calibrated_lens_s_distortion_and_centre_are_honoured():
    lens = Calibration(
        "a", np.array([[520.0, 0, 350], [0, 520, 205], [0, 0, 1]]), np.array([-0.25, 0.08, 0, 0])
    )
    truth = lens.fitted_to(640, 480).with_angles(18, 4)
    estimate = estimate_camera(sticks(truth), given=GivenCamera(lens))
    assert estimate.source == "calibration+lines"
    assert_allclose(angles(estimate.camera), angles(truth), atol=0.3)
    assert_allclose(estimate.camera.dist, truth.dist)


def test_lines_inside_people_are_left_out():
    picture = sticks(Camera.from_angles(640, 480, 60, 10, 0))
    picture[:, :420] = sticks(Camera.from_angles(640, 480, 60, -15, 12))[:, :420]
    assert estimate_camera(picture).camera.roll_deg > 8
    assert abs(estimate_camera(picture, boxes=[[-5, -5, 430, 490]]).camera.roll_deg) < 1


def test_given_values_are_fixed_and_the_rest_estimated():
    picture = sticks(Camera.from_angles(640, 480, 60, 12, -3))
    estimate = estimate_camera(picture, given=GivenCamera(vfov_deg=61, roll_deg=-2.5))
    assert_allclose(angles(estimate.camera)[1:], (-2.5, 61))
    assert estimate.camera.pitch_deg == pytest.approx(12, abs=1)
    assert np.count_nonzero(estimate.covariance) == 1
    assert prior_estimate(4032, 3024, GivenCamera(focal_35mm=26)).camera.K[0, 0] == pytest.approx(
        3029, abs=0.5
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"focal_px": 29}, "29 px"),
        ({"focal_px": 900, "vfov_deg": 50}, "only one"),
        ({"pitch_deg": float("nan")}, "--pitch-deg"),
    ],
)
def test_impossible_givens_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        estimate_camera(BLANK, given=GivenCamera(**given))


def test_blank_tiny_noisy_and_letterboxed_pictures_give_the_prior():
    noise = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    letterboxed = np.pad(noise[:360] // 4 + 150, ((60, 60), (30, 30), (0, 0)))
    for picture in (BLANK, noise, noise[:1, :1], noise[:5, :7], noise[:1].repeat(9, 1), letterboxed):
        estimate = estimate_camera(picture)
        assert (estimate.source, estimate.knows_gravity) == ("prior", False)
        assert_allclose(estimate.covariance, prior_estimate(*picture.shape[1::-1]).covariance)
        assert estimate.sigma_deg[0] > 10


def test_exif_focal_length_survives_resizing_and_widens_on_a_crop(tmp_path):
    shot = {"FocalLengthIn35mmFilm": 26, "ExifImageWidth": 4032, "ExifImageHeight": 3024}
    whole = estimate_camera(tagged(tmp_path / "a.jpg", orientation=6, **shot))
    assert whole.source == "exif+prior"
    assert whole.camera.K[0, 0] == pytest.approx(3029 * 400 / 4032, rel=1e-3)
    cropped = estimate_camera(tagged(tmp_path / "b.jpg", BLANK[:, :300], **shot))
    assert cropped.camera.K[0, 0] > whole.camera.K[0, 0]
    assert cropped.sigma_deg[2] > 4 * whole.sigma_deg[2]


def test_exif_focal_length_from_the_sensor_s_pitch(tmp_path):
    tags = {"FocalLength": 50.0, "FocalPlaneXResolution": 400 / 3.6, "FocalPlaneResolutionUnit": 3}
    assert estimate_camera(tagged(tmp_path / "a.jpg", **tags)).camera.K[0, 0] == pytest.approx(400 * 50 / 36)


def test_clear_lines_overrule_a_focal_tag_that_a_crop_made_wrong(tmp_path):
    picture = sticks(Camera.from_angles(640, 480, 45, 20, 0))
    estimate = estimate_camera(tagged(tmp_path / "a.jpg", picture, FocalLengthIn35mmFilm=26))
    assert estimate.camera.vfov_deg == pytest.approx(45, abs=2)


@pytest.mark.parametrize(
    ("orientation", "rgb", "acceleration", "pitch_and_roll"),
    [
        (6, BLANK, (0.0049, -0.9915, -0.1529), (8.8, -0.3)),  # an iPhone 13 Pro Max's
        (1, BLANK, (-0.7891, -0.0539, 0.6028), (-37.4, -3.1)),  # an iPhone 6's
        (1, BLANK[:, :200], (0.0049, -0.9915, -0.1529), (8.8, -0.3)),  # turned upright by an editor
    ],
)
def test_an_iphone_s_gravity_tag(tmp_path, orientation, rgb, acceleration, pitch_and_roll):
    estimate = estimate_camera(
        tagged(tmp_path / "a.jpg", rgb, orientation, MakerNote=maker_note(acceleration))
    )
    assert (estimate.source, estimate.knows_gravity) == ("gravity+prior", True)
    assert_allclose(angles(estimate.camera)[:2], pitch_and_roll, atol=0.06)


def test_a_damaged_maker_note_says_nothing_or_three_numbers():
    note, rng = maker_note((0, -1, 0)), np.random.default_rng(0)
    assert all(apple_acceleration(note[:length]) is None for length in range(len(note)))
    for _ in range(500):
        damaged = bytearray(note)
        damaged[rng.integers(14, len(note))] = rng.integers(256)
        found = apple_acceleration(bytes(damaged))
        assert found is None or np.isfinite(found).sum() == 3


def test_the_command_keeps_going_past_a_bad_photo_and_its_result_reads_back(tmp_path):
    truth, out = Camera.from_angles(640, 480, 60, 12, -3), tmp_path / "in/out"
    write_picture(tmp_path / "in/sub/[b]é.png", sticks(truth))
    (tmp_path / "in/broken.jpg").write_bytes(b"not a photo")
    command = ["camera", str(tmp_path / "in"), "-o", str(out)]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 3
    assert "[b]é.png" in result.stdout
    assert list(json.loads((out / "cameras.json").read_bytes())["failed"]) == ["broken.jpg"]
    assert Image.open(io.BytesIO((out / "horizons/sub/[b]é.png.jpg").read_bytes())).size == (640, 480)
    assert "--overwrite" in str(CliRunner().invoke(app, command).exception)
    CliRunner().invoke(app, [*command, "--overwrite"])

    cameras, direct = read_cameras(out), estimate_camera(sticks(truth))
    assert len(cameras) == 1
    assert cameras.get("other.png", 640, 480) is None
    halved = cameras.get("[b]é.png", 320, 240)
    assert_allclose(angles(halved.camera), angles(direct.camera), atol=1e-3)
    assert_allclose(halved.covariance, direct.covariance)
    with pytest.raises(InputError, match="640x480"):
        cameras.get("[b]é.png", 480, 640)


def test_camcalib_s_per_image_files():
    """The file was written by joblib 1.6."""
    camera = read_cameras(Path(__file__).parent / "data/camcalib").get("example.jpg", 1080, 1920).camera
    assert_allclose([*angles(camera), camera.K[0, 0]], (-20, 15, 70, 1371.0221), atol=1e-3)


def test_the_default_path_does_not_import_torch(tmp_path):
    write_picture(tmp_path / "a.png", sticks(Camera.from_angles(320, 240, 60, 10)))
    code = (
        "import sys, smplifyx_cam as s; print(s.estimate_camera(sys.argv[1]).source, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.png"], text=True)
    assert printed.split() == ["lines", "False"]


def test_real_photos(real_data):
    found = [angles(estimate_camera(case.rgb).camera) - angles(case.truth) for case in york(real_data)]
    assert (np.abs(found).mean(0) < (1.0, 0.3, 1.6)).all()


def test_real_frames_with_a_person_and_a_strong_roll(real_data):
    for case in islice(pose2sim(real_data), 0, None, 5):
        up = estimate_camera(case.rgb, boxes=case.boxes).camera.R[:, 1]
        assert up @ case.truth.R[:, 1] > np.cos(np.radians(3))
