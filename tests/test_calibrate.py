import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from typer.testing import CliRunner

from smplifyx_cam import Camera, InputError
from smplifyx_cam.calibrate.boards import Corners, describe_board
from smplifyx_cam.calibrate.solve import fit_lens
from smplifyx_cam.cli.app import app
from smplifyx_cam.io.calibration import read_lens
from tests.test_video import write_video

SIZE, K = (640, 480), np.array([[600.0, 0, 330], [0, 600, 232], [0, 0, 1]])
DIST = np.array([-0.15, 0.05, 0, 0, 0])
CHESS, CHARUCO = ["--board", "7x5"], ["--board", "7x6", "--charuco", "4x4_50"]


def calibrate(*arguments):
    return CliRunner().invoke(app, ["calibrate", *map(str, arguments)])


def poses(count, tilt=0.5):
    rng = np.random.default_rng(0)
    for angle in np.linspace(0, 2 * np.pi, count, endpoint=False):
        turn = np.array([tilt * np.cos(angle), tilt * np.sin(angle), rng.uniform(-0.3, 0.3)])
        yield turn, np.array([0.04 * np.sin(angle), 0.025 * np.cos(angle), rng.uniform(0.36, 0.42)])


def photos_of_printed_board(folder, options):
    assert calibrate("--print-board", folder / "board.png", *options).exit_code == 0
    with Image.open(folder / "board.png") as image:
        squares = int(options[1].partition("x")[0]) + (1 if "--charuco" in options else 2)  # with the margin
        assert image.width / image.info["dpi"][0] * 25.4 == pytest.approx(25 * squares, 1e-3)
        page = np.array(image.convert("L").reduce(5))
    pixels = np.stack(np.meshgrid(*map(np.arange, SIZE)), -1).reshape(-1, 1, 2).astype(float)
    rays = np.insert(cv2.undistortPoints(pixels, K, DIST).reshape(-1, 2), 2, 1, axis=1)
    for turn, t in poses(8):
        on_plane = rays @ np.linalg.inv(np.column_stack([cv2.Rodrigues(turn)[0][:, :2], t])).T
        where = on_plane[:, :2] / on_plane[:, 2:] * 60 / 0.025 + np.divide(page.shape[::-1], 2)
        where = where.astype(np.float32).reshape(*SIZE[::-1], 2)
        grey = cv2.remap(cv2.GaussianBlur(page, (0, 0), 1), where, None, cv2.INTER_LINEAR, borderValue=200)
        yield np.dstack([grey] * 3)


@pytest.mark.parametrize("options", [CHESS, CHARUCO])
def test_photos_of_our_printed_board_give_the_true_lens(tmp_path, options):
    (tmp_path / "in").mkdir()
    for index, rgb in enumerate(photos_of_printed_board(tmp_path, options)):
        exif = Image.Exif()
        exif[0x0112] = (1, 6, 1, 3)[index % 4]  # as a phone tags photos of a board on a table
        Image.fromarray(rgb).save(tmp_path / f"in/{index}.jpg", quality=95, exif=exif)
    (tmp_path / "in/broken.jpg").write_bytes(b"no")
    command = [tmp_path / "in", "-o", tmp_path / "grid.npz", *options]
    assert calibrate(*command).exit_code == 3
    with np.load(tmp_path / "grid.npz") as saved:
        assert (saved["width"], saved["height"], len(saved["views"])) == (*SIZE, 8)
        assert saved["rms"] < 0.2
        assert_allclose(saved["K"], K, atol=3)
        assert saved["dist"][0] == pytest.approx(DIST[0], abs=0.02)
    assert Image.open(tmp_path / "grid_coverage.png").size == (960, 720)
    assert "--overwrite" in str(calibrate(*command).exception)


def test_a_portrait_video_calibrates_landscape_clips_too(tmp_path):
    sharp = photos_of_printed_board(tmp_path, CHESS)
    frames = [frame for rgb in sharp for frame in (cv2.blur(rgb, (15, 1)), rgb)]
    video = write_video(tmp_path / "a.mp4", frames, [50 * n for n in range(16)], rotation=-90)
    assert calibrate(video, "-o", tmp_path / "grid.npz", *CHESS).exit_code == 0
    lens = read_lens(tmp_path / "grid.npz")
    assert lens.size == SIZE[::-1]
    assert_allclose(lens.fitted_to(*SIZE).K, K, atol=3)


def exact_views(count, tilt):
    on_board = np.insert(np.indices((7, 5)).reshape(2, -1).T - (3, 2), 2, 0, axis=1) * 0.025
    rng, views = np.random.default_rng(1), {}
    for index, (turn, t) in enumerate(poses(count, tilt)):
        pixels = Camera.from_opencv(*SIZE, K, cv2.Rodrigues(turn)[0], t, DIST).project(on_board)
        views[str(index)] = Corners(np.float32(on_board), np.float32(rng.normal(pixels, 0.2)))
    return views


def test_an_outlier_is_dropped_and_the_sigma_covers_the_error():
    views = exact_views(10, 0.5)
    views["4"].pixels[:7] += 6
    lens = fit_lens(views, SIZE)
    assert lens.outliers == ["4"]
    assert (np.abs(lens.K - K)[[0, 1, 0, 1], [0, 1, 2, 2]] < 3 * lens.sigma_px).all()
    assert lens.sigma_px[0] < 6


@pytest.mark.parametrize(("count", "tilt", "cause"), [(10, 0, "cannot fix the focal"), (2, 0.5, "Only 2")])
def test_views_that_leave_the_focal_length_open_are_refused(count, tilt, cause):
    with pytest.raises(InputError, match=cause):
        fit_lens(exact_views(count, tilt), SIZE)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("9", 25), "9x6"),
        (("9x6", 0.025), "millimetres"),
        (("9x6", 25, "3x3"), "3x3"),
        (("9x6", 25, "4x4_50", 30), "30"),
    ],
)
def test_a_board_that_cannot_be_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        describe_board(*arguments)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("opencv_left", "--board 9x6"),
        ("pose2sim_cam01", "--board 4x7 --square-mm 60"),
        ("charuco_cam0", "--board 4x5 --square-mm 54 --charuco DICT_4X4_1000"),
    ],
)
def test_real_boards_give_opencv_s_focal_length(real_data, tmp_path, name, options):
    folder = real_data / "calibration" / name
    assert calibrate(folder, "-o", tmp_path / "grid.npz", *options.split()).exit_code == 0
    reference = json.loads((folder / "reference.json").read_text())["recomputed"]["K"]
    assert_allclose(np.diag(read_lens(tmp_path / "grid.npz").K), np.diag(reference), rtol=0.01)
