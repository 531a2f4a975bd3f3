import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from smplifyx_cam import Camera, InputError
from smplifyx_cam.geometry.camera import angles_from_up, rotation_from_angles
from smplifyx_cam.geometry.pitch_then_roll import from_pitch_then_roll
from smplifyx_cam.geometry.rays import pixel_rays
from smplifyx_cam.render.horizon import draw_horizon, horizon_points

K = np.array([[900.0, 0, 650], [0, 910, 350], [0, 0, 1]])
LENSES = {
    "pinhole": ("opencv", [0, 0, 0, 0]),
    "barrel": ("opencv", [-0.3, 0.09, 0.002, -0.003, 0.001]),
    "rational": ("opencv", [0.4, -0.1, 0.001, 0.002, 0.01, 0.6, -0.05, 0.02]),
    "fisheye": ("fisheye", [0.05, -0.02, 0.01, -0.003]),
}
# Computed with SPEC's own code, whose world has y down and whose principal point is (w / 2, h / 2).
SPEC_POINTS = np.array([[0, -0.7, 0], [0, 0.9, 0], [0.5, 0, 0.5]])
SPEC_EXAMPLES = [
    {
        "camera": (1920, 1080, 60, 10, 0),
        "focal": 935.3074,
        "R": [[1, 0, 0], [0, 0.984808, -0.173648], [0, 0.173648, 0.984808]],
        "horizon": [375.08, 375.08, 375.08],
        "t": [0, 0, 4],
        "pixels": [[960.00, 373.76], [960.00, 739.45], [1064.10, 521.92]],
    },
    {
        "camera": (1080, 1920, 70, -20, 15),
        "focal": 1371.0221,
        "R": [[0.965926, -0.258819, 0], [0.243210, 0.907673, 0.342020], [-0.088521, -0.330366, 0.939693]],
        "horizon": [1305.03, 1459.01, 1612.99],
        "t": [0.3, 0.2, 3],
        "pixels": [[744.16, 775.27], [574.02, 1475.86], [853.37, 1157.16]],
    },
]


@pytest.mark.parametrize("example", SPEC_EXAMPLES)
def test_projection_and_horizon_agree_with_spec(example):
    camera, to_y_up = Camera.from_angles(*example["camera"]), np.diag([1, -1, -1])
    assert_allclose(camera.K[1, 1], example["focal"], atol=1e-4)
    assert_allclose(camera.R @ to_y_up, example["R"], atol=1e-6)
    moved = Camera.from_opencv(*camera.image_size, camera.K, camera.R, example["t"])
    assert_allclose(moved.project(SPEC_POINTS @ to_y_up) + 0.5, example["pixels"], atol=0.006)
    columns = np.array([0, 0.5, 1]) * camera.image_size[0]
    assert_allclose(np.interp(columns, *(horizon_points(camera) + 0.5).T), example["horizon"], atol=0.006)


@pytest.mark.parametrize("lens", LENSES)
def test_projection_matches_opencv_and_rays_undo_it(lens):
    model, dist = LENSES[lens]
    turn, t = np.array([0.2, -0.1, 0.3]), np.array([0.1, -0.2, 4])
    camera = Camera.from_opencv(1280, 720, K, cv2.Rodrigues(turn)[0], t, dist, model)
    points = np.random.default_rng(0).uniform(-1.2, 1.2, (200, 3))
    project = cv2.fisheye.projectPoints if model == "fisheye" else cv2.projectPoints
    pixels = project(points[None], turn, t, K, np.array(dist, float))[0].reshape(-1, 2)
    assert_allclose(camera.project(points), pixels, atol=1e-6)
    in_camera = camera.to_camera_frame(points)
    assert_allclose(camera.rays(pixels), in_camera / in_camera[:, 2:], atol=1e-7)
    assert_allclose(pixel_rays(camera, pixels), camera.rays(pixels), atol=1e-9)


def test_a_batch_may_mix_lens_models():
    cameras = [
        Camera.from_opencv(1280, 720, K, dist=dist, dist_model=model) for model, dist in LENSES.values()
    ]
    points = np.random.default_rng(1).uniform(-1, 1, (len(cameras), 5, 3)) - (0, 0, 4)
    each = [camera.project(own) for camera, own in zip(cameras, points, strict=True)]
    assert_allclose(Camera.stack(cameras).project(points), each)


def test_what_no_ray_reaches_is_nan():
    camera = Camera.from_opencv(1280, 720, K, dist=[-0.5, 0, 0, 0])
    assert np.isnan(camera.rays([[1279, 719]])[0, :2]).all()
    assert np.isnan(camera.project([[0, 0, 1]])).all()


def test_angles_survive_a_round_trip_and_a_yaw():
    pitch, roll = np.random.default_rng(2).uniform(-1.5, 1.5, (2, 100))
    R = rotation_from_angles(pitch, roll) @ cv2.Rodrigues(np.array([0, 1.0, 0]))[0]
    assert_allclose(angles_from_up(3 * R[..., 1]), (pitch, roll), atol=1e-12)


def test_the_other_angle_order_keeps_gravity():
    pitch, roll = -0.35, 0.26
    R = cv2.Rodrigues(np.array([0, 0, roll]))[0] @ cv2.Rodrigues(np.array([pitch, 0, 0]))[0]
    assert_allclose(rotation_from_angles(*from_pitch_then_roll(pitch, roll))[:, 1], -R[:, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"K": K.T}, "transposed"),
        ({"K": [[29, 0, 640], [0, 29, 360], [0, 0, 1]]}, "29 px"),
        ({"R": np.diag([1, 1, -1])}, "not a rotation"),
        ({"dist": np.ones(12)}, "thin-prism"),
        ({"dist_model": "omni"}, "omni"),
        ({"t": [0, np.nan, 0]}, "NaN"),
    ],
)
def test_an_impossible_camera_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        Camera.from_opencv(1280, 720, **{"K": K} | change)


def test_the_drawn_horizon_bends_with_the_lens_at_any_scale():
    camera = Camera.from_opencv(1280, 720, K, dist=LENSES["barrel"][1]).with_angles(15, 5)
    yaws = np.radians([-33, 0, 30])
    expected = camera.project(np.stack([np.sin(yaws), 0 * yaws, -np.cos(yaws)], 1))
    drawn = draw_horizon(np.zeros((360, 640, 3), np.uint8), camera)[..., 0]
    for x, y in (expected + 0.5) / 2 - 0.5:
        assert np.average(np.arange(360), weights=drawn[:, round(x)]) == pytest.approx(y, abs=1)
