"""`fit-mtp`: every clip of an input, into one output folder."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from smplifyx_cam.body.model import Body
from smplifyx_cam.bundle.config import load_bundle_config
from smplifyx_cam.bundle.footage import Footage, PeopleSource
from smplifyx_cam.bundle.pictures import Thumbnails, cameras_picture
from smplifyx_cam.bundle.priors import Measurements
from smplifyx_cam.camera_method import CameraMethod
from smplifyx_cam.devices import choose_device
from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import GivenCamera
from smplifyx_cam.estimate.fusion import check_method
from smplifyx_cam.export.meshes import write_mesh
from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.io.calibration import read_lens
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.labels.training_sets import write_npz
from smplifyx_cam.model_store import installed, load_body
from smplifyx_cam.mtp import annotations as spec
from smplifyx_cam.mtp.clips import CALIBRATION, META, Clip, find_clips
from smplifyx_cam.mtp.fit import MOVED, OrbitFit, OrbitFitter
from smplifyx_cam.mtp.frames import Frames, read_frames
from smplifyx_cam.mtp.presented import Presented, load_presented, shipped_poses
from smplifyx_cam.run.folder import RunFolder, open_run
from smplifyx_cam.run.job import Destination
from smplifyx_cam.run.record import Record

_COSTS = {
    "calibration": "No calibration: the focal length is estimated and the lens taken to be free of distortion, so"
    " distances to the cameras and their pitch are less sure.",
    "height": 'No height: the result is not metric (scale_source is "prior"). Its size is a guess, often 5% off.',
    "weight": "No weight: keypoints do not show girth, so the body is of ordinary build.",
    "pose": "No presented pose: the learned prior settles what keypoints do not show, and no contact is asked for.",
}
_EVENTS = {
    "swapped": "left and right were swapped, and repaired",
    "moved": "dropped, since the person moved or was misdetected",
    "no_person": "dropped, since nobody was found",
}
_LISTED_FRAMES = 8
_GAP_M, _PENETRATION_M = 0.01, 0.005


@dataclass(frozen=True)
class MtpSettings:
    camera: GivenCamera
    camera_method: CameraMethod = CameraMethod.AUTO
    pose: str | None = None
    height_m: float | None = None
    weight_kg: float | None = None
    fps: float | None = None
    keypoints: Path | None = None
    layout: str | None = None
    detector: str | None = None
    body: str | None = None
    config: str = "mtp"
    device: str = "auto"
    contact: bool = True
    trust_calib: bool = False


@dataclass(frozen=True)
class _Done:
    clip: Clip
    frames: Frames
    fits: Fits


def _body_for(clips: list[Clip], settings: MtpSettings, record: Record) -> Body:
    """One result holds one body model, so a gendered one is used only where every subject has that gender."""
    body, genders = load_body(settings.body), set()
    for clip in clips:
        try:
            genders.add(clip.meta().gender or "neutral")
        except InputError:
            continue  # reported when the clip's turn comes
    if settings.body is not None or body.name == "open" or genders <= {body.gender}:
        return body
    if len(genders) == 1 and (name := f"{body.name}-{min(genders)}") in [model.name for model in installed()]:
        return load_body(name)
    record.notes.append(f"Everybody is fitted with the {body.gender} body, whatever {META} says; see --body.")
    return body


class _Job:
    def __init__(
        self, source: Path, root: Path, clips: list[Clip], settings: MtpSettings, record: Record
    ) -> None:
        self.input = root if source.is_dir() else clips[0].path
        self.root, self.settings, self.record, self.many = root, settings, record, len(clips) > 1
        device = choose_device(settings.device)
        self.source = PeopleSource(settings.layout, settings.detector, str(device))
        self.source.check(settings.keypoints or next(filter(None, (c.own_keypoints() for c in clips)), None))
        body, config = _body_for(clips, settings, record), load_bundle_config(settings.config)
        self.fitter = OrbitFitter(body, config, device, settings.contact, not settings.trust_calib)
        self.thumbnails = Thumbnails()
        self.poses = Path(settings.pose) if settings.pose and _is_pose_folder(Path(settings.pose)) else None
        self.presented = load_presented(settings.pose, body) if settings.pose and not self.poses else None
        record.used["device"] = str(device)

    def _known(self, clip: Clip) -> Measurements:
        meta, settings = clip.meta(), self.settings
        try:
            return Measurements(settings.height_m or meta.height, settings.weight_kg or meta.weight)
        except InputError as error:
            raise InputError(f"{clip.subject / META}: {error}") from None

    def _presented(self, clip: Clip) -> Presented | None:
        if self.poses is None:
            return self.presented
        for path in (self.poses / f"{clip.pose_name}{suffix}" for suffix in (".pkl", ".npz", "")):
            if path.exists():
                return load_presented(path, self.fitter.body)
        if clip.pose_name in shipped_poses():
            return load_presented(clip.pose_name, self.fitter.body)
        raise InputError(f"{self.poses} has no {clip.pose_name}.pkl.")

    def _camera(self, clip: Clip) -> GivenCamera:
        """In a folder, each subject may bring their own phone's calibration."""
        own, given = clip.subject / CALIBRATION, self.settings.camera
        if given == GivenCamera() and own.is_relative_to(self.input) and own.is_file():
            return GivenCamera(read_lens(own))
        return given

    def _keypoints(self, clip: Clip) -> Path | None:
        given = self.settings.keypoints
        if given is None:
            return None if self.settings.detector else clip.own_keypoints()
        return next((path for path in (given / clip.name, given / clip.pose_name) if path.is_dir()), given)

    def fit(self, clip: Clip, staging: Path, max_pictures: int) -> _Done:
        settings, record = self.settings, self.record
        known, presented, camera = self._known(clip), self._presented(clip), self._camera(clip)
        footage = Footage(clip.photos or [clip.path], not clip.photos, self._keypoints(clip), self.source)
        try:
            with record.timed("reading and detecting"):
                frames = read_frames(
                    footage,
                    settings.fps,
                    camera,
                    settings.camera_method,
                    staging,
                    self.thumbnails,
                    self.root,
                    max_pictures,
                )
            people, layout = [shot.people.keypoints for shot in frames.shots], frames.shots[0].people.layout
            if record.used.setdefault("layout", layout) != layout:
                raise InputError(
                    f"Its keypoints are {layout}, but the other clips' are {record.used['layout']}."
                )
            with record.timed("fitting"):
                result = self.fitter.fit(
                    people, layout, frames.cues, known, presented, frames.seen_lens, walked=not clip.photos
                )
        finally:
            for source, problem in footage.problems:
                record.fail(source, problem)
        record.used["keypoints"] = footage.described
        missing = {
            "calibration": frames.cues.log_focal_sigma.any(),
            "height": known.height_m is None,
            "weight": known.mass_kg is None,
            "pose": presented is None,
        }
        self._tell(clip, frames, result, [what for what, absent in missing.items() if absent])
        fits = result.fits.with_arrays(
            input_root=str(self.root),
            image=np.array([shot.path.relative_to(self.root).as_posix() for shot in frames.shots]),
            frame=np.array([shot.frame for shot in frames.shots], np.int64),
            time_s=np.array([shot.time_s for shot in frames.shots]),
            clip=np.full(len(frames.shots), clip.name),
        )
        return _Done(clip, frames, fits)

    def _tell(self, clip: Clip, frames: Frames, result: OrbitFit, missing: list[str]) -> None:
        fits, facts, notes = result.fits, result.facts, self.record.notes
        labels = np.array([shot.path.name if clip.photos else str(shot.frame) for shot in frames.shots])
        events = {
            "swapped": labels[fits.swapped & fits.ok].tolist(),
            "moved": labels[fits.status == MOVED].tolist(),
            "no_person": labels[~fits.ok & (fits.status != MOVED)].tolist(),
        }
        self.record.counts.setdefault("clips", {})[clip.name] = facts | {"not_given": missing} | events
        if not self.many:
            size = f"{facts['height_m']:.2f} m, {facts['mass_kg']:.0f} kg"
            notes.append(f"{clip.name}: {size}, from views up to {facts['sweep_deg']:.0f} degrees apart.")
        for event, which in events.items():
            if which:
                more = ", ..." if len(which) > _LISTED_FRAMES else ""
                notes.append(
                    f"{clip.name}: {_EVENTS[event]}: frame {', '.join(which[:_LISTED_FRAMES])}{more}."
                )
        if (gap_m := np.max(facts.get("contact_gaps_m", 0.0))) > _GAP_M:
            notes.append(
                f"{clip.name}: a presented contact is missed by {100 * gap_m:.0f} cm. Is it the right pose?"
            )
        if (depth_m := np.max(facts.get("penetration_m", 0.0))) > _PENETRATION_M:
            notes.append(f"{clip.name}: the body still overlaps itself by {1000 * depth_m:.0f} mm.")
        notes += [_COSTS[what] for what in missing if _COSTS[what] not in notes]


