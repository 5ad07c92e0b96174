"""Rules of the ops that read or write at given indices. The indices' values are checked when the op runs."""

import torch

from ..call.registry import register_infer
from ..errors import ArgumentValueError
from ..schema.spec import UNKNOWN, UNKNOWN_RANK, TensorSpec
from .checks import (
    FLOATS,
    INDICES,
    NUMBERS,
    axis_of,
    check_dtype,
    check_min_rank,
    check_same_dtype,
    with_rank,
    with_shape,
)
from .shapes import Shape, joined, product, replaced

_ACCUMULATORS = (torch.bool, *NUMBERS)


@register_infer("GatherNd")
def gather_nd(x: TensorSpec, indices: TensorSpec, negative_index_support: bool) -> TensorSpec:
    check_dtype(indices, "indices", INDICES)
    check_min_rank(indices, "indices", 1)
    return TensorSpec(_gathered_shape(x, "x", indices), x.dtype)


@register_infer("ScatterNdAdd")
def scatter_nd_add(var: TensorSpec, indices: TensorSpec, updates: TensorSpec, use_locking: bool) -> TensorSpec:
    _check_dtypes(var, indices, updates)
    check_min_rank(indices, "indices", 2)
    with_shape(updates, "updates", _gathered_shape(var, "var", indices), _to_fit(var, indices))
    return var


@register_infer("ScatterMul")
def scatter_mul(var: TensorSpec, indices: TensorSpec, updates: TensorSpec, use_locking: bool) -> TensorSpec:
    _check_dtypes(var, indices, updates)
    with_shape(updates, "updates", joined(indices.shape, _row_shape(var)), _to_fit(var, indices))
    return var


@register_infer("InplaceIndexAdd")
def inplace_index_add(var: TensorSpec, indices: TensorSpec, updates: TensorSpec, axis: int) -> TensorSpec:
    _check_dtypes(var, indices, updates)
    if len(indices.shape) > 1:
        raise ArgumentValueError(f"indices must have rank 0 or 1, but has shape {indices.shape}")
    if var.rank is not None:
        axis, count = axis_of(var, axis, "axis"), product(indices.shape)
        if var.rank == 0 and count not in (1, UNKNOWN):
            raise ArgumentValueError(f"var is 0-d, so it takes one index, but indices has shape {indices.shape}")
        with_shape(updates, "updates", var.shape and replaced(var.shape, axis, count), _to_fit(var, indices))
    return var


@register_infer("SparseApplyAdagrad")
@register_infer("SparseApplyAdagradV2")
def sparse_apply_adagrad(
    var: TensorSpec, accum: TensorSpec, grad: TensorSpec, indices: TensorSpec, *settings: float
) -> tuple[TensorSpec, TensorSpec]:
    check_dtype(var, "var", FLOATS)
    check_same_dtype(var=var, accum=accum, grad=grad)
    check_dtype(indices, "indices", INDICES)
    var = TensorSpec(with_shape(accum, "accum", var.shape, "like var"), var.dtype)
    with_shape(grad, "grad", joined(with_rank(indices, "indices", 1), _row_shape(var)), _to_fit(var, indices))
    return var, var


def _gathered_shape(source: TensorSpec, name: str, indices: TensorSpec) -> Shape:
    depth = indices.shape[-1]
    if depth < 0 or source.rank is None:
        return UNKNOWN_RANK
    if depth > source.rank:
        raise ArgumentValueError(
            f"indices (shape {indices.shape}) has {depth} indices per position, but {name} has shape {source.shape}"
        )
    return indices.shape[:-1] + source.shape[depth:]


def _row_shape(var: TensorSpec) -> Shape:
    check_min_rank(var, "var", 1)
    return UNKNOWN_RANK if var.rank is None else var.shape[1:]


def _check_dtypes(var: TensorSpec, indices: TensorSpec, updates: TensorSpec) -> None:
    check_dtype(var, "var", _ACCUMULATORS)
    check_dtype(indices, "indices", INDICES)
    check_same_dtype(var=var, updates=updates)


def _to_fit(var: TensorSpec, indices: TensorSpec) -> str:
    return f"to fit var (shape {var.shape}) and indices (shape {indices.shape})"
