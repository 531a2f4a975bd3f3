"""The camera.

World: right-handed, y up, metres. Camera axes: x right, y down, z ahead, with `x_cam = R X + t`.
Pixel centres are at whole numbers. `R = Rx(pitch) Rz(roll) diag(1, -1, -1)`: positive pitch looks down.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smplifyx_cam.errors import InputError

if TYPE_CHECKING:
    import torch

    from smplifyx_cam.geometry.lens import Lens

DIST_MODELS = ("opencv", "fisheye")
FULL_FRAME_DIAGONAL_MM = float(np.hypot(36, 24))
# Shorter than any lens, fisheyes included; a value below it is nearly always millimetres.
_MIN_FOCAL_PER_DIAGONAL = 0.11
_ITEM_AXES = {"K": 2, "R": 2, "t": 1, "dist": 1, "dist_model": 0, "image_size": 1}


def rotation_from_angles(pitch: ArrayLike, roll: ArrayLike) -> NDArray:
    """World-to-camera rotations (..., 3, 3) from radians."""
    pitch, roll = np.broadcast_arrays(pitch, roll)
    cp, sp, cr, sr = np.cos(pitch), np.sin(pitch), np.cos(roll), np.sin(roll)
    entries = [cr, sr, np.zeros_like(cr), cp * sr, -cp * cr, sp, sp * sr, -sp * cr, -cp]
    return np.stack(entries, -1).reshape(*cr.shape, 3, 3)


def angles_from_up(up_cam: ArrayLike) -> tuple[NDArray, NDArray]:
    """Pitch and roll in radians from the world's up direction (..., 3) in camera axes, of any length."""
    x, y, z = np.moveaxis(np.asarray(up_cam, float), -1, 0)
    return np.arctan2(-z, -y), np.arctan2(x, np.hypot(y, z))


@dataclass(frozen=True, eq=False)
class Camera:
    """One camera, or a batch of them: every field then has the same leading axes."""

    K: NDArray
    R: NDArray
    t: NDArray
    dist: NDArray
    """(..., 8): OpenCV's k1 k2 p1 p2 k3 k4 k5 k6, or a fisheye's k1..k4, padded with zeros."""
    dist_model: NDArray
    """"opencv" or "fisheye"."""
    image_size: NDArray
    """(..., 2): width, height."""

    @classmethod
    def from_angles(
        cls,
        width: ArrayLike,
        height: ArrayLike,
        vfov_deg: ArrayLike,
        pitch_deg: ArrayLike = 0.0,
        roll_deg: ArrayLike = 0.0,
    ) -> Camera:
        """A pinhole at the world's origin with a centred principal point. Each value is a scalar or (N,)."""
        given = [np.asarray(v, float) for v in (width, height, vfov_deg, pitch_deg, roll_deg)]
        _common_shape([v.shape for v in given])
        w, h, vfov, pitch, roll = np.broadcast_arrays(*given)
        if not np.all((vfov > 0) & (vfov < 180)):
            raise InputError("vfov_deg must lie between 0 and 180 degrees.")
        focal, zero = h / (2 * np.tan(np.radians(vfov) / 2)), np.zeros_like(w)
        K = np.stack([focal, zero, (w - 1) / 2, zero, focal, (h - 1) / 2, zero, zero, zero + 1], -1)
        R = rotation_from_angles(np.radians(pitch), np.radians(roll))
        return cls.from_opencv(w, h, K.reshape(*w.shape, 3, 3), R)

    @classmethod
    def from_opencv(
        cls,
        width: ArrayLike,
        height: ArrayLike,
        K: ArrayLike,
        R: ArrayLike | None = None,
        t: ArrayLike | None = None,
        dist: ArrayLike | None = None,
        dist_model: str | ArrayLike = "opencv",
    ) -> Camera:
        """From OpenCV's values, for a y-up world. Without R and t the camera is level, at the origin."""
        parts = {
            "K": np.asarray(K, float),
            "R": rotation_from_angles(0.0, 0.0) if R is None else np.asarray(R, float),
            "t": np.zeros(3) if t is None else np.asarray(t, float),
            "dist": _eight_coefficients(dist),
            "dist_model": np.asarray(dist_model, str),
            "image_size": np.stack(np.broadcast_arrays(width, height), -1).astype(float),
        }
        if parts["t"].shape[-2:] == (3, 1):
            parts["t"] = parts["t"][..., 0]
        _check(parts)
        parts["image_size"] = parts["image_size"].round().astype(np.int64)
        batch = _common_shape([v.shape[: v.ndim - _ITEM_AXES[name]] for name, v in parts.items()])
        return cls(**parts).broadcast_to(batch)

    @classmethod
    def stack(cls, cameras: Sequence[Camera]) -> Camera:
        return cls(**{f.name: np.stack([getattr(c, f.name) for c in cameras]) for f in fields(cls)})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.K.shape[:-2]

    def __getitem__(self, index: Any) -> Camera:
        if not self.shape:
            raise IndexError("A single camera has no batch axis.")
        return Camera(**{name: np.asarray(getattr(self, name)[index]) for name in _ITEM_AXES})

    def broadcast_to(self, shape: tuple[int, ...]) -> Camera:
        parts = {name: getattr(self, name) for name in _ITEM_AXES}
        return Camera(
            **{n: np.broadcast_to(v, shape + v.shape[v.ndim - _ITEM_AXES[n] :]) for n, v in parts.items()}
        )

    def with_angles(self, pitch_deg: ArrayLike, roll_deg: ArrayLike) -> Camera:
        """The same lens at the world's origin, with another pitch and roll."""
        R = rotation_from_angles(np.radians(pitch_deg), np.radians(roll_deg))
        return replace(self, R=R, t=np.zeros(3)).broadcast_to(np.broadcast_shapes(self.shape, R.shape[:-2]))

    @property
    def vfov_deg(self) -> NDArray:
        return np.degrees(2 * np.arctan(self.image_size[..., 1] / (2 * self.K[..., 1, 1])))

    @property
    def pitch_deg(self) -> NDArray:
        return np.degrees(angles_from_up(self.R[..., 1])[0])

    @property
    def roll_deg(self) -> NDArray:
        return np.degrees(angles_from_up(self.R[..., 1])[1])

    @property
    def position(self) -> NDArray:
        """The camera's centre in the world."""
        return -np.einsum("...ji,...j->...i", self.R, self.t)

    def lens(self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None) -> Lens:
        """The intrinsics as tensors, float64 by default."""
        import torch

        from smplifyx_cam.geometry.lens import Lens

        fisheye = self.dist_model == "fisheye"
        bends = fisheye.any() or self.dist.any()
        return Lens(
            torch.tensor(self.K, device=device, dtype=dtype),
            torch.tensor(self.dist, device=device, dtype=dtype) if bends else None,
            torch.tensor(np.asarray(fisheye), device=device) if fisheye.any() else None,
        )

    def to_camera_frame(self, points_world: ArrayLike) -> NDArray:
        """(..., points, 3) to the same shape."""
        return np.asarray(points_world, float) @ self.R.mT + self.t[..., None, :]

    def project(self, points_world: ArrayLike) -> NDArray:
        """(..., points, 3) to pixels (..., points, 2). NaN for points behind the camera."""
        import torch

        points_cam = self.to_camera_frame(points_world)
        pixels = self.lens().to_pixels(torch.from_numpy(points_cam)).numpy()
        return np.where(points_cam[..., 2:] > 0, pixels, np.nan)

    def rays(self, pixels: ArrayLike) -> NDArray:
        """Pixels (..., points, 2) to camera-frame rays with z = 1."""
        import torch

        return self.lens().to_rays(torch.tensor(np.asarray(pixels, float))).numpy()


