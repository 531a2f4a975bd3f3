"""A finished bundle as the rows of a result."""

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.body.kinematics import rig_for
from smplifyx_cam.bundle.fit import Bundle
from smplifyx_cam.bundle.gravity import UP, moved
from smplifyx_cam.bundle.sightings import summed
from smplifyx_cam.bundle.start import as_array
from smplifyx_cam.fits import Fits, Status
from smplifyx_cam.fitting.quality import quality_of
from smplifyx_cam.fitting.rows import blank_fits, body_rows, observed_joints
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.layouts import FOOT_POINTS, LIMB_POINTS
from smplifyx_cam.scene.floor import SOLE_M


def floor_y(bundle: Bundle) -> float:
    """Under the lowest feet of most poses. NaN where no ankle is seen."""
    setup, sightings = bundle.setup, bundle.sightings
    ankles = [slot for slot, name in enumerate(setup.names) if name.endswith("ankle")]
    poses = sightings.pose[(sightings.confidence[ankles] > 0).any(0)].unique()
    if not len(poses):
        return np.nan
    feet = bundle.scene.points(rig_for(setup.body, FOOT_POINTS, setup.device, setup.joints))
    return float(feet[:, 1, poses].amin(0).quantile(0.25)) - SOLE_M


def recentre(bundle: Bundle) -> None:
    """Put the world's origin on the floor under the first pose, and turn that pose to face +z."""
    left = as_array(bundle.scene.rotations[0, :, 0])[0]
    forward = np.cross(left, UP)
    forward = forward / length if (length := np.linalg.norm(forward)) > 1e-3 else np.array([0.0, 0, 1])
    R_new_old = np.stack([np.cross(UP, forward), UP, forward])
    origin = as_array(bundle.scene.origin)[0]
    origin[1] = np.nan_to_num(floor_y(bundle), nan=origin[1])
    bundle.scene = moved(bundle.scene, R_new_old, -R_new_old @ origin)


def expected_error_m(bundle: Bundle) -> NDArray:
    """(P,): how well the limb keypoints' rays pin them down, given how far they miss and the single views' doubt."""
    sightings, poses, projection = bundle.sightings, len(bundle.scene.person), bundle.projection()
    limbs = [slot for slot, name in enumerate(bundle.setup.names) if name in LIMB_POINTS] or [0]
    miss_m = projection.rms_miss_m()
    ray = bl.apply(bl.transpose(projection.cameras.R), sightings.axis)
    across = (bl.identity(ray) - ray[:, None] * ray) / miss_m.clamp_min(0.005).square()
    information = summed(across * (sightings.confidence[limbs] > 0)[:, None, None], sightings.pose, poses, -1)
    each = torch.stack([torch.ones_like(miss_m), miss_m, bundle.readings.error_m])
    count, miss_m, alone_m = summed(each, sightings.pose, poses, -1)
    count = count.clamp_min(1)
    information += bl.identity(ray) * (count / alone_m.clamp_min(1e-3)).square()
    variance = torch.linalg.inv(information.movedim(-1, 0)).diagonal(dim1=-2, dim2=-1).sum(-1)
    # Half of what the rays miss by is taken to be the detector's habit, which no number of views averages out.
    return torch.hypot(variance.sqrt().mean(1), miss_m / count / 2).cpu().numpy()


def fitted_rows(bundle: Bundle) -> Fits:
    """A row for each pose, with a views axis."""
    setup, (views, poses) = bundle.setup, bundle.keypoints.shape[:2]
    camera = bundle.camera.broadcast_to((poses, views))
    status = np.full(poses, Status.OK.value, "U24")
    fits = blank_fits(setup.body, setup.layout, bundle.keypoints.swapaxes(0, 1), camera, status)
    seen = summed(bundle.sightings.confidence, bundle.sightings.pose, poses, 1).T.cpu().numpy() > 0
    error_m = expected_error_m(bundle)
    sigma = np.zeros((views, 3))
    if not bundle.calibrated:
        sigma = np.c_[bundle.gravity_sigma, bundle.gravity_sigma, np.zeros(views)]
        sigma[:, 2] = bundle.log_focal_sigma() * np.sin(np.radians(bundle.camera.vfov_deg))
    source = bundle.cues.source if bundle.calibrated else np.char.add(bundle.cues.source, "+people")
    return fits.with_arrays(
        **body_rows(setup.body, setup.layout, bundle.scene.bodies, setup.joints),
        observed=observed_joints(setup.body, setup.names, seen),
        expected_error_m=error_m,
        quality=quality_of(error_m),
        camera_source=np.tile(source, (poses, 1)),
        camera_sigma_deg=np.tile(np.degrees(sigma).astype(np.float32), (poses, 1, 1)),
        scale_source=np.full(poses, "calibration" if bundle.calibrated else setup.known.source),
        floor_y=np.full(poses, floor_y(bundle), np.float32),
    )
