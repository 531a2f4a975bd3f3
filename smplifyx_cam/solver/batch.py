"""Select and join people in dataclasses whose tensors have the people on the last axis."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")
SHARED = {"shared": True}
"""Metadata for a tensor field that is the same for everybody, and has no people axis."""


def take(value: T, people: Tensor | slice) -> T:
    if isinstance(value, Tensor):
        return value[..., people]  # type: ignore[return-value]
    if not is_dataclass(value) or isinstance(value, type):
        return value
    own: dict[str, Any] = {
        f.name: take(getattr(value, f.name), people) for f in fields(value) if not f.metadata.get("shared")
    }
    return replace(value, **own)


def put(value: T, people: Tensor, part: T) -> T:
    """A copy of `value` with `part` in the place of those people."""
    if isinstance(value, Tensor):
        assert isinstance(part, Tensor)
        return value.index_copy(-1, people, part)  # type: ignore[return-value]
    if not is_dataclass(value) or isinstance(value, type):
        return value
    own: dict[str, Any] = {
        f.name: put(getattr(value, f.name), people, getattr(part, f.name))
        for f in fields(value)
        if not f.metadata.get("shared")
    }
    return replace(value, **own)
