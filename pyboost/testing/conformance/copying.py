"""Copies arguments between devices exactly: with their strides, their offsets and the memory that they share."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.call.op import CPU, Args
from ...dispatcher.tensors import map_tensors, span, tensors_in

_WIDEST_ITEM = 16


def copy_arguments(values: Args, place: torch.device = CPU, *, whole: bool = True) -> Args:
    """`values` on `place`, detached. Unless `whole`, only the part of a storage that its tensors span is copied."""
    by_storage: dict[torch.UntypedStorage, list[Tensor]] = {}
    for tensor in dict.fromkeys(tensors_in(values)):
        by_storage.setdefault(tensor.untyped_storage(), []).append(tensor)

    copies = {}
    for sharing in by_storage.values():
        raw, start = storage_bytes(sharing[0]), 0
        if not whole:
            starts, stops = zip(*map(span, sharing), strict=True)
            start = min(starts) // _WIDEST_ITEM * _WIDEST_ITEM
            raw = raw[start : max(stops)]
        storage = raw.to(place, copy=True).untyped_storage()
        for tensor in sharing:
            copy = torch.empty(0, dtype=tensor.dtype, device=place)
            copy.set_(storage, tensor.storage_offset() - start // tensor.element_size(), tensor.shape, tensor.stride())
            copy = copy.neg() if tensor.is_neg() else copy
            copies[tensor] = copy.conj() if tensor.is_conj() else copy

    def replace(value: Any) -> Any:
        if isinstance(value, torch.Generator):
            return value.clone_state()
        return place if isinstance(value, torch.device) else map_tensors(copies.__getitem__, value)

    return tuple(map(replace, values))


def default_to_cpu() -> contextlib.AbstractContextManager[object]:
    """Overrides `torch.set_default_device`. The override slows every torch call, so it is made only if needed."""
    return contextlib.nullcontext() if torch.empty(0).is_cpu else CPU


def storage_bytes(tensor: Tensor) -> Tensor:
    """All the bytes of the storage that `tensor` lies on."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def element_bytes(tensor: Tensor, raw: Tensor | None = None) -> Tensor:
    """A view of each element's bytes, along a new last axis. `raw` may stand in for those of its storage."""
    size = tensor.element_size()
    strides = [stride * size for stride in tensor.stride()]
    raw = storage_bytes(tensor) if raw is None else raw
    return raw.as_strided((*tensor.shape, size), (*strides, 1), tensor.storage_offset() * size)


def layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()
