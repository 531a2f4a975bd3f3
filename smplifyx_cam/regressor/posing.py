"""A regressor's output as landmarks, differentiably and without the mesh. People are on the last axis."""

import torch
from torch import Tensor

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import MAIN_JOINTS, rig_for
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.geometry import batch_last as bl


def from_pelvis(body: Body, names: tuple[str, ...], rotations: Tensor, betas: Tensor) -> Tensor:
    """(K, 3, B), from the body's own local rotations (22 or more, 3, 3, B) and betas (10, B)."""
    frames = parameter_map(body, betas.device)
    main = bl.compose(bl.transpose(frames.before), rotations[: len(MAIN_JOINTS)])
    shape = torch.nn.functional.pad(betas, (0, 0, 0, SHAPE - BETAS))
    rig = rig_for(body, ("joint:pelvis", *names), betas.device)
    points = rig.pose(bl.compose(main, bl.transpose(frames.after)), shape).points
    return points[1:] - points[0]


def rest_pelvis(body: Body, betas: Tensor) -> Tensor:
    """(3, B). The root turns about it, so an untranslated body's pelvis stays there."""
    basis = parameter_map(body, betas.device).rest_pelvis
    return basis[:, :1].addmm(basis[:, 1:], betas)


def scale_penalty(scale: Tensor) -> Tensor:
    """SPIN's: it keeps the body in front of the camera."""
    return (-20 * scale).clamp_max(10).exp().mean()
