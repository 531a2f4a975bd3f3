"""A body's stature and mass, from its betas."""

from functools import lru_cache
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.body.model import BETAS, Body

DENSITY_KG_M3 = 985.0
_WORTH_A_BETA_M = 0.002


@lru_cache(maxsize=8)
def height_basis(body: Body) -> NDArray:
    """(11,): sole to crown in the rest pose, in metres, as a linear function of [1, betas]."""
    up = body.vertex_basis[:, 1, : 1 + BETAS].astype(float)
    return up[up[:, 0].argmax()] - up[up[:, 0].argmin()]


def height_m(body: Body, betas: NDArray) -> NDArray:
    basis = height_basis(body)
    return basis[0] + betas @ basis[1:]


@lru_cache(maxsize=8)
def growth_betas(body: Body) -> NDArray:
    """(10,): the change of betas, for a metre of stature, that is nearest to scaling the whole mesh."""
    basis = body.vertex_basis[..., : 1 + BETAS].astype(float)
    columns = (basis - basis.mean(0)).reshape(-1, 1 + BETAS)
    gram = columns.T @ columns / len(basis)
    betas = np.linalg.solve(gram[1:, 1:] + _WORTH_A_BETA_M**2 * np.eye(BETAS), gram[1:, 0])
    return betas / (height_basis(body)[1:] @ betas)


@lru_cache(maxsize=8)
def mass_form(body: Body) -> NDArray:
    """(11, 11, 11), symmetric: the rest mesh's volume times its density, as a cubic form of [1, betas]."""
    basis = body.vertex_basis[..., : 1 + BETAS].astype(float)
    a, b, c = (basis - basis.mean(0))[body.faces.T]
    form = sum(
        np.tensordot(a[:, x, :, None] * b[:, y, None] - a[:, y, :, None] * b[:, x, None], c[:, z], (0, 0))
        for x, y, z in ((0, 1, 2), (1, 2, 0), (2, 0, 1))
    )
    symmetric = np.mean([np.transpose(form, order) for order in permutations(range(3))], 0)
    return symmetric * np.sign(symmetric[0, 0, 0]) * DENSITY_KG_M3 / 6


def mass_kg(body: Body, betas: NDArray) -> NDArray:
    lifted = np.insert(betas, 0, 1.0, axis=-1)
    return np.einsum("ijk,...i,...j,...k->...", mass_form(body), lifted, lifted, lifted)
