from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.folding import SHAPE, fold
from smplifyx_cam.body.kinematics import MAIN_JOINTS, Rig
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.fitting.reference import MeshLandmarks
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.lm import minimise, whitened_step
from smplifyx_cam.solver.problem import Linearisation, Prior
from smplifyx_cam.solver.terms import Bodies, JointLimits, Reprojection
from smplifyx_cam.start.view import START_POINTS

CPU = torch.device("cpu")
NAMES = (*START_POINTS, "head_top", "neck")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_rotations_agree_with_scipy_at_every_angle():
    axes = Rotation.random(6, rng=0).apply([1, 0, 0])
    rotvec = axes * np.array([0, 1e-6, 0.5, 2, 3.1, np.pi - 1e-6])[:, None]
    matrices = bl.rotvec_to_matrix(torch.tensor(rotvec.T))
    np.testing.assert_allclose(
        bl.last_to_first(matrices), Rotation.from_rotvec(rotvec).as_matrix(), atol=1e-8
    )
    np.testing.assert_allclose(bl.matrix_to_rotvec(matrices).T, rotvec, atol=1e-7)
    gentle = matrices[..., :4]
    torch.testing.assert_close(bl.gibbs_to_matrix(bl.matrix_to_gibbs(gentle))[0], gentle)


def test_folded_landmarks_are_those_of_the_skinned_mesh(any_body):
    rotations = bl.rotvec_to_matrix(0.6 * torch.randn(22, 3, 4))
    shape, origin = torch.randn(SHAPE, 4), torch.randn(3, 4)
    shape[10:] = 0
    folded = Rig(fold(any_body, NAMES, MAIN_JOINTS), CPU).pose(rotations, shape).points + origin
    pose, transl = parameter_map(any_body, CPU).to_smplx(rotations, shape, origin)
    skinned = MeshLandmarks(any_body, NAMES, CPU)(pose, shape[:10], transl)
    torch.testing.assert_close(folded, skinned, atol=2e-5, rtol=0)


def test_every_body_has_the_same_limb_directions_and_hips_in_the_canonical_pose(any_body):
    names = ("left_hip", "left_knee", "left_ankle", "left_shoulder", "left_elbow", "left_wrist")
    hip, knee, ankle, shoulder, elbow, wrist = fold(any_body, names, MAIN_JOINTS).shape[..., 0].sum(1)
    np.testing.assert_allclose([(knee - hip)[0], (ankle - knee)[0], (ankle - knee)[2]], 0, atol=0.02)
    np.testing.assert_allclose((wrist - elbow)[1:], 0, atol=0.01)
    assert (2 * hip[0], (shoulder - hip)[1]) == pytest.approx((0.2, 0.51), abs=0.015)


def test_the_whitened_jacobian_is_autograds(any_body):
    def normal(*shape):
        return torch.randn(*shape, 2, dtype=torch.float64)

    rig = Rig(fold(any_body, NAMES, MAIN_JOINTS), CPU, torch.float64)
    origin = 0.1 * normal(3) - torch.tensor([[0], [0], [3]])
    mean = Bodies(bl.rotvec_to_matrix(0.7 * normal(22, 3)), normal(SHAPE), origin)
    prior = Prior(mean, 0.1 + 0.1 * normal(73).abs(), 0.1 * normal(73, 3), normal(SHAPE, 4)[..., 0])
    # With endless degrees of freedom the robust weight is constant, and the residuals are what is differentiated.
    terms = [Reprojection(rig, 0.1 * normal(len(NAMES), 2), normal(len(NAMES), 2, 2), dof=1e12)]
    z = normal(prior.unknowns)
    analytic = Linearisation(prior, terms, z).system()[0]
    full = torch.autograd.functional.jacobian(lambda z: Linearisation(prior, terms, z).parts[0].values, z)
    torch.testing.assert_close(analytic, full.diagonal(dim1=1, dim2=3).permute(2, 0, 1), atol=1e-8, rtol=1e-6)


def test_the_joint_limits_jacobian_is_autograds():
    mean = Bodies(bl.rotvec_to_matrix(torch.randn(22, 3, 6)), torch.zeros(SHAPE, 6), torch.zeros(3, 6))
    prior = Prior(mean, torch.full((70, 6), 0.2), 0.1 * torch.randn(70, 2, 6), torch.ones(SHAPE, 1))
    z = torch.randn(72, 6, requires_grad=True)
    at_z = Linearisation(prior, [JointLimits(0.1)], z)
    jacobian, values = at_z.system()
    assert (values > 0).any()
    (gradient,) = torch.autograd.grad(at_z.parts[0].energy.sum(), z)
    torch.testing.assert_close(2 * (values.T[:, None] @ jacobian)[:, 0].T, gradient, atol=1e-4, rtol=1e-4)
    straight = replace(mean, rotations=bl.rotvec_to_matrix(torch.zeros(22, 3, 6)))
    assert not JointLimits(0.1)(straight).energy.any()


@pytest.mark.parametrize("rows", [5, 20])
def test_the_step_is_the_dense_solves_in_either_space(rows):
    jacobian, residuals, z = torch.randn(1, rows, 9), torch.randn(rows, 1), torch.randn(9, 1)
    expected = -torch.linalg.solve(
        jacobian[0].T @ jacobian[0] + 3 * torch.eye(9), jacobian[0].T @ residuals + z
    )
    torch.testing.assert_close(whitened_step(jacobian, residuals, z, torch.tensor([2.0])), expected)


def test_minimise_finds_scipys_optimum_and_a_broken_problem_spoils_only_itself():
    targets = torch.tensor([1.0, torch.nan, -0.5], dtype=torch.float64)

    class Valley:
        def __init__(self, z):
            self.z, self.residuals = z, torch.stack([20 * (z[1] - z[0] ** 2), 5 * (z[0] - targets)])
            self.energy = self.residuals.square().sum(0) + z.square().sum(0)

        def step(self, damping):
            x, one = self.z[0], torch.ones_like(targets)
            jacobian = torch.stack([-40 * x, 20 * one, 5 * one, 0 * one], 1).view(3, 2, 2)
            return whitened_step(jacobian, self.residuals, self.z, damping)

    found = minimise(Valley, torch.full((2, 3), -1.5, dtype=torch.float64), steps=60, tolerance=1e-12)
    for person in (0, 2):
        target = targets[person].item()
        best = least_squares(
            lambda z, t: [20 * (z[1] - z[0] ** 2), 5 * (z[0] - t), *z], [0, 0], args=[target]
        )
        np.testing.assert_allclose(found[:, person], best.x, atol=1e-4)
    assert found[:, 1].tolist() == [-1.5, -1.5]
