"""A sample of adults from `anny`, in y-up axes, skinned to SMPL-X's 55 joints."""

from dataclasses import dataclass

import anny
import numpy as np
import torch
from anny.shape_distribution import SimpleShapeDistribution

from smplifyx_cam.body.skeleton import JOINT_NAMES
from smplifyx_cam.layouts import FINGERS

NAMES = JOINT_NAMES["smplx"]
# Mean and spread of adult stature within one sex, in metres.
FEMALE_HEIGHT, MALE_HEIGHT = (1.635, 0.065), (1.765, 0.070)

_CENTRE_BONES = {
    "pelvis": "spine05",
    "spine1": "spine04",
    "spine2": "spine02",
    "spine3": "spine01",
    "neck": "neck01",
    "head": "head",
    "jaw": "jaw",
}
_SIDE_BONES = {
    "hip": "upperleg01",
    "knee": "lowerleg01",
    "ankle": "foot",
    "foot": "toe3-1",
    "collar": "clavicle",
    "shoulder": "upperarm01",
    "elbow": "lowerarm01",
    "wrist": "wrist",
    "eyeball": "eye",
    **{f"{name}{n}": f"finger{f + 1}-{n}" for f, name in enumerate(FINGERS) for n in (1, 2, 3)},
}
BONE_OF_JOINT = _CENTRE_BONES | {
    f"{side}_{joint}": f"{bone}.{side[0].upper()}"
    for side in ("left", "right")
    for joint, bone in _SIDE_BONES.items()
}

# `anny`'s phenotypes tie the limbs' lengths to stature; people also differ in these, independently.
_PROPORTIONS = {
    "measure-upperarm-length-incr": 0.25,
    "measure-lowerarm-length-incr": 0.25,
    "measure-upperleg-height-incr": 0.2,
    "measure-lowerleg-height-incr": 0.2,
    "measure-napetowaist-dist-incr": 0.25,
    "measure-shoulder-dist-incr": 0.4,
    "measure-neck-height-incr": 0.3,
    "measure-hips-circ-incr": 0.3,
}
# Its heaviest phenotype stops near a body mass index of 32; these carry it on.
_FAT = {
    "stomach-pregnant-incr": 0.45,
    "measure-waist-circ-incr": 1.0,
    "torso-scale-depth-incr": 0.6,
    "torso-scale-horiz-incr": 0.4,
    "hip-scale-depth-incr": 0.5,
    "measure-hips-circ-incr": 0.6,
    "measure-thigh-circ-incr": 0.7,
    "measure-calf-circ-incr": 0.5,
    "measure-upperarm-circ-incr": 0.8,
    "measure-neck-circ-incr": 0.6,
    "head-fat-incr": 0.6,
}
# One unit of each of the ten expression values is half of these face units.
EXPRESSIONS = {
    "smile": ("mouthSmile",),
    "frown": ("mouthFrown",),
    "pucker": ("mouthPucker",),
    "stretch": ("mouthStretch",),
    "upper lip up": ("mouthUpperUp",),
    "lower lip down": ("mouthLowerDown",),
    "mouth to the left": ("mouthLeft",),
    "brows up": ("browInnerUp", "browOuterUp"),
    "brows down": ("browDown",),
    "eyes closed": ("eyeBlink",),
}


@dataclass(frozen=True)
class Population:
    vertices: np.ndarray
    """(people, V, 3), in `anny`'s rest pose."""
    joints: np.ndarray
    weights: np.ndarray
    faces: np.ndarray
    uv: np.ndarray
    uv_faces: np.ndarray
    expressions: np.ndarray
    """(V, 3, 10)."""
    coco_regressor: dict[str, np.ndarray]


def _y_up(points: torch.Tensor) -> np.ndarray:
    return points.numpy()[..., [0, 2, 1]] * (1, 1, -1)


def _merged_weights(model: anny.Anny) -> np.ndarray:
    joint_of_bone = {bone: NAMES.index(joint) for joint, bone in BONE_OF_JOINT.items()} | {"root": 0}
    for bone, parent in zip(model.bone_labels, model.bone_parents, strict=True):
        if bone.startswith("toe"):
            joint_of_bone[bone] = joint_of_bone[f"toe3-1{bone[-2:]}"]
        elif bone not in joint_of_bone:
            joint_of_bone[bone] = joint_of_bone[model.bone_labels[parent]]
    joints = np.array([joint_of_bone[bone] for bone in model.bone_labels])[model.vertex_bone_indices.numpy()]
    weights = np.zeros((len(joints), len(NAMES)))
    np.add.at(weights, (np.arange(len(joints))[:, None], joints), model.vertex_bone_weights.numpy())
    weights[weights < 0.01] = 0
    return weights / weights.sum(1, keepdims=True)


def _expressions(model: anny.Anny) -> np.ndarray:
    neutral = model()["rest_vertices"][0]
    directions = []
    for units in EXPRESSIONS.values():
        actions = {label: 0.5 for label in model.facial_action_labels if label.startswith(units)}
        directions.append(_y_up(model(facial_actions=actions)["rest_vertices"][0] - neutral))
    return np.stack(directions, -1)


def sample_adults(count: int, seed: int = 0) -> Population:
    torch.manual_seed(seed)
    model = anny.Anny(rig="makehuman", local_changes="default", facial_actions="all")
    ages = torch.distributions.Uniform(*torch.tensor([19.0, 70.0], dtype=model.dtype))
    _, phenotype = SimpleShapeDistribution(model, ages).sample(count)

    def normal() -> torch.Tensor:
        return torch.randn(count, dtype=model.dtype)

    female = phenotype["gender"] > 0.5
    phenotype["gender"] = (torch.where(female, 0.9, 0.1) + 0.08 * normal()).clamp(0, 1)
    local = {name: (spread * normal()).clamp(-1, 1) for name, spread in _PROPORTIONS.items()}
    fat = (0.2 + 0.3 * (phenotype["weight"] - 0.55) + 0.3 * normal()).clamp(0, 1.3)
    for name, share in _FAT.items():
        local[name] = local.get(name, 0) + share * fat

    def shaped(height: torch.Tensor) -> dict[str, torch.Tensor]:
        return model(phenotype_kwargs=phenotype | {"height": height}, local_changes_kwargs=local)

    mean, spread = torch.where(female[:, None], torch.tensor(FEMALE_HEIGHT), torch.tensor(MALE_HEIGHT)).T
    measure = anny.Anthropometry(model).height
    short, tall = (measure(shaped(torch.full_like(fat, h))["rest_vertices"]) for h in (0.25, 0.5))
    people = shaped(0.25 + 0.25 * (mean + spread * normal() - short) / (tall - short))

    bones = [model.bone_labels.index(BONE_OF_JOINT[name]) for name in NAMES]
    coco = anny.KeypointsRegressor.coco(model)
    return Population(
        vertices=_y_up(people["rest_vertices"]),
        joints=_y_up(people["rest_bone_heads"][:, bones]),
        weights=_merged_weights(model),
        faces=model.faces.numpy(),
        uv=model.texture_coordinates.numpy(),
        uv_faces=model.face_texture_coordinate_indices.numpy(),
        expressions=_expressions(model),
        coco_regressor=dict(zip(coco.labels, coco.regression_weights.numpy(), strict=True)),
    )
