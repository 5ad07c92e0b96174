# `make generate` writes this file from __init__.py and the op files.

from collections.abc import Sequence

import torch
from torch import Tensor

from .dispatcher import *
from ._functions.math import max
from ._functions.math import min
from ._functions.math import mm
from ._functions.math import pow
from ._functions.nn import group_norm
from ._functions.nn import layer_norm
from ._functions.nn import silu
from ._functions.searching import nonzero
from ._functions.searching import searchsorted
from ._functions.searching import unique_consecutive
from ._functions.tensors import clone
from ._functions.tensors import copy_
from ._functions.tensors import index_add_
from ._functions.tensors import meshgrid
from ._functions.tensors import new_empty
from ._functions.tensors import new_ones
from ._functions.tensors import new_zeros
from .devices.cpu.boost import boost
from .devices.torch_bridge import enable_device

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "ArrayDevice",
    "BoolImm",
    "Device",
    "FP32Imm",
    "HostDevice",
    "Int64Imm",
    "OpRunner",
    "PRIMITIVES",
    "PyboostError",
    "Scalar",
    "StringImm",
    "TensorSpec",
    "Unsupported",
    "ValueTuple",
    "boost",
    "clone",
    "copy_",
    "div",
    "empty",
    "empty_like",
    "enable_device",
    "fallback_counts",
    "fallback_policy",
    "group_norm",
    "index_add_",
    "layer_norm",
    "load_ops",
    "masked_select",
    "matmul",
    "max",
    "mean",
    "meshgrid",
    "min",
    "mm",
    "mul",
    "new_empty",
    "new_ones",
    "new_zeros",
    "nonzero",
    "pad",
    "pixel_shuffle",
    "pow",
    "prod",
    "profile",
    "register",
    "register_backward",
    "register_infer",
    "reshape",
    "round",
    "searchsorted",
    "silu",
    "sum",
    "tile",
    "unique_consecutive",
    "unless_interrupt",
]

def div(
    input: Tensor | bool | int | float | complex | Scalar,
    other: Tensor | bool | int | float | complex | Scalar,
    rounding_mode: int | str | Int64Imm | StringImm | None = None,
) -> Tensor:
    """Divides elementwise, with broadcasting and type promotion. `rounding_mode` may be 'trunc' or 'floor'."""

def empty(
    size: Sequence[int] | int | ValueTuple,
    dtype: torch.dtype | str | int | Int64Imm | None = None,
    device: torch.device | str | int | Int64Imm | None = None,
    pin_memory: bool | BoolImm = False,
) -> Tensor:
    """Allocates a tensor without initialising it; by default, in torch's default dtype on the CPU. `dtype` and
    `device` may be torch's objects, their names, or MindSpore's ids."""

def empty_like(
    input: Tensor,
    dtype: torch.dtype | str | int | Int64Imm | None = None,
    device: torch.device | str | int | Int64Imm | None = None,
    pin_memory: bool | BoolImm = False,
) -> Tensor:
    """Allocates a tensor with the shape and memory format of `input`, in another dtype or on another device if
    asked, without initialising it."""

def masked_select(
    input: Tensor,
    mask: Tensor,
) -> Tensor:
    """Lists the elements of `input` at which the bool `mask` is true. The two broadcast together."""

def matmul(
    input: Tensor,
    other: Tensor,
) -> Tensor:
    """Multiplies matrices, vectors, or batches of matrices that broadcast, as `torch.matmul` does."""

def mean(
    input: Tensor,
    dim: Sequence[int] | int | ValueTuple | None = None,
    keepdim: bool | BoolImm = False,
    dtype: torch.dtype | str | int | Int64Imm | None = None,
) -> Tensor:
    """Averages over the axes `dim`; over all if it is absent or empty. With `dtype`, the input is cast first;
    integers need a floating one."""

def mul(
    input: Tensor | bool | int | float | complex | Scalar,
    other: Tensor | bool | int | float | complex | Scalar,
) -> Tensor:
    """Multiplies elementwise, with broadcasting and torch's type promotion. Either side may be a number."""

def pad(
    input: Tensor,
    paddings: Sequence[Sequence[int]] | Sequence[int] | ValueTuple | Tensor,
    value: bool | int | float | complex | Scalar = 0,
) -> Tensor:
    """Pads `input` with `value`. `paddings` has one (before, after) pair per axis, first axis first, and a negative
    amount crops. So `[(0, 0), (1, 2)]` adds one column on the left of a matrix and two on the right."""

def pixel_shuffle(
    input: Tensor,
    upscale_factor: int | Int64Imm,
) -> Tensor:
    """Moves channels into space: (..., C * r * r, H, W) becomes (..., C, H * r, W * r) for the factor r."""

def prod(
    input: Tensor,
    dim: int | Int64Imm | None = None,
    keepdim: bool | BoolImm = False,
    dtype: torch.dtype | str | int | Int64Imm | None = None,
) -> Tensor:
    """Multiplies along the axis `dim`, or over all axes. Integers and bool widen to int64 unless `dtype` is given.
    `keepdim` needs a `dim`."""

def reshape(
    input: Tensor,
    shape: Sequence[int] | int | ValueTuple | Tensor,
) -> Tensor:
    """Gives `input` another shape, as a view where its strides allow. One extent may be -1, for the rest."""

def round(
    input: Tensor,
    decimals: int | Int64Imm = 0,
) -> Tensor:
    """Rounds to `decimals` places, which may be negative. A tie goes to the even neighbour."""

def sum(
    input: Tensor,
    dim: Sequence[int] | int | ValueTuple | None = None,
    keepdim: bool | BoolImm = False,
    dtype: torch.dtype | str | int | Int64Imm | None = None,
) -> Tensor:
    """Sums over the axes `dim`; over all if it is absent or empty. Integers and bool widen to int64 unless `dtype`
    is given."""

def tile(
    input: Tensor,
    dims: Sequence[int] | int | ValueTuple | Tensor,
) -> Tensor:
    """Repeats `input` `dims[i]` times along axis i. The shorter of its shape and `dims` is left-padded with ones."""
