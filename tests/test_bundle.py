"""The bundle's derivatives against autograd, and its elimination against a dense solve."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from smplifyx_cam.body.files import open_body
from smplifyx_cam.bundle import gravity
from smplifyx_cam.bundle.adjust import Linearisation, unknowns_at
from smplifyx_cam.bundle.config import BundleStage, load_bundle_config
from smplifyx_cam.bundle.elimination import NormalEquations
from smplifyx_cam.bundle.fit import Bundle, Setup
from smplifyx_cam.bundle.priors import CameraCues, Measurements
from smplifyx_cam.bundle.resection import resect
from smplifyx_cam.bundle.sightings import Cameras, Projection, gram
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.synthetic.multiview import observe, orbit_cameras
from smplifyx_cam.synthetic.protocol import draw_bodies
from tests.people import everyday_poses

EVERYTHING = BundleStage(free=("pose", "shape", "cameras", "focal"), steps=5, joint_limit_sigma_deg=2)


def bundle_of(body, person, views):
    """A bundle at its start, with distorted lenses of doubtful focal length; and the true cameras and points."""
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    points = body_rows(body, "coco17", draw_bodies(everyday_poses(), len(person)))["keypoints3d"]
    camera = orbit_cameras(np.zeros(3), views, random)
    keypoints = np.stack([observe(points, camera[view], 2, random) for view in range(views)])
    keypoints[0, 0, 7] = 0
    cues = replace(CameraCues.of_lenses(camera), log_focal_sigma=np.full(views, 0.2))
    setup = Setup(body, "coco17", load_bundle_config("mtp"), torch.device("cpu"), Measurements(1.8, 75))
    return Bundle(setup, keypoints, cues, np.array(person)), camera, points


def assembled(equations):
    """The whole augmented system, over each pose's own unknowns, each shape and each camera in turn."""
    (poses, size, views, _), (people, shapes, _) = equations.coupling.shape, equations.shapes.shape
    counts = [(poses, size - shapes), (people, shapes), (views, 7)]
    total = sum(a * b for a, b in counts)
    parts = torch.arange(total).split([a * b for a, b in counts])
    own, shape, camera = (part.view(count) for part, count in zip(parts, counts, strict=True))
    body, system = torch.cat([own, shape[equations.person]], 1), torch.zeros(total, total + 1).double()
    for slots, blocks in ((body, equations.bodies), (shape, equations.shapes), (camera, equations.cameras)):
        for slot, block in zip(slots, blocks, strict=True):
            system[slot[:, None], torch.cat([slot, torch.tensor([total])])] += block
    for slot, block in zip(body, equations.coupling.flatten(2), strict=True):
        system[slot[:, None], camera.flatten()] += block
        system[camera.flatten()[:, None], slot] += block.T
    return system, (own, shape, camera)


def random_equations(person, views, one_lens):
    torch.manual_seed(1)
    own, shapes, poses, people = 5, 3, len(person), max(person) + 1
    rows = torch.randn(poses, views, 12, own + shapes + 8).double()
    by_body, by_camera, target = rows.split([own + shapes, 7, 1], -1)
    return NormalEquations(
        gram(torch.cat([by_body, target], -1).flatten(1, 2)),
        gram(torch.randn(people, 4, shapes + 1)),
        gram(torch.cat([by_camera, target], -1).transpose(0, 1).flatten(1, 2)),
        (by_body.mT @ by_camera).transpose(1, 2),
        torch.tensor(person),
        one_lens,
    )


@pytest.mark.parametrize(
    ("person", "views", "one_lens"), [([0], 6, True), ([0], 6, False), ([0, 1, 0, 2, 1], 3, False)]
)
def test_elimination_gives_the_dense_solution_and_variance(person, views, one_lens):
    equations = random_equations(person, views, one_lens)
    system, slots = assembled(equations)
    focals, tied = slots[2][:, 6], torch.eye(len(system)).double()
    if one_lens:
        tied[focals] = tied[focals[0]].clone()
        tied = tied[:, tied.any(0)]
    covariance = tied @ torch.linalg.inv(tied.T @ system[:, :-1] @ tied) @ tied.T
    for step, slot in zip(equations.solve(), slots, strict=True):
        assert_close(step, (covariance @ system[:, -1])[slot])
    assert_close(equations.focal_variance(), covariance.diagonal()[focals])


