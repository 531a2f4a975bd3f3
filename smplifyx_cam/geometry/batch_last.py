"""Vectors (..., 3, B) and matrices (..., 3, 3, B), with the people on the last axis.

A 3 x 3 product is then three long elementwise operations, many times quicker than a batched `matmul`.
"""

import torch
from torch import Tensor


def first_to_last(tensor: Tensor) -> Tensor:
    return tensor.flatten(1).T.contiguous().view(*tensor.shape[1:], len(tensor))


def last_to_first(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, -2).T.contiguous().view(tensor.shape[-1], *tensor.shape[:-1])


def identity(like: Tensor) -> Tensor:
    return torch.eye(3, dtype=like.dtype, device=like.device)[..., None]


def transpose(matrix: Tensor) -> Tensor:
    return matrix.transpose(-3, -2)


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    columns, entries = matrix.unbind(-2), vector.split(1, -2)
    total = columns[0] * entries[0]
    for column, entry in zip(columns[1:], entries[1:], strict=True):
        total.addcmul_(column, entry)
    return total


def compose(left: Tensor, right: Tensor) -> Tensor:
    columns, rows = left.split(1, -2), right.split(1, -3)
    return (columns[0] * rows[0]).addcmul_(columns[1], rows[1]).addcmul_(columns[2], rows[2])


def cross(a: Tensor, b: Tensor) -> Tensor:
    (ax, ay, az), (bx, by, bz) = a.unbind(-2), b.unbind(-2)
    parts = ((ay, bz, az, by), (az, bx, ax, bz), (ax, by, ay, bx))
    return torch.stack([(p * q).addcmul_(r, s, value=-1) for p, q, r, s in parts], -2)


def norm(vector: Tensor) -> Tensor:
    """Keeps the axis. Its gradient is finite at zero."""
    return (vector.square().sum(-2, keepdim=True) + 1e-18).sqrt()


def to_plane(points_view: Tensor) -> Tensor:
    """(..., 3, B) to the image plane at z = -1, (..., 2, B)."""
    return points_view[..., :2, :] / (-points_view[..., 2:, :]).clamp_min(1e-3)


def skew(vector: Tensor) -> Tensor:
    x, y, z = vector.unbind(-2)
    zero = torch.zeros_like(x)
    return torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -2).unflatten(-2, (3, 3))


def axial(matrix: Tensor) -> Tensor:
    """The vector of `matrix - matrix^T`."""
    m = matrix.flatten(-3, -2).unbind(-2)
    return torch.stack([m[7] - m[5], m[2] - m[6], m[3] - m[1]], -2)


def gibbs_to_matrix(turn: Tensor) -> tuple[Tensor, Tensor]:
    """The rotation by 2 atan(|turn| / 2) about `turn`, and its right Jacobian.

    Near zero this is the rotation vector's chart, but it needs no trigonometry and has no special case.
    """
    half = turn / 2
    hat, eye = skew(half), identity(turn)
    shrink = (1 + half.square().sum(-2, keepdim=True)).reciprocal()[..., None, :, :]
    outer = half[..., :, None, :] * half[..., None, :, :]
    return (outer + hat + eye) * (2 * shrink) - eye, (eye - hat) * shrink


def matrix_to_gibbs(rotation: Tensor) -> Tensor:
    """Grows without bound towards a half turn, where it is capped."""
    trace = rotation[..., 0, 0, :] + rotation[..., 1, 1, :] + rotation[..., 2, 2, :]
    return 2 * axial(rotation) / (1 + trace[..., None, :]).clamp_min(1e-3)


def rotvec_to_matrix(rotvec: Tensor) -> Tensor:
    angle = norm(rotvec)
    axis = rotvec / angle
    cos, sin = angle.cos()[..., None, :, :], angle.sin()[..., None, :, :]
    return (
        cos * identity(rotvec) + sin * skew(axis) + (1 - cos) * axis[..., :, None, :] * axis[..., None, :, :]
    )


def matrix_to_rotvec(rotation: Tensor) -> Tensor:
    """Accurate at every angle, the half turn included."""
    m = rotation.flatten(-3, -2).unbind(-2)
    wx, wy, wz, xy, xz, yz = m[7] - m[5], m[2] - m[6], m[3] - m[1], m[1] + m[3], m[2] + m[6], m[5] + m[7]
    ww = 1 + m[0] + m[4] + m[8]
    xx, yy, zz = (2 + 2 * m[i] - ww for i in (0, 4, 8))
    # Each row is the quaternion times one of its own entries; the largest entry gives the best-scaled row.
    best, quaternion = ww, torch.stack([ww, wx, wy, wz], -2)
    for size, row in ((xx, (wx, xx, xy, xz)), (yy, (wy, xy, yy, yz)), (zz, (wz, xz, yz, zz))):
        quaternion = torch.where((size > best)[..., None, :], torch.stack(row, -2), quaternion)
        best = torch.maximum(best, size)
    w, xyz = quaternion[..., :1, :], quaternion[..., 1:, :]
    length = norm(xyz)
    return xyz * (2 * torch.atan2(length, w.abs()) / length).copysign(w)


def columns_to_matrix(first: Tensor, second: Tensor) -> Tensor:
    """The rotation whose first two columns are these, made orthonormal."""
    x = first / norm(first)
    z = cross(x, second)
    z = z / norm(z)
    return torch.stack([x, cross(z, x), z], -2)
