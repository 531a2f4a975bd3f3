"""Body parameters as other programs read them: AMASS, Blender's SMPL-X add-on and SMPLify-X."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation, Slerp

from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.model import BETAS, EXPRESSIONS, Body
from smplifyx_cam.errors import InputError
from smplifyx_cam.export.clips import clips, distinct, placed_views, row_names
from smplifyx_cam.export.options import Options
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.io.paths import path_inside
from smplifyx_cam.io.source_pictures import is_photo

_TITLES = {"open": "the built-in open body", "smpl": "SMPL", "smplh": "SMPL-H", "smplx": "SMPL-X"}
_ROUGH_SMPLX_PELVIS = np.array([0.0, -0.35, 0.01])
_Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
_ADDON_LEAST_FPS = 30
_SMPLIFY_X_HAND_COMPONENTS = 12
_HANDS = {"left_hand_pose": "l", "right_hand_pose": "r"}


def needs(*models: str) -> Callable[[Body], None]:
    def check(body: Body) -> None:
        if body.name not in models:
            raise InputError(
                f"This format holds {' or '.join(_TITLES[name] for name in models)} parameters, and these fits"
                f" are of {_TITLES[body.name]}. Install that body with `models add` and fit again, or give"
                " --rotations-only for a rough pose on an average SMPL-X body."
            )

    return check


@dataclass(frozen=True)
class _Poses:
    """Rows of parameters, placed by the pelvis, which a rigid map moves as it moves any point."""

    body: Body
    """For the order of the joints and the hands' components."""
    model: str
    gender: str
    pose: NDArray
    betas: NDArray
    expression: NDArray
    pelvis: NDArray
    rest_pelvis: NDArray

    @classmethod
    def of(cls, fits: Fits, options: Options) -> _Poses:
        body, count = fits.body(), len(fits)
        pose, rest_pelvis = body.join_pose(fits.arrays), body.rest_joints(fits.betas)[:, 0]
        expression = fits.expression if "expression" in fits else np.zeros((count, EXPRESSIONS))
        pelvis = rest_pelvis + fits.transl
        if not options.rotations_only:
            return cls(body, body.name, body.gender, pose, fits.betas, expression, pelvis, rest_pelvis)
        layout = body if body.family == "smplx" else open_body()
        carried = np.tile(layout.relaxed_pose, (count, 1, 1))
        shared = [name for name in body.joint_names if name in layout.joint_names]
        carried[:, [*map(layout.joint_names.index, shared)]] = pose[:, [*map(body.joint_names.index, shared)]]
        average, rest_pelvis = np.zeros((count, BETAS)), np.tile(_ROUGH_SMPLX_PELVIS, (count, 1))
        return cls(layout, "smplx", "neutral", carried, average, 0 * expression, pelvis, rest_pelvis)

    def moved(self, R: NDArray, t: NDArray) -> _Poses:
        """Under X' = R X + t, one map or one a row."""
        pose = self.pose.copy()
        pose[:, 0] = (Rotation.from_matrix(R) * Rotation.from_rotvec(pose[:, 0])).as_rotvec()
        return replace(self, pose=pose, pelvis=(R @ self.pelvis[..., None])[..., 0] + t)

    def keywords(self) -> dict[str, NDArray]:
        arrays = self.body.split_pose(self.pose) | {
            "betas": self.betas,
            "transl": self.pelvis - self.rest_pelvis,
        }
        return arrays | ({"expression": self.expression} if self.body.family == "smplx" else {})

    def curl(self, hand: str) -> NDArray:
        """(N, 45): a hand's pose less the relaxed one."""
        return self.body.split_pose(self.pose - self.body.relaxed_pose)[hand]


