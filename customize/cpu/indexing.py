"""The ops that read or write at given indices. ATen would stop halfway at a bad one, so all are checked first."""

import math

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.call.kernel import reads_values
from ...dispatcher.compiled.entries import compiled
from ...dispatcher.errors import ArgumentIndexError
from ...dispatcher.infer.checks import (
    INDICES,
    NUMBERS,
    axis_of,
    check_dtype,
    check_min_rank,
    check_same_dtype,
    with_shape,
)
from ...dispatcher.infer.probe import aten_dtype
from ...dispatcher.infer.shapes import Shape, joined, product, replaced
from ...dispatcher.schema.spec import UNKNOWN, UNKNOWN_RANK
from ...dispatcher.tensors import has_values
from ...dispatcher.torch_private import is_wrapped
from ...dispatcher.writes import check_not_frozen, check_writable

_SCATTERED = (torch.bool, *NUMBERS)  # Every release of ATen adds these up, on each of its paths.
_IS_SCATTERED = frozenset(_SCATTERED)
_FEW = 64  # Up to this many indices, Python finds their bounds sooner than ATen does.


@register_infer("GatherNd")
def infer_gather_nd(x: TensorSpec, indices: TensorSpec, negative_index_support: bool) -> TensorSpec:
    check_dtype(indices, "indices", INDICES)
    check_min_rank(indices, "indices", 1)
    return TensorSpec(_gathered_shape(x, "x", indices), x.dtype)


@register("GatherNd", device="cpu")
@reads_values
def gather_nd(op: OpRunner, x: Tensor, indices: Tensor, negative_index_support: bool) -> Tensor:
    shape = op.infer(x, indices, negative_index_support).shape
    return x.unsqueeze(0)[_positions(x, "x", indices, negative_index_support)].reshape(shape)


@register_infer("ScatterNdAdd")
def infer_scatter_nd_add(var: TensorSpec, indices: TensorSpec, updates: TensorSpec, use_locking: bool) -> TensorSpec:
    check_dtype(var, "var", _SCATTERED)
    _check_dtypes(var, indices, updates)
    check_min_rank(indices, "indices", 2)
    with_shape(updates, "updates", _gathered_shape(var, "var", indices), to_fit(var, indices))
    return var


@register("ScatterNdAdd", device="cpu")
@reads_values
def scatter_nd_add(op: OpRunner, var: Tensor, indices: Tensor, updates: Tensor, use_locking: bool) -> Tensor:
    op.infer(var, indices, updates)
    check_writable(var, "var")
    positions = _positions(var, "var", indices, negative=False)
    slices = updates.reshape(*positions[0].shape, *var.shape[indices.shape[-1] :]).clone()  # They may lie in var.
    var.unsqueeze(0).index_put_(positions, slices, accumulate=True)
    return var


@register_infer("ScatterMul")
def infer_scatter_mul(var: TensorSpec, indices: TensorSpec, updates: TensorSpec, use_locking: bool) -> TensorSpec:
    check_dtype(var, "var", _SCATTERED)
    _check_dtypes(var, indices, updates)
    with_shape(updates, "updates", joined(indices.shape, row_shape(var)), to_fit(var, indices))
    return var


@register("ScatterMul", device="cpu")
@reads_values
def scatter_mul(op: OpRunner, var: Tensor, indices: Tensor, updates: Tensor, use_locking: bool) -> Tensor:
    op.infer(var, indices, updates)
    check_writable(var, "var")
    rows = indices.flatten().to(var.device, torch.int64, copy=True)
    check_range(rows, var, "var", 0)
    factors = updates.reshape(*rows.shape, *var.shape[1:]).clone()  # They may lie in var.
    return var.scatter_reduce_(0, rows.view(*rows.shape, *[1] * (var.dim() - 1)).expand_as(factors), factors, "prod")


