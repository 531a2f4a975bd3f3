"""Match fits with the truth, measure each pair, and sum up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import GivenCamera
from smplifyx_cam.evaluation.truth import Truth, read_truth
from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry.camera import angles_from_up
from smplifyx_cam.geometry.spec_frame import without_yaw
from smplifyx_cam.metrics import aligned_error_m, mean_distance_m
from smplifyx_cam.photos.known_cameras import CameraFile
from smplifyx_cam.photos.tables import Table

_SAME_PERSON = 0.4
"""The most that two boxes' centres and sizes may differ, as a share of their size."""
_RESAMPLES, _AT_ONCE = 1000, 128
_BINS = {
    "focal length, px": (0, 400, 600, 800, 1000, 1500, 2500, np.inf),
    "pitch, degrees": (-90, -20, -10, 0, 10, 20, 90),
}


def match(fits: Fits, table: Table) -> tuple[NDArray, NDArray]:
    """Rows of the fits and of the table that show the same person in the same image."""
    by_image: dict[str, list[int]] = {}
    for row in np.flatnonzero(fits.ok).tolist():
        by_image.setdefault(str(fits.image[row]), []).append(row)
    pairs = []
    for image, own in by_image.items():
        theirs = table.rows_of(image)
        a, b = fits.bbox[own][:, None], table.everybody.boxes[theirs][None]
        size_a, size_b = (np.maximum(box[..., 2:].max(-1), 1) for box in (a, b))
        apart = np.linalg.norm(a[..., :2] + a[..., 2:] / 2 - b[..., :2] - b[..., 2:] / 2, axis=-1) / size_b
        cost = np.minimum(apart + np.abs(np.log(size_a / size_b)) / 2, _SAME_PERSON)
        pairs += [
            (own[i], theirs[j])
            for i, j in zip(*linear_sum_assignment(cost), strict=True)
            if cost[i, j] < _SAME_PERSON
        ]
    own_rows, their_rows = np.array(pairs, int).reshape(-1, 2).T
    return own_rows, their_rows


def _errors(fits: Fits, truth: Truth, rows: NDArray, R_estimated: NDArray) -> dict[str, NDArray]:
    ours, true, R_true = truth.compared(rows, fits)
    errors = {}
    for name, a, b in (("MPJPE", ours.joints, true.joints), ("PVE", ours.vertices, true.vertices)):
        if a is not None and b is not None:
            errors[f"W-{name}"] = mean_distance_m(a @ without_yaw(fits.R), b @ R_true)
            errors[f"W-{name}, turned"] = mean_distance_m(a @ R_estimated, b @ R_true)
            errors[name] = mean_distance_m(a, b)
    errors["PA-MPJPE"] = aligned_error_m(ours.joints, true.joints)
    errors = {f"{name} (mm)": 1000 * error for name, error in errors.items()}
    true_deg = np.degrees(angles_from_up(R_true[..., 1]))
    for name, own, true_angle in zip(
        ("pitch", "roll"), (fits.camera.pitch_deg, fits.camera.roll_deg), true_deg, strict=True
    ):
        errors[f"{name} (deg)"] = np.abs((own - true_angle + 180) % 360 - 180)
    if truth.table.cameras is not None:
        true_vfov = 2 * np.arctan(fits.image_size[:, 1] / (2 * truth.table.cameras.K[rows, 1, 1]))
        errors["vfov (deg)"] = np.abs(fits.camera.vfov_deg - np.degrees(true_vfov))
    return errors | {"pitch, degrees": true_deg[0]}


def mean_and_interval(values: NDArray, groups: NDArray) -> tuple[float, float, float]:
    """The mean and its 95% interval. Whole groups are resampled, since people in one image share its camera."""
    group = np.unique(groups, return_inverse=True)[1]
    sums, counts, random = np.bincount(group, values), np.bincount(group), np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    low, high = np.percentile([sums[draw].sum() / counts[draw].sum() for draw in draws], [2.5, 97.5])
    return float(values.mean()), float(low), float(high)