def test_the_whole_gradient_is_autograd_s(any_body):
    """Through every term: keypoints, pose prior, joint limits, height, mass, gravity and focal length."""
    bundle = bundle_of(any_body, [0, 1, 0], 3)[0]
    problem = bundle.problem(EVERYTHING)
    x = unknowns_at(problem, bundle.scene)
    x = (x + 0.03 * torch.randn_like(x)).requires_grad_()
    at = Linearisation(problem, bundle.scene, x)
    (gradient,) = torch.autograd.grad(at.energy.sum(), x)
    with torch.no_grad():
        system, slots = assembled(at.equations(torch.zeros(1)))
    for ours, theirs in zip(slots, gradient[:, 0].split([slot.numel() for slot in slots]), strict=True):
        assert_close(
            -2 * system[ours.T.flatten(), -1].float(), theirs, rtol=2e-3, atol=2e-4 * theirs.abs().max()
        )


def test_the_keypoints_normal_equations_are_those_of_autograd_s_jacobian():
    bundle = bundle_of(open_body(), [0, 0], 2)[0]
    problem = bundle.problem(EVERYTHING)
    x = unknowns_at(problem, bundle.scene)
    x = x + 0.03 * torch.randn_like(x)
    at = Linearisation(problem, bundle.scene, x)
    scale = (at.data.weight / problem.sightings.sigma_px)[:, None]
    jacobian = torch.autograd.functional.jacobian(
        lambda x: (Linearisation(problem, bundle.scene, x).data.miss_px * scale).flatten(), x
    )[..., 0].double()
    bodies, cameras, coupling = at._data_equations()
    no_prior = torch.zeros(1, len(bundle.scene.shapes), len(bundle.scene.shapes) + 1).double()
    system, slots = assembled(
        NormalEquations(bodies, no_prior, cameras, coupling, bundle.scene.person, False)
    )
    order, expected = torch.cat([slot.T.flatten() for slot in slots]), jacobian.T @ jacobian
    size = expected.diagonal().sqrt() + 1e-3
    assert ((system[order[:, None], order] - expected).abs() / size / size[:, None]).max() < 1e-3


def test_a_sighting_misses_by_what_the_distorted_camera_says():
    bundle, camera, points = bundle_of(open_body(), [0], 5)
    world = torch.tensor(points[0] + 0.004, dtype=torch.float32)[..., None]
    miss_px = Projection(world, Cameras.of(camera, torch.zeros(3, 5)), bundle.sightings).miss_px
    expected = np.linalg.norm(camera.project(points + 0.004) - bundle.keypoints[:, 0, :, :2], axis=-1)
    seen = bundle.keypoints[:, 0, :, 2] > 0
    assert_allclose(miss_px.norm(dim=1).T.numpy()[seen], expected[seen], atol=0.05)


def test_resection_finds_cameras_that_start_on_the_far_side():
    bundle, camera, points = bundle_of(open_body(), [0], 5)
    true = Cameras.of(camera, torch.zeros(3, 5))
    turn = bl.rotvec_to_matrix(torch.tensor([[0.0], [2.8], [0]]))
    start = replace(true, R=bl.compose(true.R, turn), pivot_cam=1.2 * true.pivot_cam)
    found = resect(torch.tensor(points[0], dtype=torch.float32)[..., None], start, bundle.sightings)[0]
    assert_close(found.R, true.R, atol=0.03, rtol=0)
    assert_close(found.t, true.t, atol=0.04, rtol=0)


def test_moving_the_world_changes_no_picture():
    bundle = bundle_of(open_body(), [0, 0], 3)[0]
    before = bundle.projection().miss_px
    bundle.scene = gravity.moved(bundle.scene, gravity.uprighting(np.array([0.3, 0.9, -0.2])), np.ones(3))
    assert_close(bundle.projection().miss_px, before, atol=0.01, rtol=0)


def test_a_level_walk_tells_which_way_is_up_and_one_that_bobs_tells_less():
    angle = np.linspace(0, 4, 20)
    sigmas = []
    for bob_m in (0.03, 0.5):
        path = np.stack([2.5 * np.sin(angle), bob_m * np.sin(7 * angle), 2.5 * np.cos(angle)], 1)
        up, sigma = gravity.likeliest_up(*gravity.walk_forms(path), np.array([0.1, 1, 0]))
        assert np.arccos(up[1]) < sigma
        sigmas.append(np.degrees(sigma))
    assert sigmas[0] < 3 and sigmas[1] > 4 * sigmas[0]


def test_up_is_found_past_confident_outliers():
    random, up = np.random.default_rng(0), np.array([0.28, 0.96, 0])
    ups = up + random.normal(0, 0.01, (40, 3))
    ups[:10] += (0.3, 0, 0.2)
    forms = np.cross(ups, random.normal(size=(40, 3)))
    forms /= 0.01 * np.linalg.norm(forms, axis=1, keepdims=True)
    assert np.arccos(gravity.likeliest_up(forms, 1.0, gravity.UP)[0] @ up) < 0.015
