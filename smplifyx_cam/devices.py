"""Which device to compute on, and how much at once."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError

T = TypeVar("T")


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


def chunks(rows: NDArray, size: int) -> list[NDArray]:
    """Of about equal length, and at most `size`."""
    return np.array_split(rows, -(-len(rows) // size)) if len(rows) else []


def in_batches(work: Callable[[NDArray], T], rows: NDArray, size: int) -> Iterator[tuple[NDArray, T]]:
    """The chunks in order, each with its result. A GPU that runs out of memory gets half."""
    pending = chunks(rows, size)
    while pending:
        batch = pending.pop(0)
        try:
            result = work(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise InputError(
                    "The GPU has too little free memory for one person; use --device cpu."
                ) from None
            pending = chunks(np.concatenate([batch, *pending]), len(batch) // 2)
        else:
            yield batch, result
