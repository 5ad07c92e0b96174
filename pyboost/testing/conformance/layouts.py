"""How tensors lie in memory: copies that keep their strides, offsets and sharing, and copies that lie otherwise."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.call.op import CPU, Args
from ...dispatcher.tensors import is_inexact, map_tensors, span, tensors_in

Layout = Callable[[Tensor], Tensor]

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


def contiguous(tensor: Tensor) -> Tensor:
    return _lay_out(tensor, range(tensor.dim()))


def offset(tensor: Tensor) -> Tensor:
    """Like `x[1:-1]`: contiguous, but in the middle of its storage."""
    return _lay_out(tensor, range(tensor.dim()), margin=1)


def transposed(tensor: Tensor) -> Tensor:
    return _lay_out(tensor, range(tensor.dim())[::-1])


def channels_last(tensor: Tensor) -> Tensor:
    return _lay_out(tensor, [0, *range(2, tensor.dim()), 1] if tensor.dim() > 2 else range(tensor.dim()))


def stepped(tensor: Tensor) -> Tensor:
    """Like `x[..., ::2]`."""
    return _lay_out(tensor, range(tensor.dim()), step=2)


def cropped(tensor: Tensor) -> Tensor:
    """Like `x[..., :-1]`: each row is contiguous, but they are apart."""
    return _lay_out(tensor, range(tensor.dim()), row_gap=1)


def expanded(tensor: Tensor) -> Tensor:
    """Repeats the first slice along one axis, with a stride of 0. This alone changes the values."""
    axis = next((axis for axis, extent in enumerate(tensor.shape) if extent > 1), None)
    full = contiguous(tensor)  # With all of it behind the view, a kernel that ignores strides stays in bounds.
    return full if axis is None else full.narrow(axis, 0, 1).expand(tensor.shape)


LAYOUTS: tuple[Layout, ...] = (contiguous, transposed, offset, stepped, cropped, channels_last, expanded)


def layout_of(tensor: Tensor) -> Layout | None:
    """The simplest of these layouts that `tensor` has."""
    return next((arrange for arrange in LAYOUTS if layout(arrange(tensor)) == layout(tensor)), None)


def _lay_out(tensor: Tensor, order: Sequence[int], step: int = 1, row_gap: int = 0, margin: int = 0) -> Tensor:
    """A copy whose axes lie in `order`, the outermost first."""
    strides, reach = [0] * tensor.dim(), step
    for axis in order[::-1]:
        strides[axis] = reach
        reach = reach * max(tensor.shape[axis], 1) + (row_gap if axis == order[-1] else 0)
    # The gaps between integers hold 0, so that a kernel that takes them for indices stays in bounds.
    filler = 7 if is_inexact(tensor) else 0
    storage = torch.full((reach * bool(tensor.numel()) + 2 * margin,), filler).to(tensor.dtype)
    return storage.as_strided(tensor.shape, strides, margin).copy_(tensor.detach())
