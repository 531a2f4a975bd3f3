"""A resumable training loop, for any network and loss."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write

_SAVE_EVERY_S = 120
_WARM_UP_SHARE = 0.05


class Task(Protocol):
    network: nn.Module
    recipe: dict[str, Any]
    """Plain values that define the run. It resumes only if they are unchanged."""

    def batch(self, step: int) -> Any:
        """The same batch for the same step, so that a resumed run equals an unbroken one."""

    def loss(self, batch: Any, device: torch.device) -> Tensor: ...

    def validate(self, device: torch.device) -> dict[str, Any]:
        """Plain values, saved with the final weights."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    most_head_rate: float = math.inf
    """The weights under `head` learn no faster than this."""
    most_gradient: float | None = None
    """A longer gradient is cut to this norm."""

    def rate(self, step: int, head: bool = False) -> float:
        """A linear warm-up, then half a cosine."""
        peak = min(self.learning_rate, self.most_head_rate) if head else self.learning_rate
        warmth = min(1, (step + 1) / (_WARM_UP_SHARE * self.steps))
        return peak * warmth * (1 + math.cos(math.pi * step / self.steps)) / 2


def train(
    task: Task,
    schedule: Schedule,
    checkpoint: Path,
    device: torch.device,
    workers: int = 0,
    on_step: Callable[[int, float], None] = lambda step, loss: None,
) -> dict[str, Any]:
    """Train, or resume from `checkpoint`, and return the validation's result.

    The checkpoint is written every two minutes and at the end. Its weights are under "state_dict" with the
    prefix "model.", as in the Lightning checkpoints of SPEC.
    """
    network = task.network.to(device)
    groups: list[dict[str, Any]] = [{"params": [], "head": False}, {"params": [], "head": True}]
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            groups[name.startswith("head.")]["params"].append(parameter)
    optimiser = torch.optim.AdamW(groups, fused=True)
    recipe = task.recipe | vars(schedule)
    done = _resume(checkpoint, network, optimiser, recipe) if checkpoint.exists() else 0

    def save(**results: Any) -> None:
        state = {"state_dict": network.state_dict(prefix="model."), "optimiser": optimiser.state_dict()}
        with atomic_write(checkpoint) as file:
            torch.save(state | {"recipe": recipe, "step": done} | results, file)

    saved_at = time.monotonic()
    network.train()
    for batch in _batches(task, range(done, schedule.steps), workers):
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate(done, group["head"])
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            loss = task.loss(batch, device)
        if not loss.isfinite():
            raise InputError(f"The loss stopped being finite at step {done}; lower the learning rate.")
        optimiser.zero_grad()
        loss.backward()
        if schedule.most_gradient:
            nn.utils.clip_grad_norm_(network.parameters(), schedule.most_gradient, foreach=True)
        optimiser.step()
        done += 1
        if time.monotonic() - saved_at > _SAVE_EVERY_S:
            save()
            saved_at = time.monotonic()
        on_step(done, loss.item())
    network.eval()
    with torch.no_grad():
        validation = task.validate(device)
    save(validation=validation)
    return validation


def _resume(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer, recipe: dict[str, Any]) -> int:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        changed = [name for name in recipe if state["recipe"].get(name) != recipe[name]]
    except Exception:  # a foreign or damaged file can fail in any way at all
        raise InputError(f"{path} exists and is not a run that can be resumed; choose another -o.") from None
    if changed:
        raise InputError(
            f"{path} is a run with other {', '.join(changed)}; restore that or choose another -o."
        )
    network.load_state_dict({name.removeprefix("model."): v for name, v in state["state_dict"].items()})
    optimiser.load_state_dict(state["optimiser"])
    return int(state["step"])


class _Batches(Dataset):
    def __init__(self, make: Callable[[int], Any]) -> None:
        self.make = make

    def __getitem__(self, step: int) -> Any:
        try:
            return self.make(step)
        except InputError as error:  # raised in a worker, it would come back as the text of a traceback
            return error


def _batches(task: Task, steps: range, workers: int) -> Iterator[Any]:
    for batch in DataLoader(_Batches(task.batch), batch_size=None, sampler=steps, num_workers=workers):
        if isinstance(batch, InputError):
            raise batch
        yield batch


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
