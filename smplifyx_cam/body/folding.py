"""Fold a body into small tables, so that a few landmarks can be posed exactly without skinning the mesh.

A landmark is linear in the vertices, so relative to the body's origin it is

    sum over joints j of  G_j (shape_table_j [1, shape] + pose_table_j vec(R))

with G_j the joint's world rotation and R all the local ones. The origin is between the hips.

The rotations are *canonical*: at rest every body then has its arms along x and its legs along -y, whatever
its own rest pose. The start, the priors and the joint limits are stated in these, and so suit any body.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.landmarks import PLACEMENTS, Landmark, hip_correction, landmark
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.body.skeleton import JOINT

SHAPE = BETAS + len(PLACEMENTS)
"""A shape vector is [betas, placements], then the expression where the face is fitted."""


@dataclass(frozen=True)
class Tables:
    shape: NDArray
    """(K, J, 3, 1 + S), over the J joints that may turn."""
    pose: NDArray | None
    """(K, J, 3, 9 J). None where no landmark has pose correctives."""
    parents: tuple[int, ...]


@lru_cache(maxsize=8)
def canonical_frames(body: Body) -> NDArray:
    """(J, 3, 3): the world rotations that give the body the canonical rest pose."""
    rest = body.joint_basis[..., 0]
    own = {}
    for side, out in (("left", 1.0), ("right", -1.0)):
        hip, knee, ankle, shoulder, elbow, wrist = (
            JOINT[f"{side}_{part}"] for part in ("hip", "knee", "ankle", "shoulder", "elbow", "wrist")
        )
        # The knee goes below the hip of ordinary proportions, which need not be below this body's joint.
        sideways, thigh = hip_correction(body, side)[0], rest[knee] - rest[hip]
        for joint, bone, target in (
            (hip, thigh, (sideways, -np.sqrt(thigh @ thigh - sideways**2), 0)),
            (knee, rest[ankle] - rest[knee], (0, -1, 0)),
            (shoulder, rest[elbow] - rest[shoulder], (out, 0, 0)),
            (elbow, rest[wrist] - rest[elbow], (out, 0, 0)),
        ):
            own[joint] = Rotation.align_vectors([target], [bone])[0].as_matrix()
        own[ankle] = np.eye(3)
    frames = [np.eye(3)]
    for joint, parent in enumerate(body.parents[1:], 1):
        frames.append(own.get(joint, frames[parent]))
    return np.stack(frames)


def canonical_to_local(body: Body) -> tuple[NDArray, NDArray]:
    """(J, 3, 3) twice: the body's own local rotation is `before @ canonical @ after`."""
    frames = canonical_frames(body)
    return frames[[0, *body.parents[1:]]].mT, frames


def _rest_tables(body: Body, point: Landmark) -> tuple[NDArray, NDArray]:
    """Over all the body's joints, in its own axes, from its pelvis: (J, 3, 1 + S) and (J, 3, 9 (J - 1))."""
    count, joints = len(body.parents), body.joint_basis
    ids, shares = list(point.vertices), np.array(list(point.vertices.values()))
    skinning = shares[:, None] * body.weights[ids]
    carried = skinning.sum(0)
    table = np.tensordot(skinning.T, body.vertex_basis[ids], 1) - carried[:, None, None] * joints
    for joint, share in point.joints.items():
        carried[joint] += share
    for joint in range(count - 1, 0, -1):
        parent = body.parents[joint]
        table[parent] += carried[joint] * (joints[joint] - joints[parent])
        carried[parent] += carried[joint]
    table = np.insert(table, [1 + BETAS] * len(PLACEMENTS), 0, axis=-1)
    for joint, offset in point.offsets.items():
        table[joint, :, 0] += offset[:, 0]
        table[joint, :, 1 + BETAS : 1 + SHAPE] += offset[:, 1:]
    if body.posedirs is None or not ids:
        return table, np.zeros((count, 3, 9 * (count - 1)))
    return table, np.tensordot(skinning.T, body.posedirs[ids], 1)


def fold(body: Body, names: Sequence[str], joints: Sequence[int], expression: bool = False) -> Tables:
    """Tables for the named landmarks. Joints outside `joints` keep the relaxed pose."""
    count, joints = len(body.parents), list(joints)
    before, after = canonical_to_local(body)
    relaxed = Rotation.from_rotvec(body.relaxed_pose).as_matrix()
    # carry[slot, j] takes a vector in joint j's rest axes to the canonical axes of the free joint that holds it.
    carry: NDArray = np.zeros((len(joints), count, 3, 3))
    for joint, parent in enumerate(body.parents):
        if joint in joints:
            carry[joints.index(joint), joint] = after[joint]
        else:
            carry[:, joint] = carry[:, parent] @ relaxed[joint]
    carry = carry.transpose(0, 2, 1, 3).reshape(3 * len(joints), 3 * count)
    # smplx's pose feature is `features @ vec(canonical rotations) + constant`.
    features: NDArray = np.zeros((count, 9, len(joints), 9))
    constant = relaxed - np.eye(3)
    for slot, joint in enumerate(joints):
        features[joint, :, slot], constant[joint] = np.kron(before[joint], after[joint].T), -np.eye(3)
    features = features[1:].reshape(9 * (count - 1), -1)

    shapes, poses = [], []
    for name in ("origin", *names):
        point = landmark(body, name)
        if point is None:
            raise KeyError(f"The {body.name} body has no landmark {name!r}.")
        shape, pose = (carry @ table.reshape(3 * count, -1) for table in _rest_tables(body, point))
        shape[:, 0] += pose @ constant[1:].ravel()
        shapes.append(shape.reshape(len(joints), 3, -1)[..., : None if expression else 1 + SHAPE])
        poses.append(pose @ features if pose.any() else np.zeros((len(pose), 9 * len(joints))))
    pose_table = np.stack(poses[1:]).reshape(len(names), len(joints), 3, -1)
    return Tables(
        shape=np.stack(shapes[1:]) - shapes[0],
        pose=pose_table if pose_table.any() else None,
        parents=(-1, *(joints.index(body.parents[joint]) for joint in joints[1:])),
    )
