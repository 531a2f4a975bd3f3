"""Fits as the label files that other projects train on, each in its reader's own frame and conventions.

None of these readers knows lens distortion, so pass the fits through `without_distortion` first.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.model import Body
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.fitting.rebuild import landmarks_of
from smplifyx_cam.geometry.spec_frame import SPIN24, boxes_to_crops, spec_rotation, with_root_turned
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import COCO17, LAYOUTS, point_names, take_points

MIN_QUALITY = 0.5
_DOWNLOADS = {"smpl": ("SMPL", "smpl.is.tue.mpg.de"), "smplx": ("SMPL-X", "smpl-x.is.tue.mpg.de")}


def require_neutral(family: str, reader: str, body: Body) -> None:
    if (body.name, body.gender) != (family, "neutral"):
        name, site = _DOWNLOADS[family]
        raise InputError(
            f"{reader} reads labels as neutral {name}, and these would be for the {body.gender} {body.name} body."
            f" Download {name} from {site}, run `smplifyx-cam models add FILE`, and fit with --body {family}."
        )


def without_distortion(fits: Fits) -> Fits:
    """The rows for pictures that a pinhole with the same K would have taken."""
    camera = fits.camera
    pixels = camera.rays(fits.keypoints2d[..., :2]) @ camera.K[:, :2].mT
    seen = (fits.keypoints2d[..., 2:] > 0) & np.isfinite(pixels[..., :1])
    keypoints = np.where(seen, np.concatenate([pixels, fits.keypoints2d[..., 2:]], -1), 0).astype(np.float32)
    return fits.with_arrays(
        dist=np.zeros_like(camera.dist),
        dist_model=np.full(len(fits), "opencv"),
        keypoints2d=keypoints,
        bbox=boxes_around(keypoints),
    )


def _keypoints(fits: Fits, names: tuple[str, ...]) -> NDArray:
    points = take_points(fits.keypoints2d, point_names(str(fits.layout)), names)
    if "annotations_file" in fits:  # hidden or visible, a labelled point is certain to these readers
        points[..., 2] = points[..., 2] > 0
    return np.where(points[..., 2:] > 0, points, 0).astype(np.float32)


def _pose(fits: Fits) -> NDArray:
    return fits.body().join_pose(fits.arrays).reshape(len(fits), -1)


def _translation(fits: Fits, R_cam_frame: NDArray | None = None) -> NDArray:
    """The t of x_cam = R_cam_frame X + t, for the untranslated mesh X; by default X is in the camera's axes.

    The root turns about the rest pelvis, not about zero.
    """
    pelvis = fits.body().rest_joints(fits.betas)[:, :1]
    turned = pelvis if R_cam_frame is None else pelvis @ R_cam_frame.mT
    return (fits.camera.to_camera_frame(pelvis + fits.transl[:, None]) - turned)[:, 0].astype(np.float32)


def _common(fits: Fits) -> dict[str, NDArray]:
    centre, scale = boxes_to_crops(fits.bbox)
    folder = Path(str(fits.input_root)).name
    return {
        "imgname": np.char.add(f"{folder}/" if folder else "", fits.image),
        "center": centre,
        "scale": scale,
        "shape": fits.betas,
        "observed": fits.observed,
        "quality": fits.quality,
        "person_id": fits.person_id,
    }


def _spin(fits: Fits, R_frame_world: NDArray) -> dict[str, NDArray]:
    """With the root and the 3D joints in one frame. Joints that were not seen have no confidence."""
    part, names = _keypoints(fits, SPIN24), (*COCO17, "neck", "head_top", "mid_hip")
    pelvis = fits.body().rest_joints(fits.betas)[:, :1]
    points = (landmarks_of(fits, names) - fits.joints[:, :1]) @ R_frame_world.mT + pelvis
    is_openpose = str(fits.layout).startswith(("body25_", "openpose")) or fits.layout == "body25"
    return _common(fits) | {
        "pose": with_root_turned(_pose(fits), R_frame_world),
        "has_smpl": np.ones(len(fits), np.float32),
        "part": part,
        "openpose": _keypoints(fits, LAYOUTS["body25"]) * is_openpose,
        "S": np.concatenate([take_points(points, names, SPIN24), part[..., 2:] > 0], -1).astype(np.float32),
    }


def spin_labels(fits: Fits) -> dict[str, NDArray]:
    return _spin(fits, fits.R)


def spec_labels(fits: Fits) -> dict[str, NDArray]:
    camera, R_cam_spec = fits.camera, spec_rotation(fits.camera)
    pitch, roll, vfov = np.radians([camera.pitch_deg, camera.roll_deg, camera.vfov_deg])
    return _spin(fits, R_cam_spec.mT @ fits.R) | {
        "pose_cam": with_root_turned(_pose(fits), fits.R),
        "cam_rotmat": R_cam_spec.astype(np.float32),
        "cam_pitch": pitch,
        "cam_roll": roll,
        "cam_int": fits.K.astype(np.float32),
        "focal_length": fits.K[:, [0, 1], [0, 1]],
        "cam_trans": _translation(fits, R_cam_spec),
        "camcalib_pitch": pitch,
        "camcalib_roll": roll,
        "camcalib_vfov": vfov,
        "camcalib_f_pix": fits.K[:, 1, 1],
    }


def bedlam_labels(fits: Fits) -> dict[str, NDArray]:
    """CameraHMR's too, on SMPL. The world is SPEC's, with the camera at its origin."""
    R_cam_spec = spec_rotation(fits.camera)
    cam_ext = np.tile(np.eye(4, dtype=np.float32), (len(fits), 1, 1))
    cam_ext[:, :3, :3] = R_cam_spec
    if fits.body().family == "smpl":
        gtkps = _keypoints(fits, (*LAYOUTS["body25"], *SPIN24[:19]))
    else:
        gtkps = np.nan_to_num(
            np.concatenate([fits.camera.project(fits.joints), fits.observed[..., None]], -1)
        )
    return _common(fits) | {
        "pose_cam": with_root_turned(_pose(fits), fits.R),
        "pose_world": with_root_turned(_pose(fits), R_cam_spec.mT @ fits.R),
        "trans_cam": _translation(fits),
        "trans_world": (_translation(fits, R_cam_spec)[:, None] @ R_cam_spec)[:, 0].astype(np.float32),
        "gtkps": gtkps.astype(np.float32),
        "cam_int": fits.K.astype(np.float32),
        "cam_ext": cam_ext,
        "gender": np.full(len(fits), "neutral"),
    }


def write_npz(path: Path, labels: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        np.savez(file, **labels)
