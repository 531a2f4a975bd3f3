"""Body landmarks in a person's box, from Google's BlazePose (Bazarevsky et al. 2020).

The model expects the hips at the centre of its crop and room for a whole body. A box says neither where the
hips are nor how much is cut off, so several crops are tried, and the best one's own estimate gives the next.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect.crops import Patch, Region
from smplifyx_cam.detect.lite_model import LiteModel, sigmoid
from smplifyx_cam.layouts import COCO17, LAYOUTS, mirrored

NAMES = LAYOUTS["blazepose33"]
_HIP_CENTRE, _ABOVE_HEAD = 33, 34
_MIRRORED = [*mirrored(NAMES), _HIP_CENTRE, _ABOVE_HEAD]
_MAIN_POINTS = [NAMES.index(name) for name in COCO17]

_FIRST_CROPS = ((0.0, 1.25), (0.0, 1.5), (0.25, 1.9), (0.5, 2.6))
"""Shift down in box heights, and side in the box's longer sides: from a whole person to a portrait."""
_MARGIN = 0.075
"""Beyond this much of the box's longer side all is black, which keeps the model off the neighbours."""
_MIN_PRESENCE, _MIN_MEAN_PEAK = 0.5, 0.4
_SURE_MEAN_PEAK = 0.7
"""A first crop that reaches this makes the others needless."""
_DOUBTFUL_MEAN_PEAK, _WORTH_RETRYING_PX = 0.65, 100
"""A doubtful result is tried again from the mirror image, unless the person is too small for that to help."""


@dataclass(frozen=True)
class Landmarks:
    points: NDArray
    """(35, 2) in the picture's pixels: the 33 of the layout, the hip centre and a point above the head."""
    peaks: NDArray
    """(35,) heights of the heatmaps, which tell a right point from a wrong one better than "visibility"."""
    presence: float
    region: Region

    @property
    def mean_peak(self) -> float:
        return float(self.peaks[_MAIN_POINTS].mean())

    @property
    def is_person(self) -> bool:
        return self.presence >= _MIN_PRESENCE and self.mean_peak >= _MIN_MEAN_PEAK

    @property
    def keypoints(self) -> NDArray:
        """(33, 3) in the blazepose33 layout."""
        return np.column_stack([self.points, self.peaks])[: len(NAMES)]

    @property
    def next_region(self) -> Region:
        """The crop that the model was trained to see this person in."""
        up = self.points[_ABOVE_HEAD] - self.points[_HIP_CENTRE]
        return Region.upright_along(self.points[_HIP_CENTRE], 2.5 * np.hypot(*up), up)

    def same_person(self, other: "Landmarks") -> bool:
        distances = np.linalg.norm(self.points - other.points, axis=-1)[_MAIN_POINTS]
        return bool(np.median(distances) < 0.05 * min(self.region.side, other.region.side))


