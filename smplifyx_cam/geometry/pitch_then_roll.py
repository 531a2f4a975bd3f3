"""The other order of a camera's angles, `Rz(roll) Rx(pitch)`, in which panoramas are usually cropped.

It agrees with `Camera`'s when either angle is zero.
"""

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.geometry.camera import angles_from_up


def from_pitch_then_roll(pitch: float, roll: float) -> tuple[NDArray, NDArray]:
    """`Camera`'s pitch and roll for the same direction of gravity. Radians."""
    return angles_from_up([np.sin(roll) * np.cos(pitch), -np.cos(roll) * np.cos(pitch), -np.sin(pitch)])
