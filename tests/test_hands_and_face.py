from dataclasses import replace

import numpy as np
import pytest
import torch

from smplifyx_cam import fit_keypoints
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import rig_for
from smplifyx_cam.fitting.config import load_config
from smplifyx_cam.fitting.hands_and_face import joints_with
from smplifyx_cam.fitting.reference import MeshLandmarks
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import FACE_POINTS, HAND_POINTS, LAYOUTS, LIMB_POINTS, take_points
from smplifyx_cam.metrics import aligned_error_m, centred_error_m
from smplifyx_cam.priors.parts import chain_to, part_model, parts_of
from smplifyx_cam.solver.terms import Bodies
from smplifyx_cam.solver.turn_terms import Orientations
from smplifyx_cam.synthetic.wholebody import seen_up_close
from tests.contact_cases import gesturing
from tools.stand_ins import stand_in

CPU, WHOLE = torch.device("cpu"), LAYOUTS["wholebody133"]
LEFT, RIGHT, FACE = slice(91, 112), slice(112, 133), slice(23, 91)


def photographed(body, bodies, layout="wholebody133", **options):
    return seen_up_close(body, bodies, np.random.default_rng(0), layout, **options)


def fit(body, sample, keypoints=None, layout="wholebody133", **options):
    keypoints = sample.keypoints if keypoints is None else keypoints
    return fit_keypoints(keypoints, sample.camera, layout, body=body, prior="learned", **options)


def error_m(fits, sample, names):
    return aligned_error_m(
        *(take_points(p, WHOLE, names) for p in (fits.keypoints3d, sample.truth["keypoints3d"]))
    )


@pytest.fixture(scope="module")
def sample():
    return photographed(open_body(), gesturing(open_body()))


def test_fingers_follow_their_keypoints_on_every_body_that_has_them(any_body):
    source = open_body() if any_body.family == "smpl" else any_body
    sample = photographed(source, gesturing(source))
    body_only = sample.keypoints * (np.arange(133) < 23)[:, None]
    whole, plain = fit(any_body, sample), fit(any_body, sample, body_only)
    if any_body.family == "smpl":
        np.testing.assert_array_equal(whole.body_pose, plain.body_pose)
        return
    for hand in (HAND_POINTS[:21], HAND_POINTS[21:]):
        assert error_m(whole, sample, hand).mean() < min(0.008, 0.6 * error_m(plain, sample, hand).mean())
    assert error_m(whole, sample, LIMB_POINTS).mean() < error_m(plain, sample, LIMB_POINTS).mean() + 0.003
    miss_px = np.linalg.norm(sample.camera.project(whole.keypoints3d) - sample.keypoints[..., :2], axis=-1)
    assert miss_px[:, 91:].mean() < 5


def test_the_saved_parameters_rebuild_the_fingers_and_the_face():
    body = stand_in("smplx")
    fits, names = fit(body, photographed(body, gesturing(body, 2))), (*HAND_POINTS, *FACE_POINTS)
    arrays = (body.join_pose(fits.arrays), np.c_[fits.betas, fits.expression], fits.transl)
    on_mesh = MeshLandmarks(body, names, CPU)(*(bl.first_to_last(torch.tensor(a)) for a in arrays))
    np.testing.assert_allclose(
        bl.last_to_first(on_mesh), take_points(fits.keypoints3d, WHOLE, names), atol=1e-4
    )


@pytest.mark.parametrize("layout", ["wholebody133", "body25_hands_face"])
def test_an_open_jaw_and_a_smile_are_recovered(layout):
    body, bodies = open_body(), gesturing(open_body(), 3)
    bodies.rotations[22] = bl.rotvec_to_matrix(torch.tensor([[0, 0.3, 0], [0, 0, 0], [0, 0, 0]]))
    bodies.shape[SHAPE:] = 0
    bodies.shape[SHAPE, 2] = 2  # the open body's first expression
    fits = fit(body, photographed(body, bodies, layout), layout=layout)
    np.testing.assert_allclose(fits.jaw_pose[:, 0], [0, 0.3, 0], atol=0.06)
    assert fits.expression[2, 0] > 1
    assert np.abs(fits.expression[:2, 0]).max() < 0.7


def test_parts_that_are_unseen_tiny_stray_or_scrambled_stay_relaxed_and_unobserved(sample):
    body, keypoints = open_body(), sample.keypoints.copy()
    keypoints[0, LEFT] = keypoints[0, FACE] = 0
    keypoints[1, LEFT, 2] = 0.1
    keypoints[2, LEFT, :2] = keypoints[2, 91, :2] + 0.05 * (keypoints[2, LEFT, :2] - keypoints[2, 91, :2])
    keypoints[3, LEFT, 0] += 400
    keypoints[4, LEFT, :2] = keypoints[4, 91, :2] + np.random.default_rng(0).uniform(-60, 60, (21, 2))
    keypoints[5, WHOLE.index("left_index2")] = 0
    fits, left = fit(body, sample, keypoints), slice(25, 40)

    np.testing.assert_allclose(fits.left_hand_pose[:5], [body.relaxed_pose[left].ravel()] * 5, atol=1e-5)
    assert not fits.observed[:5, left].any()
    assert fits.observed[5, left].tolist() == [name != "left_index2" for name in body.joint_names[left]]
    assert fits.observed[:, 40:].all()
    assert fits.observed[:, 22].tolist() == [False] + [True] * 11
    assert np.abs(fits.expression[0]).max() == 0


