"""Which point is which in a file: from the user's word, the file's own names, or a guess that is checked."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.keypoints.checks import check_point_count
from smplifyx_cam.layouts import LAYOUTS, LIMB_POINTS, point_names

_KNOWN = {name.replace("_", ""): name for names in LAYOUTS.values() for name in names}
_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}
_SYNONYMS = {
    "head": "headtop",
    "tophead": "headtop",
    "hip": "midhip",
    "pelvis": "midhip",
    "root": "midhip",
    "leftfootindex": "leftfoottip",
    "rightfootindex": "rightfoottip",
}

_USUAL_LENGTHS_M = {
    ("left_shoulder", "right_shoulder"): 0.3,
    ("left_hip", "right_hip"): 0.2,
    ("left_eye", "right_eye"): 0.06,
    ("nose", "head_top"): 0.16,
    ("nose", "neck"): 0.2,
    **{
        (a.format(side), b.format(side)): length
        for side in ("left", "right")
        for a, b, length in (
            ("nose", "{}_eye", 0.05),
            ("nose", "{}_shoulder", 0.26),
            ("{}_eye", "{}_ear", 0.09),
            ("{}_shoulder", "{}_hip", 0.5),
            ("{}_shoulder", "{}_elbow", 0.28),
            ("{}_elbow", "{}_wrist", 0.22),
            ("{}_hip", "{}_knee", 0.38),
            ("{}_knee", "{}_ankle", 0.38),
            ("{}_ankle", "{}_heel", 0.08),
            ("{}_ankle", "{}_big_toe", 0.15),
        )
    },
}
_LARGEST_MISFIT = 0.5
"""COCO's people have a median misfit of 0.26, and 99% are under 0.46. Under a wrong layout it is near 0.7."""
_PEOPLE_JUDGED = 2000


def resolve_names(
    keypoints: NDArray[np.float32], layout: str | None, file_names: Sequence[str] | None
) -> tuple[str, ...]:
    """Our names for the points of (people, points, 3). A point that no layout has keeps the file's name."""
    count = keypoints.shape[-2]
    names = tuple(map(standard_name, file_names or ()))
    if len(names) != count or len(set(names) & set(LIMB_POINTS)) < 4:
        layout = layout or guess_layout(keypoints)
        check_point_count(count, layout)
        return point_names(layout)
    if layout is not None:
        check_point_count(count, layout)
        for slot, (theirs, ours) in enumerate(zip(names, point_names(layout), strict=True)):
            if theirs != ours and theirs in LIMB_POINTS:
                raise InputError(
                    f"Point {slot} is named {theirs}, but in {layout} it is {ours}; drop --layout."
                )
        return point_names(layout)
    # An odd spelling or two does not hide a layout that all the other names agree with.
    for known in LAYOUTS.values():
        if len(known) == count and all(
            a == b or a not in _KNOWN.values() for a, b in zip(names, known, strict=True)
        ):
            return known
    return names


def standard_name(name: str) -> str:
    """Our spelling of LShoulder, "shoulder (left)", left_forefinger1 or face-0."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name)]
    letters = "".join([_SIDES[w] for w in words if w in _SIDES] + [w for w in words if w not in _SIDES])
    letters = letters.replace("forefinger", "index").replace("finger", "")
    return _KNOWN.get(_SYNONYMS.get(letters, letters), name)


def guess_layout(keypoints: NDArray[np.float32]) -> str:
    """The layout of this many points under which (people, points, 3) look most like people."""
    count = keypoints.shape[-2]
    candidates = [layout for layout, names in LAYOUTS.items() if len(names) == count]
    if not candidates:
        known = ", ".join(f"{layout} ({len(names)})" for layout, names in LAYOUTS.items())
        raise InputError(f"No layout has {count} points; the layouts are {known}.")
    sample = keypoints[:: 1 + len(keypoints) // _PEOPLE_JUDGED]
    misfits = {layout: _misfit(sample, LAYOUTS[layout]) for layout in candidates}
    best = min(candidates, key=misfits.__getitem__)
    if misfits[best] > _LARGEST_MISFIT:
        raise InputError(
            f"The {count} points make no plausible skeleton as {' or '.join(candidates)}; reorder them, "
            "or give --layout if you are sure of it."
        )
    return best


def _misfit(keypoints: NDArray[np.float32], names: Sequence[str]) -> float:
    """The median person's RMS log ratio of bone lengths to the usual ones, each at their own scale."""
    bones = [
        (names.index(a), names.index(b), m) for (a, b), m in _USUAL_LENGTHS_M.items() if {a, b} <= set(names)
    ]
    starts, ends, usual_m = map(np.array, zip(*bones, strict=True))
    scales = (
        np.linalg.norm(keypoints[:, starts, :2] - keypoints[:, ends, :2].astype(float), axis=-1) / usual_m
    )
    scales[(keypoints[:, starts, 2] <= 0) | (keypoints[:, ends, 2] <= 0) | (scales == 0)] = np.nan
    scales = scales[np.isfinite(scales).sum(-1) >= 6]
    if not len(scales):
        return _LARGEST_MISFIT  # Too little to judge by: neither refused nor preferred to a plausible one.
    # Any bone may point at the camera, so being short counts only up to a point.
    ratios = np.maximum(scales / np.nanmedian(scales, -1, keepdims=True), 0.5)
    return float(np.median(np.sqrt(np.nanmean(np.log(ratios) ** 2, -1))))
