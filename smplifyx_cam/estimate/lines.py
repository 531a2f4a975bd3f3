"""The camera that best explains a photo's segments: two coarse grids, then refinement of several starts."""

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.estimate.belief import LOG_FOCAL, PITCH, PRIOR, ROLL, Belief
from smplifyx_cam.estimate.segments import Segments
from smplifyx_cam.estimate.vanishing import WALLS_YAW, Likelihood, vanishing_points

_MIN_SEGMENTS = 5
# Below this log likelihood ratio, random segments would have been explained as well.
_MIN_EVIDENCE = 1.5

_PITCHES = np.radians(np.arange(-63, 64, 3))
_ROLLS = np.radians(np.arange(-44, 45, 2))
_YAWS = np.radians(np.arange(0, 180, 2.5))
_COARSE_SEGMENTS, _COARSE_BLUR = 120, np.radians(1.3)
_PEAKS, _STARTS, _MODES = 4, 12, 5
_SAME_STATE = np.array([0.01, 0.01, 0.04])

_NUDGE = 2e-4
_STEP_LENGTHS = np.array([0.3, 1, 3])
_YAW_PRECISION = 10.0  # keeps a yaw that no segment supports from wandering

# The curvature knows nothing of walls out of true or of the principal point, which in calibrated cameras
# is typically about a degree off centre.
_SIGMA_FACTOR = 1.4
_SIGMA_FLOOR = np.array([np.radians(0.9), np.radians(0.3), 0.02])


def camera_from_lines(segments: Segments, belief: Belief) -> tuple[NDArray, NDArray] | None:
    """The posterior mean (3,) and covariance (3, 3) of the camera's state, if the segments say anything."""
    if len(segments) < _MIN_SEGMENTS:
        return None
    coarse, full = Likelihood(segments, _COARSE_SEGMENTS, _COARSE_BLUR), Likelihood(segments)
    scenes = _with_yaws(_variants(_vertical_peaks(coarse, belief), belief), coarse, belief)
    scenes, score, _ = _refine(scenes, Likelihood(segments, 200), belief, steps=3)
    scenes = scenes[np.argsort(-score)]
    same = (np.abs(scenes[:, None, :3] - scenes[:, :3]) < _SAME_STATE).all(-1)
    scenes, score, precision = _refine(scenes[~np.triu(same, 1).any(0)][:_MODES], full, belief, steps=4)
    if (score - belief.log_density(scenes)).max() < _MIN_EVIDENCE:
        return None
    mean, covariance = _mixture(scenes, score, precision, belief.free)
    return mean, _widened(covariance, belief)


def _vertical_peaks(lines: Likelihood, belief: Belief) -> NDArray:
    """States (peaks, 3) at the believed focal length that explain much without any horizontal direction."""
    mean = belief.mean_and_sigma[0]
    pitches = _PITCHES if belief.free[PITCH] else mean[[PITCH]]
    rolls = mean[ROLL] + (_ROLLS if belief.free[ROLL] else np.zeros(1))
    states = np.stack(np.broadcast_arrays(pitches[:, None], rolls, mean[LOG_FOCAL]), -1)
    score = belief.log_density(states)
    for start in range(0, len(states), 4):  # a few rows at a time stay in the cache
        rows = states[start : start + 4]
        terms = lines.terms(rows, vanishing_points(rows, rows[..., :0])[..., 0, :])
        log_p = np.log(terms.density + 2 * terms.wall + terms.free) + terms.log_place
        score[start : start + 4] += log_p @ lines.weight
    peaks = score == cv2.dilate(score, np.ones((5, 5), np.uint8))
    return np.vstack([states[peaks][np.argsort(-score[peaks])[:_PEAKS]], mean])


def _variants(peaks: NDArray, belief: Belief) -> NDArray:
    """States (n, 3) that differ from the peaks in what the vertical alone leaves open."""
    near = peaks[:, None] + np.radians([-4, -2, 0, 2, 4])[:, None] * [belief.free[PITCH], 0, 0]
    if not belief.free[LOG_FOCAL]:
        return near.reshape(-1, 3)
    shifts = PRIOR[LOG_FOCAL].scale * np.linspace(-2, 2, 11)
    states = np.repeat(peaks[:, None], len(shifts), 1)
    states[..., LOG_FOCAL] += shifts
    if belief.free[PITCH]:  # tan(pitch) / focal is constant while the vertical vanishing point stays put
        states[..., PITCH] = np.arctan(np.tan(states[..., PITCH]) * np.exp(shifts))
    focal_is_known = belief.mean_and_sigma[1][LOG_FOCAL] < shifts[1] - shifts[0]
    return (np.concatenate([states, near], 1) if focal_is_known else states).reshape(-1, 3)


