"""A body's stature, from its betas."""

from functools import lru_cache

from numpy.typing import NDArray

from smplifyx_cam.body.model import BETAS, Body


@lru_cache(maxsize=8)
def height_basis(body: Body) -> NDArray:
    """(11,): sole to crown in the rest pose, in metres, as a linear function of [1, betas]."""
    up = body.vertex_basis[:, 1, : 1 + BETAS].astype(float)
    return up[up[:, 0].argmax()] - up[up[:, 0].argmin()]


def height_m(body: Body, betas: NDArray) -> NDArray:
    basis = height_basis(body)
    return basis[0] + betas @ basis[1:]