def _common_shape(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        lengths = sorted({shape for shape in shapes if shape})
        raise InputError(f"The camera's values are for different numbers of cameras: {lengths}.") from None


def _eight_coefficients(dist: ArrayLike | None) -> NDArray:
    values = np.zeros(8) if dist is None else np.atleast_1d(np.asarray(dist, float))
    if values.ndim == 2 and 1 in values.shape:  # OpenCV returns a row or a column
        values = values.ravel()
    if values[..., 8:].any():
        raise InputError(
            "OpenCV's thin-prism and tilted lens models (over 8 coefficients) are not supported."
        )
    values = values[..., :8]
    return np.concatenate([values, np.zeros((*values.shape[:-1], 8 - values.shape[-1]))], -1)


def _check(parts: dict[str, NDArray]) -> None:
    for name, shape in (("K", (3, 3)), ("R", (3, 3)), ("t", (3,))):
        if parts[name].shape[-len(shape) :] != shape:
            raise InputError(f"The camera's {name} must end in shape {shape}, not {parts[name].shape}.")
    for name in ("K", "R", "t", "dist", "image_size"):
        if not np.isfinite(parts[name]).all():
            raise InputError(f"The camera's {name} holds a NaN or an infinity.")
    if unknown := sorted(set(parts["dist_model"].ravel().tolist()) - set(DIST_MODELS)):
        raise InputError(f"The lens model {unknown[0]!r} is not supported; use {' or '.join(DIST_MODELS)}.")
    K, R, size = parts["K"], parts["R"], parts["image_size"]
    if (size < 1).any():
        raise InputError("The image's width and height must be at least one pixel.")
    if not np.allclose(K[..., 2, :], (0, 0, 1)):
        raise InputError("The last row of K must be 0, 0, 1. Is it transposed?")
    if not np.allclose(R @ R.mT, np.eye(3), atol=1e-3) or (np.linalg.det(R) < 0).any():
        raise InputError("The camera's R is not a rotation matrix.")
    _common_shape([K.shape[:-2], size.shape[:-1]])
    focal, diagonal = np.broadcast_arrays(
        np.minimum(K[..., 0, 0], K[..., 1, 1]), np.linalg.norm(size, axis=-1)
    )
    if (short := focal < _MIN_FOCAL_PER_DIAGONAL * diagonal).any():
        raise InputError(
            f"A focal length of {focal[short][0]:.4g} px is too short for an image {diagonal[short][0]:.0f} px"
            " across. If it is in millimetres, give it as a 35 mm equivalent (--focal-35mm)."
        )
