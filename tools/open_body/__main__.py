"""Write assets/open_body.npz. Needs `pip install anny`, whose first use takes minutes.

Saved results depend on the template, joints and shape space: replace the shipped file only with a new name.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.optimize import nnls
from smplx.vertex_ids import vertex_ids

from smplifyx_cam.body.skeleton import SURFACE_POINTS
from smplifyx_cam.layouts import FINGERS
from tools.open_body.face import face_landmarks
from tools.open_body.population import Population, sample_adults
from tools.open_body.t_pose import NAMES, TREE, finger_tip, skin, t_pose_rotations
from tools.vertex_order import order_with

BETAS = 10
_RELAXED_FLEXION_DEG = {
    "index": (14, 24, 10),
    "middle": (18, 30, 13),
    "ring": (22, 34, 15),
    "pinky": (24, 34, 16),
}


def shape_space(vertices: np.ndarray, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (V, 3, 11) and joints (55, 3, 11) as linear functions of [1, betas], betas of unit variance."""
    flat = (vertices - vertices.mean(0)).reshape(len(vertices), -1)
    variance, scores = np.linalg.eigh(flat @ flat.T)
    print(f"{BETAS} components hold {variance[-BETAS:].sum() / variance.sum():.2%} of the variance")
    betas = scores[:, : -BETAS - 1 : -1] * np.sqrt(len(flat))
    betas *= np.where(betas.T @ np.ptp(vertices[..., 1], axis=1) < 0, -1, 1)
    design = np.c_[np.ones(len(flat)), betas] / len(flat)
    return np.tensordot(vertices, design, (0, 0)), np.tensordot(joints, design, (0, 0))


def joint_regressor(vertices: np.ndarray, joints: np.ndarray, usable: np.ndarray) -> np.ndarray:
    regressor = np.zeros((len(joints), len(vertices)))
    for row, joint in zip(regressor, joints, strict=True):
        distance = np.linalg.norm(vertices[..., 0] - joint[:, 0], axis=1)
        near = np.where(usable, distance, np.inf).argsort()[:700]
        equations = np.r_[vertices[near].reshape(len(near), -1).T, np.ones((1, len(near)))]
        weights = nnls(equations, np.r_[joint.ravel(), 1], maxiter=50_000)[0]
        row[near] = weights / weights.sum()
    miss = np.linalg.norm((np.tensordot(regressor, vertices, 1) - joints).reshape(len(joints), -1), axis=1)
    print(f"joint regressor: {1000 * miss.mean():.2f} mm on average, {1000 * miss.max():.2f} at worst")
    return regressor


def surface_points(people: Population) -> dict[str, int]:
    rest, joints = people.vertices.mean(0), people.joints.mean(0)
    found = {}
    for name in SURFACE_POINTS:
        if name in people.coco_regressor:
            found[name] = int(np.linalg.norm(rest - people.coco_regressor[name] @ rest, axis=1).argmin())
        else:
            found[name] = finger_tip(rest, joints, people.weights, name.removesuffix("4"))
    return found


def relaxed_hand(side: str) -> np.ndarray:
    pose = np.zeros((len(NAMES), 3))
    for finger in FINGERS[1:]:
        first = NAMES.index(f"{side}_{finger}1")
        pose[first : first + 3, 2] = np.radians(_RELAXED_FLEXION_DEG[finger]) * (-1 if side == "left" else 1)
    return pose[NAMES.index(f"{side}_index1") :][:15].ravel()


def bake(out: Annotated[Path, typer.Option()] = Path("assets/open_body.npz"), people: int = 1500) -> None:
    adults = sample_adults(people)
    turns = t_pose_rotations(adults.vertices.mean(0), adults.joints.mean(0), adults.weights)
    posed = skin(adults.vertices, adults.joints, adults.weights, turns)
    vertices, joints = shape_space(*posed)
    still = np.abs(adults.expressions).max((1, 2)) < 1e-6  # an expression must not move the skeleton
    regressor = joint_regressor(vertices, joints, still)
    eyes = [NAMES.index("left_eyeball"), NAMES.index("right_eyeball")]
    triangles, barycentric = face_landmarks(
        vertices[..., 0],
        adults.faces,
        joints[eyes, :, 0].mean(0),
        adults.weights[:, NAMES.index("jaw")],
        adults.weights[:, eyes].sum(1),
    )
    slots = {vertex_ids["smplx"][SURFACE_POINTS[name]]: v for name, v in surface_points(adults).items()}
    order = order_with(slots, len(vertices))
    np.savez_compressed(
        out,
        v_template=vertices[order, :, 0].astype(np.float32),
        shapedirs=np.concatenate([vertices[..., 1:], adults.expressions], -1)[order].astype(np.float16),
        posedirs=np.zeros((len(order), 3, 9 * (len(NAMES) - 1)), np.int8),
        J_regressor=regressor[:, order].astype(np.float32),
        weights=adults.weights[order].astype(np.float32),
        kintree_table=np.array([TREE, range(len(TREE))]),
        f=order.argsort()[adults.faces].astype(np.int32),
        vt=adults.uv.astype(np.float32),
        ft=adults.uv_faces.astype(np.int32),
        hands_meanl=relaxed_hand("left"),
        hands_meanr=relaxed_hand("right"),
        hands_componentsl=np.eye(45),
        hands_componentsr=np.eye(45),
        lmk_faces_idx=triangles[17:],
        lmk_bary_coords=barycentric[17:],
        # The outline follows the jaw at every yaw, as COCO-WholeBody marks it.
        dynamic_lmk_faces_idx=np.tile(triangles[:17], (79, 1)),
        dynamic_lmk_bary_coords=np.tile(barycentric[:17], (79, 1, 1)),
        body_name="open",
    )


if __name__ == "__main__":
    typer.run(bake)
