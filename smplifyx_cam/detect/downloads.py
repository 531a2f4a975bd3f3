"""The built-in detector's model files: fetched once, checked against pinned hashes, and kept."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.resources import models_home


@dataclass(frozen=True)
class PinnedFile:
    name: str
    size: int
    sha256: str

    @property
    def path(self) -> Path:
        return models_home() / "builtin" / self.name

    @property
    def installed(self) -> bool:
        """Judged by size: the hash was checked on arrival, and would add to every run's start."""
        return self.path.is_file() and self.path.stat().st_size == self.size


DETR_REPOSITORY, DETR_REVISION = "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
DETR = PinnedFile(
    "detr-resnet-50.safetensors",
    166587896,
    "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
)
POSE = PinnedFile(
    "pose_landmark_full.tflite", 6440512, "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f"
)
HAND_RECROP = PinnedFile(
    "hand_recrop.tflite", 123792, "67d996ce96f9d36fe17d2693022c6da93168026ab2f028f9e2365398d8ac7d5d"
)
HAND = PinnedFile(
    "hand_landmark_full.tflite", 5478917, "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3"
)
FACE = PinnedFile(
    "face_landmark.tflite", 1242398, "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814"
)
POSE_HEAVY = PinnedFile(
    "pose_landmark_heavy.tflite", 27709200, "59e42d71bcd44cbdbabc419f0ff76686595fd265419566bd4009ef703ea8e1fe"
)
"""Only in Google's npm package @mediapipe/holistic, so the user adds it."""
LANDMARK_MODELS = (POSE, HAND_RECROP, HAND, FACE)
# The last release that carries its models. The wheel is only unpacked, so one platform's serves all.
_WHEEL = "mediapipe==0.10.21 --platform manylinux_2_28_x86_64 --python-version 3.11 --implementation cp"


def detr_weights() -> Path:
    install([DETR], _fetch_detr, "DETR's person finder (167 MB)")
    return DETR.path


def landmark_model(file: PinnedFile) -> Path:
    install(LANDMARK_MODELS, _fetch_landmark_models, "Google's landmark models (36 MB)")
    return file.path


def install_heavy_pose(content: bytes) -> bool:
    """Keep `content` if it is that model."""
    if hashlib.sha256(content).hexdigest() != POSE_HEAVY.sha256:
        return False
    with atomic_write(POSE_HEAVY.path) as file:
        file.write(content)
    return True


def install(files: Sequence[PinnedFile], fetch: Callable[[Path], None], what: str) -> None:
    """Unless `files` are installed, have `fetch` put them in a folder, check them and move them in."""
    if all(file.installed for file in files):
        return
    with staging_folder() as staging:
        if all(file.installed for file in files):  # Another run fetched them while this one waited.
            return
        print(f"Downloading {what}, once, into {files[0].path.parent}", file=sys.stderr)
        try:
            fetch(staging)
        except Exception as error:  # Each client has its own family of network errors.
            cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise InputError(
                f"Could not download {what}: {cause}. Offline, copy {files[0].path.parent} from another "
                "machine, or give --keypoints."
            ) from error
        for file in files:
            with (staging / file.name).open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() != file.sha256:
                    raise InputError(f"The download of {file.name} has the wrong SHA-256, and was discarded.")
            file.path.parent.mkdir(exist_ok=True)
            (staging / file.name).replace(file.path)


@contextmanager
def staging_folder() -> Iterator[Path]:
    """An empty folder beside the models, which one run has at a time."""
    staging = models_home() / ".download"
    staging.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(staging.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print("Waiting for another run's download", file=sys.stderr)
        lock.acquire()
    try:
        shutil.rmtree(staging, ignore_errors=True)  # Left by a run that was killed.
        staging.mkdir()
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()


def _fetch_detr(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(DETR_REPOSITORY, "model.safetensors", revision=DETR_REVISION, local_dir=folder)
    Path(path).replace(folder / DETR.name)


def _fetch_landmark_models(folder: Path) -> None:
    # Through pip, which knows the user's index, proxy and certificates. uv makes environments without it,
    # so it is one of our dependencies.
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", *_WHEEL.split()]
    command += ["--disable-pip-version-check", "--dest", str(folder)]
    if index := os.environ.get("UV_DEFAULT_INDEX"):
        command += ["--index-url", index]
    done = subprocess.run(command, stdout=2, stderr=subprocess.PIPE, text=True, check=False, cwd=folder)
    if done.returncode:
        raise OSError(done.stderr.strip().rpartition("\n")[2])
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        members = {member.rpartition("/")[2]: member for member in wheel.namelist()}
        for file in LANDMARK_MODELS:
            (folder / file.name).write_bytes(wheel.read(members[file.name]))