@dataclass(frozen=True)
class Scores:
    protocol: str
    true_people: int
    unmatched_fits: int
    errors: dict[str, NDArray]
    """For each matched person, by metric."""
    conditions: dict[str, NDArray]
    """The true focal length and pitch of each."""
    image: NDArray

    def summary(self) -> dict[str, Any]:
        shown = ("W-MPJPE (mm)", "PA-MPJPE (mm)")
        breakdowns: dict[str, list] = {}
        for name, values in self.conditions.items():
            for low, high in zip(_BINS[name], _BINS[name][1:], strict=False):
                if (inside := (values >= low) & (values < high)).any():
                    means = {metric: float(self.errors[metric][inside].mean()) for metric in shown}
                    row = {"range": f"{low} to {high}", "people": int(inside.sum())} | means
                    breakdowns.setdefault(name, []).append(row)
        return {
            "protocol": self.protocol,
            "people": {
                "true": self.true_people,
                "scored": len(self.image),
                "unmatched fits": self.unmatched_fits,
            },
            "mean, and its 95% interval": {
                n: mean_and_interval(e, self.image) for n, e in self.errors.items()
            },
            "by": breakdowns,
        }

    def __str__(self) -> str:
        protocol, people, means, breakdowns = self.summary().values()
        lines = [
            "Scored {scored} of {true} people; {unmatched fits} fits match nobody.".format(**people),
            protocol,
            "",
        ]
        lines += [
            f"{name:<24}{mean:8.1f}   {low:.1f} to {high:.1f}" for name, (mean, low, high) in means.items()
        ]
        for name, rows in breakdowns.items():
            lines += ["", f"{name:<20}{'people':>8}{'W-MPJPE':>10}{'PA-MPJPE':>10}"]
            lines += ["{:<20}{:8}{:10.1f}{:10.1f}".format(*row.values()) for row in rows]
        return "\n".join(lines)


def _turning(fits: Fits, truth: Truth, rows: NDArray, cameras: Path | None) -> NDArray:
    """The paper's second variant turns a camera-frame result by an estimated camera. A world-frame one has its own."""
    own = without_yaw(fits.R)
    is_level = np.isclose(own[:, 1, 1], -1, rtol=0, atol=1e-9)
    if cameras is not None:
        get: Callable = CameraFile.read(cameras, GivenCamera()).get
        found = [
            get(str(name), *size) for name, size in zip(fits.image, fits.image_size.tolist(), strict=True)
        ]
        if None in found:
            raise InputError(f"{cameras} has no camera for {fits.image[found.index(None)]}.")
        return np.where(is_level[:, None, None], [estimate.camera.R for estimate in found], own)
    if truth.table.camcalib is not None:
        return np.where(is_level[:, None, None], truth.table.camcalib.R[rows], own)
    return own


def evaluate(
    fits: Fits, truth: str | Path, cameras: str | Path | None = None, body: str | Path | None = None
) -> Scores:
    """Score fits against our own truth file or one in SPEC's layout. See docs/evaluation.md."""
    known, fits = read_truth(Path(truth), fits.body(body)), fits.per_view()
    own, rows = match(fits, known.table)
    if not len(rows):
        raise InputError(f"No fit matches anybody in {truth} by image name and box.")
    matched = fits[own]
    turning = _turning(matched, known, rows, None if cameras is None else Path(cameras))
    parts = [slice(first, first + _AT_ONCE) for first in range(0, len(rows), _AT_ONCE)]
    measured = [_errors(matched[part], known, rows[part], turning[part]) for part in parts]
    errors = {name: np.concatenate([part[name] for part in measured]) for name in measured[0]}
    valid = np.isfinite(errors["MPJPE (mm)"])  # a row of our own truth file may hold no body
    errors = {name: error[valid] for name, error in errors.items()}
    conditions = {"pitch, degrees": errors.pop("pitch, degrees")}
    if known.table.cameras is not None:
        conditions["focal length, px"] = known.table.cameras.K[rows[valid], 1, 1]
    unmatched = int(fits.ok.sum()) - len(rows)
    return Scores(known.protocol, len(known.table.image), unmatched, errors, conditions, matched.image[valid])
