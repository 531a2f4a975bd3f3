"""Truth files, and the points on which fits are compared with them. All points are in the camera's axes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.body.spin_regressors import installed_regressor
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits, load_fits
from smplifyx_cam.geometry.spec_frame import Y_FLIP, without_yaw
from smplifyx_cam.labels.training_sets import require_neutral
from smplifyx_cam.layouts import LIMB_POINTS, point_names, take_points
from smplifyx_cam.photos.tables import Table, read_spec_arrays

H36M_TO_LSP = [6, 5, 4, 1, 2, 3, 16, 15, 14, 11, 12, 13, 8, 10]


@dataclass(frozen=True)
class Points:
    """Each centred as its protocol says."""

    joints: NDArray
    vertices: NDArray | None


class Truth(Protocol):
    table: Table
    protocol: str

    def compared(self, rows: NDArray, fits: Fits) -> tuple[Points, Points, NDArray]:
        """The fits' points, the true ones, and the true rotation from the world without yaw to the camera."""


def _centred(joints: NDArray, vertices: NDArray | None, centre: NDArray, R: NDArray) -> Points:
    return Points((joints - centre) @ R.mT, None if vertices is None else (vertices - centre) @ R.mT)


class OurTruth:
    def __init__(self, path: Path, fitted: Body) -> None:
        self.table, self.fits, self.body = Table.read(path), load_fits(path).per_view(), fitted
        self.same_body = self.fits.body_sha256 == fitted.sha256
        self.protocol = "22 joints and every vertex, centred on the pelvis"
        if not self.same_body:
            self.protocol = "12 limb keypoints, centred on the mid-hip (the truth is for another body)"

    def _points(self, fits: Fits) -> Points:
        if self.same_body:
            joints = fits.joints[:, : len(BODY_JOINTS)]
            return _centred(joints, fits.vertices(self.body), joints[:, :1], fits.R)
        limbs = take_points(fits.keypoints3d, point_names(str(fits.layout)), LIMB_POINTS, np.nan)
        return _centred(limbs, None, limbs[:, 6:8].mean(1, keepdims=True), fits.R)

    def compared(self, rows: NDArray, fits: Fits) -> tuple[Points, Points, NDArray]:
        truth = self.fits[rows]
        return self._points(fits), self._points(truth), without_yaw(truth.R)


class SpecTruth:
    """SPEC-SYN, SPEC-MTP and 3DPW, by SPEC's own protocol."""

    def __init__(self, path: Path, arrays: dict[str, NDArray], body: Body) -> None:
        require_neutral("smpl", "SPEC's evaluation", body)
        h36m = installed_regressor("h36m")
        if h36m is None:
            raise InputError(
                "SPEC's evaluation needs SPIN's J_regressor_h36m.npy; install it with `models add`."
            )
        self.is_3dpw = "pose_0yaw_inverseyz" in arrays
        self.pose = arrays.get("pose_0yaw_inverseyz", arrays.get("pose", np.zeros(0)))
        if not self.pose.size or "shape" not in arrays or not {"pose_cam", "cam_rotmat"} & arrays.keys():
            raise InputError(f"{path} lacks `pose`, `shape`, or both `pose_cam` and `cam_rotmat`.")
        self.table, self.arrays, self.body, self.h36m = Table.read(path), arrays, body, h36m
        self.skinner = body.skinner()
        joints = "14 H36M joints" if self.is_3dpw else "SMPL's 24 joints"
        self.protocol = f"SPEC's: {joints}, and every vertex centred on the H36M pelvis"

    def _points(self, vertices: NDArray, skeleton: NDArray, R: NDArray) -> Points:
        h36m = self.h36m @ vertices
        joints = h36m[:, H36M_TO_LSP] - h36m[:, :1] if self.is_3dpw else skeleton - skeleton[:, :1]
        return Points(joints @ R.mT, (vertices - h36m[:, :1]) @ R.mT)

    def compared(self, rows: NDArray, fits: Fits) -> tuple[Points, Points, NDArray]:
        pose = self.pose[rows]
        if "pose_cam" in self.arrays:
            in_camera, in_world = (
                Rotation.from_rotvec(p[:, :3]) for p in (self.arrays["pose_cam"][rows], pose)
            )
            R_cam_spec = (in_camera * in_world.inv()).as_matrix()
        else:
            R_cam_spec = self.arrays["cam_rotmat"][rows]
        inputs = (pose.reshape(len(rows), -1, 3), self.arrays["shape"][rows], np.zeros((len(rows), 3)))
        vertices, skeleton = (t.numpy() for t in self.skinner(*(torch.tensor(a).float() for a in inputs)))
        fitted = fits.vertices(self.body) - fits.transl[:, None]
        ours = self._points(fitted, self.body.regressor @ fitted, fits.R)
        return ours, self._points(vertices, skeleton, R_cam_spec), R_cam_spec @ Y_FLIP


def read_truth(path: Path, fitted: Body) -> Truth:
    path = path / "fits.npz" if path.is_dir() else path
    arrays = read_spec_arrays(path)
    return OurTruth(path, fitted) if arrays is None else SpecTruth(path, arrays, fitted)
