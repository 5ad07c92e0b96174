"""Making, copying and updating tensors. What is a method in torch takes its tensor as the first argument."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..dispatcher import Int64Imm, StringImm, ValueTuple
from ..dispatcher.call.op import CPU
from ..dispatcher.schema.values import Number, is_set
from .annotations import DeviceLike, DTypeLike, Ints
from .calls import call_function
from .overloads import through_torch

_new_empty, _new_ones, _new_zeros = call_function("NewEmpty"), call_function("NewOnes"), call_function("NewZeros")
_identity, _copy, _index_add = call_function("Identity"), call_function("InplaceCopy"), call_function("InplaceIndexAdd")
_meshgrid, _mul = call_function("Meshgrid"), call_function("Mul")


def new_empty(
    input: Tensor,
    size: Ints,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Allocates a tensor without initialising it, by default in the dtype and on the device of `input`."""
    output: Tensor = _new_empty(input, size, dtype, device)
    return output if requires_grad is False else _tracked("NewEmpty", output, requires_grad)


def new_ones(
    input: Tensor,
    size: Ints,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Makes a tensor of ones, by default in the dtype and on the device of `input`."""
    output: Tensor = _new_ones(input if device is None else _like(input, device), size, dtype)
    return output if requires_grad is False else _tracked("NewOnes", output, requires_grad)


def new_zeros(
    input: Tensor,
    size: Ints,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Makes a tensor of zeros, by default in the dtype and on the device of `input`."""
    output: Tensor = _new_zeros(input if device is None else _like(input, device), size, dtype)
    return output if requires_grad is False else _tracked("NewZeros", output, requires_grad)


def _like(input: Tensor, device: DeviceLike) -> Tensor:
    """A tensor on `device`, in the dtype of `input`."""
    names_cpu = device == "cpu" if type(device) is str else type(device) is torch.device and device == CPU
    if names_cpu and type(input) is Tensor and input.is_cpu:
        return input
    empty: Tensor = _new_empty(input, (0,), None, device)
    return empty


def _tracked(op: str, tensor: Tensor, requires_grad: bool) -> Tensor:
    return through_torch(op, Tensor.requires_grad_, tensor, is_set(requires_grad, "requires_grad", op))


def meshgrid(
    *tensors: Tensor | Sequence[Tensor] | ValueTuple, indexing: str | int | Int64Imm | StringImm = "ij"
) -> tuple[Tensor, ...]:
    """Expands 0-d or 1-d tensors, given one by one or as one list, to views of the grid that they span.

    With "ij" the grid's axes follow the inputs; with "xy" the first two are swapped.
    """
    inputs: Any = tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors
    grids: tuple[Tensor, ...] = _meshgrid(inputs, indexing)
    return grids


def clone(input: Tensor, *, memory_format: torch.memory_format = torch.preserve_format) -> Tensor:
    """Copies `input`, by default with its order of elements in memory."""
    output: Tensor
    if memory_format is torch.preserve_format:
        output = _identity(input)
    else:
        output = through_torch("clone", torch.clone, input, memory_format=memory_format)
    return output


def copy_(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Overwrites `input` with `src`, which is moved, cast and broadcast as needed. Returns `input`."""
    if isinstance(input, Tensor) and isinstance(src, Tensor) and not (input.is_cpu and src.is_cpu):
        src = through_torch("InplaceCopy", Tensor.to, src, input.device)
    output: Tensor = _copy(input, src, non_blocking)
    return output


def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """Adds `alpha` times the slices of `source` to those of `input` at `index` along `dim`. Returns `input`.

    Repeated indices accumulate. If one is out of range, nothing is written.
    """
    if isinstance(source, Tensor) and not (type(alpha) is int and alpha == 1):
        source = _mul(source, _factor(source, alpha))
    output: Tensor = _index_add(input, index, source, dim)
    return output


def _factor(source: Tensor, alpha: Number) -> Tensor | Number:
    """Asking torch takes ten times as long as the op, so a factor that is sure to fit goes without."""
    kind = type(alpha)
    if (kind is float or kind is int) and not is_dynamo_compiling():
        dtype, size = source.dtype, abs(alpha)
        if (dtype is torch.float32 or dtype is torch.float64) and 1e-30 < size < 1e15:
            return alpha
        if (dtype is torch.int64 or dtype is torch.int32) and kind is int and size < 2**31:
            return alpha
        if (dtype is torch.float16 or dtype is torch.bfloat16) and 1e-7 < size < 6e4:
            return torch.scalar_tensor(alpha, dtype=dtype, device=CPU)  # Mul would keep all the bits of a number.
    return through_torch("InplaceIndexAdd", _as_torch_takes_it, source, alpha=alpha)


def _as_torch_takes_it(source: Tensor, alpha: Number) -> Tensor:
    """torch converts alpha to the tensors' dtype: it cuts off a fraction, and refuses what does not fit."""
    one = torch.ones((1,) * source.dim(), dtype=source.dtype, device="cpu")
    first = torch.zeros(1, dtype=torch.int64, device="cpu")
    return torch.zeros_like(one).index_add_(0, first, one, alpha=alpha).reshape(())
