"""Files with a row per person, read as keypoints, cameras or truth: our fits.npz, and SPIN's and SPEC's npz."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import CameraEstimate
from smplifyx_cam.fits import load_fits
from smplifyx_cam.geometry.camera import Camera, angles_from_up, rotation_from_angles
from smplifyx_cam.geometry.spec_frame import SPIN24, Y_FLIP, crops_to_boxes, without_yaw
from smplifyx_cam.io.archives import DAMAGED_NPZ, open_npz
from smplifyx_cam.keypoints.checks import check_inside_image, cleaned
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.layouts import COCO17, take_points

# The shape of a row of each key of SPEC's layout that we read.
_SPEC_ROWS = {
    "imgname": (),
    "center": (2,),
    "scale": (),
    "shape": (10,),
    "part": (24, 3),
    "openpose": (25, 3),
    **dict.fromkeys(("pose", "pose_cam", "pose_0yaw_inverseyz"), (72,)),
    **dict.fromkeys(("cam_rotmat", "cam_int"), (3, 3)),
    **dict.fromkeys(("cam_pitch", "cam_roll", "camcalib_pitch", "camcalib_roll", "camcalib_f_pix"), ()),
    "focal_length": None,
}


def read_spec_arrays(path: Path) -> dict[str, NDArray] | None:
    """None for an npz of another kind."""
    try:
        with open_npz(path) as archive:
            arrays = {key: archive[key] for key in _SPEC_ROWS if key in archive}
    except DAMAGED_NPZ as error:
        raise InputError(f"{path} is damaged, or holds pickled objects ({error}).") from None
    if "imgname" not in arrays:
        return None
    if missing := [key for key in ("center", "scale") if key not in arrays]:
        raise InputError(f"{path} has no {missing[0]!r}, which SPEC's layout requires.")
    count = arrays["imgname"].size
    for key, array in arrays.items():
        if (row := _SPEC_ROWS[key]) is not None:
            if array.size != count * np.prod(row, dtype=int):
                raise InputError(f"{path}: {key!r} has shape {array.shape}, not {(count, *row)}.")
            arrays[key] = array.reshape(count, *row)
    arrays["imgname"] = np.char.replace(arrays["imgname"].astype(str), "\\", "/")
    return arrays


@dataclass(frozen=True)
class RowCameras:
    K: NDArray
    """(N, 3, 3). The principal point is NaN where it is the image's centre."""
    R: NDArray
    """(N, 3, 3), from our world, without yaw."""
    source: str
    dist: NDArray | None = None
    dist_model: NDArray | None = None


def _centred(focal_px: NDArray) -> NDArray:
    K = np.tile([[0, 0, np.nan], [0, 0, np.nan], [0, 0, 1]], (len(focal_px), 1, 1))
    K[:, [0, 1], [0, 1]] = focal_px.reshape(len(K), -1)
    return K


def _spec_cameras(arrays: dict[str, NDArray]) -> tuple[RowCameras | None, RowCameras | None]:
    """The true cameras and CamCalib's, where the file has them."""
    true = estimated = None
    K = arrays.get("cam_int", _centred(arrays["focal_length"]) if "focal_length" in arrays else None)
    if K is not None and "cam_rotmat" in arrays:
        true = RowCameras(
            K, rotation_from_angles(*angles_from_up((arrays["cam_rotmat"] @ Y_FLIP)[..., 1])), "file"
        )
    elif K is not None and {"cam_pitch", "cam_roll"} <= arrays.keys():
        true = RowCameras(K, rotation_from_angles(arrays["cam_pitch"], arrays["cam_roll"]), "file")
    if {"camcalib_pitch", "camcalib_roll", "camcalib_f_pix"} <= arrays.keys():
        R = rotation_from_angles(arrays["camcalib_pitch"], arrays["camcalib_roll"])
        estimated = RowCameras(_centred(arrays["camcalib_f_pix"]), R, "camcalib")
    return true, estimated


@dataclass(frozen=True)
class Table:
    path: Path
    image: NDArray
    everybody: People
    cameras: RowCameras | None
    camcalib: RowCameras | None = None

    @classmethod
    def read(cls, path: Path) -> Table:
        arrays = read_spec_arrays(path)
        if arrays is None:
            fits = load_fits(path).per_view()
            cameras = RowCameras(fits.K, without_yaw(fits.R), "file", fits.dist, fits.dist_model)
            people = People(fits.keypoints2d, str(fits.layout), fits.bbox, fits.person_id)
            return cls(path, fits.image, people, cameras)
        count = len(arrays["imgname"])
        if "openpose" in arrays and arrays["openpose"][..., 2].any():
            keypoints, layout = arrays["openpose"], "body25"
        else:
            keypoints, layout = (
                take_points(arrays.get("part", np.zeros((count, 24, 3))), SPIN24, COCO17),
                "coco17",
            )
        people = People.of(cleaned(keypoints), layout, crops_to_boxes(arrays["center"], arrays["scale"]))
        return cls(path, arrays["imgname"], people, *_spec_cameras(arrays))

    @property
    def layout(self) -> str:
        return self.everybody.layout

    @cached_property
    def _rows_by_name(self) -> dict[str, dict[tuple[str, ...], list[int]]]:
        table: dict[str, dict[tuple[str, ...], list[int]]] = {}
        for row, image in enumerate(self.image.tolist()):
            path = PurePosixPath(image)
            table.setdefault(path.name, {}).setdefault(path.parts, []).append(row)
        return table

    def rows_of(self, image: str | PurePath) -> list[int]:
        """The file's paths may start from a folder above or below the photos'."""
        parts = PurePath(image).parts
        listed = self._rows_by_name.get(parts[-1], {}) if parts else {}
        if parts in listed:
            return listed[parts]
        alike = [rows for own, rows in listed.items() if own[-len(parts) :] == parts[-len(own) :]]
        if len(alike) > 1:
            raise InputError(f"{self.path} lists {image} in several folders; give the data set's top folder.")
        return alike[0] if alike else []

    def people(self, photo: str | PurePath, image_size: tuple[int, int], orientation: int = 1) -> People:
        rows, everybody = self.rows_of(photo), self.everybody
        check_inside_image(everybody.keypoints[rows], image_size)
        return People(everybody.keypoints[rows], self.layout, everybody.boxes[rows], everybody.ids[rows])

    def with_camcalib_cameras(self) -> Table:
        return replace(self, cameras=self.camcalib)

    def get(self, image: str | Path, width: int, height: int) -> CameraEstimate | None:
        """The image's camera, at the world's origin."""
        if self.cameras is None:
            raise InputError(f"{self.path} does not hold those cameras.")
        if not (rows := self.rows_of(image)):
            return None
        known, row = self.cameras, rows[0]
        K = known.K[row].astype(float)
        K[:2, 2] = np.where(np.isnan(K[:2, 2]), ((width - 1) / 2, (height - 1) / 2), K[:2, 2])
        lens = (
            () if known.dist is None or known.dist_model is None else (known.dist[row], known.dist_model[row])
        )
        camera = Camera.from_opencv(width, height, K, known.R[row], None, *lens)
        return CameraEstimate(camera, np.zeros((3, 3)), known.source, True)
