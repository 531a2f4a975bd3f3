"""What is believed of a camera apart from its lines.

A camera's state is (pitch, roll, log(focal / image diagonal)), with the angles in radians.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import FULL_FRAME_DIAGONAL_MM

PITCH, ROLL, LOG_FOCAL = range(3)


@dataclass(frozen=True)
class Cue:
    """A Student t on one axis of the state. Its tails let strong evidence overrule a wrong tag."""

    source: str
    axis: int
    centre: float
    scale: float
    """Zero fixes the axis."""
    dof: float = 4.0

    def log_density(self, value: NDArray) -> NDArray:
        return -(self.dof + 1) / 2 * np.log1p(((value - self.centre) / self.scale) ** 2 / self.dof)

    def precision(self, value: NDArray) -> NDArray:
        """Of the Gaussian about `centre` that has the same slope at `value`."""
        return (self.dof + 1) / (self.dof * self.scale**2 + (value - self.centre) ** 2)


# An ordinary photo: about level, through a 31 mm lens, the median of the distribution that Pano360 uses.
PRIOR = (
    Cue("prior", PITCH, 0.0, np.radians(15), dof=40),
    Cue("prior", ROLL, 0.0, np.radians(4), dof=3),
    Cue("prior", LOG_FOCAL, np.log(31 / FULL_FRAME_DIAGONAL_MM), 0.45, dof=30),
)


@dataclass(frozen=True)
class Belief:
    cues: tuple[Cue, ...]

    @classmethod
    def from_cues(cls, cues: list[Cue]) -> "Belief":
        """Each axis takes the cue that fixes it, else all of its cues, else the prior."""
        kept: list[Cue] = []
        for prior in PRIOR:
            on_axis = [cue for cue in cues if cue.axis == prior.axis]
            kept += [cue for cue in on_axis if cue.scale == 0][:1] or on_axis or [prior]
        return cls(tuple(kept))

    @cached_property
    def free(self) -> NDArray:
        return np.array([all(cue.scale for cue in self.cues if cue.axis == axis) for axis in range(3)])

    def log_density(self, states: NDArray) -> NDArray:
        """(..., 3 or more) to (...), up to a constant."""
        terms = (cue.log_density(states[..., cue.axis]) for cue in self.cues if cue.scale)
        return sum(terms, np.zeros(states.shape[:-1]))

    def slope_and_precision(self, states: NDArray) -> tuple[NDArray, NDArray]:
        """The gradient of `log_density`, and a positive stand-in for its curvature. Both like `states`."""
        slope, precision = np.zeros_like(states), np.zeros_like(states)
        for cue in self.cues:
            if cue.scale:
                weight = cue.precision(states[..., cue.axis])
                slope[..., cue.axis] += weight * (cue.centre - states[..., cue.axis])
                precision[..., cue.axis] += weight
        return slope, precision

    @cached_property
    def mean_and_sigma(self) -> tuple[NDArray, NDArray]:
        mean, sigma = np.array([_moments([c for c in self.cues if c.axis == axis]) for axis in range(3)]).T
        return mean, sigma


def _moments(cues: list[Cue]) -> tuple[float, float]:
    if len(cues) == 1:
        (cue,) = cues
        return cue.centre, cue.scale * np.sqrt(cue.dof / (cue.dof - 2))
    values = np.sort(np.concatenate([cue.centre + cue.scale * np.linspace(-8, 8, 129) for cue in cues]))
    mass = np.exp(sum(cue.log_density(values) for cue in cues)) * np.gradient(values)
    mean = np.average(values, weights=mass)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=mass))
