"""Which device to compute on."""

import torch

from smplifyx_cam.errors import InputError


def choose_device(device: str | torch.device | None = None) -> torch.device:
    """CUDA where there is one, unless the user names another."""
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise InputError(f"Unknown device {device!r}; use cpu, cuda or cuda:N.") from None
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no {chosen}: PyTorch sees {torch.cuda.device_count()} CUDA devices.")
    return chosen
