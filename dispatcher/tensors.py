"""Questions about the tensors in a call."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import torch_private
from .errors import ArgumentValueError
from .signals import unless_interrupt


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """The tensors among `values`, and inside those that are tuples or lists."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += tensors_in(value)
    return found


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with `function` applied to each tensor in it, through tuples and lists."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (tuple, list)):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def needs_grad(values: Iterable[Any]) -> bool:
    for value in values if torch.is_grad_enabled() else ():
        if value.requires_grad if isinstance(value, Tensor) else isinstance(value, (tuple, list)) and needs_grad(value):
            return True
    return False


def version(tensor: Tensor) -> int | None:
    """How many writes autograd has heard of. It counts none for an inference tensor."""
    return None if tensor.is_inference() else torch_private.version_of(tensor)


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def widened(tensor: Tensor) -> Tensor:
    """In float32 if it has 16-bit floats, so that a result is rounded once."""
    return tensor.float() if tensor.dtype != wide_dtype(tensor.dtype) else tensor


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def is_plain_type(tensor: Tensor) -> bool:
    """Whether it is an ordinary strided tensor, or a tracer's stand-in for one, rather than someone's subclass."""
    return type(tensor) in torch_private.PLAIN_TYPES and tensor.layout is torch.strided and not tensor.is_nested


def has_tangent(tensor: Tensor) -> bool:
    return torch_private.is_in_forward_mode() and forward_ad.unpack_dual(tensor).tangent is not None


def is_transformed(tensor: Tensor) -> bool:
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor or has_tangent(tensor)


def is_bare(tensor: Tensor) -> bool:
    """Whether a tensor is just its memory: no subclass, tracer, vmap or forward-mode tangent rides on it."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and is_plain_type(tensor)
        and not is_transformed(tensor)
    )


def has_values(tensor: Tensor) -> bool:
    """False for a meta tensor, and for a tracer's stand-in."""
    return not tensor.is_meta and type(tensor) not in torch_private.STAND_INS


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes, from the outermost in memory to the innermost."""
    return sorted(range(len(strides)), key=strides.__getitem__, reverse=True)


def strides_in_order(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The strides of a tensor without gaps whose axes lie in memory in this order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill one range of memory, each once."""
    shape, strides = tensor.shape, tensor.stride()
    expected = strides_in_order(shape, memory_order(strides))
    return all(a == b for extent, a, b in zip(shape, strides, expected, strict=True) if extent > 1)


def bytes_needed(offset: int, size: Sequence[int], stride: Sequence[int], itemsize: int) -> int:
    """Where the last element of such a tensor ends in its storage; 0 if it has no elements."""
    if 0 in size:
        return 0
    last: int = offset + sum(map(operator.mul, size, stride)) - sum(stride)
    return (last + 1) * itemsize


def span(tensor: Tensor) -> tuple[int, int]:
    """The range of its storage's bytes within which a tensor lies."""
    start, itemsize = int(tensor.storage_offset()) * tensor.element_size(), tensor.element_size()
    return start, start + bytes_needed(0, tensor.shape, tensor.stride(), itemsize)


def check_storage(tensor: object, name: str) -> None:
    """Refuses a tensor whose storage has been shrunk under it. Most of ATen's kernels would read it all the same."""
    if type(tensor) is not Tensor and type(tensor) is not torch.nn.Parameter:
        return
    try:
        held, offset = len(tensor.untyped_storage()), tensor.storage_offset()
        if tensor.is_contiguous() and (offset and offset * tensor.itemsize) + tensor.nbytes <= held:
            return
        needed = bytes_needed(int(offset), tensor.shape, tensor.stride(), tensor.itemsize)
    except unless_interrupt(RuntimeError):
        return  # It is sparse or nested, or a transform's wrapper.
    if needed > held:
        raise ArgumentValueError(f"{name} needs {needed:,} bytes, but its storage has been resized to {held:,}")
