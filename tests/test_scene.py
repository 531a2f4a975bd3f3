import numpy as np
import pytest
import torch

from smplifyx_cam import Camera
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.measures import height_basis, height_m
from smplifyx_cam.estimate import CameraEstimate
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.fitting.single_view import Fitter
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.scene.pictures import Cameras, Crowd, fit_pictures
from smplifyx_cam.synthetic.poses import about
from smplifyx_cam.synthetic.protocol import draw_bodies, without
from tests.people import everyday_poses

CAMERA, FLOOR_Y = Camera.from_angles(1920, 1080, 55, 12, 7), -1.6
PLACES = [(-1.2, -4.0), (0.3, -6.5), (1.3, -5.0)]


def people(heights, lifts=(0, 0, 0), tilts=(0, 0, 0)):
    """Keypoints, and the pelvises, of three people whose lowest points are `lifts` above the floor."""
    torch.manual_seed(0)
    bodies, basis = draw_bodies(everyday_poses(liveliness=0.4), 3), height_basis(open_body())
    bodies.shape[:10] = torch.tensor(
        np.outer(basis[1:] / (basis[1:] @ basis[1:]), np.subtract(heights, basis[0]))
    )
    bodies.rotations[0] = bl.compose(about(2, torch.tensor(tilts).float()), bodies.rotations[0])
    rows = body_rows(open_body(), "coco17", bodies)
    shifts = np.insert(
        PLACES, 1, FLOOR_Y + np.array(lifts) - open_body().vertices(rows)[..., 1].min(1), axis=1
    )
    pixels = CAMERA.project(rows["keypoints3d"] + shifts[:, None])
    return np.dstack([pixels, np.ones((3, 17))]).astype("f"), rows["joints"][:, 0] + shifts


def fitted(keypoints, camera=CAMERA, sigma_deg=(0, 0)):
    estimate = CameraEstimate(camera, np.diag(np.radians([*sigma_deg, 0]) ** 2), "lines", True)
    return fit_pictures(Fitter.load(), Crowd(keypoints, "coco17", np.zeros(3, int)), Cameras.of([estimate]))


def test_a_child_is_not_a_distant_adult():
    keypoints, pelvises = people([1.78, 1.62, 1.2])
    fits = fitted(keypoints)
    np.testing.assert_allclose(height_m(open_body(), fits.betas), [1.78, 1.62, 1.2], atol=0.08)
    np.testing.assert_allclose(fits.vertices()[..., 1].min(1), fits.floor_y, atol=0.03)
    ratio = fits.joints[:, 0, 2] / pelvises[:, 2]
    assert np.ptp(ratio) < 0.04
    assert fits.scale_source[2] == "floor"


def test_somebody_in_mid_air_keeps_their_size_and_leaves_the_floor_alone():
    fits = fitted(people([1.7] * 3, lifts=(0, 0.7, 0))[0])
    assert fits.floor_y[0] == pytest.approx(FLOOR_Y, abs=0.08)
    assert height_m(open_body(), fits.betas[1]) == pytest.approx(1.7, abs=0.1)


def test_there_is_no_floor_without_feet():
    assert np.isnan(fitted(without(people([1.7] * 3)[0], "coco17", "ankle")).floor_y).all()


def test_people_right_a_camera_that_is_unsure():
    fits = fitted(people([1.8, 1.7, 1.6])[0], CAMERA.with_angles(0, 0), (15, 8))
    assert (fits.camera.pitch_deg[0], fits.camera.roll_deg[0]) == pytest.approx((12, 7), abs=3)
    assert (fits.camera_sigma_deg[0, :2] < 4).all()
    assert fits.camera_source[0] == "lines+people"


def test_people_who_lie_or_lean_do_not_tilt_a_camera_that_is_sure():
    fits = fitted(people([1.7] * 3, lifts=(0, 0, 0.5), tilts=(np.pi / 2, 0.5, 0.3))[0], sigma_deg=(1.2, 0.5))
    assert (fits.camera.pitch_deg[0], fits.camera.roll_deg[0]) == pytest.approx((12, 7), abs=0.5)


def test_an_angle_that_the_user_gave_stays():
    fits = fitted(people([1.7] * 3)[0], CAMERA.with_angles(5, 0), (0, 8))
    assert fits.camera.pitch_deg[0] == pytest.approx(5)
    assert fits.camera.roll_deg[0] > 4
