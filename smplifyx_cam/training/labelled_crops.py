"""Training examples for a regressor, from results in our own format and the pictures that they came from."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.model import Body
from smplifyx_cam.body.skeleton import BODY_JOINTS, JOINT_NAMES
from smplifyx_cam.detect.crops import Patch, Region
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits, load_fits
from smplifyx_cam.io.source_pictures import PictureKey, is_photo, source_path, source_pictures
from smplifyx_cam.layouts import COCO17, mirrored, point_names, take_points
from smplifyx_cam.networks.hmr import JOINTS
from smplifyx_cam.regressor.crops import CropCameras, crop_squares, in_crop

_KEPT_BYTES = 2**30
_MOST_ZOOM, _MOST_SHIFT, _MOST_TINT = 0.15, 0.05, 0.2
_ROLL_SIGMA, _ROLLED_SHARE = np.radians(12), 0.4
# How far from its centre, in sides, any varied crop reaches.
_REACH = (1 + _MOST_ZOOM) * 0.71 + _MOST_SHIFT + 0.05
_TWIN_JOINTS, _TWIN_POINTS = mirrored(JOINT_NAMES["smpl"]), mirrored(COCO17)
_MIRROR = np.array([-1.0, 1, 1])


@dataclass(frozen=True)
class Examples:
    crops: NDArray[np.uint8]
    cameras: CropCameras
    rotations: NDArray
    """(N, 24, 3, 3): the body's own local rotations, with the root in the camera's axes."""
    betas: NDArray
    keypoints: NDArray
    """(N, 17, 3): COCO's, in a crop that spans -1 to 1, with their confidences."""

    @classmethod
    def concatenate(cls, parts: list[Examples]) -> Examples:
        def joined(items: list, name: str) -> NDArray:
            return np.concatenate([getattr(item, name) for item in items])

        cameras = CropCameras(*(joined([p.cameras for p in parts], f.name) for f in fields(CropCameras)))
        return cls(
            cameras=cameras, **{f.name: joined(parts, f.name) for f in fields(cls) if f.name != "cameras"}
        )


