"""Training examples: bank poses on the open body, seen from anywhere by an imperfect detector."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import rig_for
from smplifyx_cam.body.landmarks import PLACEMENTS
from smplifyx_cam.body.model import BETAS
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.start.proportions import proportion_basis
from smplifyx_cam.start.view import START_POINTS, View
from smplifyx_cam.synthetic import detections
from smplifyx_cam.synthetic.poses import LEGS, PoseBank, about, chance, uniform, varied, with_any_heading

_REACH = [BETAS + list(PLACEMENTS).index(name) for name in ("elbow_reach", "wrist_reach")]


@dataclass(frozen=True)
class Examples:
    view: View
    rotations: Tensor
    proportions_m: Tensor
    points: Tensor
    """(23, 3, B), from the origin, in the view's axes."""
    origin: Tensor
    gravity_turn: Tensor
    legless: Tensor
    """(B,): no leg is seen, so `rotations` holds neutral legs and `points` the true ones."""


def draw_poses(mocap: PoseBank, photos: PoseBank | None, count: int) -> Tensor:
    from_photos = count // 6 if photos else 0
    parts = [mocap.draw(count - from_photos - count // 8), mocap.draw(count // 8, by_duration=True)]
    if photos:
        parts.append(photos.draw(from_photos))
    return varied(torch.cat(parts, -1)[..., torch.randperm(count)])


def draw_shapes(count: int) -> Tensor:
    """Keypoints lie on the usual marks, on the joints as a rig's do, or where some detector likes them."""
    shape, kind = torch.randn(SHAPE, count), torch.rand(count)
    shape[BETAS:] *= kind > 0.45
    shape[BETAS] = torch.where(kind < 0.12, 2.0, 0.8 * shape[BETAS] + 0.5 * (kind > 0.45))
    shape[_REACH] += 0.7 * (kind > 0.45)  # the open body's arms are short by anthropometric tables
    return shape


def proportions_m(shape: Tensor) -> Tensor:
    basis = torch.tensor(proportion_basis(open_body()), dtype=torch.float32)
    return basis[:, :1] + basis[:, 1:] @ shape


def _neutral_legs(rotations: Tensor) -> Tensor:
    """Straight, and hanging along gravity unless the trunk is far from upright."""
    legs = bl.identity(rotations).repeat(len(rotations), 1, 1, rotations.shape[-1])
    up_pelvis = rotations[0, 1]
    hang = (
        bl.cross(bl.identity(rotations)[1].expand_as(up_pelvis), up_pelvis) * up_pelvis[1].clamp(0, 0.6) / 0.6
    )
    for side, out in (("left", 1), ("right", -1)):
        legs[JOINT[f"{side}_hip"]] = bl.rotvec_to_matrix(hang + torch.tensor([[-0.04], [0.1 * out], [0]]))
        legs[JOINT[f"{side}_knee"]] = about(0, torch.tensor([0.1]))
    return bl.compose(legs[LEGS], bl.rotvec_to_matrix(0.05 * torch.randn_like(legs[LEGS, 0])))


def draw_examples(mocap: PoseBank, photos: PoseBank | None, count: int) -> Examples:
    rough = chance(0.55, count)
    rotations = with_any_heading(draw_poses(mocap, photos, count))
    shape = draw_shapes(count)
    posed = rig_for(open_body(), START_POINTS, torch.device("cpu")).pose(rotations, shape)

    kind = torch.rand(count)
    elevation = torch.where(
        kind < 0.88,
        0.16 + torch.where(kind < 0.6, 0.27, 0.42) * torch.randn(count),
        uniform(-0.9, 1.56, count),
    )
    R_world_eye = about(0, -elevation.clamp(-1.2, 1.56))
    points_eye = bl.apply(bl.transpose(R_world_eye), posed.points)
    head_eye = bl.compose(bl.transpose(R_world_eye), posed.rig.world_rotations(rotations)[JOINT["head"]])

    cut = chance(0.22, count)
    seen = (detections.cut_off(count) | ~cut) & (detections.unoccluded(points_eye, head_eye) | ~rough)
    seen &= torch.rand(len(START_POINTS), count) > torch.where(
        chance(0.1, count), 0.2, uniform(0, 0.07, count)
    )
    seen[len(COCO17) :] &= chance(0.4, count)
    seen &= ~(detections.points_named("small_toe") & chance(0.3, count))
    seen[:7] |= seen[: len(COCO17)].sum(0) < 4
    noisy_eye, confidence = detections.detected(points_eye, rough)

    nearest = torch.where(chance(0.3, count), np.log(0.65), np.log(1.5))
    nearest = torch.where(cut & chance(0.4, count), np.log(0.5), nearest)
    farthest = torch.where(chance(0.12, count), np.log(80), np.log(9))
    origin_eye = -(points_eye * seen[:, None]).sum(0) / seen.sum(0)
    origin_eye[2] -= torch.lerp(nearest, farthest, torch.rand(count)).exp()
    rays_eye = noisy_eye + origin_eye
    seen &= -rays_eye[:, 2] > 0.1 + 0.5 * bl.norm(rays_eye[:, :2])[:, 0]

    # The fitter's world is tilted from the true one by the camera's error.
    gravity_sigma = torch.where(chance(0.35, count), uniform(0.1, 0.75, count).square(), 0.0)
    tilt = torch.randn(3, count) * gravity_sigma * torch.tensor([[1.0], [0], [1]])
    R_believed_world = bl.rotvec_to_matrix(tilt)
    R_believed_eye = bl.compose(R_believed_world, R_world_eye)
    view = View.facing(bl.apply(R_believed_eye, rays_eye), confidence * seen, gravity_sigma)
    R_view_eye = bl.compose(bl.transpose(view.R_world_view), R_believed_eye)

    legless = ~(seen & detections.LOWER_LEGS).any(0)
    rotations[LEGS] = torch.where(legless, _neutral_legs(rotations), rotations[LEGS])
    rotations[0] = bl.compose(R_view_eye, bl.compose(bl.transpose(R_world_eye), rotations[0]))
    return Examples(
        view=view,
        rotations=rotations,
        proportions_m=proportions_m(shape),
        points=bl.apply(R_view_eye, points_eye),
        origin=bl.apply(R_view_eye, origin_eye),
        gravity_turn=-(view.level_axes * tilt).sum(1),
        legless=legless,
    )
