"""What annotators and detectors make of true keypoints: noise, gaps, outliers and swapped sides."""

from collections.abc import Sequence

import torch
from torch import Tensor

from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import COCO17, mirrored
from smplifyx_cam.start.view import START_POINTS
from smplifyx_cam.synthetic.poses import chance, uniform

_TWINS = mirrored(START_POINTS)


def points_named(*words: str, names: Sequence[str] = START_POINTS) -> Tensor:
    """A (points, 1) mask."""
    return torch.tensor([[any(word in name for word in words)] for name in names])


FACE = points_named("nose", "eye", "_ear")
LOWER_LEGS = points_named("knee", "ankle", "toe", "heel")


def noise_per_height(names: Sequence[str] = START_POINTS) -> Tensor:
    """(points, 1): the standard protocol's noise on each axis, as a share of the person's height."""
    face, hips = points_named("nose", "eye", "_ear", "face", names=names), points_named("hip", names=names)
    return torch.where(face, 0.004, torch.where(hips, 0.015, 0.01))


def cut_off(people: int) -> Tensor:
    """(23, B): the points that are left by a frame which ends at the shins, the thighs or the waist."""
    level = torch.rand(people)
    gone = points_named("ankle", "toe", "heel") | (LOWER_LEGS & (level > 0.2))
    gone = gone | (points_named("hip") & (level > 0.65)) | (points_named("wrist", "elbow") & (level > 0.93))
    return ~gone


def unoccluded(points_view: Tensor, head_view: Tensor) -> Tensor:
    """(23, B): the points that an obstacle, or the head itself, does not hide. Points are from the origin."""
    people = points_view.shape[-1]
    across = torch.randn(2, people)
    behind_edge = (points_view[:, :2] * across / bl.norm(across)).sum(1) > uniform(0.1, 0.7, people)
    blot = points_view[torch.randint(5, len(COCO17), (people,)), :2, torch.arange(people)].T
    behind_blot = bl.norm(points_view[:, :2] - blot)[:, 0] < uniform(0.1, 0.4, people)
    normals = torch.zeros(len(START_POINTS), 3, 1)
    normals[:5, :, 0] = torch.tensor([[0, 0, 1], [0.5, 0, 0.85], [-0.5, 0, 0.85], [1, 0, 0], [-1, 0, 0]])
    turned_away = FACE & (bl.apply(head_view, normals)[:, 2] < uniform(-0.6, -0.05, people))
    hidden = (behind_edge & chance(0.15, people)) | (behind_blot & chance(0.15, people))
    return ~(hidden | (turned_away & chance(0.75, people)) | (FACE & chance(0.04, people)))


def detected(points_view: Tensor, rough: Tensor) -> tuple[Tensor, Tensor]:
    """Points (23, 3, B) moved across the line of sight, and confidences (23, B).

    People who are not `rough` get Gaussian noise and full confidence; the rest get a detector's faults.
    """
    count, _, people = points_view.shape
    scored = uniform(0.7, 1, people) - (torch.rand(count, people) ** uniform(1, 8, people)) * 0.65
    annotated = torch.where(chance(0.12, count, people), 0.5, 1.0)
    confidence = torch.where(rough, torch.where(chance(0.65, people), scored, annotated), 1.0).clamp_min(0.1)
    level = torch.where(rough | chance(0.4, people), uniform(-1.4, 0.35, people).exp(), 1.0)
    doubt = (0.85 / confidence).clamp_min(1) ** uniform(0.5, 2, people)
    tails = torch.where(rough, (0.35 * torch.randn(count, people)).exp(), 1.0)
    sigma_m = (1.7 * noise_per_height() * level * doubt * tails).clamp_max(0.3)
    sigma_m = torch.where(rough & chance(0.006, count, people), 0.25, sigma_m)
    for limbs in (points_named("knee", "ankle", "toe", "heel"), points_named("ankle", "toe", "heel")):
        swapped = limbs & rough & chance(0.01, people)
        points_view = torch.where(swapped[:, None], points_view[_TWINS], points_view)
    noise = torch.randn(count, 3, people) * sigma_m[:, None]
    noise[:, 2] = 0
    return points_view + noise, confidence
