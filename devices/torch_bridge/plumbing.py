"""The ATen ops that make, resize and copy tensors. They need only the device's memory, so they never fall back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import profiler, torch_private
from ...dispatcher.errors import DeviceError
from . import aten_op, interrupts
from .memory import CPU, Memory, bytes_needed, set_storage, span
from .staging import Stage

# The CPU's kernels for these touch no data. ATen derives every other view from them.
_VIEWS = (
    *("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
    *("set_.source_Tensor", "is_set_to"),
)
_META = torch.device("meta")
_to_copy = torch_private.cpu_kernel(torch.ops.aten._to_copy.default)


def kernels(memory: Memory) -> dict[str, Callable[..., Any]]:
    own: dict[str, Callable[..., Any]] = {
        "empty.memory_format": empty,
        "empty_strided": empty_strided,
        "_efficientzerotensor": zeros,
        "resize_": resize_,
        "set_": set_to_nothing,
        "set_.source_Storage": set_to_storage,
        "set_.source_Storage_storage_offset": set_to_window,
        "_copy_from": copy_from,
        "_local_scalar_dense": item,
    }
    return {
        **{name: partial(function, memory) for name, function in own.items()},
        **{name: torch_private.cpu_kernel(aten_op.overload_named(f"aten::{name}")) for name in _VIEWS},
        # Copies are always synchronous, and the flag would make torch ask for pinned memory.
        "_to_copy": lambda tensor, **options: _to_copy(tensor, **{**options, "non_blocking": False}),
        "_lazy_clone": torch.clone,
        "record_stream": lambda tensor, stream: None,
    }


def empty(
    memory: Memory,
    size: Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    memory_format: torch.memory_format | None = None,
    **_: Any,
) -> Tensor:
    outline = torch.empty(size=size, dtype=dtype, device=_META, memory_format=memory_format)
    return _allocate_like(memory, outline, device)


def empty_strided(
    memory: Memory,
    size: Sequence[int],
    stride: Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    **_: Any,
) -> Tensor:
    return _allocate_like(memory, torch.empty_strided(size, stride, dtype=dtype, device=_META), device)


def _allocate_like(memory: Memory, outline: Tensor, device: torch.device | None) -> Tensor:
    """A meta tensor has had its sizes checked and its strides worked out by torch."""
    interrupts.deliver()
    if device is not None and device.index:
        raise DeviceError(f"there is no {device}: the only one is {memory.place}")
    storage = memory.new_storage(outline.untyped_storage().nbytes())
    return memory.tensor(storage, outline.dtype, 0, outline.shape, outline.stride())


def zeros(memory: Memory, size: Sequence[int], dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return torch.zeros(size, dtype=dtype, device=CPU).to(memory.place)


def resize_(memory: Memory, tensor: Tensor, size: Sequence[int], memory_format: Any = None) -> Tensor:
    if tensor.shape == tuple(size) and memory_format is None:
        return tensor
    stride = torch.empty(size=size, device=_META, memory_format=memory_format).stride()
    return set_to_window(memory, tensor, tensor.untyped_storage(), int(tensor.storage_offset()), size, stride)


def set_to_nothing(memory: Memory, tensor: Tensor) -> Tensor:
    return set_to_storage(memory, tensor, memory.new_storage(0))


def set_to_storage(memory: Memory, tensor: Tensor, storage: Any) -> Tensor:
    return set_to_window(memory, tensor, storage, 0, (storage.nbytes() // tensor.element_size(),))


def set_to_window(
    memory: Memory, tensor: Tensor, storage: Any, offset: int, size: Sequence[int], stride: Sequence[int] = ()
) -> Tensor:
    stride = stride or torch.empty(size=size, device=_META).stride()
    if storage.device == memory.place and len(size) == len(stride):
        needed = bytes_needed(offset, size, stride, tensor.element_size())
        if needed > storage.nbytes():
            storage = memory.resized(storage, needed)
    set_storage(tensor, storage, offset, size, stride)
    return tensor


def copy_from(memory: Memory, source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    if not (target.is_cpu or target.device == memory.place):
        return target.copy_(source.cpu())  # A GPU is reached through the host.
    if source.device != memory.place:
        source = source.cpu()
    memory.device.synchronize()
    stage = Stage(memory)
    if target.is_cpu or not _is_opaque_run(memory, target) or _shares_storage(source, target):
        stage.lend(target).copy_(stage.lend(source))
        if not target.is_cpu:
            stage.write_back(target)
        if source.is_cpu != target.is_cpu and not stage.copies:
            profiler.count_copy(target.numel() * target.element_size())
        return target

    # Every byte of the target's span is overwritten, so there is no need to fetch it first.
    values = stage.lend(source).to(target.dtype).expand(target.shape).resolve_conj().resolve_neg().contiguous()
    start, stop = span(values)
    memory.upload(target.untyped_storage(), values.untyped_storage(), start, stop, shift=span(target)[0] - start)
    return target


def _is_opaque_run(memory: Memory, tensor: Tensor) -> bool:
    opaque = memory.host_storage(tensor.untyped_storage()) is None
    return opaque and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _shares_storage(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage() is b.untyped_storage()


def item(memory: Memory, tensor: Tensor) -> Any:
    memory.device.synchronize()
    return torch.ops.aten._local_scalar_dense.default(Stage(memory).lend(tensor))