def write_amass(fits: Fits, folder: Path, options: Options) -> None:
    for clip in clips(fits):
        for person, rows, instants in clip.tracks():
            poses = _Poses.of(rows, options).moved(_Z_UP, np.array([0, 0, -clip.floor_y]))
            # Blender's add-ons truncate the rate, and refuse one under 30.
            fps = max(_ADDON_LEAST_FPS, round(clip.fps))
            pose, pelvis = _resampled(poses, clip.times_s[instants], fps)
            parts = poses.body.split_pose(pose)
            arrays: dict[str, Any] = {
                "poses": pose.reshape(len(pose), -1),
                "trans": pelvis - poses.rest_pelvis.mean(0),
                "betas": poses.betas.mean(0, dtype=float),
                "gender": poses.gender,
                "surface_model_type": poses.model,
                "mocap_frame_rate": float(fps),
                "mocap_framerate": float(fps),
                "start_time_s": float(rows.time_s[0]),
                "root_orient": parts["global_orient"],
                "pose_body": parts["body_pose"],
                "pose_hand": np.concatenate([parts[hand] for hand in _HANDS], 1),
            }
            if "jaw_pose" in parts:
                arrays["pose_jaw"] = parts["jaw_pose"]
                arrays["pose_eye"] = np.concatenate([parts["leye_pose"], parts["reye_pose"]], 1)
            with atomic_write(path_inside(folder, f"{clip.name}.{person}.npz")) as file:
                np.savez(file, **arrays)


def _resampled(poses: _Poses, times_s: NDArray, fps: int) -> tuple[NDArray, NDArray]:
    if len(times_s) == 1:
        return poses.pose.astype(float), poses.pelvis
    steps = np.arange(round((times_s[-1] - times_s[0]) * fps) + 1)
    even = np.minimum(times_s[0] + steps / fps, times_s[-1])
    joints = [
        Slerp(times_s, Rotation.from_rotvec(joint))(even).as_rotvec() for joint in poses.pose.swapaxes(0, 1)
    ]
    return np.stack(joints, 1), np.stack([np.interp(even, times_s, axis) for axis in poses.pelvis.T], 1)


def write_addon_poses(fits: Fits, folder: Path, options: Options) -> None:
    poses = _Poses.of(fits, options)
    _write_pickles(folder, row_names(fits), poses.keywords() | {hand: poses.curl(hand) for hand in _HANDS})


def write_smplify_x(fits: Fits, folder: Path, options: Options) -> None:
    fits = placed_views(fits)
    poses = _Poses.of(fits, options).moved(fits.R, fits.t)
    arrays = poses.keywords()
    arrays |= {
        "camera_translation": arrays.pop("transl"),
        "camera_rotation": np.broadcast_to(np.eye(3), fits.K.shape),
        "focal_length": fits.K[:, [0, 1], [0, 1]],
        "camera_center": fits.K[:, :2, 2],
    }
    for hand, side in _HANDS.items():
        if hand in arrays:
            components = poses.body.extras[f"hands_components{side}"][:_SMPLIFY_X_HAND_COMPONENTS]
            arrays |= {f"{hand}_full": arrays[hand], hand: poses.curl(hand) @ np.linalg.pinv(components)}

    pictures = list(dict.fromkeys(zip(fits.image.tolist(), fits.frame.tolist(), strict=True)))
    stems = dict(zip(pictures, distinct(_bare_stem(*picture) for picture in pictures), strict=True))
    names, people_in = [], Counter[str]()
    for picture in zip(fits.image.tolist(), fits.frame.tolist(), strict=True):
        names.append(f"results/{stems[picture]}/{people_in[stems[picture]]:03}")
        people_in[stems[picture]] += 1
    _write_pickles(folder, names, arrays)


def _bare_stem(image: str, frame: int) -> str:
    stem = image.removesuffix(PurePosixPath(image).suffix)
    return stem if is_photo(image) else f"{stem}_{frame:012}".lstrip("_")


def _write_pickles(folder: Path, names: list[str], arrays: dict[str, NDArray]) -> None:
    """A file for each row, whose arrays keep a leading axis of one."""
    for row, name in enumerate(names):
        raw = pickle.dumps(
            {key: array[[row]].astype(np.float32) for key, array in arrays.items()}, protocol=2
        )
        with atomic_write(path_inside(folder, f"{name}.pkl")) as file:
            # Under its older name, which every NumPy reads; Blender and SMPLify-X have NumPy 1.
            file.write(raw.replace(b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n"))
