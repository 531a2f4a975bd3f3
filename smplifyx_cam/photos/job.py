"""`fit` and `fit_images`: everybody in a set of photos."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.detect import for_photos
from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import GivenCamera
from smplifyx_cam.fits import Fits
from smplifyx_cam.io.images import photo_size_and_orientation
from smplifyx_cam.io.inputs import find_photos
from smplifyx_cam.keypoints import KeypointSource, open_keypoints
from smplifyx_cam.photos.batch import Batch, Picture, PictureProblem
from smplifyx_cam.photos.known_cameras import CameraFile
from smplifyx_cam.photos.settings import PhotoSettings, digest
from smplifyx_cam.photos.tables import Table
from smplifyx_cam.run.chunks import ChunkResult
from smplifyx_cam.run.job import Destination, Job, run_in_memory, run_job
from smplifyx_cam.run.record import Record

# A chunk is a few seconds of work: little is lost with it, and its fixed costs are small.
_PHOTOS_TO_DETECT, _PHOTOS_WITH_KEYPOINTS = 6, 32
_PHOTOS_TO_TRY_THE_LENS_ON = 20


@dataclass(frozen=True)
class _PhotoChunk:
    batch: Batch

    def __call__(self) -> ChunkResult:
        """Whoever runs `fit` expects a body from every photo and every person, so each miss is a failure."""
        result = self.batch()
        fits, told = result.fits, {failure["input"] for failure in result.record.failures}
        for name in (picture.name for picture in self.batch.pictures if picture.name not in told):
            rows = fits.image == name
            if not rows.any():
                result.record.fail(name, "No people were found.")
            for person, status in zip(
                fits.person_id[rows & ~fits.ok], fits.status[rows & ~fits.ok], strict=True
            ):
                result.record.fail(name, f"Person {person}: {status.replace('_', ' ')}.")
        return result


def refuse_impossible_lens(camera: GivenCamera, sizes: Iterable[tuple[int, int]]) -> None:
    """A lens that suits none of the photos is the command's mistake, not each photo's."""
    refusal = None
    for size in sizes:
        try:
            camera.lens_for(*size)
        except InputError as error:
            refusal = refusal or error
        else:
            return
    if refusal:
        raise refusal


def _stored_sizes(root: Path, names: Sequence[Path]) -> Iterable[tuple[int, int]]:
    for name in names[:_PHOTOS_TO_TRY_THE_LENS_ON]:
        try:
            (width, height), orientation = photo_size_and_orientation(root / name)
        except InputError:
            continue
        yield from [(width, height), (height, width)][: 2 if orientation >= 5 else 1]


def _with_keypoints(root: Path, name: Path, source: KeypointSource | Table) -> Picture:
    try:
        size, orientation = photo_size_and_orientation(root / name)
        return Picture(name.as_posix(), source.people(name, size, orientation), size)
    except InputError as error:
        return Picture(name.as_posix(), problem=PictureProblem("unreadable", error))


def _sized(root: Path, picture: Picture) -> Picture:
    with suppress(InputError):  # reported when the photo's turn comes
        return replace(picture, size=picture.size or photo_size_and_orientation(root / picture.name)[0])
    return picture


def photo_job(
    paths: Sequence[Path],
    settings: PhotoSettings,
    keypoints: Path | None,
    layout: str | None,
    out: Path | None,
    cameras: Path | None = None,
) -> Job:
    if (
        keypoints is None
        and len(paths) == 1
        and all((paths[0] / n).is_dir() for n in ("images", "keypoints"))
    ):
        paths, keypoints = [paths[0] / "images"], paths[0] / "keypoints"  # SMPLify-X's data folder
    if keypoints is None and layout is not None:
        raise InputError("--layout describes --keypoints, which was not given.")
    if keypoints is not None and settings.detector is not None:
        raise InputError("Give --keypoints or --detector, not both.")
    root, names = find_photos(paths, exclude=[out] if out else [])
    if out and any(root.resolve().is_relative_to((out / own).resolve()) for own in ("pictures", "meshes")):
        raise InputError(f"The photos are in {root}, where the results would go; give another -o.")
    refuse_impossible_lens(settings.camera, _stored_sizes(root, names))
    settings = settings.settled()
    record = Record("fit", settings.described(), notes=settings.notes())
    if keypoints is None:
        settings = replace(settings, detector=for_photos(settings.detector))
        detector = settings.load_detector()
        pictures, step = [Picture(name.as_posix()) for name in names], _PHOTOS_TO_DETECT
        points = detector.layout
        record.used["keypoints"] = record.settings["detector"] = detector.name
    else:
        source: KeypointSource | Table
        if keypoints.suffix.lower() == ".npz":
            source = Table.read(keypoints)
            names = [name for name in names if source.rows_of(name)]  # a test set may list only some frames
            if not names:
                raise InputError(f"{keypoints} lists none of the photos in {root}.")
        else:
            source = open_keypoints(keypoints, layout, names)
        pictures, step = [_with_keypoints(root, name, source) for name in names], _PHOTOS_WITH_KEYPOINTS
        points, record.used["keypoints"] = source.layout, f"{keypoints} ({source.layout})"
    if cameras is not None:
        pictures = CameraFile.read(cameras, settings.camera).attach(
            [_sized(root, p) for p in pictures], record.notes
        )
    record.counts["pictures"] = len(pictures)
    record.used |= {"prior": settings.fitter().prior_name, "device": str(settings.fitter().device)}
    groups = [pictures[first : first + step] for first in range(0, len(pictures), step)]
    file_bytes = [path.stat().st_size if (path := root / name).exists() else 0 for name in names]
    return Job(
        record,
        digest(str(root), pictures, file_bytes),
        settings.body,
        [len(group) for group in groups],
        lambda index: _PhotoChunk(Batch(settings, root, groups[index], points)),
    )


def fit_images(
    photos: str | Path | Iterable[str | Path],
    out: str | Path | None = None,
    *,
    keypoints: str | Path | None = None,
    layout: str | None = None,
    detector: str | None = None,
    camera: GivenCamera | None = None,
    cameras: str | Path | None = None,
    camera_method: CameraMethod | str = CameraMethod.AUTO,
    body: str | Path | None = None,
    config: str | Path = "default",
    prior: str | None = None,
    init: str | Path | None = None,
    refine: bool = True,
    height_m: float | None = None,
    betas: Sequence[float] | None = None,
    collisions: bool = True,
    device: str = "auto",
    overwrite: bool = False,
) -> Fits:
    """Fit everybody in these photos or folders. With `out`, also write what the `fit` command writes.

    `camera` holds what is known of the camera; the rest is estimated. Without `out`, an input that gives no
    body is reported by a warning, since there is no run.json to list it in.
    """
    paths = [Path(photos)] if isinstance(photos, str | Path) else [Path(photo) for photo in photos]
    settings = PhotoSettings.from_call(
        camera,
        camera_method,
        betas,
        height_m=height_m,
        detector=detector,
        collisions=collisions,
        body=body,
        config=config,
        prior=prior,
        init=init,
        refine=refine,
        device=device,
    )
    folder, keypoint_path, camera_path = (None if p is None else Path(p) for p in (out, keypoints, cameras))
    job = photo_job(paths, settings, keypoint_path, layout, folder, camera_path)
    if folder is None:
        return run_in_memory(job)
    finished = run_job(job, Destination(folder, overwrite))
    assert finished is not None
    return finished[0]
