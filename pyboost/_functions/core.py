"""The seven core functions."""

# mypy: disable-error-code="empty-body"

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..dispatcher import Int64Imm, Scalar, StringImm, ValueTuple
from ..dispatcher.schema.values import Number
from .calls import call_function, generated

Ints = Sequence[int] | int | ValueTuple
DTypeLike = torch.dtype | str | int | Int64Imm
DeviceLike = torch.device | str | int | Int64Imm


@generated("Mul")
def mul(input: Tensor | Number | Scalar, other: Tensor | Number | Scalar) -> Tensor:
    """Multiplies elementwise, with broadcasting and torch's type promotion. Either side may be a number."""


@generated("Reshape")
def reshape(input: Tensor, shape: Ints | Tensor) -> Tensor:
    """Gives `input` another shape, as a view where its strides allow. One extent may be -1, for the rest."""


@generated("Empty")
def empty(
    size: Ints, dtype: DTypeLike | None = None, device: DeviceLike | None = None, pin_memory: bool = False
) -> Tensor:
    """Allocates a tensor without initialising it; by default, in torch's default dtype on the CPU.

    `dtype` and `device` may be torch's objects, their names, or MindSpore's ids.
    """


@generated("EmptyLike")
def empty_like(
    input: Tensor, dtype: DTypeLike | None = None, device: DeviceLike | None = None, pin_memory: bool = False
) -> Tensor:
    """Allocates a tensor like `input`, in another dtype or on another device if asked, without initialising it."""


@generated("Pad")
def pad(
    input: Tensor, paddings: Sequence[Sequence[int]] | Sequence[int] | ValueTuple | Tensor, value: Number | Scalar = 0
) -> Tensor:
    """Pads `input` with `value`. `paddings` has one (before, after) pair per axis, first axis first.

    A negative amount crops. `pad(x, [(0, 0), (1, 2)])` adds one column on the left and two on the right.
    """


@generated("Tile")
def tile(input: Tensor, dims: Ints | Tensor) -> Tensor:
    """Repeats `input` `dims[i]` times along axis i. The shorter of its shape and `dims` is left-padded with ones."""


_meshgrid = call_function("Meshgrid")


def meshgrid(
    *tensors: Tensor | Sequence[Tensor] | ValueTuple, indexing: str | int | Int64Imm | StringImm = "ij"
) -> tuple[Tensor, ...]:
    """Expands 0-d or 1-d tensors, given one by one or as one list, to views of the grid that they span.

    With "ij" the grid's axes follow the inputs; with "xy" the first two are swapped.
    """
    inputs: Any = tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors
    grids: tuple[Tensor, ...] = _meshgrid(inputs, indexing)
    return grids
