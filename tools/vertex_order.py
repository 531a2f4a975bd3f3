"""`smplx` reads the nose, ears, toes and finger tips off fixed vertex ids, so our meshes are ordered to suit."""

import numpy as np


def order_with(slots: dict[int, int], count: int) -> np.ndarray:
    """A permutation of `count` vertices in which `order[slot]` is `slots[slot]`."""
    order = np.full(count, -1)
    order[list(slots)] = list(slots.values())
    order[order < 0] = np.setdiff1d(np.arange(count), list(slots.values()))
    return order
