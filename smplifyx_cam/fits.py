"""The result of fitting: a table of NumPy arrays with a row per person. docs/results.md lists the keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.io.archives import DAMAGED_NPZ, open_npz
from smplifyx_cam.io.atomic import atomic_write

if TYPE_CHECKING:
    import trimesh

    from smplifyx_cam.body.model import Body

FORMAT_VERSION = 1
FILE_NAME = "fits.npz"
CAMERA_KEYS = ("K", "R", "t", "dist", "dist_model", "image_size")
VIEW_KEYS = ("image", "frame", "bbox", "keypoints2d", *CAMERA_KEYS, "camera_source", "camera_sigma_deg")
"""With several views, these have a views axis after the rows."""
_REQUIRED = (
    "layout",
    "body_model",
    "body_sha256",
    "status",
    "betas",
    "transl",
    "global_orient",
    *CAMERA_KEYS,
)


class Status(StrEnum):
    OK = "ok"
    NO_KEYPOINTS = "no_keypoints"
    TOO_FEW_KEYPOINTS = "too_few_keypoints"
    COINCIDENT_KEYPOINTS = "coincident_keypoints"
    NO_SOLUTION = "no_solution"


class Fits:
    """Read a key as `fits.betas` or `fits["betas"]`, and select rows as `fits[fits.ok]`."""

    def __init__(self, arrays: Mapping[str, ArrayLike], body: Body | None = None) -> None:
        self._arrays = {key: np.asarray(value) for key, value in arrays.items()}
        self._body = body

    def __getattr__(self, key: str) -> NDArray:
        if key.startswith("_") or key not in self._arrays:
            raise AttributeError(f"These fits have no {key!r}.")
        return self._arrays[key]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self._arrays[index]
        rows = np.atleast_1d(np.arange(len(self))[index])
        return Fits({k: v[rows] if self._has_rows(v) else v for k, v in self._arrays.items()}, self._body)

    def __len__(self) -> int:
        return len(self.status)

    def __iter__(self) -> Iterator[Fits]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, key: str) -> bool:
        return key in self._arrays

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._arrays]

    def __repr__(self) -> str:
        return f"<Fits: {self.ok.sum()} of {len(self)} people fitted with the {self.body_model} body>"

    def _has_rows(self, array: NDArray) -> bool:
        return array.shape[:1] == (len(self),)

    def keys(self) -> list[str]:
        return list(self._arrays)

    @property
    def arrays(self) -> Mapping[str, NDArray]:
        return self._arrays

    def with_arrays(self, **arrays: ArrayLike) -> Fits:
        """A copy in which these keys are added or replaced."""
        return Fits(self._arrays | arrays, self._body)

    def with_rows(self, rows: NDArray, other: Fits) -> Fits:
        """A copy in which `other`'s rows take the place of these, for the keys that it has."""
        changed = {}
        for key, new in other._arrays.items():
            if new.ndim:
                changed[key] = self._arrays[key].astype(np.result_type(self._arrays[key], new))
                changed[key][rows] = new
        return self.with_arrays(**changed)

    @classmethod
    def concatenate(cls, parts: Sequence[Fits]) -> Fits:
        first = parts[0]
        for key in ("body_sha256", "layout"):
            if len({str(part[key]) for part in parts}) > 1:
                raise InputError(f"Fits with different values of {key} cannot be joined.")
        arrays = {
            key: np.concatenate([part[key] for part in parts]) if first._has_rows(value) else value
            for key, value in first._arrays.items()
        }
        return cls(arrays, first._body)

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.status == Status.OK.value

    @property
    def camera(self) -> Camera:
        """Each row's camera: a batch of (N,), or of (N, views)."""
        return Camera(**{key: self._arrays[key] for key in CAMERA_KEYS})

    def per_view(self) -> Fits:
        """A row for each person in each view. Fits of single pictures are that already."""
        if self.K.ndim == 3:
            return self
        views = self.K.shape[1]
        flat = {key: self[key].reshape(-1, *self[key].shape[2:]) for key in VIEW_KEYS}
        others = Fits({k: v for k, v in self._arrays.items() if k not in VIEW_KEYS}, self._body)
        return others[np.repeat(np.arange(len(self)), views)].with_arrays(**flat)

    def first_view(self) -> Fits:
        """The same rows, with no views axis."""
        return self if self.K.ndim == 3 else self.with_arrays(**{key: self[key][:, 0] for key in VIEW_KEYS})

    def body(self, body: Body | str | Path | None = None) -> Body:
        """The body that these parameters are for: the given one, or else the installed one of that name."""
        from smplifyx_cam.model_store import load_body

        if body is None and self._body is not None:
            return self._body
        name = "open" if self.body_model == "open" else f"{self.body_model}-{self.body_gender}"
        found = load_body(name if body is None else body)
        if found.sha256 != self.body_sha256:
            raise InputError(
                f"These fits were made with another body file ({name}, {str(self.body_sha256)[:12]}), and their"
                " parameters mean nothing on this one. Give that file with --body, or install it."
            )
        self._body = found
        return found

    def vertices(self, body: Body | str | Path | None = None) -> NDArray:
        """(N, V, 3) in the world; NaN for rows without a fit."""
        return self.body(body).vertices(self._arrays)

    def scene(self) -> trimesh.Scene:
        """One picture's meshes in the world, with its camera and floor."""
        from smplifyx_cam.render.interactive import trimesh_scene

        return trimesh_scene(self)

    def overlay(self, rgb: NDArray | None = None) -> NDArray:
        """One picture's bodies drawn over `rgb`, which by default is read from `input_root`."""
        from smplifyx_cam.render.interactive import overlay_on_source

        return overlay_on_source(self, rgb)

    def _repr_jpeg_(self) -> bytes:
        from smplifyx_cam.render.interactive import notebook_jpeg

        return notebook_jpeg(self)

    def save(self, path: str | Path) -> None:
        arrays: dict[str, Any] = self._arrays
        with atomic_write(Path(path)) as file:
            np.savez(file, **arrays)


def load_fits(path: str | Path) -> Fits:
    """Read fits.npz, or the one in an output folder."""
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"There are no fits at {path}.")
    try:
        with open_npz(path) as archive:
            arrays = dict(archive)
    except DAMAGED_NPZ as error:
        raise InputError(f"{path} is damaged, or is not a {FILE_NAME} ({error}).") from None
    if arrays.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{path} has format {arrays['format_version']}; upgrade smplifyx-cam to read it.")
    if missing := [key for key in ("format_version", *_REQUIRED) if key not in arrays]:
        raise InputError(f"{path} is not a {FILE_NAME}: it has no {missing[0]!r}.")
    return Fits(arrays)
