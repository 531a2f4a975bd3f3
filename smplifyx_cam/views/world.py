"""A user's calibrated rig: which camera is which view's, and how its world stands to ours."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.measures import height_basis
from smplifyx_cam.bundle.fit import Bundle, Setup, spread_over
from smplifyx_cam.bundle.gravity import uprighting
from smplifyx_cam.bundle.priors import CameraCues
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.calibration import Calibration
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.io.calibration import read_calibrations
from smplifyx_cam.io.inputs import is_video
from smplifyx_cam.io.source_pictures import is_photo
from smplifyx_cam.views.likeness import bone_lengths, usual_bones_m
from smplifyx_cam.views.rays import Rays, unit

AXES = {
    f"{sign}{name}": axis * int(f"{sign}1")
    for sign in ("", "-")
    for name, axis in zip("xyz", np.eye(3), strict=True)
}
UNITS_M = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_AXIS_WITHIN_DEG, _UP_DOUBTED_DEG = 15.0, 55.0
# People's sizes are this near to the usual, as a ratio; to a stated height; and beyond all doubt.
_USUAL_SIZE, _STATED_SIZE, _POSSIBLE_SIZE = 1.6, 1.15, 3.0
_POSES = 64
_QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])


def _words(name: str) -> list[str]:
    """Without case, punctuation, leading zeros, or a picture's suffix."""
    path = PurePosixPath(name.replace("\\", "/"))
    name = str(path.with_suffix("")) if is_photo(name) or is_video(Path(name)) else name
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return [word.lstrip("0") or "0" for word in re.findall(r"[0-9]+|[^\W0-9_]+", name)]


def _holds(words: list[str], part: list[str]) -> bool:
    return f" {' '.join(part)} " in f" {' '.join(words)} "


def _numbers(words: list[str]) -> list[str]:
    return [word for word in words if word.isdecimal()]


_NAME_RULES: tuple[Callable[[list[str], list[str]], bool], ...] = (
    lambda view, camera: view == camera,
    lambda view, camera: _holds(view, camera) or _holds(camera, view),
    lambda view, camera: _numbers(view)[-1:] == _numbers(camera)[-1:] != [],
)


def calibrations_for(path: Path, views: Sequence[str], names: Sequence[str] = ()) -> list[Calibration]:
    """Each view's camera: the one in `names`, or else the one that is called like it. One lens alone serves all."""
    found = read_calibrations(path)
    if len(found) == 1 and not names:
        return found * len(views)
    if names and len(names) != len(views):
        raise InputError(
            f"--calib-name must be given for each of the {len(views)} views, not for {len(names)}."
        )
    cameras = [_words(camera.name) for camera in found]
    for rule in _NAME_RULES[:1] if names else _NAME_RULES:
        alike = np.array([[rule(_words(view), camera) for camera in cameras] for view in names or views])
        if (alike.sum(1) == 1).all() and alike.sum(0).max() == 1:
            return [found[index] for index in alike.argmax(1)]
    raise InputError(
        f"The cameras in {path} ({', '.join(camera.name for camera in found[:12])}) do not pair off with"
        f" {', '.join(names or views)}. Give --calib-name once for each view, in their order."
    )


def placed_cameras(
    calibrations: Sequence[Calibration], lenses: Camera, turns: Sequence[int]
) -> Camera | None:
    """In the file's own world, for pictures that `turns` made upright. None where it gives only lenses."""
    R, t = [], []
    for own, (width, height), tagged in zip(calibrations, lenses.image_size.tolist(), turns, strict=True):
        if own.R is None or own.t is None:
            return None
        crossed = own.size is not None and (own.size[0] - own.size[1]) * (width - height) < 0
        turn = tagged - own.turns if own.turns is not None else tagged * crossed
        if crossed and turn % 2 == 0:
            raise InputError(
                f"The camera {own.name!r} was calibrated a quarter turn from its pictures, and no tag says"
                " which way. Calibrate on pictures as they are shown."
            )
        Q = np.linalg.matrix_power(_QUARTER_TURN, turn % 4 if crossed or turn % 2 == 0 else 0)
        R.append(Q @ own.R)
        t.append(Q @ own.t)
    camera = replace(lenses, R=np.array(R), t=np.array(t))
    return camera if len(R) == 1 or np.ptp(camera.position, axis=0).any() else None


@dataclass(frozen=True)
class Stated:
    """What is known of a calibration's world."""

    up: NDArray | None = None
    unit_m: float | None = None
    arbitrary: bool = False
    """It comes from structure from motion, so a round unit or axis would be chance."""

    @classmethod
    def of(cls, up: str | None, unit: str | float | None, calib: Path | None = None) -> Stated:
        if up is not None and (up := up.lower().removeprefix("+")) not in AXES:
            raise InputError(f"--up must be one of {', '.join(AXES)}, not {up!r}.")
        try:
            unit_m = None if unit is None else UNITS_M.get(str(unit).lower()) or float(unit)
        except ValueError:
            unit_m = np.nan
        if unit_m is not None and not 0 < unit_m < np.inf:
            raise InputError(f"--unit must be {', '.join(UNITS_M)} or a length in metres, not {unit!r}.")
        is_colmap = calib is not None and (calib.is_dir() or calib.suffix.lower() == ".txt")
        return cls(AXES.get(up or ""), unit_m, is_colmap)


