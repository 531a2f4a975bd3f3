"""Camera-frame points to pixels and back, under OpenCV's rational and fisheye lens models."""

from dataclasses import dataclass

import torch
from torch import Tensor

_NEWTON_STEPS = 12


@dataclass(frozen=True)
class Lens:
    """Intrinsics as tensors. Leading axes broadcast against those of the points, less the points axis."""

    K: Tensor
    """(..., 3, 3)."""
    dist: Tensor | None = None
    """(..., 8): k1 k2 p1 p2 k3 k4 k5 k6, or a fisheye's k1..k4 and four zeros. None for a pinhole."""
    fisheye: Tensor | None = None
    """(...,) bool. None where no lens is a fisheye."""

    def to_pixels(self, points_cam: Tensor) -> Tensor:
        """(..., points, 3) in front of the camera to (..., points, 2)."""
        x, y = self._distort(points_cam[..., :2] / points_cam[..., 2:]).unbind(-1)
        K = self.K[..., None]
        u = K[..., 0, 0, :] * x + K[..., 0, 1, :] * y + K[..., 0, 2, :]
        return torch.stack([u, K[..., 1, 1, :] * y + K[..., 1, 2, :]], -1)

    def to_rays(self, pixels: Tensor) -> Tensor:
        """(..., points, 2) to camera-frame rays with z = 1. NaN where no ray lands on the pixel."""
        K = self.K[..., None]
        y = (pixels[..., 1] - K[..., 1, 2, :]) / K[..., 1, 1, :]
        x = (pixels[..., 0] - K[..., 0, 2, :] - K[..., 0, 1, :] * y) / K[..., 0, 0, :]
        xy = torch.stack([x, y], -1)
        if self.dist is not None:
            xy = self._undistort(xy.double()).to(xy.dtype)
        return torch.cat([xy, torch.ones_like(xy[..., :1])], -1)

    def _distort(self, xy: Tensor) -> Tensor:
        if self.dist is None:
            return xy
        k1, k2, p1, p2, k3, k4, k5, k6 = self.dist[..., None, :].unbind(-1)
        x, y = xy.unbind(-1)
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        x_bent = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        y_bent = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        bent = torch.stack([x_bent, y_bent], -1)
        if self.fisheye is None:
            return bent
        radius = r2.clamp_min(1e-20).sqrt()
        angle = radius.atan()
        a2 = angle * angle
        # A fisheye's third and fourth coefficients sit in the slots of p1 and p2.
        stretch = angle * (1 + a2 * (k1 + a2 * (k2 + a2 * (p1 + a2 * p2)))) / radius
        return torch.where(self.fisheye[..., None, None], xy * stretch[..., None], bent)

    def _undistort(self, target: Tensor) -> Tensor:
        nudge = 1e-7
        along_x, along_y = nudge * torch.eye(2, dtype=target.dtype, device=target.device)
        xy = target
        for _ in range(_NEWTON_STEPS):
            bent = self._distort(xy)
            a, c = ((self._distort(xy + along_x) - bent) / nudge).unbind(-1)
            b, d = ((self._distort(xy + along_y) - bent) / nudge).unbind(-1)
            ex, ey = (target - bent).unbind(-1)
            xy = xy + torch.stack([d * ex - b * ey, a * ey - c * ex], -1) / (a * d - b * c)[..., None]
        # Strong barrel models fold over, and a root beyond the fold is no real ray.
        found = ((self._distort(xy) - target).abs().amax(-1) < 1e-6) & (a > 0) & (d > 0) & (a * d > b * c)
        return torch.where(found[..., None], xy, torch.nan)
