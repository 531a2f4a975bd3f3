"""How likely segments are under a camera, relative to ones of random place and angle.

A scene is (..., 5): the camera's state (see `belief`), the yaw of two perpendicular walls, and the yaw of one
more horizontal direction. A segment runs along one of those or the vertical, lies flat as the texture of the
ground does, stands roughly upright as tree trunks do, or is clutter.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.estimate.segments import Segments

WALLS_YAW, FREE_YAW = 3, 4

# The odds of each kind for a segment of 20 px, counted on crops of level panoramas. The two horizontal
# columns are then cut to a third and a fifth, since their yaws are fitted to the very segments they explain.
_ODDS = np.array(
    [
        # vertical, walls, free, flat, upright, clutter
        [0.016, 0.193, 0.033, 0.200, 0.023, 0.045],  # far below the horizon
        [0.120, 0.032, 0.029, 0.450, 0.114, 0.085],  # just below
        [0.365, 0.025, 0.015, 0.156, 0.156, 0.180],  # just above
        [0.080, 0.105, 0.038, 0.290, 0.076, 0.062],  # far above
    ]
)
_LENGTH_POWERS = np.array([2, 2, 2, 1, 1, 0])
_LEAST_CLUTTER = 0.15
# In sines of latitude: how sharp the step at the horizon is, and where "far" is half reached.
_HORIZON_WIDTH, _FAR_LATITUDE = 0.05, 0.316
# Sky and near ground have about half as many segments as the horizon; that counts for less than an angle.
_FAR_SPARSITY, _PLACE_WEIGHT = 0.55, 0.6
# A random direction's variance along gravity, over that across it.
_FLAT_STRETCH, _UPRIGHT_STRETCH = 0.005, 100.0
_ANGLE_NOISE, _END_NOISE_PX = np.radians(0.3), 0.4


class Terms(NamedTuple):
    """The parts of the likelihood that need no yaw, each (..., segments)."""

    density: NDArray
    """Of the kinds other than horizontal."""
    wall: NDArray
    """The share of each of the two walls."""
    free: NDArray
    log_place: NDArray


def vanishing_points(states: NDArray, yaws: NDArray) -> NDArray:
    """Homogeneous image points (..., 1 + k, 3) of up and of the horizontal directions `yaws` (..., k)."""
    cos, sin, f = np.cos(states[..., :2]), np.sin(states[..., :2]), np.exp(states[..., 2])
    cp, cr, sp, sr = cos[..., 0], cos[..., 1], sin[..., 0], sin[..., 1]
    columns_of_KR = [f * cr, f * cp * sr, sp * sr, f * sr, -f * cp * cr, -sp * cr, 0 * sp, f * sp, -cp]
    axes = np.stack(columns_of_KR, -1).reshape(*f.shape, 3, 3)
    level = np.stack([np.cos(yaws), np.sin(yaws)], -1) @ axes[..., ::2, :]
    return np.concatenate([axes[..., 1:2, :], level], -2, dtype=np.float32)


class Likelihood:
    """Of the `count` longest segments. `blur` (radians) widens its peaks to suit a coarse grid."""

    def __init__(self, segments: Segments, count: int | None = None, blur: float = 0.0) -> None:
        length_px, (x, y, _), (dx, dy) = (
            part[..., :count] for part in (segments.length_px, segments.middle, segments.direction)
        )
        self.weight = segments.weight[:count]
        self._along = np.stack([-dy, dx, dy * x - dx * y])
        self._across = np.stack([dx, dy, -dx * x - dy * y])
        self._noise = np.hypot(np.float32(np.hypot(_ANGLE_NOISE, blur)), _END_NOISE_PX / length_px)
        self._middle, self._probes = segments.middle[:, :count].copy(), segments.probes
        shares = _ODDS[..., None] * (length_px / 20) ** _LENGTH_POWERS[:, None]
        shares *= (1 - _LEAST_CLUTTER) / shares.sum(1, keepdims=True)
        shares[:, -1] += _LEAST_CLUTTER
        low, below, above, high = shares
        # For each kind, the coefficients of 1, side, far and side * far.
        bilinear = [above + below, above - below, high + low - above - below, high - low - above + below]
        self._shares = np.stack(bilinear, 1, dtype=np.float32) / 2

    def log(self, scenes: NDArray) -> NDArray:
        """(..., 5) to (..., segments)."""
        yaws = scenes[..., [WALLS_YAW, WALLS_YAW, FREE_YAW]] + (0, np.pi / 2, 0)
        points = vanishing_points(scenes, yaws)
        first, second, free = self.towards(np.moveaxis(points[..., 1:, :], -2, 0))
        terms = self.terms(scenes, points[..., 0, :])
        return np.log(terms.density + terms.wall * (first + second) + terms.free * free) + terms.log_place

    def towards(self, points: NDArray) -> NDArray:
        """(..., 3) to (..., segments): a wrapped Cauchy about the direction to a point, even at infinity."""
        flat = points.reshape(-1, 3)
        off, on = flat @ self._along, flat @ self._across
        off *= off
        on *= on
        density = off + on
        density *= self._noise
        on *= self._noise**2
        on += off
        on += 1e-20
        density /= on
        return density.reshape(*points.shape[:-1], len(self.weight))

    def terms(self, states: NDArray, up_point: NDArray) -> Terms:
        """`up_point` (..., 3) is the vertical vanishing point of `states`."""
        focal = np.exp(states[..., 2:3], dtype=np.float32)
        horizon = up_point * np.concatenate([1 / focal, 1 / focal, focal], -1)
        ray_length, sine, far = _latitudes(self._middle, horizon, focal)
        sine2 = sine * sine
        side = sine / np.sqrt(sine2 + _HORIZON_WIDTH**2)
        vertical, walls, free, flat, upright, density = (
            a + b * side + (c + d * side) * far for a, b, c, d in self._shares
        )
        density += vertical * self.towards(up_point)
        # The plane through the camera and the segment: its normal's squared length, and squared height.
        normal2, normal_up2 = self._along[2] ** 2 + focal * focal, _times(up_point, self._along) ** 2
        ray_length *= focal
        for share, stretch in ((flat, _FLAT_STRETCH), (upright, _UPRIGHT_STRETCH)):
            share *= np.sqrt(stretch - (stretch - 1) * sine2)
            share /= normal2 + (stretch - 1) * normal_up2
            density += share * ray_length
        usually_far = _latitudes(self._probes, horizon, focal)[2].mean(-1, keepdims=True)
        log_place = _PLACE_WEIGHT * np.log((1 - _FAR_SPARSITY * far) / (1 - _FAR_SPARSITY * usually_far))
        return Terms(density, walls / 2, free, log_place)


def _times(rows: NDArray, columns: NDArray) -> NDArray:
    """As `@`, but as one product rather than one for each leading index."""
    return (rows.reshape(-1, 3) @ columns).reshape(*rows.shape[:-1], -1)


def _latitudes(points: NDArray, horizon: NDArray, focal: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """For points (3, n): their rays' length, the sine of latitude, and 0 to 1 for far from the horizon."""
    ray_length = np.sqrt(points[0] ** 2 + points[1] ** 2 + focal * focal)
    sine = _times(horizon, points) / ray_length
    sine2 = sine * sine
    return ray_length, sine, sine2 / (sine2 + _FAR_LATITUDE**2)