NOTHING_STATED = Stated()


@dataclass(frozen=True)
class World:
    """`X_world = unit_m R_world_calib X_calib`."""

    R_world_calib: NDArray
    unit_m: float
    scale_source: str = "calibration"
    notes: tuple[str, ...] = ()

    @property
    def T_world_calib(self) -> NDArray:
        T = np.eye(4)
        T[:3, :3] = self.unit_m * self.R_world_calib
        return T

    def entered(self, fits: Fits) -> Fits:
        return fits.with_arrays(
            T_world_calib=np.tile(self.T_world_calib, (len(fits), 1, 1)),
            scale_source=np.full(len(fits), self.scale_source),
        )

    def carried(self, camera: Camera) -> Camera:
        return replace(camera, R=camera.R @ self.R_world_calib.T, t=camera.t * self.unit_m)


def _within(a: float, b: float, ratio: float) -> bool:
    return 1 / ratio < a / b < ratio


def _apparent_unit_m(setup: Setup, keypoints: NDArray, camera: Camera) -> float:
    """Metres in the cameras' unit, if people are of the usual or the stated size. NaN if no two views show a bone."""
    ratios = usual_bones_m(setup.body) / bone_lengths(
        Rays.of(keypoints, setup.layout, camera).meet()[0]
    ).clip(1e-12)
    ratios, usual_m = ratios[np.isfinite(ratios)], height_basis(setup.body)[0]
    return float(np.median(ratios) * (setup.known.height_m or usual_m) / usual_m) if len(ratios) else np.nan


def _unit(setup: Setup, keypoints: NDArray, camera: Camera, stated: Stated) -> tuple[float, str, list[str]]:
    """Metres in a unit, where that comes from, and what to say of it."""
    seen_m, height_m = _apparent_unit_m(setup, keypoints, camera), setup.known.height_m
    if np.isnan(seen_m):
        if stated.unit_m is None:
            raise InputError(
                "The calibration's unit is unknown, since no two views agree on anybody under it. Give --unit,"
                " and check that each camera is with its own view."
            )
        return stated.unit_m, "calibration", []
    if stated.unit_m is not None:
        if not _within(seen_m, stated.unit_m, _POSSIBLE_SIZE):
            raise InputError(
                f"With a unit of {stated.unit_m:g} m the people are {stated.unit_m / seen_m:.4g} times life size."
                f" They suggest {seen_m:.2g} m: give that unit, or check that each camera is with its own view."
            )
        return stated.unit_m, "calibration", []
    for name, unit_m in UNITS_M.items():
        if not stated.arbitrary and _within(seen_m, unit_m, _STATED_SIZE if height_m else _USUAL_SIZE):
            return (
                unit_m,
                "calibration",
                [f"The calibration's unit is taken to be {name}, by the people's size; see --unit."],
            )
    basis = "--height" if height_m else "a person of usual size"
    return (
        seen_m,
        setup.known.source,
        [f"The calibration's unit is taken to be {seen_m:.4g} m, by {basis}; see --unit."],
    )


def _seen_up(setup: Setup, keypoints: NDArray, camera: Camera, cues: CameraCues, unit_m: float) -> NDArray:
    """In the calibration's world: what the pictures and the people's poses say."""
    rough = World(uprighting(unit((cues.camera.R[:, None, :, 1] @ camera.R).sum((0, 1)))), unit_m)
    bundle = Bundle(setup, keypoints, cues, rig=rough.carried(camera))
    bundle.level()
    return unit(bundle.camera.R[0, :, 1] @ camera.R[0])


def find_world(setup: Setup, keypoints: NDArray, camera: Camera, cues: CameraCues, stated: Stated) -> World:
    """From matched keypoints (V, P, K, 3), under `camera` in the calibration's world."""
    shown = setup.usable(keypoints).sum(0)
    poses = np.flatnonzero(shown >= min(2, shown.max()))
    keypoints = keypoints[:, poses[spread_over(len(poses), _POSES)]]
    unit_m, source, notes = _unit(setup, keypoints, camera, stated)
    up = _seen_up(setup, keypoints, camera, cues, unit_m)
    name, found = (
        max(AXES, key=lambda name: AXES[name] @ up),
        f"({', '.join(f'{value:.3f}' for value in up)})",
    )
    # Some tools take the first camera for the world, however it leans.
    is_a_camera = np.isclose(camera.R, np.eye(3), atol=1e-3).all((1, 2)).any()
    if AXES[name] @ up > np.cos(np.radians(_AXIS_WITHIN_DEG)) and not (stated.arbitrary or is_a_camera):
        up, found = AXES[name], name
    if stated.up is None:
        notes.append(f"The calibration's up is taken to be {found}, by the views and the people; see --up.")
    else:
        if stated.up @ up < np.cos(np.radians(_UP_DOUBTED_DEG)) and len(keypoints) > 1:
            notes.append(f"The given up axis is used, but the views and the people suggest {found}.")
        up = stated.up
    return World(uprighting(up).round(12), unit_m, source, tuple(notes))
