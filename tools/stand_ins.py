"""Bodies in the SMPL, SMPL-H and SMPL-X layouts, made from the open body, for tests and benchmarks.

They differ from it as the licensed ones do: the official vertex counts, low and narrow hip joints, bent rest
limbs, a pelvis away from the origin, other betas, and pose correctives.
"""

from functools import cache

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.files import open_body, surface_vertex_ids
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.body.skeleton import JOINT, JOINT_NAMES, Family
from tools.open_body.t_pose import skin
from tools.vertex_order import order_with

VERTICES = {"smpl": 6890, "smplh": 6890, "smplx": 10475}
_PELVIS = {"smpl": (0, -0.22, 0.03), "smplh": (0, -0.22, 0.03), "smplx": (0, -0.35, 0.01)}
_JOINT_SHIFTS = {"hip": (-0.044, -0.07, 0), "collar": (0.05, -0.03, -0.02), "knee": (0, -0.02, 0)}
_REST_TURNS = {
    "hip": (0, 0, -0.02),
    "knee": (0.09, 0, -0.04),
    "shoulder": (0, 0.09, -0.05),
    "elbow": (0, 0, 0.04),
}


def _thinned(points: np.ndarray, faces: np.ndarray, count: int, pinned: set[int]) -> np.ndarray:
    """Faces on only `count` of the vertices: short edges collapse, wherever the surface stays a manifold."""
    while (excess := len(np.unique(faces)) - count) > 0:
        edges = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
        around: dict[int, set[int]] = {}
        for a, b in edges.tolist():
            around.setdefault(a, set()).add(b)
        target, touched = np.arange(len(points)), set()
        order = np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1).argsort(kind="stable")
        for a, b in edges[order[: len(order) // 3]].tolist():
            common = around[a] & around[b]
            free = excess and a not in pinned and not {a, b} & touched
            if free and len(common) == 2 and all(len(around[v]) > 4 for v in common):
                target[a], excess = b, excess - 1
                touched |= around[a] | {a}
        faces = target[faces]
        faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    return faces


def _mirrored(table: dict[str, tuple], flip: tuple) -> np.ndarray:
    values = np.zeros((len(JOINT_NAMES["smplx"]), 3))
    for part, value in table.items():
        values[JOINT[f"left_{part}"]], values[JOINT[f"right_{part}"]] = value, np.multiply(value, flip)
    return values


@cache
def stand_in(family: Family) -> Body:
    source, random = open_body(), np.random.default_rng(0)
    world = Rotation.from_rotvec(_mirrored(_REST_TURNS, (1, -1, -1))).as_matrix()
    for joint, parent in enumerate(source.parents[1:], 1):
        if "wrist" in source.joint_names[joint] or joint >= 25:
            world[joint] = world[parent]
    joints = source.joint_basis.copy()
    joints[..., 0] += _mirrored(_JOINT_SHIFTS, (-1, 1, 1))
    vertices, joints = (
        np.moveaxis(basis, 0, -1)
        for basis in skin(
            *(np.moveaxis(b, -1, 0) for b in (source.vertex_basis, joints)), source.weights, world
        )
    )
    mix = np.linalg.qr(np.eye(BETAS) + 0.3 * random.normal(size=(BETAS, BETAS)))[0]
    for basis in (vertices, joints):
        basis[..., 0] += _PELVIS[family]
        basis[..., 1 : 1 + BETAS] = basis[..., 1 : 1 + BETAS] @ mix

    named = {surface_vertex_ids(family)[name]: v for name, v in surface_vertex_ids("smplx").items()}
    faces = _thinned(source.template, source.faces, VERTICES[family], set(named.values()))
    kept = np.unique(faces)
    kept = kept[order_with({slot: int(kept.searchsorted(v)) for slot, v in named.items()}, len(kept))]
    renumber = np.zeros(len(vertices), np.int64)
    renumber[kept] = np.arange(len(kept))
    faces, vertices = renumber[faces], vertices[kept]

    names = [name.replace("_hand", "_middle1") for name in JOINT_NAMES[family]]
    own = [source.joint_names.index(name) for name in names]
    weights = source.weights[kept].copy()
    for joint in sorted(set(range(len(source.parents))) - set(own), reverse=True):
        weights[:, source.parents[joint]] += weights[:, joint]
    weights, joints = weights[:, own], joints[own]

    # The smallest weights on the nearest vertices that give each joint for every shape.
    regressor = np.zeros((len(own), len(kept)))
    for row, joint, near in zip(
        regressor, joints, KDTree(vertices[..., 0]).query(joints[..., 0], 150)[1], strict=True
    ):
        equations = np.r_[vertices[near].reshape(len(near), -1).T, np.ones((1, len(near)))]
        row[near] = np.linalg.lstsq(equations, np.r_[joint.ravel(), 1], rcond=3e-4)[0]
        row /= row.sum()

    # Smooth bulges of a few millimetres, strongest near the joint that bends and never quite zero.
    nearness = 0.05 + np.exp(-np.square(vertices[:, None, :, 0] - joints[1:, :, 0]).sum(-1) / 0.02)
    nearness[:, len(JOINT) - 1 :] *= 0.1
    posedirs = nearness[:, None, :, None].astype("f") * random.normal(0, 0.003, (3, len(own) - 1, 9)).astype(
        "f"
    )

    extras = {k: v for k, v in source.extras.items() if k.startswith("hands") and family != "smpl"}
    if family == "smplx":
        extras |= _face_landmarks(source, source.template[kept], faces)
    return Body(
        name=family,
        family=family,
        gender="neutral",
        template=vertices[..., 0].astype(np.float32),
        faces=faces,
        shapedirs=vertices[..., 1 : None if family == "smplx" else 1 + BETAS].astype(np.float32),
        posedirs=posedirs.reshape(len(kept), 3, -1),
        regressor=regressor.astype(np.float32),
        weights=weights,
        extras=extras,
    )


def _face_landmarks(source: Body, points: np.ndarray, faces: np.ndarray) -> dict[str, np.ndarray]:
    """Each of the open body's landmarks moves to the nearest corner or edge midpoint of the thinned mesh."""
    spots = np.r_[np.eye(3), (1 - np.eye(3)) / 2]
    tree, extras = KDTree((spots @ points[faces]).reshape(-1, 3)), {}
    for key in ("lmk", "dynamic_lmk"):
        corners = source.template[source.faces[source.extras[f"{key}_faces_idx"]]]
        nearest = tree.query((source.extras[f"{key}_bary_coords"][..., None] * corners).sum(-2))[1]
        extras |= {
            f"{key}_faces_idx": nearest // len(spots),
            f"{key}_bary_coords": spots[nearest % len(spots)],
        }
    return extras
