"""The ATen ops that make, view and resize tensors. They need only the device's memory, so they never fall back."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import torch_private
from ...dispatcher.call.op import CPU
from ...dispatcher.tensors import bytes_needed, strides_in_order
from .host import Stage
from .memory import memory_at, set_storage

# The CPU's kernels for these touch no data. ATen derives every other view from them.
_VIEWS = (
    *("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
    *("set_.source_Tensor", "is_set_to"),
)
_META = torch.device("meta")


def kernels() -> dict[str, Callable[..., Any]]:
    return {
        "empty.memory_format": empty,
        "empty_strided": empty_strided,
        "_efficientzerotensor": zeros,
        "resize_": resize_,
        "set_": set_to_nothing,
        "set_.source_Storage": set_to_storage,
        "set_.source_Storage_storage_offset": set_to_window,
        "_local_scalar_dense": item,
        **{name: torch_private.cpu_kernel(torch_private.overload_named(f"aten::{name}")) for name in _VIEWS},
        "_lazy_clone": torch.clone,
        "record_stream": lambda tensor, stream: None,
    }


def empty(
    size: Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    memory_format: torch.memory_format | None = None,
    **_: Any,
) -> Tensor:
    if memory_format in (None, torch.contiguous_format):
        return memory_at(device).empty(size, dtype or torch.get_default_dtype())
    return memory_at(device).like(torch.empty(size=size, dtype=dtype, device=_META, memory_format=memory_format))


def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    **_: Any,
) -> Tensor:
    if tuple(stride) == strides_in_order(size, range(len(size))):  # as for most clones
        return empty(size, dtype, device)
    return memory_at(device).like(torch.empty_strided(size, stride, dtype=dtype, device=_META))


def zeros(
    size: Sequence[int], dtype: torch.dtype | None = None, device: torch.device | None = None, **_: Any
) -> Tensor:
    return torch.zeros(size, dtype=dtype, device=CPU).to(memory_at(device).place)


def resize_(tensor: Tensor, size: Sequence[int], memory_format: Any = None) -> Tensor:
    if tensor.shape == tuple(size) and memory_format is None:
        return tensor
    stride = torch.empty(size=size, device=_META, memory_format=memory_format).stride()
    return set_to_window(tensor, tensor.untyped_storage(), int(tensor.storage_offset()), size, stride)


def set_to_nothing(tensor: Tensor) -> Tensor:
    return set_to_storage(tensor, memory_at(tensor.device).new_storage(0))


def set_to_storage(tensor: Tensor, storage: Any) -> Tensor:
    return set_to_window(tensor, storage, 0, (storage.nbytes() // tensor.element_size(),))


def set_to_window(tensor: Tensor, storage: Any, offset: int, size: Sequence[int], stride: Sequence[int] = ()) -> Tensor:
    stride = stride or torch.empty(size=size, device=_META).stride()
    if storage.device == tensor.device and len(size) == len(stride):
        needed = bytes_needed(offset, size, stride, tensor.element_size())
        if needed > storage.nbytes():
            storage = memory_at(tensor.device).resized(storage, needed)
    set_storage(tensor, storage, offset, size, stride)
    return tensor


def item(tensor: Tensor) -> Any:
    memory = memory_at(tensor.device)
    memory.wait()
    return Stage(memory).host_tensor(tensor).item()
