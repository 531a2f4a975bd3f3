"""Checks on keypoint arrays, wherever they came from. Arrays are (..., points, 3): x, y, confidence."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.keypoints.people import People, boxes_around, corners_to_boxes
from smplifyx_cam.layouts import LAYOUTS, point_names

_HIGHEST_PEAK = 1.5
"""MMPose's peak heights pass 1 a little. Beyond this, scores are on another scale (RTMW, percent, flags)."""
_LARGEST_FRACTION = 4.0
"""Points given as fractions of the picture stay under this, even the feet of a head-and-shoulders shot."""


def as_keypoints(values: ArrayLike, layout: str) -> NDArray[np.float32]:
    """A cleaned copy of a user's array, or an InputError for the wrong shape, layout or units."""
    count = len(point_names(layout))
    try:
        with np.errstate(over="ignore"):
            keypoints = np.asarray(values, np.float32)
    except (TypeError, ValueError):
        raise InputError(f"Keypoints must be an array of numbers, (people, {count}, 3).") from None
    if keypoints.ndim < 2 or keypoints.shape[-1] != 3:
        raise InputError(f"Keypoints must be (people, {count}, 3): x, y, confidence; got {keypoints.shape}.")
    check_point_count(keypoints.shape[-2], layout)
    keypoints = cleaned(keypoints)
    check_pixel_units(keypoints)
    return keypoints


def check_point_count(count: int, layout: str) -> None:
    expected = len(point_names(layout))
    if count != expected:
        fitting = " or ".join(name for name, names in LAYOUTS.items() if len(names) == count)
        hint = f"; {fitting} has {count}" if fitting else ""
        raise InputError(f"The layout {layout} has {expected} points, but the keypoints have {count}{hint}.")


def cleaned(keypoints: NDArray) -> NDArray[np.float32]:
    """A copy with confidence in 0..1, and zeros for unseen points. No person affects another."""
    keypoints = np.array(keypoints, np.float32)
    confidence = keypoints[..., 2]
    finite = np.isfinite(keypoints[..., 0]) & np.isfinite(keypoints[..., 1]) & np.isfinite(confidence)
    keypoints[~(finite & (confidence > 0))] = 0
    highest = confidence.max(-1, keepdims=True, initial=0)
    np.minimum(confidence / np.where(highest > _HIGHEST_PEAK, highest, 1), 1, out=confidence)
    return keypoints


def check_pixel_units(keypoints: NDArray[np.float32]) -> None:
    """Refuse cleaned keypoints that are all fractions of the picture."""
    if (
        np.abs(keypoints[..., :2]).max(initial=0) < _LARGEST_FRACTION
        and boxes_around(keypoints)[..., 2:].any()
    ):
        raise InputError(
            "The keypoints are in 0-1 units; multiply x by the image's width and y by its height."
        )


def check_inside_image(keypoints: NDArray[np.float32], image_size: ArrayLike) -> None:
    """Refuse cleaned keypoints that mostly miss their image, whose size is (2,) or (..., 2) width, height."""
    size = np.asarray(image_size, np.float32)[..., None, :]
    outside = (np.abs(keypoints[..., :2] - size / 2) > 0.55 * size).any(-1)
    confidence = keypoints[..., 2]
    if confidence.sum(where=outside) > 0.5 * confidence.sum():
        width, height = size.reshape(-1, 2).max(0)
        x, y = keypoints[..., :2].reshape(-1, 2).max(0)
        raise InputError(
            f"Most keypoints lie outside the {width:.0f}x{height:.0f} image (up to {x:.0f}, {y:.0f}); "
            "they must be in pixels of the upright, full-size image."
        )


def moved_to_image(
    people: People, made_for: tuple[int, int], image_size: tuple[int, int], orientation: int = 1
) -> People:
    """Carry people from a resized copy of a photo, or from its pixels as stored, to the upright photo.

    Sizes are (width, height), and `orientation` is the photo's EXIF orientation.
    """
    if made_for == image_size:
        return people
    turn = not _same_shape(made_for, image_size)
    if turn and not (orientation >= 5 and _same_shape(made_for[::-1], image_size)):
        raise InputError(
            "The keypoints were made for a {}x{} image, but this one is {}x{}, ".format(
                *made_for, *image_size
            )
            + "and neither a resize nor its EXIF orientation explains that."
        )

    def move(pixels: NDArray) -> NDArray:
        fractions = (pixels + 0.5) / made_for
        if turn:
            flipped = (orientation in (6, 7), orientation in (7, 8))
            fractions = np.where(flipped, 1 - fractions[..., ::-1], fractions[..., ::-1])
        return (fractions * image_size - 0.5).astype(np.float32)

    keypoints = cleaned(np.concatenate([move(people.keypoints[..., :2]), people.keypoints[..., 2:]], -1))
    # A box is measured from the picture's edge, half a pixel before the first pixel's centre.
    ends = move(np.stack([people.boxes[:, :2], people.boxes[:, :2] + people.boxes[:, 2:]]) - 0.5) + 0.5
    boxes = corners_to_boxes(np.concatenate([ends.min(0), ends.max(0)], -1))
    return replace(people, keypoints=keypoints, boxes=boxes)


def _same_shape(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether the smaller is the larger resized, give or take a pixel of rounding."""
    small, large = sorted((a, b), key=max)
    return min(small) > 0 and all(
        abs(s - n * max(small) / max(large)) <= 1 for s, n in zip(small, large, strict=True)
    )
