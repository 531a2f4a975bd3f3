import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smplifyx_cam import Camera
from smplifyx_cam.body.files import open_body
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.render.framing import looking_at
from smplifyx_cam.render.pictures import overlay
from smplifyx_cam.synthetic.scenes import Scene, draw_camera, draw_scene
from tests.drawn import BARREL, LANDSCAPE, scene
from tests.people import everyday_poses


def test_the_truth_is_what_the_picture_shows(any_body):
    world = scene(any_body, BARREL, count=3)
    rgb, truth = world.photograph(BARREL)
    assert_allclose(truth.vertices()[..., 1].min(1), truth.floor_y, atol=1e-4)
    seen = truth.keypoints2d[..., 2] > 0
    assert seen.mean() > 0.9
    assert_allclose(truth.keypoints2d[seen][:, :2], BARREL.project(truth.keypoints3d)[seen], atol=0.01)

    behind = world.backdrop(BARREL).transpose(1, 2, 0)
    tint = rgb / behind  # a shadow darkens the three channels alike
    painted, bodies = np.ptp(tint, axis=-1) > 0.04, overlay(truth, 0 * rgb).any(-1)
    assert (painted & bodies).sum() > 0.99 * painted.sum() > 0.6 * bodies.sum()


def test_people_stand_apart_and_in_view_of_the_papers_cameras():
    panorama = np.random.default_rng(0).integers(0, 255, (32, 64, 3), np.uint8)
    for seed, backdrop in enumerate(["room", "street", "plain", panorama] * 2):
        random = np.random.default_rng(seed)
        camera = draw_camera(random, (160, 90))
        _, truth = draw_scene(open_body(), everyday_poses(), camera, random, 3, backdrop).photograph(camera)
        assert 70 <= camera.vfov_deg <= 130 and -30 <= camera.pitch_deg <= 15
        assert (truth.keypoints2d[..., 2].mean(1) > 0.7).all() and (truth.floor_y < -0.5).all()
        places = truth.joints[:, 0, ::2]
        assert np.linalg.norm(places - np.roll(places, 1, 0), axis=1).min() > 0.8


def test_a_seed_gives_the_same_picture_again():
    first, again, other = (scene(seed=seed).photograph(LANDSCAPE)[0] for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).mean() > 0.5


@pytest.fixture(scope="module")
def facing():
    """One person, and the heading of a camera that they face."""
    world = scene(count=1)
    left, right = world.people["joints"][0, [1, 2]]
    return world, np.arctan2(right[2] - left[2], left[0] - right[0])


def test_the_face_is_occluded_from_behind_and_the_knees_are_not(facing):
    world, heading = facing
    for turn, hidden in ((0, False), (np.pi, True)):
        _, truth = world.photograph(looking_at(world.vertices[0], heading + turn, 0, (200, 300)))
        occluded = dict(zip(COCO17, truth.occluded[0], strict=True))
        assert occluded["nose"] == occluded["left_eye"] == hidden
        assert not (occluded["left_knee"] or occluded["right_shoulder"])


def test_a_person_behind_another_is_occluded(facing):
    world, heading = facing
    camera = looking_at(world.vertices[0], heading, 0, (200, 300))
    people = {key: np.concatenate([value, value]) for key, value in world.people.items()}
    for key in ("transl", "joints", "keypoints3d"):
        people[key][1] += 0.6 * camera.R[2]
    _, truth = Scene.around(open_body(), people, camera, np.random.default_rng(0)).photograph(camera)
    hips = [COCO17.index("left_hip"), COCO17.index("right_hip")]
    assert truth.occluded[1, hips].all() and not truth.occluded[0, hips].any()


def test_a_camera_that_looks_away_sees_nobody():
    _, truth = scene().photograph(Camera.from_angles(64, 48, 30, -80))
    assert not truth.keypoints2d.any() and not truth.occluded.any()
