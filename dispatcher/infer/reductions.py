"""Rules of the reductions."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..call.registry import register_infer
from ..errors import ArgumentValueError
from ..schema.spec import UNKNOWN_RANK, TensorSpec
from .checks import axis_of
from .probe import aten_dtype
from .shapes import Shape


@register_infer("Max")
@register_infer("Min")
def extremum(input: TensorSpec) -> TensorSpec:
    if 0 in input.shape:
        raise ArgumentValueError(f"input is empty (shape {input.shape}), but needs at least one element")
    return TensorSpec((), aten_dtype(torch.max, input=input))


@register_infer("MeanExt")
def mean_ext(input: TensorSpec, dim: Shape | None, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    return _reduce(torch.mean, input, dim, keepdim, dtype)


@register_infer("SumExt")
def sum_ext(input: TensorSpec, dim: Shape | None, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    return _reduce(torch.sum, input, dim, keepdim, dtype)


@register_infer("ProdExt")
def prod_ext(input: TensorSpec, dim: int | None, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    if dim is None and keepdim:
        raise ArgumentValueError("keepdim is True, but there is no dim to keep")
    return _reduce(torch.prod, input, None if dim is None else (dim,), keepdim, dtype)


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
