"""The ops that read or write at given indices. ATen would stop halfway at a bad one, so all are checked first."""

import math

import torch
from torch import Tensor

from ...dispatcher import OpRunner, register
from ...dispatcher.errors import ArgumentIndexError
from ...dispatcher.writes import check_not_frozen, check_writable

_FEW = 64  # Up to this many indices, Python finds their bounds sooner than ATen does.


@register("GatherNd", device="cpu")
def gather_nd(op: OpRunner, x: Tensor, indices: Tensor, negative_index_support: bool) -> Tensor:
    shape = op.infer(x, indices, negative_index_support).shape
    return x.unsqueeze(0)[_positions(x, "x", indices, negative_index_support)].reshape(shape)


@register("ScatterNdAdd", device="cpu")
def scatter_nd_add(op: OpRunner, var: Tensor, indices: Tensor, updates: Tensor, use_locking: bool) -> Tensor:
    op.infer(var, indices, updates)
    check_writable(var, "var")
    positions = _positions(var, "var", indices, negative=False)
    slices = updates.reshape(*positions[0].shape, *var.shape[indices.shape[-1] :]).clone()  # They may lie in var.
    var.unsqueeze(0).index_put_(positions, slices, accumulate=True)
    return var


@register("ScatterMul", device="cpu")
def scatter_mul(op: OpRunner, var: Tensor, indices: Tensor, updates: Tensor, use_locking: bool) -> Tensor:
    op.infer(var, indices, updates)
    check_writable(var, "var")
    rows = indices.flatten().to(var.device, torch.int64, copy=True)
    _check_range(rows, var, "var", 0)
    factors = updates.reshape(*rows.shape, *var.shape[1:]).clone()  # They may lie in var.
    return var.scatter_reduce_(0, rows.view(*rows.shape, *[1] * (var.dim() - 1)).expand_as(factors), factors, "prod")


@register("InplaceIndexAdd", device="cpu")
def inplace_index_add(op: OpRunner, var: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    check_not_frozen(var, "var")
    _check_range(indices, var, "var", axis)
    return var.index_add_(axis, indices, updates)


def _positions(tensor: Tensor, name: str, indices: Tensor, negative: bool) -> tuple[Tensor, ...]:
    """One vector of indices for each axis of `tensor.unsqueeze(0)`. The new axis lets a position have no index."""
    *listing, depth = indices.shape
    count = math.prod(listing)
    columns = indices.reshape(count, depth).to(torch.int64, copy=True).unbind(1)
    for axis, column in enumerate(columns):
        _check_range(column, tensor, name, axis, negative)
    return indices.new_zeros(count, dtype=torch.int64), *columns


def _check_range(indices: Tensor, tensor: Tensor, name: str, axis: int, negative: bool = False) -> None:
    count = indices.numel()
    if not count or indices.is_meta:
        return
    values = indices.tolist() if indices.dim() == 1 and count <= _FEW else [x.item() for x in indices.aminmax()]
    low, high, extent = min(values), max(values), (tensor.shape or (1,))[axis]
    first = -extent if negative else 0
    if low < first or high >= extent:
        raise ArgumentIndexError(
            f"indices holds {low if low < first else high}, but axis {axis} of {name} (shape {tuple(tensor.shape)}) "
            f"takes indices in [{first}, {extent})"
        )
