"""Fine-tuned fits, from the `eft_` keys of a result to EFT's JSON."""

from pathlib import Path

import msgspec
import numpy as np

from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.spec_frame import BOX_UNIT_PX, SPIN24
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.layouts import LAYOUTS, point_names, take_points
from smplifyx_cam.regressor.crops import crop_squares

FILE_NAME = "eft.json"


def write_eft(path: Path, fits: Fits) -> int:
    """An entry for each kept fit. Gives their number."""
    fits = fits[fits.eft_kept]
    names = point_names(str(fits.layout))
    spin49 = np.pad(
        take_points(fits.keypoints2d, names, SPIN24), ((0, 0), (len(LAYOUTS["body25"]), 0), (0, 0))
    )
    spin49[..., 2] = (2 * spin49[..., 2]).clip(max=1)
    centre_px, side_px = crop_squares(fits.bbox)
    columns = {
        "parm_pose": fits.eft_pose,
        "parm_shape": fits.eft_shape,
        "parm_cam": fits.eft_cam,
        "bbox_center": centre_px,
        "bbox_scale": side_px / BOX_UNIT_PX,
        "gt_keypoint_2d": spin49,
        "joint_validity_openpose18": (take_points(fits.keypoints2d, names, LAYOUTS["openpose18"])[..., 2] > 0)
        * 1,
        "smpltype": np.full(len(fits), fits.eft_body),
        "imageName": np.array([name.rpartition("/")[2] for name in fits.image.tolist()]),
        "annotId": fits.person_id,
        "loss_keypoint_2d": fits.eft_loss,
    }
    with atomic_write(path) as file:
        file.write(b'{"ver": 0.1, "data": [')
        for row in range(len(fits)):
            entry = {key: values[row].tolist() for key, values in columns.items()}
            file.write((b",\n" if row else b"\n") + msgspec.json.encode(entry))
        file.write(b"\n]}\n")
    return len(fits)
