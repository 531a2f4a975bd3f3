"""`label-coco` and `eft-init`: a row for every annotation of a file in COCO's layout."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import load_fits
from smplifyx_cam.fitting.rebuild import bodies_of
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.io.paths import path_inside
from smplifyx_cam.keypoints.coco import CocoAnnotations, read_coco
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.labels.eft import EftFits, read_eft
from smplifyx_cam.photos.batch import Batch, Picture
from smplifyx_cam.photos.job import refuse_impossible_lens
from smplifyx_cam.photos.known_cameras import CameraFile
from smplifyx_cam.photos.settings import PhotoSettings, digest
from smplifyx_cam.regressor.kinds import NO_REGRESSOR
from smplifyx_cam.run.chunks import ORDER_KEY, ChunkResult
from smplifyx_cam.run.job import Job
from smplifyx_cam.run.record import Record
from smplifyx_cam.start.given import GivenStarts

_IMAGES_TO_FINE_TUNE, _IMAGES_TO_DECODE, _IMAGES_WITHOUT_PIXELS = 4, 48, 768
_IMAGES_TO_LOOK_FOR = 200
PRIOR_CAMERA_NOTE = (
    "Without --images or --cameras, each camera comes from the prior and from the people alone:"
    " expect pitch, roll and focal length to be rough."
)


@dataclass(frozen=True)
class _CocoChunk:
    batch: Batch
    annotations: Path
    rows: NDArray
    keypoints: NDArray
    reasons: NDArray
    """Why a row is not to be fitted, or ""."""

    def __call__(self) -> ChunkResult:
        result = self.batch()
        status = np.where(self.reasons == "", result.fits.status, self.reasons)
        fits = result.fits.with_arrays(status=status, keypoints2d=self.keypoints, **{ORDER_KEY: self.rows})
        return ChunkResult(fits.with_arrays(annotations_file=str(self.annotations)), result.record)


def _starts_from_fits(path: Path, coco: CocoAnnotations, settings: PhotoSettings) -> GivenStarts:
    """From the result of an earlier run, such as `eft-init`'s."""
    fits = load_fits(path)
    fits.body(settings.fitter().body)
    fits = fits[fits.ok & (fits.start_source != "network")]
    _, rows, theirs = np.intersect1d(coco.ids, fits.person_id, return_indices=True)
    if not len(rows):
        raise InputError(f"No start in {path} belongs to any of the annotations.")
    fits, starts = fits[theirs], GivenStarts.none(len(coco))
    rotations = bl.last_to_first(bodies_of(fits).rotations).numpy()
    rotations[:, 0] = fits.R @ rotations[:, 0]
    starts.rotations[rows], starts.source[rows] = rotations, fits.start_source
    if fits.body_model == "smpl":
        starts.betas[rows] = fits.betas
    return starts


def _names_on_disk(folder: Path, names: NDArray) -> NDArray:
    """COCO 2014's annotations serve for 2017's files, whose names lack the prefix."""

    def is_there(name: str) -> bool:
        try:
            return path_inside(folder, name).is_file()
        except InputError:
            return False

    spellings = [names, np.array([name.rpartition("_")[2] if "COCO_" in name else name for name in names])]
    found = [sum(map(is_there, each[:: 1 + len(names) // _IMAGES_TO_LOOK_FOR])) for each in spellings]
    if not any(found):
        raise InputError(f"None of the annotated images is in {folder}; it should hold {names[0] or 'them'}.")
    return spellings[np.argmax(found)]


def coco_job(
    annotations: Path,
    settings: PhotoSettings,
    images: Path | None = None,
    eft: Path | None = None,
    cameras_file: Path | None = None,
    layout: str | None = None,
    command: str = "label-coco",
) -> Job:
    if eft or not images:
        if settings.tuning:
            raise InputError("Give EFT's fits with --eft, or the pictures to make them from with --images.")
        if settings.init not in (None, NO_REGRESSOR):
            raise InputError(
                "Give --eft or --init, not both." if eft else "--init needs the pictures: give --images."
            )
        settings = replace(settings, init=NO_REGRESSOR)
    settings = settings.settled()
    record = Record(command, settings.described(), notes=settings.notes())
    coco = read_coco(annotations, layout)
    if not len(coco):
        raise InputError(f"{annotations} holds no annotations of people.")
    order = np.argsort(coco.image_rows, kind="stable")
    used, firsts = np.unique(coco.image_rows[order], return_index=True)
    firsts, names, sizes = (
        np.append(firsts, len(order)),
        coco.images.file_names[used],
        coco.images.sizes[used],
    )
    root = images and images.absolute()
    if root:
        names = _names_on_disk(root, names)
    refuse_impossible_lens(settings.camera, {(w, h) for w, h in sizes.tolist() if min(w, h) > 0})

    blanks = [
        Picture(str(n), size=(w, h) if min(w, h) > 0 else None)
        for n, (w, h) in zip(names, sizes.tolist(), strict=True)
    ]
    if cameras_file:
        blanks = CameraFile.read(cameras_file, settings.camera).attach(blanks, record.notes)
    elif not root and settings.camera.pitch_deg is None:
        record.notes.append(PRIOR_CAMERA_NOTE)
    starts: EftFits | GivenStarts | None = None
    if eft and (eft.is_dir() or eft.suffix == ".npz"):
        starts = _starts_from_fits(eft, coco, settings)
    elif eft:
        starts, problems = read_eft(eft, coco)
        for problem in problems:
            record.fail(eft, problem)
    reasons = np.where(coco.iscrowd, "crowd", "").astype("U24")
    for row, problem in coco.problems.items():
        reasons[row] = "broken_annotation"
        record.fail(annotations, problem)
    record.used |= {"keypoints": str(annotations.absolute()), "device": str(settings.fitter().device)}
    record.used["prior"] = settings.fitter().prior_name
    record.counts["pictures"] = len(used)
    step = (
        _IMAGES_TO_DECODE if settings.regressor() or (root and not cameras_file) else _IMAGES_WITHOUT_PIXELS
    )
    step = _IMAGES_TO_FINE_TUNE if settings.tuning else step

    def task(index: int) -> _CocoChunk:
        pictures, last = [], min((index + 1) * step, len(used))
        for image in range(index * step, last):
            rows = order[firsts[image] : firsts[image + 1]]
            keypoints = coco.keypoints[rows] * (reasons[rows] == "")[:, None, None]
            people = People(keypoints, coco.layout, coco.boxes[rows], coco.ids[rows])
            pictures.append(replace(blanks[image], people=people))
        rows = order[firsts[index * step] : firsts[last]]
        batch = Batch(settings, root, pictures, coco.layout, None if starts is None else starts[rows])
        return _CocoChunk(batch, annotations.absolute(), rows, coco.keypoints[rows], reasons[rows])

    people = (coco.keypoints, coco.boxes, coco.ids, coco.image_rows, reasons, starts)
    inputs = digest(str(root), people, names, sizes, [blank.camera for blank in blanks if blank.camera])
    chunk_sizes = [min(step, len(used) - first) for first in range(0, len(used), step)]
    return Job(record, inputs, settings.body, chunk_sizes, task)