@register_infer("InplaceIndexAdd")
def infer_inplace_index_add(var: TensorSpec, indices: TensorSpec, updates: TensorSpec, axis: int) -> TensorSpec:
    _check_dtypes(var, indices, updates)
    if len(indices.shape) > 1:
        raise ArgumentValueError(f"indices must have rank 0 or 1, but has shape {indices.shape}")
    if var.rank is not None:
        axis, count = axis_of(var, axis, "axis"), product(indices.shape)
        if var.rank == 0 and count not in (1, UNKNOWN):
            raise ArgumentValueError(f"var is 0-d, so it takes one index, but indices has shape {indices.shape}")
        with_shape(updates, "updates", var.shape and replaced(var.shape, axis, count), to_fit(var, indices))
    # The dtypes that ATen takes depend on its release, on the rank, and on whether there is anything to add.
    is_idle = len(var.shape) > 1 and 0 in updates.shape
    if not is_idle:
        aten_dtype(_add_to_itself, var=TensorSpec((1,) * len(var.shape), var.dtype))
    return var


def _add_to_itself(var: Tensor) -> Tensor:
    """An int32 index takes ATen's general path. The others may have more dtypes."""
    return var.index_add(0, torch.zeros(1, dtype=torch.int32, device="cpu"), var)


@register("InplaceIndexAdd", device="cpu")
@reads_values
@compiled("InplaceIndexAdd")
def inplace_index_add(op: OpRunner, var: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    check_not_frozen(var, "var")
    if var.dtype not in _IS_SCATTERED:
        op.infer(var, indices, updates, axis)
    check_range(indices, var, "var", axis)
    return var.index_add_(axis, indices, updates)


def row_shape(var: TensorSpec) -> Shape:
    check_min_rank(var, "var", 1)
    return UNKNOWN_RANK if var.rank is None else var.shape[1:]


def to_fit(var: TensorSpec, indices: TensorSpec) -> str:
    return f"to fit var (shape {var.shape}) and indices (shape {indices.shape})"


def _gathered_shape(source: TensorSpec, name: str, indices: TensorSpec) -> Shape:
    depth = indices.shape[-1]
    if depth < 0 or source.rank is None:
        return UNKNOWN_RANK
    if depth > source.rank:
        raise ArgumentValueError(
            f"indices (shape {indices.shape}) has {depth} indices per position, but {name} has shape {source.shape}"
        )
    return indices.shape[:-1] + source.shape[depth:]


def _check_dtypes(var: TensorSpec, indices: TensorSpec, updates: TensorSpec) -> None:
    check_dtype(indices, "indices", INDICES)
    check_same_dtype(var=var, updates=updates)


def _positions(tensor: Tensor, name: str, indices: Tensor, negative: bool) -> tuple[Tensor, ...]:
    """One vector of indices for each axis of `tensor.unsqueeze(0)`. The new axis lets a position have no index."""
    *listing, depth = indices.shape
    count = math.prod(listing)
    columns = indices.reshape(count, depth).to(torch.int64, copy=True).unbind(1)
    for axis, column in enumerate(columns):
        check_range(column, tensor, name, axis, negative)
    return indices.new_zeros(count, dtype=torch.int64), *columns


def check_range(indices: Tensor, tensor: Tensor, name: str, axis: int, negative: bool = False) -> None:
    count = indices.numel()
    if not count or not has_values(indices):
        return
    is_listable = count <= _FEW and indices.ndim == 1 and not is_wrapped(indices)
    values = indices.tolist() if is_listable else [x.item() for x in indices.aminmax()]
    values.sort()  # It is quicker than `min` and `max`.
    low, high, extent = values[0], values[-1], (tensor.shape or (1,))[axis]
    first = -extent if negative else 0
    if low < first or high >= extent:
        raise ArgumentIndexError(
            f"indices holds {low if low < first else high}, but axis {axis} of {name} (shape {tuple(tensor.shape)}) "
            f"takes indices in [{first}, {extent})"
        )
