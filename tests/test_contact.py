from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from scipy.sparse.csgraph import dijkstra

from smplifyx_cam import InputError
from smplifyx_cam.body.files import open_body
from smplifyx_cam.contact import (
    contact_gaps_m,
    contact_term,
    contacts_of,
    meshes_of,
    penetration_m,
)
from smplifyx_cam.contact.proximity import PosedSurface
from smplifyx_cam.contact.surface import PARTS, surface_of
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.problem import Prior, solve
from smplifyx_cam.solver.terms import Bodies
from tests.contact_cases import posed
from tools.stand_ins import stand_in

PRESENTED = {"hands_on_hips": ("on_hip", "on_hip"), "crossed_arms": ("crossed_over", "crossed_under")}


def winding_numbers(points, triangles):
    """Exact, from each triangle's solid angle."""
    numbers = []
    for point in points:
        a, b, c = (triangles - point).transpose(1, 0, 2)
        la, lb, lc = np.linalg.norm([a, b, c], axis=-1)
        below = la * lb * lc + (a * b).sum(1) * lc + (b * c).sum(1) * la + (c * a).sum(1) * lb
        numbers.append(np.arctan2((a * np.cross(b, c)).sum(1), below).sum() / (2 * np.pi))
    return np.array(numbers)


def test_what_is_found_inside_is_inside_and_that_deep(any_body):
    surface, (vertices,) = surface_of(any_body), meshes_of(any_body, posed("in_belly"))
    arm = surface.part == PARTS.index("left_elbow")
    others = vertices[any_body.faces[~arm[any_body.faces].any(1)]].astype(float)
    pairs = PosedSurface(surface, vertices).near(0.0)
    found = dict(zip(pairs.ends[::-1, 0], -pairs.gap_m[::-1], strict=True))
    sample = np.flatnonzero(arm & (np.abs(surface.rest[:, 0]) > 0.55))[::20]

    inside = winding_numbers(vertices[sample], others) > 0.5
    assert 0.2 < inside.mean() < 1
    assert np.mean(inside == np.isin(sample, list(found))) > 0.95
    deepest = vertices[pairs.ends[0, 0]]
    nearest = trimesh.triangles.closest_point(others, np.tile(deepest, (len(others), 1)))
    true_depth = np.linalg.norm(nearest - deepest, axis=1).min()
    assert penetration_m(any_body, vertices[None])[0] == pytest.approx(true_depth, abs=0.002)


def test_folds_eyeballs_and_the_mouth_are_not_collisions(any_body):
    poses = [
        posed(),
        posed(left_knee=(2.55, 0, 0), left_hip=(-1.5, 0, 0), left_shoulder=(0, 0, 0)),
        posed(left_shoulder=(0, 0, 0), left_elbow=(0, -2.5, 0), head=(0.5, 0, 0)),
    ]
    meshes = np.concatenate([meshes_of(any_body, pose) for pose in poses])
    assert penetration_m(any_body, meshes).max() == 0
    assert len(contacts_of(any_body, poses[2])) == 0
    assert np.isnan(penetration_m(any_body, meshes[:1] * np.nan)).all()


def test_distances_along_the_skin_are_those_of_a_shortest_path():
    body = open_body()
    surface, mesh = surface_of(body), trimesh.Trimesh(body.template, body.faces, process=False)
    graph = trimesh.graph.edges_to_coo(mesh.edges_unique, data=mesh.edges_unique_length)
    arm = np.flatnonzero(surface.part == PARTS.index("left_shoulder"))
    source = arm[np.linalg.norm(body.template[arm] - body.template[arm].mean(0), axis=1).argmin()]
    along_edges = dijkstra(graph, directed=False, indices=source)
    trunk = np.flatnonzero((surface.part == 0) & (along_edges > 0.2) & (along_edges < 0.3))
    ratio = surface.geodesic_m(np.full_like(trunk, source), trunk) / along_edges[trunk]
    assert 0.75 < ratio.min() < ratio.max() < 1.1


def disturbed(bodies, seed):
    """Another person, who copies the pose roughly."""
    torch.manual_seed(seed)
    rotations = bl.compose(bodies.rotations, bl.rotvec_to_matrix(0.05 * torch.randn(22, 3, 1)))
    return Bodies(rotations, 0.7 * torch.randn_like(bodies.shape), bodies.origin + 1)


def settled(body, start, contacts):
    sigma = torch.cat([torch.full((66, 1), 0.1), torch.zeros(4, 1)])
    prior, z = Prior(start, sigma, torch.zeros(70, 1, 1), torch.zeros(19, 1)), torch.zeros(71, 1)
    for _ in range(8):
        z = solve(prior, [contact_term(body, prior.bodies(z)[0], contacts)], z, 4, 0.01)
    return meshes_of(body, prior.bodies(z)[0])


@pytest.mark.parametrize("pose", PRESENTED)
def test_presented_contacts_are_met_on_any_body_without_penetration(any_body, pose):
    presented = posed(*PRESENTED[pose])
    contacts, start = contacts_of(open_body(), presented), disturbed(presented, 1)
    assert len(contacts) >= 2
    assert contact_gaps_m(any_body, meshes_of(any_body, start), contacts).max() > 0.01
    mesh = settled(any_body, start, contacts)
    assert contact_gaps_m(any_body, mesh, contacts).max() < 0.01
    assert penetration_m(any_body, mesh)[0] < 0.005


def test_the_jacobian_is_the_energys_own(any_body):
    bodies = disturbed(posed(*PRESENTED["crossed_arms"]), 2)
    term = contact_term(any_body, bodies, contacts_of(any_body, bodies))
    turns = (0.01 * torch.randn(22, 3, 1)).requires_grad_()
    turn, chart = bl.gibbs_to_matrix(turns)
    residuals = term(replace(bodies, rotations=bl.compose(bodies.rotations, turn)))
    (expected,) = torch.autograd.grad(residuals.energy.sum(), turns)
    gradient = 2 * (residuals.jacobian(chart) * residuals.values[:, None]).sum(0)
    assert gradient.shape == (66 + 19 + 3, 1)
    torch.testing.assert_close(
        gradient[:66], expected.flatten(0, 1), rtol=0, atol=1e-3 * expected.abs().max()
    )


def test_vertex_ids_choose_the_contacts_on_smplx_alone():
    presented, smplx = posed("on_hip", "on_hip"), stand_in("smplx")
    left_hand = np.flatnonzero(surface_of(smplx).part == PARTS.index("left_elbow"))
    assert set(contacts_of(smplx, presented, left_hand).parts[:, 0]) == {"left_elbow"}
    assert set(contacts_of(open_body(), presented, left_hand).parts[:, 0]) == {"left_elbow", "right_elbow"}
    with pytest.raises(InputError, match="20000"):
        contacts_of(smplx, presented, [20_000])