class LabelledCrops:
    """One set. Patches of photos are kept while there is room; those of videos are all cut at the start."""

    def __init__(self, fits: Fits, body: Body, images: str, crop_px: int) -> None:
        self.images, self.crop_px, self.camera, self.betas = images, crop_px, fits.camera, fits.betas
        self.centre_px, self.side_px = crop_squares(fits.bbox)
        self.keypoints = np.nan_to_num(take_points(fits.keypoints2d, point_names(str(fits.layout)), COCO17))
        # Only SMPL has the two hand joints that come last.
        known = JOINTS if body.family == "smpl" else len(BODY_JOINTS)
        self.pose = np.pad(body.join_pose(fits.arrays)[:, :known], ((0, 0), (0, JOINTS - known), (0, 0)))

        self.pictures: list[PictureKey] = list(zip(fits.image.tolist(), fits.frame.tolist(), strict=True))
        self.rows_of: dict[PictureKey, list[int]] = {}
        for row, key in enumerate(self.pictures):
            self.rows_of.setdefault(key, []).append(row)
        if lost := [name for name in np.unique(fits.image).tolist() if not source_path(images, name)]:
            raise InputError(
                f"{len(lost)} labelled pictures, such as {lost[0]}, are not in {images}; see --images."
            )
        self._kept: dict[int, Patch] = {}
        self._kept_bytes = 0.0
        for key, rgb in source_pictures(images, [key for key in self.rows_of if not is_photo(key[0])]):
            self._keep(key, rgb)

    def __len__(self) -> int:
        return len(self.pictures)

    def _cut(self, row: int, rgb: NDArray) -> Patch:
        size, labelled = rgb.shape[1::-1], tuple(self.camera.image_size[row].astype(int))
        if size != labelled:
            sizes = "{}x{}, but its labels are for {}x{}".format(*size, *labelled)
            raise InputError(f"{self.pictures[row][0]} in {self.images} is {sizes}.")
        centre, side = self.centre_px[row], self.side_px[row]
        return Patch(rgb, centre - _REACH * side, centre + _REACH * side, side / self.crop_px)

    def _keep(self, key: PictureKey, rgb: NDArray) -> None:
        for row in self.rows_of[key]:
            self._kept[row] = copy.deepcopy(self._cut(row, rgb))  # a view would keep the whole picture
            self._kept_bytes += 3 * (2 * _REACH * min(self.side_px[row], 1.5 * self.crop_px)) ** 2

    def _patch(self, row: int) -> Patch:
        if row not in self._kept:
            key = self.pictures[row]
            if (rgb := dict(source_pictures(self.images, [key])).get(key)) is None:
                raise InputError(f"{key[0]} in {self.images} cannot be read.")
            if self._kept_bytes > _KEPT_BYTES:
                return self._cut(row, rgb)
            self._keep(key, rgb)
        return self._kept[row]

    def examples(self, rows: NDArray, random: np.random.Generator | None = None) -> Examples:
        """With `random`, each crop is moved, zoomed, tinted, turned and mirrored.

        Turning a crop rolls the camera about its axis and mirroring it mirrors the scene, so the camera, the
        body and the keypoints all change with it.
        """
        count, centre, side = len(rows), self.centre_px[rows], self.side_px[rows]
        angle, flip = np.zeros(count), np.zeros(count, bool)
        if random:
            centre = centre + side[:, None] * random.uniform(-_MOST_SHIFT, _MOST_SHIFT, (count, 2))
            side = side * random.uniform(1 - _MOST_ZOOM, 1 + _MOST_ZOOM, count)
            angle = random.normal(0, _ROLL_SIGMA, count) * (random.random(count) < _ROLLED_SHARE)
            flip = random.random(count) < 0.5
        turn = Rotation.from_rotvec(np.outer(-angle, (0, 0, 1))).as_matrix()  # from the old axes to the new
        # A crop's centre is the pixel after its middle, so reversing its columns moves it by one.
        cut_at = centre + turn[:, 0, :2] * (flip * side / self.crop_px)[:, None]
        crops = np.empty((count, self.crop_px, self.crop_px, 3), np.uint8)
        for crop, row, region, flipped in zip(
            crops, rows, map(Region, cut_at, side, angle), flip, strict=True
        ):
            crop[:] = self._patch(row).crop(region, self.crop_px)[:, :: -1 if flipped else 1]
        if random:
            tint = random.uniform(1 - _MOST_TINT, 1 + _MOST_TINT, (count, 1, 3)).astype(np.float32)
            tinted = crops.reshape(count, self.crop_px, -1) * np.tile(tint, self.crop_px)
            crops = tinted.clip(max=255).astype(np.uint8).reshape(crops.shape)

        camera, keypoints = self.camera[rows], self.keypoints[rows]
        rotations = Rotation.from_rotvec(self.pose[rows].reshape(-1, 3)).as_matrix().reshape(count, -1, 3, 3)
        rotations[:, 0] = turn @ camera.R @ rotations[:, 0]
        rotations[flip] = rotations[flip][:, _TWIN_JOINTS] * np.outer(_MIRROR, _MIRROR)
        turn[flip] *= _MIRROR[:, None]
        keypoints[..., :2] = in_crop(keypoints[..., :2], centre, side) @ turn[:, :2, :2].mT
        keypoints[flip] = keypoints[flip][:, _TWIN_POINTS]
        cameras = CropCameras.of(camera, centre, side)
        up, ray = (turn @ cameras.up[..., None])[..., 0], (turn[:, :2, :2] @ cameras.ray[..., None])[..., 0]
        return Examples(crops, replace(cameras, up=up, ray=ray), rotations, self.betas[rows], keypoints)


def read_sets(
    paths: Sequence[Path],
    images: Sequence[Path] | None,
    crop_px: int,
    min_quality: float,
    body: str | None = None,
) -> tuple[list[LabelledCrops], Body]:
    """The sets, and the one body that their labels are on."""
    results = [load_fits(path) for path in paths]
    labels_body, sets = results[0].body(body), []
    for index, (path, fits) in enumerate(zip(paths, results, strict=True)):
        if fits.body_sha256 != labels_body.sha256:
            raise InputError(
                f"{path} and {paths[0]} are on different bodies; make all labels with one --body."
            )
        fits = fits.per_view()
        sound = np.isfinite(fits.bbox.sum(1) + fits.R.sum((1, 2))) & (fits.bbox[:, 2:].max(1) > 0)
        fits = fits[fits.ok & (fits.quality >= min_quality) & sound]
        if not len(fits):
            raise InputError(
                f"{path} has no fit with a quality of {min_quality:g} or more; see --min-quality."
            )
        if not (folder := str(images[index] if images else fits.input_root)):
            raise InputError(f"{path} was made without its pictures; give their folder with --images.")
        sets.append(LabelledCrops(fits, labels_body, folder, crop_px))
    return sets, labels_body
