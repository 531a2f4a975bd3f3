"""Neutral SMPL's parameters, as other tools give them, made into starts for any body."""

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.folding import canonical_to_local
from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.start.given import GivenStarts

SMPL_PELVIS = np.array([0.0, -0.22, 0.03])
"""Roughly where SMPL's pelvis lies at rest. It only aims a ray, so centimetres do not matter."""


def off_centre_rotation(ray: NDArray) -> NDArray:
    """(N, 3, 3): the least turn that takes the optical axis onto each ray (N, 3)."""
    x, y, z = (ray / np.linalg.norm(ray, axis=1, keepdims=True)).T
    k = 1 / (1 + z)
    rows = [1 - k * x * x, -k * x * y, x, -k * x * y, 1 - k * y * y, y, -x, -y, z]
    return np.stack(rows, 1).reshape(-1, 3, 3)


def starts_from_smpl(
    body: Body, rotations: NDArray, betas: NDArray, source: str, crop_ray: NDArray | None = None
) -> GivenStarts:
    """From local rotations (N, 22 or more, 3, 3) with the root in the camera's axes; NaN for no start.

    A crop's regressor takes the person to be on the optical axis. `crop_ray` (N, 3) is where they really are.
    """
    joints = len(BODY_JOINTS)
    rotations = np.array(rotations[:, :joints], np.float32)
    if crop_ray is not None:
        rotations[:, 0] = off_centre_rotation(crop_ray) @ rotations[:, 0]
    # The licensed bodies share a rest pose. The open body's is canonical, and a few degrees from theirs.
    before, after = (frames[:joints].astype(np.float32) for frames in canonical_to_local(body))
    same_shapes = body.name == "smpl" and body.gender == "neutral"
    return GivenStarts(
        rotations=before.mT @ rotations @ after.mT,
        betas=np.array(betas if same_shapes else np.full_like(betas, np.nan), np.float32),
        source=np.where(np.isfinite(rotations).all((1, 2, 3)), source, "network").astype("U16"),
    )
