"""Writing by an index along one axis. In place, that touches only the elements that the index names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import blocks, share_of
from ...dispatcher.decompose.primitives import DTYPES
from ...dispatcher.infer.checks import HALVES
from ...dispatcher.tensors import tensors_in, widened
from ...dispatcher.writes import check_writable, overlap
from .indexing import aligned, wrapped
from .operands import (
    Operand,
    as_tensor,
    gather_last,
    index_dtype,
    iota,
    last,
    require,
    reversed_order,
    scatter_last,
    unexpanded,
    where,
)

Write = Callable[..., Tensor]  # `scatter` or `scatter_`

_IN_ONE_LAUNCH = {"": "PrimScatter", "sum": "PrimScatterAdd", "add": "PrimScatterAdd", "amax": "PrimScatterMax"}


def _scatter_product(out: Tensor, index: Tensor, x: Tensor) -> None:
    """Sorts the factors by index, and multiplies up each run."""
    order = index.argsort(stable=True)
    index, x = gather_last(index, order), gather_last(x, order)
    for step in (2**k for k in range((x.shape[-1] - 1).bit_length())):
        factors = where(index[..., :-step] == index[..., step:], x[..., :-step], 1)
        x = torch.cat([x[..., :step], x[..., step:] * factors], -1)
    ends = scatter_last(
        "PrimScatterMax", torch.zeros_like(out, dtype=index.dtype), index, (iota(x.shape[-1]) + 1).expand(x.shape)
    )
    out.mul_(gather_last(torch.cat([torch.ones_like(x[..., :1]), x], -1), ends))


def _combine(out: Tensor, at: Tensor, values: Tensor, how: str, include_self: bool) -> None:
    """Reduces values of the same dtype into the last axis of `out`, in several steps."""
    if not include_self:  # Any one of the values is neutral for the largest and the smallest.
        neutral = values if how in ("amax", "amin") else as_tensor(int(how == "prod"), out.dtype).expand(at.shape)
        scatter_last("PrimScatter", out, at, neutral)
    if how in ("prod", "multiply"):
        _scatter_product(out, at, values)
    elif how == "amin":
        out.copy_(reversed_order(scatter_last("PrimScatterMax", reversed_order(out), at, reversed_order(values))))
    else:
        scatter_last(_IN_ONE_LAUNCH.get(how, "PrimScatterAdd"), out, at, values)
    if how == "mean":
        counts = scatter_last("PrimScatterAdd", torch.full_like(out, include_self), at, torch.ones_like(values))
        out.div_(counts.clamp(min=1), rounding_mode=None if out.is_floating_point() else "floor")


def scatter_rows(out: Tensor, at: Tensor, values: Tensor, how: str = "", include_self: bool = True) -> None:
    """Along the last axis, with a checked index of the values' shape."""
    if not at.numel():
        return
    if include_self and how in _IN_ONE_LAUNCH and out.dtype in DTYPES[_IN_ONE_LAUNCH[how]]:
        scatter_last(_IN_ONE_LAUNCH[how], out, at, as_tensor(values, out.dtype))
        return
    require(how != "mean" or out.dtype != torch.bool, "numbers")
    for rows in blocks(at.shape[:-1], at.shape[-1], share_of(values)):
        _scatter_by_a_copy(out[rows], at[rows], values[rows], how, include_self)


def _scatter_by_a_copy(out: Tensor, at: Tensor, values: Tensor, how: str, include_self: bool) -> None:
    """For whatever takes more launches, or a wider dtype. Only the last launch writes to `out`.

    The copy has just the elements that are named. They are gathered in sorted order, so that a search gives all the
    repeats of an index one place in it.
    """
    slots = at
    if at.shape[-1] < out.shape[-1]:
        once = unexpanded(at).expand(*unexpanded(at).shape[:-1], at.shape[-1]).contiguous()
        named = once.sort().values
        copy, slots = gather_last(out, named), torch.searchsorted(named, once).expand(at.shape)
    else:
        copy = out.clone()
    copy = copy.to(index_dtype()) if copy.dtype == torch.bool else widened(copy)
    _combine(copy, slots, as_tensor(values, copy.dtype), how, include_self)
    scatter_last("PrimScatter", out, at, gather_last(copy, slots).to(out.dtype))


def check_target(x: Tensor, *others: Any) -> None:
    require(not x.is_cpu, "a tensor on the device")
    check_writable(x, "self")
    require(all(overlap(x, other) == "none" for other in tensors_in(others)), "separate memory")


def scatter_(x: Tensor, dim: int, index: Tensor, source: Operand, how: str = "", include_self: bool = True) -> Tensor:
    check_target(x, index, source)
    if index.numel():
        part, at = aligned(x, dim, index)
        if not isinstance(source, Tensor) or source.is_cpu:
            source = as_tensor(source, torch.float32 if how and x.dtype in HALVES else x.dtype)
        values = last(source, dim)[tuple(map(slice, at.shape))] if source.dim() else source.expand(at.shape)
        scatter_rows(part, at, values, how, include_self)
    return x


def scatter(x: Tensor, *args: Any) -> Tensor:
    return scatter_(x.clone(), *args)


def _along(index: Tensor, dim: int, shape: Sequence[int]) -> Tensor:
    """A vector of indices, repeated over the other axes of `shape`."""
    if not shape:
        return index.reshape(())
    return (
        index.reshape(-1)
        .expand(*[size for axis, size in enumerate(shape) if axis != dim % len(shape)], -1)
        .movedim(-1, dim)
    )


def _scatter_add(write: Write, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return write(x, dim, index, source, "sum")


def _index_reduce(write: Write, x: Tensor, dim: int, index: Tensor, source: Tensor, *how: Any) -> Tensor:
    source = source if x.dim() == source.dim() else source.reshape([1] * x.dim())
    return write(x, dim, _along(index, dim, source.shape), source, *how)


def _index_add(write: Write, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    if alpha != 1:
        require(overlap(x, source) == "none" or write is scatter, "separate memory")
        source = (wide := widened(source)) * as_tensor(alpha, wide.dtype)
    return _index_reduce(write, x, dim, index, source, "sum")


def _index_fill(write: Write, x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    require(overlap(x, index) == "none" or write is scatter, "separate memory")
    return write(x, dim, _along(wrapped(index, last(x, dim).shape[-1]), dim, x.shape), as_tensor(value, x.dtype))


for _write, _mark in (scatter, ""), (scatter_, "_"):
    _rule_of = partial(decomposes, widens=False)
    _rule_of(*[f"scatter{_mark}.{name}" for name in ("src", "value", "reduce", "value_reduce")])(_write)
    _rule_of(f"scatter_reduce{_mark}.two")(_write)
    _rule_of(f"scatter_add{_mark}")(partial(_scatter_add, _write))
    _rule_of(f"index_copy{_mark}", f"index_reduce{_mark}")(partial(_index_reduce, _write))
    _rule_of(f"index_add{_mark}")(partial(_index_add, _write))
    _rule_of(f"index_fill{_mark}.int_Scalar", f"index_fill{_mark}.int_Tensor")(partial(_index_fill, _write))
