"""The user's own model files: recognise them by their contents, install them, and find them again."""

from __future__ import annotations

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

import numpy as np

from smplifyx_cam.body import spin_regressors
from smplifyx_cam.body.files import (
    GENDERS,
    OPEN_BODY,
    NotABody,
    body_from_arrays,
    read_arrays,
    read_body,
    write_body,
)
from smplifyx_cam.body.model import Body
from smplifyx_cam.detect import downloads, mmpose_files, photo_detectors
from smplifyx_cam.errors import InputError
from smplifyx_cam.io.camcalib_files import camcalib_path, install_camcalib
from smplifyx_cam.priors.files import KINDS as PRIOR_KINDS
from smplifyx_cam.priors.files import install_prior, prior_path
from smplifyx_cam.regressor.files import install_regressor, installed_regressors, regressor_path
from smplifyx_cam.regressor.kinds import NO_REGRESSOR, kind_named
from smplifyx_cam.resources import ASSETS, models_home

MAX_FILE_BYTES = 4 * 2**30
_CHECKPOINTS = (".ckpt", ".pt", ".pth")
BODY_ORDER = ("smplx", "smpl", "smplh")


@dataclass(frozen=True)
class Installed:
    part: str
    """What it is for: "body", "keypoints", "camera", ..."""
    name: str
    path: Path


Installer = Callable[[bytes, str], Installed | None]
"""Takes a file's contents and its name. Gives None for a file of some other kind."""


def _body_path(family: str, gender: str) -> Path:
    return models_home() / family / f"{family.upper()}_{gender.upper()}.npz"


def _install_body(content: bytes, name: str) -> Installed | None:
    try:
        body = body_from_arrays(read_arrays(io.BytesIO(content), name), name)
    except NotABody:
        return None
    if body.name == "open":
        raise InputError(f"{name} is the open body, which is built in.")
    write_body(body, _body_path(body.family, body.gender))
    return Installed("body", f"{body.family}-{body.gender}", _body_path(body.family, body.gender))


def _installed_bodies() -> list[Installed]:
    paths = {f"{f}-{g}": _body_path(f, g) for g in GENDERS for f in BODY_ORDER}
    found = [Installed("body", name, path) for name, path in paths.items() if path.is_file()]
    return [*found, Installed("body", "open", OPEN_BODY)]


def _install_detector(content: bytes, name: str) -> Installed | None:
    if name.lower().endswith(".onnx"):
        path = mmpose_files.install_onnx(content, name)
    else:
        path = downloads.POSE_HEAVY.path if downloads.install_heavy_pose(content) else None
    return next((model for model in _installed_detectors() if model.path == path), None)


def _installed_detectors() -> list[Installed]:
    keypoints = dict.fromkeys(photo_detectors(), downloads.POSE.path.parent)
    keypoints |= mmpose_files.installed_pose_models()
    further = (
        Installed("people", "yolox", mmpose_files.person_model_path()),
        Installed("landmarks", "blazepose-heavy", downloads.POSE_HEAVY.path),
    )
    found = [Installed("keypoints", name, path) for name, path in keypoints.items()]
    return found + [model for model in further if model.path.is_file()]


def _install_camcalib(content: bytes, name: str) -> Installed | None:
    return _installed_cameras()[0] if install_camcalib(content, name) else None


def _installed_cameras() -> list[Installed]:
    return [Installed("camera", "camcalib", camcalib_path())] if camcalib_path().is_file() else []


def _install_prior(content: bytes, name: str) -> Installed | None:
    kind = install_prior(content, name)
    return Installed("prior", kind, prior_path(kind)) if kind else None


def _installed_priors() -> list[Installed]:
    found = [Installed("prior", kind, prior_path(kind)) for kind in PRIOR_KINDS if prior_path(kind).is_file()]
    return [*found, Installed("prior", "learned", ASSETS / "start.safetensors")]


def _install_start(content: bytes, name: str, kind: str | None) -> Installed | None:
    found = install_regressor(content, name, kind)
    return Installed("start", found, regressor_path(found)) if found else None


def installed_starts() -> list[Installed]:
    paths = installed_regressors() | {NO_REGRESSOR: ASSETS / "start.safetensors"}
    return [Installed("start", name, path) for name, path in paths.items()]


def _install_spin_regressor(content: bytes, name: str) -> Installed | None:
    kind = spin_regressors.install_regressor(content)
    return next((model for model in _installed_spin_regressors() if model.name == kind), None)