def test_a_persons_hands_do_not_depend_on_the_batch(sample):
    together = fit(open_body(), sample)
    alone = fit_keypoints(sample.keypoints[7], sample.camera[7], "wholebody133", body="open", prior="learned")
    np.testing.assert_allclose(alone.joints[0], together.joints[7], atol=1e-3)


def test_fingers_do_not_bend_backwards_to_reach_their_keypoints():
    body, bodies = open_body(), gesturing(open_body(), 6)
    joints = joints_with(body, parts_of(body))
    bodies.rotations[joints.index(body.joint_names.index("left_index2"))] = bl.rotvec_to_matrix(
        torch.tensor([[0], [0], [0.9]])
    )
    bend = fit(body, photographed(body, bodies)).left_hand_pose.reshape(6, 15, 3)[:, 1, 2]
    assert np.degrees(bend).max() < 20


def test_one_pose_gives_one_body_in_every_layout():
    body, limbs = open_body(), []
    for layout, names in LAYOUTS.items():
        fits = fit(body, photographed(body, gesturing(body), layout, noise_px=0), layout=layout)
        limbs.append(take_points(fits.keypoints3d, names, LIMB_POINTS))
    assert max(centred_error_m(other, limbs[1], [6, 7]).mean() for other in limbs) < 0.025


def test_a_part_alone_is_the_same_as_on_its_body():
    body = stand_in("smplx")
    bodies, joints = gesturing(body, 2), joints_with(body, parts_of(body))
    for part in parts_of(body):
        rig, root = (
            rig_for(body, (f"joint:{part.root}", *part.points), CPU, joints, True),
            body.joint_names.index(part.root),
        )
        own = [joints.index(body.joint_names.index(name)) for name in part.joints]
        rotations = torch.cat([rig.world_rotations(bodies.rotations)[root][None], bodies.rotations[own]])
        small, whole = part_model(body, part, CPU).rig, rig.pose(bodies.rotations, bodies.shape).points
        shape = torch.nn.functional.pad(bodies.shape, (0, 0, 0, small.shapes - len(bodies.shape)))
        miss = bl.norm(small.pose(rotations, shape).points - (whole[1:] - whole[0]))
        assert miss.mean() < 0.003  # the correctives of the joints above it are left out


def test_the_turn_terms_have_their_energys_gradient():
    torch.manual_seed(0)
    body = open_body()
    turned_by = torch.tensor(np.isin(range(22), chain_to(body, 20))[None]).float()
    targets = bl.rotvec_to_matrix(torch.randn(1, 3, 4))
    facing = Orientations(
        rig_for(body, ("nose",), CPU), torch.tensor([20]), turned_by, targets, torch.ones(1, 4)
    )
    for term, joints in ((facing, 22), (part_model(body, parts_of(body)[1], CPU).limits, 16)):
        start = Bodies(
            bl.rotvec_to_matrix(0.6 * torch.randn(joints, 3, 4)), torch.zeros(SHAPE, 4), torch.zeros(3, 4)
        )
        turns = (0.2 * torch.randn(joints, 3, 4)).requires_grad_()
        turn, chart = bl.gibbs_to_matrix(turns)
        residuals = term(replace(start, rotations=bl.compose(start.rotations, turn)))
        (expected,) = torch.autograd.grad(residuals.energy.sum(), turns)
        gradient = 2 * (residuals.jacobian(chart) * residuals.values[:, None]).sum(0)[: 3 * joints]
        torch.testing.assert_close(
            gradient, expected.flatten(0, 1), rtol=1e-3, atol=1e-4 * expected.abs().max()
        )


def test_the_paper_config_fits_the_same_points(sample):
    config = load_config("paper")
    short = [
        stage.model_copy(update={"steps": n, "step_size": 0.03})
        for stage, n in zip(config.stages, (0, 40), strict=True)
    ]
    two = replace(
        sample,
        keypoints=sample.keypoints[:2],
        camera=sample.camera[:2],
        truth={"keypoints3d": sample.truth["keypoints3d"][:2]},
    )
    start, fits = (fit(open_body(), two, config=config.model_copy(update={"stages": s})) for s in ((), short))
    assert error_m(fits, two, HAND_POINTS[:21]).mean() < error_m(start, two, HAND_POINTS[:21]).mean()
    assert np.abs(fits.expression).max() > 0.1
    assert fits.observed[:, 25:].all()


def test_no_tensor_is_made_on_the_default_device(sample):
    fresh = replace(open_body())  # nothing is cached for it
    with torch.device("meta"):
        fits = fit(fresh, sample, device="cpu", collisions=True)
    assert fits.ok.all()


def test_known_betas_and_a_known_height_hold_through_every_stage(sample):
    body, betas = open_body(), np.linspace(-1, 1, 10)
    np.testing.assert_allclose(fit(body, sample, betas=betas, collisions=True).betas, [betas] * 12, atol=1e-4)
    tall = fit(body, sample, height_m=1.9, collisions=True)
    at_rest = body.template + np.einsum("vcs,ns->nvc", body.shapedirs[..., :10], tall.betas)
    np.testing.assert_allclose(np.ptp(at_rest[..., 1], axis=1), 1.9, atol=0.005)