class BlazePose:
    def __init__(self, model: Path, heavy_model: Path | None = None, threads: int = 1) -> None:
        """The heavy model, where given, takes over once the other has found the crop."""
        outputs = ("Identity", "Identity_1", "Identity_3")
        self._model = LiteModel(model, outputs, threads)
        self._final_model = LiteModel(heavy_model, outputs, threads) if heavy_model else self._model

    def in_box(self, rgb: NDArray[np.uint8], box: NDArray) -> Landmarks:
        """`box` is x, y, width, height."""
        longer = max(float(box[2:].max()), 1.0)
        margin = _MARGIN * longer
        patch = Patch(rgb, box[:2] - margin, box[:2] + box[2:] + margin, 1.25 * longer / self._model.size)
        attempts = [self._attempt(patch, box, longer, mirror=False)]
        if _merged(attempts[0][1:]).mean_peak < _DOUBTFUL_MEAN_PEAK and longer >= _WORTH_RETRYING_PX:
            attempts.append(self._attempt(patch, box, longer, mirror=True))
        # The first crops vote on the points, but the peaks are those seen in the crop that suits the model.
        surest = max((_merged(passes[1:]) for passes in attempts), key=lambda merged: merged.mean_peak)
        every_pass = [landmarks for passes in attempts for landmarks in passes]
        return replace(surest, points=_consensus(every_pass, surest.region.side))

    def near(self, rgb: NDArray[np.uint8], region: Region) -> Landmarks:
        """One pass, in the region that a neighbouring frame suggests."""
        patch = Patch.around(rgb, region, self._final_model.size)
        return _in_region(self._final_model, patch, region, mirror=False)

    def _attempt(self, patch: Patch, box: NDArray, longer: float, mirror: bool) -> list[Landmarks]:
        """The best of the first crops, then the crop that it suggests, plain and mirrored."""
        tries = []
        for shift, side in _FIRST_CROPS:
            centre = box[:2] + box[2:] * (0.5, 0.5 + shift)
            tries.append(_in_region(self._model, patch, Region(centre, side * longer), mirror))
            if tries[-1].mean_peak >= _SURE_MEAN_PEAK:
                break
        best = max(tries, key=lambda landmarks: landmarks.mean_peak)
        return [
            best,
            *(_in_region(self._final_model, patch, best.next_region, flip) for flip in (False, True)),
        ]


def _in_region(model: LiteModel, patch: Patch, region: Region, mirror: bool) -> Landmarks:
    size = model.size
    crop = patch.crop(region, size)
    regressed, presence, heatmaps = model(np.asarray(cv2.flip(crop, 1)) if mirror else crop)
    points, peaks = refined(regressed.reshape(-1, 5)[: len(_MIRRORED), :2], heatmaps, size)
    if mirror:
        points, peaks = (points * (-1, 1) + (size - 1, 0))[_MIRRORED], peaks[_MIRRORED]
    return Landmarks(region.to_image(points, size), peaks, float(presence[0]), region)


def refined(points: NDArray, heatmap_logits: NDArray, size: int) -> tuple[NDArray, NDArray]:
    """Move (points, 2) to the centre of the heat near each, where there is enough, and give the peak heat."""
    cells = len(heatmap_logits)
    home = np.floor(points * cells / size).astype(int)
    columns, rows = (home[:, axis, None] + np.arange(-3, 4) for axis in (0, 1))
    columns, rows = columns[:, None, :], rows[:, :, None]
    inside = (columns >= 0) & (columns < cells) & (rows >= 0) & (rows < cells)
    logits = heatmap_logits[rows % cells, columns % cells, np.arange(len(points))[:, None, None]]
    heat = sigmoid(logits) * inside * inside[:, 3:4, 3:4]
    peaks = heat.max((1, 2))
    centres = np.stack([(heat * columns).sum((1, 2)), (heat * rows).sum((1, 2))], -1)
    centres *= size / cells / heat.sum((1, 2)).clip(min=1e-9)[:, None]
    return np.where(peaks[:, None] >= 0.5, centres, points), peaks


def _merged(passes: list[Landmarks]) -> Landmarks:
    """Of passes over one region."""
    region = passes[0].region
    peaks, presence = np.mean([p.peaks for p in passes], 0), np.mean([p.presence for p in passes])
    return Landmarks(_consensus(passes, region.side), peaks, float(presence), region)


def _consensus(passes: list[Landmarks], side: float) -> NDArray:
    """For each point, the weighted mean of its best-supported cluster: passes disagree by whole limbs."""
    points = np.stack([p.points for p in passes], 1)
    weights = np.stack([p.peaks * p.mean_peak for p in passes], 1) ** 2 + 1e-9
    distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1) / (0.05 * side + 1e-9)
    votes = np.exp(-0.5 * distances**2) * weights[:, None]
    cluster = votes[np.arange(len(votes)), votes.sum(-1).argmax(-1)]
    return (cluster[..., None] * points).sum(1) / cluster.sum(1, keepdims=True)
