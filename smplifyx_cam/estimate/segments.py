"""A photo's straight edges, as an ideal pinhole would have seen them."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.geometry.rays import pixel_rays

# Lines are found at this size at most, and their lengths are counted in its pixels.
_WORKING_DIAGONAL_PX = 800
_MIN_LENGTH_PX = 12
_MAX_SEGMENTS = 350
_NEIGHBOUR_DISTANCE, _NEIGHBOUR_ANGLE = 0.08, np.radians(10)
_WEIGHT_AT_30_PX, _WEIGHT_POWER, _MAX_TOTAL_WEIGHT = 0.6, 0.25, 100
_PROBES = np.stack(np.meshgrid(*[np.linspace(0.1, 0.9, 5)] * 2), -1).reshape(-1, 1, 2)


@dataclass(frozen=True)
class Segments:
    """Longest first, in float32. The origin is the principal point, and the unit is the image's diagonal."""

    middle: NDArray
    """(3, n): x, y, 1."""
    direction: NDArray
    """(2, n), of unit length."""
    length_px: NDArray
    weight: NDArray
    """(n,): how many independent observations each is worth."""
    probes: NDArray
    """(3, m): points spread evenly over where a segment could have been found."""

    def __len__(self) -> int:
        return len(self.weight)


def find_segments(rgb: NDArray, lens: Camera | None = None, boxes: NDArray | None = None) -> Segments:
    """`lens` removes a known distortion. Segments inside `boxes` (n, 4; x, y, width, height) are left out."""
    grey = _working_grey(rgb)
    size = np.array(rgb.shape[1::-1])
    scale = size / grey.shape[::-1]
    ends = (_detect(grey) + 0.5) * scale - 0.5
    probes = _PROBES * size
    if boxes is not None:
        ends, probes = ends[~_inside(ends, boxes)], probes[~_inside(probes, boxes)]
    length_px = np.linalg.norm((ends[:, 1] - ends[:, 0]) / scale, axis=1)
    kept = np.argsort(-length_px, kind="stable")[: min(_MAX_SEGMENTS, (length_px >= _MIN_LENGTH_PX).sum())]
    ends, real = _centred(ends[kept], size, lens)
    length_px = length_px[kept][real].astype(np.float32)
    middle, span = ends.mean(1).T, (ends[:, 1, :2] - ends[:, 0, :2]).T
    direction = span / np.hypot(*span)
    probes = _centred(probes, size, lens)[0][:, 0].T
    weight = _weights(middle, direction, length_px)
    return Segments(middle, direction, length_px, weight, probes if probes.size else middle)


def _working_grey(rgb: NDArray) -> NDArray:
    height, width = rgb.shape[:2]
    scale = _WORKING_DIAGONAL_PX / np.hypot(width, height)
    if scale > 0.95:
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    # Sixteen samples a pixel alias little, and cost the same however large the photo is.
    double = cv2.resize(rgb, (2 * size[0], 2 * size[1]), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(cv2.cvtColor(double, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)


def _detect(grey: NDArray) -> NDArray:
    """(n, 2 ends, 2)."""
    found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_STD).detect(grey)[0] if min(grey.shape) > 4 else None
    ends = np.zeros((0, 2, 2)) if found is None else found.reshape(-1, 2, 2)
    # The edges of a frame or of letterbox bars are level whatever the camera did.
    for axis in (0, 1):
        content = np.flatnonzero(np.ptp(grey, axis=axis) > 16)
        if len(content) and content[0] > 0 and abs(grey.shape[1 - axis] - 1 - content[-1] - content[0]) <= 8:
            for edge in content[[0, -1]]:
                ends = ends[(np.abs(ends[..., axis] - edge) > 4).any(1)]
    return ends


def _inside(groups: NDArray, boxes: NDArray) -> NDArray:
    """Whether all the points of each group (n, points, 2) lie in one box."""
    points = groups[:, :, None]
    return ((points >= boxes[:, :2]) & (points <= boxes[:, :2] + boxes[:, 2:])).all((1, 3)).any(1)


def _centred(groups: NDArray, size: NDArray, lens: Camera | None) -> tuple[NDArray, NDArray]:
    """Pixels (n, points, 2) as homogeneous points, less the groups that no ray reaches; and which were kept."""
    if lens is None or not len(groups):
        xy = groups - (size - 1) / 2
    else:
        xy = pixel_rays(lens, groups.reshape(-1, 2))[:, :2].reshape(groups.shape) * lens.K[1, 1]
    xy = xy / np.hypot(*size)
    real = (np.abs(xy) < 3).all((1, 2))  # a fisheye's rim maps towards infinity
    return np.concatenate([xy, np.ones_like(xy[..., :1])], -1, dtype=np.float32)[real], real


def _weights(middle: NDArray, direction: NDArray, length_px: NDArray) -> NDArray:
    """Parallel neighbours share their votes, or a floor of planks would outvote the walls."""
    (x, y, _), (dx, dy) = middle / np.float32(_NEIGHBOUR_DISTANCE), direction
    apart = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
    askew = ((dx[:, None] * dy - dy[:, None] * dx) / np.float32(_NEIGHBOUR_ANGLE)) ** 2
    neighbours = np.exp(np.minimum(apart + askew, 60) / -2).sum(1)
    weight = _WEIGHT_AT_30_PX * (length_px / 30) ** _WEIGHT_POWER / np.sqrt(neighbours)
    return weight / (1 + weight.sum() / _MAX_TOTAL_WEIGHT)