def _is_pose_folder(path: Path) -> bool:
    return path.is_dir() and not (path / "fits.npz").is_file()


def _write(done: list[_Done], folder: RunFolder, to: Destination, record: Record) -> Fits:
    """Each clip's frames, mesh and picture of its cameras, and the labels. `person_id` numbers the clips."""
    images, estimates = [], []
    for index, part in enumerate(done):
        fitted, name = part.fits[part.fits.ok], part.clip.name
        for row in np.flatnonzero(part.fits.ok):
            images.append(f"{name}/{part.frames.saved[row].name}")
            estimates.append(part.frames.estimates[row])
            target = folder.file(f"{spec.FOLDER}/{spec.IMAGES}/{images[-1]}")
            target.parent.mkdir(parents=True, exist_ok=True)
            part.frames.saved[row].replace(target)
        if index < to.max_meshes:
            write_mesh(folder.file(f"meshes/{name}.ply"), fitted[0].vertices()[0], fitted.body().faces)
        if index < to.max_pictures:
            labels = (
                [Path(image).stem for image in fitted.image]
                if part.clip.photos
                else list(map(str, fitted.frame))
            )
            write_picture(
                folder.file(f"pictures/{name}.cameras.jpg"), cameras_picture(fitted[0], fitted.camera, labels)
            )
    numbered = [
        part.fits.with_arrays(person_id=np.full(len(part.fits), index)) for index, part in enumerate(done)
    ]
    fits = Fits.concatenate(numbered)
    write_npz(
        folder.file(f"{spec.FOLDER}/{spec.LABELS}"),
        spec.labels_of(fits[fits.ok], images, Camera.stack(estimates)),
    )
    if fits.body_model != "smpl":
        record.notes.append(f"SPEC's own code reads {spec.FOLDER}/ only if it was fitted with --body smpl.")
    return fits