def _with_yaws(states: NDArray, lines: Likelihood, belief: Belief) -> NDArray:
    """The best of `states` as scenes (starts, 5), each with its best yaws."""
    points = vanishing_points(states, _YAWS)
    terms, level = lines.terms(states, points[:, 0]), lines.towards(points[:, 1:])
    density = np.add(*np.split(level, 2, 1))  # the second half of the yaws is at right angles to the first
    density *= terms.wall[:, None]
    density += (terms.density + terms.free)[:, None]
    scores = np.log(density) @ lines.weight
    kept = np.argsort(-scores.max(1) - terms.log_place @ lines.weight - belief.log_density(states))[:_STARTS]
    walls = scores[kept].argmax(1)
    with_free = density[kept, walls, None] + terms.free[kept, None] * (level[kept] - 1)
    return np.column_stack([states[kept], _YAWS[walls], _YAWS[(np.log(with_free) @ lines.weight).argmax(1)]])


def _refine(scenes: NDArray, lines: Likelihood, belief: Belief, steps: int) -> tuple[NDArray, ...]:
    """Gauss-Newton with a line search. Gives the scenes, their log posteriors and their free axes' precision."""
    free = np.append(belief.free, [True, True])
    axes, rows = np.eye(5)[free], np.arange(len(scenes))
    log_p = lines.log(scenes)
    score = log_p @ lines.weight + belief.log_density(scenes)
    for _ in range(steps):
        slopes = (lines.log(scenes[:, None] + _NUDGE * axes) - log_p[:, None]) / _NUDGE
        weighted = slopes * lines.weight
        prior_slope, prior_precision = belief.slope_and_precision(scenes)
        prior_precision[:, WALLS_YAW:] = _YAW_PRECISION
        precision = weighted @ slopes.mT + prior_precision[:, free, None] * np.eye(len(axes))
        step = np.linalg.solve(precision, (weighted.sum(-1) + prior_slope[:, free])[..., None])[..., 0] @ axes
        trials = scenes[:, None] + _STEP_LENGTHS[:, None] * step[:, None]
        trial_log_p = lines.log(trials)
        trial_score = trial_log_p @ lines.weight + belief.log_density(trials)
        best = rows, trial_score.argmax(1)
        better = trial_score[best] > score
        scenes = np.where(better[:, None], trials[best], scenes)
        log_p = np.where(better[:, None], trial_log_p[best], log_p)
        score = np.where(better, trial_score[best], score)
    return scenes, score, precision


def _mixture(scenes: NDArray, score: NDArray, precision: NDArray, free: NDArray) -> tuple[NDArray, NDArray]:
    """Each refined scene is a Gaussian mode; those that reached the same one share its mass."""
    covariances = np.linalg.inv(precision)[:, : free.sum(), : free.sum()]
    states = scenes[:, :3][:, free]
    apart = states[:, None] - states
    twins = np.exp(-np.einsum("ijk,ikl,ijl->ij", apart, np.linalg.inv(covariances), apart) / 2).sum(1)
    mass = np.exp(score - score.max()) / twins
    mass /= mass.sum()
    spread = states - mass @ states
    mean, covariance = scenes[0, :3].copy(), np.zeros((3, 3))
    mean[free] = mass @ states
    covariance[np.ix_(free, free)] = np.tensordot(mass, covariances, 1) + spread.T * mass @ spread
    return mean, covariance


def _widened(covariance: NDArray, belief: Belief) -> NDArray:
    """Allow for what the model leaves out, but not beyond what was known without any lines."""
    sigma = np.sqrt(covariance.diagonal())
    wanted = np.hypot(_SIGMA_FACTOR * sigma, _SIGMA_FLOOR).clip(
        max=np.maximum(sigma, belief.mean_and_sigma[1])
    )
    factor = np.minimum(wanted / np.maximum(sigma, 1e-12), _SIGMA_FACTOR)
    return covariance * np.outer(factor, factor) + np.diag(np.maximum(wanted**2 - (factor * sigma) ** 2, 0))
