"""One chunk of a run: a few photos, taken from their files to their rows of the result."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import CameraEstimate, estimate_camera, prior_estimate
from smplifyx_cam.fitting.single_view import keypoint_status
from smplifyx_cam.io.images import photo_size, read_photo
from smplifyx_cam.io.paths import path_inside
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.photos.settings import PhotoSettings
from smplifyx_cam.regressor.crops import cut_crops
from smplifyx_cam.regressor.fitting import fit_regressed
from smplifyx_cam.regressor.model import Regressor
from smplifyx_cam.run.chunks import ChunkResult
from smplifyx_cam.run.record import Record
from smplifyx_cam.scene.pictures import Cameras, Crowd, fit_pictures
from smplifyx_cam.start.given import GivenStarts

if TYPE_CHECKING:
    from smplifyx_cam.labels.eft import EftFits

_MOST_THREADS = 4
MAX_PEOPLE = 5000


class PictureProblem(InputError):
    """Keeps everybody in one picture from being fitted. `status` is what their rows say."""

    def __init__(self, status: str, reason: object) -> None:
        super().__init__(str(reason))
        self.status = status

    def __reduce__(self) -> tuple:
        return PictureProblem, (self.status, str(self))


@dataclass(frozen=True)
class Picture:
    name: str
    """Relative to the input folder."""
    people: People | None = None
    """None to detect them."""
    size: tuple[int, int] | None = None
    """The size that the keypoints are for."""
    camera: CameraEstimate | None = None
    problem: PictureProblem | None = None
    crops: list[NDArray | None] | None = None
    """Of its people, for a regressor."""


@dataclass(frozen=True)
class Batch:
    settings: PhotoSettings
    root: Path | None
    """None where the pixels are not at hand."""
    pictures: list[Picture]
    layout: str
    starts: EftFits | GivenStarts | None = None
    """A row for each of the pictures' people, in order."""

    def __call__(self) -> ChunkResult:
        record, fitter = Record(""), self.settings.fitter()
        regressor = self.settings.regressor() if self.root and self.starts is None else None
        with record.timed("keypoints and cameras"):
            pictures = self._looked_at(regressor)
        groups = [picture.people or People.of(np.zeros(0), self.layout) for picture in pictures]
        picture = np.repeat(np.arange(len(groups)), [len(people) for people in groups])
        keypoints, boxes, ids = (
            np.concatenate([getattr(people, name) for people in groups])
            for name in ("keypoints", "boxes", "ids")
        )
        problem = np.array([p.problem.status if p.problem else "" for p in pictures])[picture]
        with record.timed("fitting"):
            cameras = Cameras.of([p.camera for p in pictures if p.camera])
            starts = self.starts.starts(fitter.body, cameras.camera[picture]) if self.starts else None
            usable = keypoints * (problem == "")[:, None, None]
            crowd = Crowd(usable, self.layout, picture, self.settings.known(len(picture)), starts)
            if regressor:
                crops = [
                    crop for p, n in zip(pictures, groups, strict=True) for crop in p.crops or [None] * len(n)
                ]
                fits = fit_regressed(regressor, fitter, crowd, cameras, crops, boxes, self.settings.tuning)
            else:
                fits = fit_pictures(fitter, crowd, cameras)
        for failed in pictures:
            if failed.problem:
                record.fail(failed.name, failed.problem)
        fits = fits.with_arrays(
            input_root=str(self.root or ""),
            image=np.array([p.name for p in pictures])[picture],
            person_id=ids,
            bbox=boxes,
            keypoints2d=keypoints,
            status=np.where(problem == "", fits.status, problem),
        )
        return ChunkResult(fits, record)

    def _looked_at(self, regressor: Regressor | None) -> list[Picture]:
        """Every picture with a camera, and with its people or its problem."""

        @cache
        def prior(size: tuple[int, int]) -> CameraEstimate:
            return prior_estimate(*size, self.settings.camera)

        def look(picture: Picture) -> Picture:
            try:
                if picture.problem:
                    raise picture.problem
                if picture.people and len(picture.people) > MAX_PEOPLE:
                    raise PictureProblem(
                        "too_many_people", f"It has over {MAX_PEOPLE} people, which is the limit."
                    )
                if self.root is not None:
                    picture = self._read(self.root, picture, regressor)
                if picture.camera is None:
                    if picture.size is None:
                        raise PictureProblem(
                            "image_size_unknown", "The file gives no size for it; give --images."
                        )
                    picture = replace(picture, camera=prior(picture.size))
            except InputError as error:
                problem = error if isinstance(error, PictureProblem) else PictureProblem("no_camera", error)
                return replace(picture, camera=prior_estimate(*(picture.size or (1, 1))), problem=problem)
            return picture

        if self.root is None:
            return [look(picture) for picture in self.pictures]
        if any(picture.people is None for picture in self.pictures):
            self.settings.load_detector()  # before the threads, each of which would load its own
        with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
            return list(pool.map(look, self.pictures))

    def _read(self, root: Path, picture: Picture, regressor: Regressor | None) -> Picture:
        people, settings = picture.people, self.settings
        worth_decoding = people is None or (
            (regressor or picture.camera is None)
            and (keypoint_status(people.keypoints, self.layout) == "ok").any()
        )
        try:
            path = path_inside(root, picture.name)
            if not path.is_file():
                raise InputError(f"{path} does not exist.")
        except InputError as error:
            raise PictureProblem("image_missing", error) from None
        try:
            photo = read_photo(path) if worth_decoding else None
            size = photo.size if photo else photo_size(path)
        except InputError as error:
            raise PictureProblem("image_unreadable", error) from None
        if picture.size not in (None, size):
            sizes = "It is {}x{}, but its annotations are for {}x{}.".format(*size, *picture.size or ())
            raise PictureProblem("image_size_mismatch", sizes)
        if photo is None:
            return replace(picture, size=size)
        if people is None:
            people = settings.load_detector().detect(photo.rgb)
        camera = picture.camera
        if camera is None and len(people):
            camera = estimate_camera(
                photo, given=settings.camera, boxes=people.boxes, method=settings.camera_method
            )
        crops = list(cut_crops(photo.rgb, people.boxes, regressor.card.crop_px)) if regressor else None
        return replace(picture, people=people, size=size, camera=camera, crops=crops)