def run_mtp(source: Path, settings: MtpSettings, to: Destination) -> Record:
    """A clip that fails is recorded, and the others go on. If all do, that is an error and nothing is written."""
    Measurements(settings.height_m, settings.weight_kg)
    check_method(settings.camera_method)
    if settings.fps is not None and not 0 < settings.fps < np.inf:
        raise InputError(f"--fps must be a positive number of frames a second, not {settings.fps:g}.")
    root, clips = find_clips(source, to.out)
    if len({clip.subject for clip in clips}) > 1 and (settings.height_m or settings.weight_kg):
        raise InputError(
            f"{source} holds several subjects; give each one's height and weight in their {META}."
        )
    record = Record(
        "fit-mtp", asdict(replace(settings, camera=GivenCamera())) | {"camera": _described(settings.camera)}
    )
    job = _Job(source, root, clips, settings, record)
    with (
        open_run(to.out, to.overwrite) as folder,
        TemporaryDirectory(dir=to.out, prefix=".frames") as staging,
    ):
        if not to.overwrite and (to.out / spec.FOLDER).exists():
            raise InputError(
                f"{to.out} already holds {spec.FOLDER}. Give --overwrite to replace it, or another -o."
            )
        done = []
        for index, clip in enumerate(clips):
            try:
                done.append(job.fit(clip, Path(staging, str(index)), to.max_pictures))
            except InputError as error:
                record.fail(clip.path, error)
        if not done:
            last = record.failures[-2:]
            raise InputError(
                " ".join(
                    f["reason"] if f["input"] in f["reason"] else f"{f['input']}: {f['reason']}" for f in last
                )
            )
        fits = _write(done, folder, to, record)
        record.counts["pictures"] = len(fits)
        folder.finish(fits, record, to.max_pictures, 0, job.thumbnails)
    return record


def _described(camera: GivenCamera) -> dict:
    return {name: value for name, value in asdict(camera).items() if value is not None}
