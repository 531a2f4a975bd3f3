"""Which clips an input stands for, and what is known of each one's subject."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, model_validator

from smplifyx_cam.errors import InputError
from smplifyx_cam.fitting.config import parse_settings
from smplifyx_cam.io.inputs import PHOTO_SUFFIXES, is_hidden, is_video, natural_order

META, CALIBRATION = "meta.yaml", "grid.npz"
_MEDIA_FOLDERS = ("images", "videos")
_BOARD_CLIPS = ("grid", "calib", "calibration")
_GENDERS = {"m": "male", "f": "female", "n": "neutral"}


def _gender(value: Any) -> Any:
    return _GENDERS.get(word := value.strip().lower(), word) if isinstance(value, str) else value


class Meta(BaseModel):
    """SMPLify-XMC's meta.yaml, in metres and kilograms. Other keys are passed over."""

    gender: Annotated[Literal["male", "female", "neutral"] | None, BeforeValidator(_gender)] = None
    height: float | None = Field(default=None, allow_inf_nan=False)
    weight: float | None = Field(default=None, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            return {} if content is None else content
        fields = {str(key).strip().lower(): value for key, value in content.items()}
        for key in fields.keys() - cls.model_fields.keys():
            if key.startswith(("height", "weight", "mass")):
                raise ValueError(f"{key!r} is not read; give height in metres and weight in kilograms")
        return fields


_META = TypeAdapter(Meta)


@dataclass(frozen=True)
class Clip:
    path: Path
    """A video, or a folder of photos."""
    photos: tuple[Path, ...]
    subject: Path
    """The folder with the subject's meta.yaml, keypoints and calibration, if they have any."""
    name: str
    """Unique in the job, and a relative path."""

    @property
    def pose_name(self) -> str:
        return self.path.name if self.photos else self.path.stem

    def meta(self) -> Meta:
        path = self.subject / META
        return parse_settings(path.read_bytes(), str(path), _META) if path.is_file() else Meta()

    def own_keypoints(self) -> Path | None:
        """As SMPLify-XMC lays them out."""
        folder = self.subject / "keypoints" / self.pose_name
        return folder if folder.is_dir() else None


def _walk(folder: Path, out: Path) -> Iterator[tuple[Path, tuple[Path, ...]]]:
    entries = sorted(
        (p for p in folder.iterdir() if not is_hidden(p.name)), key=lambda p: natural_order(p.name)
    )
    videos = [path for path in entries if is_video(path) and path.stem.lower() not in _BOARD_CLIPS]
    # A picture or two beside the clips, such as of the board and a ruler, is no clip.
    photos = tuple(path for path in entries if path.suffix.lower() in PHOTO_SUFFIXES)
    if len(photos) > 2 and not videos:
        yield folder, photos
    yield from ((video, ()) for video in videos)
    for path in entries:
        is_input = path.name.lower() not in (*_BOARD_CLIPS, "keypoints") and not (path / "run.json").is_file()
        leads_back = path.is_symlink() and folder.resolve().is_relative_to(path.resolve())
        if path.is_dir() and is_input and not leads_back and path.resolve() != out.resolve():
            yield from _walk(path, out)


def _subject_of(path: Path) -> Path:
    if (path / META).is_file():
        return path
    return path.parent.parent if path.parent.name in _MEDIA_FOLDERS else path.parent


def find_clips(source: Path, out: Path) -> tuple[Path, list[Clip]]:
    """The folder that the rows' names are relative to, and each video and each folder of photos."""
    source = Path(os.path.abspath(source))  # noqa: PTH100 (a link keeps the name that the user knows)
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if not source.is_dir():
        if source.suffix.lower() in PHOTO_SUFFIXES:
            raise InputError(f"{source} is one photo. Give a video or a folder of photos, or use `fit`.")
        return source.parent, [Clip(source, (), _subject_of(source), source.stem)]
    if source.resolve().is_relative_to(out.resolve()) or (source / "run.json").is_file():
        raise InputError(
            f"{source} lies where results go, and those are never read as input; give another -o."
        )
    found = list(_walk(source, out))
    if not found:
        raise InputError(f"{source} holds no video, and no folder with three or more photos.")
    names = [path.relative_to(source) if path != source else Path(source.name) for path, _ in found]
    short = [name if photos else name.with_suffix("") for name, (_, photos) in zip(names, found, strict=True)]
    clips = [
        Clip(path, photos, _subject_of(path), (brief if short.count(brief) == 1 else name).as_posix())
        for (path, photos), name, brief in zip(found, names, short, strict=True)
    ]
    return source, clips
