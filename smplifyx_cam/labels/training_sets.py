"""Fits as the label files that other projects train on, each in its reader's own frame and conventions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import POSE_FIELDS
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.fitting.rebuild import landmarks_of
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.keypoints.json_files import blamed_on, read_unpacked
from smplifyx_cam.labels.spec_frame import SPIN24, boxes_to_crops, spec_rotation, with_root_turned
from smplifyx_cam.layouts import COCO17, LAYOUTS, point_names, take_points

MIN_QUALITY = 0.5
_DOWNLOADS = {"smpl": ("SMPL", "smpl.is.tue.mpg.de"), "smplx": ("SMPL-X", "smpl-x.is.tue.mpg.de")}
# These readers know only pinholes, so a lens may move a keypoint by no more than this.
_MOST_DISTORTION_PX = 1.0


def require_neutral(family: str, reader: str, body: Body) -> None:
    if (body.name, body.gender) != (family, "neutral"):
        name, site = _DOWNLOADS[family]
        raise InputError(
            f"{reader} reads labels as neutral {name}, and these would be for the {body.gender} {body.name} body."
            f" Download {name} from {site}, run `smplifyx-cam models add FILE`, and fit with --body {family}."
        )


def with_known_gravity(fits: Fits) -> Fits:
    """The rows whose pitch and roll came from a picture or from the user, and not from the prior."""
    if "camera_knows_gravity" not in fits:
        return fits
    if not fits.camera_knows_gravity.any():
        raise InputError(
            "These cameras come from the prior, not from the pictures, so a world frame would be invented."
            " Fit with --images or --cameras, or give --allow-prior-cameras."
        )
    return fits[fits.camera_knows_gravity]


def _keypoints(fits: Fits, names: tuple[str, ...]) -> NDArray:
    return take_points(fits.keypoints2d, point_names(str(fits.layout)), names)


def _pose(fits: Fits) -> NDArray:
    return fits.body().join_pose(fits.arrays).reshape(len(fits), -1)


def _translation(fits: Fits) -> NDArray:
    """Of the untranslated mesh, in the camera's axes. The root turns about the rest pelvis, not about zero."""
    pelvis = fits.body().rest_joints(fits.betas)[:, 0]
    return (fits.camera.to_camera_frame((pelvis + fits.transl)[:, None])[:, 0] - pelvis).astype(np.float32)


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


def _pinhole(fits: Fits) -> NDArray:
    points = fits.camera.to_camera_frame(fits.keypoints3d)
    ideal = (points / points[..., 2:]) @ fits.K[:, :2].mT
    bent = np.linalg.norm(fits.camera.project(fits.keypoints3d) - ideal, axis=-1)
    if (bent * (fits.keypoints2d[..., 2] > 0) > _MOST_DISTORTION_PX).any():
        raise InputError("This format has no lens distortion. Undistort the pictures and fit them again.")
    return fits.K.astype(np.float32)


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
        "cam_int": _pinhole(fits),
        "focal_length": fits.K[:, [0, 1], [0, 1]],
        "cam_trans": _translation(fits),
        "camcalib_pitch": pitch,
        "camcalib_roll": roll,
        "camcalib_vfov": vfov,
        "camcalib_f_pix": fits.K[:, 1, 1],
    }


def bedlam_labels(fits: Fits) -> dict[str, NDArray]:
    """CameraHMR's too, on SMPL. The world is SPEC's, with the camera at its origin."""
    R_cam_spec, pelvis = spec_rotation(fits.camera), fits.body().rest_joints(fits.betas)[:, 0]
    cam_ext = np.tile(np.eye(4, dtype=np.float32), (len(fits), 1, 1))
    cam_ext[:, :3, :3] = R_cam_spec
    trans_cam = _translation(fits)
    if fits.body().family == "smpl":
        gtkps = _keypoints(fits, (*LAYOUTS["body25"], *SPIN24[:19]))
    else:
        gtkps = np.nan_to_num(
            np.concatenate([fits.camera.project(fits.joints), fits.observed[..., None]], -1)
        )
    return _common(fits) | {
        "pose_cam": with_root_turned(_pose(fits), fits.R),
        "pose_world": with_root_turned(_pose(fits), R_cam_spec.mT @ fits.R),
        "trans_cam": trans_cam,
        "trans_world": (((trans_cam + pelvis)[:, None] @ R_cam_spec)[:, 0] - pelvis).astype(np.float32),
        "gtkps": gtkps.astype(np.float32),
        "cam_int": _pinhole(fits),
        "cam_ext": cam_ext,
        "gender": np.full(len(fits), "neutral"),
    }


def write_npz(path: Path, labels: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        np.savez(file, **labels)


def _records(fits: Fits, keys: tuple[str, ...]) -> list[msgspec.Raw]:
    """A JSON object for each row. Six decimals are a micrometre."""
    columns = [(fits[k].astype(float).round(6) if fits[k].dtype.kind == "f" else fits[k]) for k in keys]
    rows = zip(*columns, strict=True)
    return [
        msgspec.Raw(msgspec.json.encode({k: v.tolist() for k, v in zip(keys, row, strict=True)}))
        for row in rows
    ]


def write_coco(path: Path, fits: Fits) -> None:
    """A copy of the annotations, in which each of these fits' annotations gains `body` and `camera`."""
    if "annotations_file" not in fits:
        raise InputError("Only the results of `label-coco` can be written into a copy of their annotations.")
    source, body = Path(str(fits.annotations_file)), fits.body()
    body_keys = (
        *POSE_FIELDS[body.family],
        "betas",
        "transl",
        "expression",
        "observed",
        "quality",
        "start_source",
    )
    camera_keys = ("K", "R", "t", "dist", "dist_model", "camera_source", "camera_sigma_deg", "floor_y")
    bodies, cameras = (
        _records(fits, tuple(k for k in keys if k in fits)) for keys in (body_keys, camera_keys)
    )
    row_of = {annotation_id: row for row, annotation_id in enumerate(fits.person_id.tolist())}
    if len(row_of) < len(fits):
        raise InputError(f"{source} gives several annotations one id, so their fits cannot be told apart.")
    decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

    def labelled(raw: msgspec.Raw) -> msgspec.Raw:
        fields = decode_fields(raw)
        row = row_of.pop(msgspec.json.decode(fields.get("id", b"null"), type=int | None, strict=False), None)
        if row is None:
            return raw
        return msgspec.Raw(msgspec.json.encode(fields | {"body": bodies[row], "camera": cameras[row]}))

    with blamed_on(source):
        content: dict[str, Any] = decode_fields(read_unpacked(source).decode("utf-8-sig"))
        content["annotations"] = list(
            map(labelled, msgspec.json.decode(content["annotations"], type=list[msgspec.Raw]))
        )
    if row_of:
        raise InputError(
            f"{source} has changed since it was labelled: annotation {next(iter(row_of))} is gone."
        )
    content["body_labels"] = {
        "labelled_by": "smplifyx-cam (model-labelled)",
        "frame": "metres, y up, x_cam = R X + t; axis-angle with absolute hands",
        "joint_names": body.joint_names,
        **{key: str(fits[key]) for key in ("body_model", "body_gender", "body_sha256")},
    }
    with atomic_write(path) as file:
        file.write(msgspec.json.encode(content))
