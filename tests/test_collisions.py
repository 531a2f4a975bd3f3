import numpy as np
import pytest
import torch

from smplifyx_cam import fit_keypoints
from smplifyx_cam.body.files import open_body
from smplifyx_cam.contact import meshes_of, penetration_m
from smplifyx_cam.contact.spheres import Spheres, spheres_of
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.fitting.single_view import Fitter, Subjects
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.start.given import GivenStarts
from tests.contact_cases import posed
from tools.real_sets import box_share, fit_coco

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path))
    return tmp_path


def test_the_spheres_overlap_where_the_mesh_does_whatever_the_shape(any_body):
    torch.manual_seed(0)
    poses = [
        posed("in_belly"),
        posed(left_shoulder=(0, 0, -0.7), right_shoulder=(0, 0, 0.7)),
        posed(left_hip=(0, 0, -0.25)),
    ]
    bodies = Bodies(torch.cat([pose.rotations for pose in poses], -1), torch.randn(19, 3), torch.zeros(3, 3))
    depth_m = spheres_of(any_body, CPU).overlaps(bodies, 4).depth_m[0].clamp_min(0)
    true_m = penetration_m(any_body, meshes_of(any_body, bodies))
    assert true_m[0] > 0.04
    np.testing.assert_allclose(depth_m, true_m, rtol=0.4, atol=0.012)


def test_an_arm_comes_out_of_the_belly_and_nobody_else_moves(any_body):
    poses = [posed("in_belly"), posed(left_shoulder=(0, 0, -0.7), right_shoulder=(0, 0, 0.7))]
    rotations = torch.cat([pose.rotations for pose in poses], -1)
    truth = body_rows(
        any_body, "coco17", Bodies(rotations, torch.zeros(19, 2), torch.tensor([[0, 0, -3.0]] * 2).T)
    )
    camera = Camera.from_angles(1000, 1000, 45, 0, 0).broadcast_to((2,))
    keypoints = np.concatenate([camera.project(truth["keypoints3d"]), np.ones((2, 17, 1))], -1).astype(
        np.float32
    )
    given = rotations.permute(3, 0, 1, 2).numpy().copy()
    given[:, 0] = camera.R
    starts = GivenStarts(given, np.zeros((2, 10), np.float32), np.full(2, "truth"))
    subjects = Subjects(keypoints, camera, np.zeros((2, 3)), starts=starts)

    off, on = (Fitter.load(any_body, collisions=on).fit(subjects, "coco17") for on in (False, True))
    assert penetration_m(any_body, off.vertices())[0] > 0.03
    assert penetration_m(any_body, on.vertices())[0] < 0.02
    assert box_share(on)[0] < 0.015
    np.testing.assert_array_equal(on.joints[1], off.joints[1])


def test_a_damaged_cache_or_a_home_that_cannot_be_written_costs_only_time(home, monkeypatch):
    first = Spheres(open_body(), CPU)
    (cached,) = (home / "cache").iterdir()
    cached.write_bytes(cached.read_bytes()[:1000])
    assert torch.equal(Spheres(open_body(), CPU).basis, first.basis)
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(cached))
    assert torch.equal(Spheres(open_body(), CPU).barred, first.barred)


def test_most_real_collisions_go_and_the_keypoints_still_fit(real_data):
    path = real_data / "coco/annotations/person_keypoints_with_images.json"
    off, on = (fit_coco(path, collisions=on)[:100] for on in (False, True))
    before, after = ((penetration_m(open_body(), fits.vertices()) > 0.02).sum() for fits in (off, on))
    assert after <= before / 4
    assert np.mean(box_share(on) < 0.03) >= 0.95


def test_a_persons_result_does_not_depend_on_who_else_collides(real_data):
    fits = fit_coco(real_data / "coco/annotations/person_keypoints_with_images.json", collisions=True)
    some = fits[:30]
    again = fit_keypoints(
        some.keypoints2d, some.camera, camera_sigma_deg=some.camera_sigma_deg, collisions=True
    )
    assert np.median(np.abs(again.joints - some.joints).max((1, 2))) < 1e-4
    np.testing.assert_allclose(again.joints, some.joints, atol=5e-3)
