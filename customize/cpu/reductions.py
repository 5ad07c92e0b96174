"""The reductions."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.infer.checks import axis_of
from ...dispatcher.infer.probe import aten_dtype
from ...dispatcher.infer.shapes import Shape
from ...dispatcher.schema.spec import UNKNOWN_RANK


@register_infer("Max")
@register_infer("Min")
def infer_extremum(input: TensorSpec) -> TensorSpec:
    if 0 in input.shape:
        raise ArgumentValueError(f"input is empty (shape {input.shape}), but needs at least one element")
    return TensorSpec((), aten_dtype(torch.max, input=input))


@register("Max", device="cpu")
@compiled("Max")
def max_(op: OpRunner, input: Tensor) -> Tensor:
    return input.max()


@register("Min", device="cpu")
@compiled("Min")
def min_(op: OpRunner, input: Tensor) -> Tensor:
    return input.min()


@register_infer("MeanExt")
def infer_mean_ext(input: TensorSpec, dim: Shape | None, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    return _reduce(torch.mean, input, dim, keepdim, dtype)


@register("MeanExt", device="cpu")
@compiled("MeanExt")
def mean_ext(
    op: OpRunner, input: Tensor, dim: tuple[int, ...] | None, keepdim: bool, dtype: torch.dtype | None
) -> Tensor:
    return input.mean(dim, keepdim, dtype=dtype)


@register_infer("SumExt")
def infer_sum_ext(input: TensorSpec, dim: Shape | None, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    return _reduce(torch.sum, input, dim, keepdim, dtype)


@register("SumExt", device="cpu")
@compiled("SumExt")
def sum_ext(
    op: OpRunner, input: Tensor, dim: tuple[int, ...] | None, keepdim: bool, dtype: torch.dtype | None
) -> Tensor:
    return input.sum(dim, keepdim, dtype=dtype)


@register_infer("ProdExt")
def infer_prod_ext(input: TensorSpec, dim: int | None, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    if dim is None and keepdim:
        raise ArgumentValueError("keepdim is True, but there is no dim to keep")
    return _reduce(torch.prod, input, None if dim is None else (dim,), keepdim, dtype)


@register("ProdExt", device="cpu")
@compiled("ProdExt")
def prod_ext(op: OpRunner, input: Tensor, dim: int | None, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    if dim is not None:
        return input.prod(dim, keepdim, dtype=dtype)
    if keepdim:
        op.infer(input, dim, keepdim, dtype)  # It refuses this.
    return input.prod(dtype=dtype)


def _reduce(
    function: Callable[..., Tensor], input: TensorSpec, dim: Shape | None, keepdim: bool, dtype: torch.dtype | None
) -> TensorSpec:
    shape = _reduced_shape(input, dim, keepdim)
    return TensorSpec(shape, aten_dtype(lambda x, dtype: function(x, dtype=dtype), input=input, dtype=dtype))


def _reduced_shape(input: TensorSpec, dim: Shape | None, keepdim: bool) -> Shape:
    if input.rank is None:
        return UNKNOWN_RANK if dim or keepdim else ()
    axes = [axis_of(input, axis, "dim") for axis in dim or range(input.rank)]
    if len(set(axes)) < len(axes):
        raise ArgumentValueError(f"dim is {dim}, which names an axis of input (shape {input.shape}) twice")
    return tuple(1 if axis in axes else n for axis, n in enumerate(input.shape) if keepdim or axis not in axes)
