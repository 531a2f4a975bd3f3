"""From `anny`'s rest pose to SMPL's: arms out, palms down, fingers flat, legs straight."""

import numpy as np
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.skeleton import JOINT_NAMES, PARENTS
from smplifyx_cam.layouts import FINGERS

NAMES, TREE = JOINT_NAMES["smplx"], PARENTS["smplx"]


def _turn(sources: list[np.ndarray], targets: list) -> np.ndarray:
    """Takes the first source exactly onto the first target, and the second as near as it can."""
    weights = [np.inf, 1][: len(sources)]
    return Rotation.align_vectors(targets, sources, weights)[0].as_matrix()


def finger_tip(vertices: np.ndarray, joints: np.ndarray, weights: np.ndarray, finger: str) -> int:
    last, before = NAMES.index(f"{finger}3"), NAMES.index(f"{finger}2")
    reach = (vertices - joints[last]) @ (joints[last] - joints[before])
    return int(np.where(weights[:, last] > 0.5, reach, -np.inf).argmax())


def t_pose_rotations(vertices: np.ndarray, joints: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """World rotations (55, 3, 3) that straighten one body."""
    turns = {}
    for side, out in (("left", np.array([1.0, 0, 0])), ("right", np.array([-1.0, 0, 0]))):
        at = {name.removeprefix(f"{side}_"): joint for name, joint in zip(NAMES, joints, strict=True)}
        upper_arm, forearm = at["elbow"] - at["shoulder"], at["wrist"] - at["elbow"]
        hinge, hinge_target = np.cross(upper_arm, forearm), np.cross(out, (0, 0, 1))
        hand = _turn([at["middle1"] - at["wrist"], at["index1"] - at["pinky1"]], [out, (0, 0, 1)])
        own = {
            "shoulder": _turn([upper_arm, hinge], [out, hinge_target]),
            "elbow": _turn([forearm, hinge], [out, hinge_target]),
            "wrist": hand,
            "hip": _turn([at["knee"] - at["hip"]], [(0, -1, 0)]),
            "knee": _turn([at["ankle"] - at["knee"]], [(0, -1, 0)]),
            "ankle": np.eye(3),
        }
        for finger in FINGERS[1:]:
            tip = vertices[finger_tip(vertices, joints, weights, f"{side}_{finger}")]
            chain = np.array([*(at[f"{finger}{n}"] for n in (1, 2, 3)), tip])
            flat = hand @ (chain[1] - chain[0]) * (1, 0, 0.5)
            turn = hand
            for n, bone in enumerate(np.diff(chain, axis=0), 1):
                own[f"{finger}{n}"] = turn = _turn([turn @ bone], [flat]) @ turn
        turns |= {f"{side}_{name}": turn for name, turn in own.items()}
    world = [np.eye(3)]
    for name, parent in zip(NAMES[1:], TREE[1:], strict=True):
        world.append(turns.get(name, world[parent]))
    return np.stack(world)


def skin(
    vertices: np.ndarray, joints: np.ndarray, weights: np.ndarray, world: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pose many bodies by one set of world rotations, and put each pelvis at the origin."""
    posed = np.zeros_like(joints)
    for joint, parent in enumerate(TREE[1:], 1):
        posed[:, joint] = posed[:, parent] + (joints[:, joint] - joints[:, parent]) @ world[parent].T
    shift = posed - np.einsum("jab,njb->nja", world, joints)
    blended = np.einsum("vj,jab->vab", weights, world)
    return np.einsum("vab,nvb->nva", blended, vertices, optimize=True) + weights @ shift, posed
