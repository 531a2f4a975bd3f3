"""From saved parameters back to the solver's bodies, and to any of their landmarks."""

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.body.kinematics import rig_for
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.solver.terms import Bodies

_CPU = torch.device("cpu")


def bodies_of(fits: Fits, device: torch.device = _CPU) -> Bodies:
    """In the world's frame, over the main joints."""
    body = fits.body()
    arrays = (body.join_pose(fits.arrays), np.concatenate([fits.betas, fits.placement], 1), fits.transl)
    pose, shape, transl = (
        bl.first_to_last(torch.tensor(a, dtype=torch.float32, device=device)) for a in arrays
    )
    rotations, origin = parameter_map(body, device).from_smplx(pose, shape, transl)
    return Bodies(rotations, shape, origin)


def landmarks_of(fits: Fits, names: tuple[str, ...], device: torch.device = _CPU) -> NDArray:
    """(N, K, 3) in the world, with relaxed hands and a neutral face."""
    if not len(fits):
        return np.zeros((0, len(names), 3))
    bodies = bodies_of(fits, device)
    points = rig_for(fits.body(), names, device).pose(bodies.rotations, bodies.shape).points + bodies.origin
    return bl.last_to_first(points).cpu().numpy().astype(float)