def _installed_spin_regressors() -> list[Installed]:
    parts = {"spin-extra": "hips", "h36m": "evaluation"}
    found = [Installed(part, name, spin_regressors.regressor_path(name)) for name, part in parts.items()]
    return [model for model in found if model.path.is_file()]


# For each suffix, who may recognise such a file; and for each part, what is there, the one in use first.
_INSTALLERS: dict[str, tuple[Installer, ...]] = {
    ".npz": (_install_body,),
    ".pkl": (_install_body, _install_prior),
    **dict.fromkeys(_CHECKPOINTS, (_install_camcalib, _install_prior)),
    ".npy": (_install_spin_regressor,),
    ".onnx": (_install_detector,),
    ".tflite": (_install_detector,),
}
_FINDERS: tuple[Callable[[], list[Installed]], ...] = (
    _installed_bodies,
    installed_starts,
    _installed_spin_regressors,
    _installed_detectors,
    _installed_cameras,
    _installed_priors,
)


def installed() -> list[Installed]:
    """Within each part, the one that is used by default comes first."""
    return [model for find in _FINDERS for model in find()]


def find(name: str, part: str | None = None) -> Installed:
    """By its full name ("smplx-female"), or the first of its kind ("smplx")."""
    models = [model for model in installed() if part in (None, model.part)]
    for model in models:
        if name.lower() in (model.name, model.name.partition("-")[0]):
            return model
    raise InputError(
        f"No {part or 'model'} called {name!r} is installed (there is: {', '.join(m.name for m in models)})."
        " Install your own download with `smplifyx-cam models add FILE`."
    )


def load_body(body: Body | str | Path | None = None) -> Body:
    """A body by name or from a file. By default the best that is installed."""
    if isinstance(body, Body):
        return body
    if body is None:
        path = _installed_bodies()[0].path
    else:
        path = Path(body) if Path(body).suffix else find(str(body), "body").path
    marked_hips = spin_regressors.regressor_path("spin-extra").is_file()
    return _read_body_once(path.resolve(), path.stat().st_mtime_ns, marked_hips)


@lru_cache(maxsize=4)
def _read_body_once(path: Path, modified_ns: int, marked_hips: bool) -> Body:
    body = replace(read_body(path), path=path)
    if marked_hips and len(body.template) == spin_regressors.SMPL_VERTICES:
        return replace(
            body,
            extras={
                **body.extras,
                "J_regressor_extra": np.load(spin_regressors.regressor_path("spin-extra")),
            },
        )
    return body


def _files(path: Path) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    """Name, size and reader of each file in a folder or an archive, or of the file itself."""
    if path.is_dir():
        for inner in sorted(path.rglob("*")):
            if inner.is_file():
                yield from _files(inner)
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                yield f"{path.stem}/{info.filename}", info.file_size, partial(zipped.read, info)
    elif ".tar" in path.suffixes or path.suffix == ".tgz":
        with tarfile.open(path) as tarred:
            for member in tarred:
                if member.isfile() and (file := tarred.extractfile(member)):
                    yield f"{path.stem}/{member.name}", member.size, file.read
    else:
        yield f"{path.resolve().parent.name}/{path.name}", path.stat().st_size, path.read_bytes


def add(path: Path, kind: str | None = None) -> tuple[list[Installed], list[str]]:
    """Install every model in a file, an archive or a folder. Also gives the reason for each one refused.

    `kind` is for a regressor whose weights do not say what it is.
    """
    if kind is not None:
        kind_named(kind)
    added: dict[str, Installed] = {}
    refused = []
    try:
        for name, size, read in _files(path):
            member = PurePosixPath(name)
            installers = () if member.name.startswith(".") else _INSTALLERS.get(member.suffix.lower(), ())
            if installers and member.suffix.lower() in _CHECKPOINTS:
                installers = (partial(_install_start, kind=kind), *installers)
            if installers and size > MAX_FILE_BYTES:
                refused.append(f"{name} is over {MAX_FILE_BYTES >> 30} GiB, more than any model.")
            elif installers:
                content = read()
                try:
                    if model := next(filter(None, (install(content, name) for install in installers)), None):
                        added[model.name] = model
                except InputError as error:
                    refused.append(str(error))
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError) as error:
        refused.append(f"{path.name} is damaged or cut short ({error}); download it again.")
    if not added:
        raise InputError(refused[0] if refused else f"{path.name} holds no model that smplifyx-cam knows.")
    return list(added.values()), refused
