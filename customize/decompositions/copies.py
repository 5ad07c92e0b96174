"""Copying, filling, joining and counting."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import along
from ...dispatcher.decompose.primitives import DTYPES
from ...dispatcher.writes import check_not_overlapping, check_writable, overlap
from .operands import (
    Operand,
    as_tensor,
    can_count_to,
    empty,
    gather_last,
    iota,
    laid_as_by,
    positions,
    primitive,
    require,
    unexpanded,
    where,
)


@decomposes("copy_", widens=False, checks=True)
def copy_(out: Tensor, x: Tensor, non_blocking: bool = False) -> Tensor:
    require(not (out.is_conj() or out.is_neg()), "a target that is no lazy view")
    check_writable(out, "self")
    if out.dtype.is_complex and x.dtype.is_complex:
        copy_(torch.view_as_real(out), torch.view_as_real(x))
        return out
    if out.dtype.is_complex:
        return copy_(out, _paired(x, as_tensor(0, x.dtype), out.dtype.to_real()))
    require(x.dtype in DTYPES["PrimCopy"], "a dtype that PrimCopy takes")
    if (sharing := overlap(out, x)) != "none":
        check_not_overlapping(out, "self", x)
        if sharing == "same":
            return out
        x = primitive("PrimCopy", empty(x.shape, x.dtype), x)
    x = x if x.shape == out.shape else x.expand(out.shape)
    return primitive("PrimCopy", out, x) if out.numel() else out


def _paired(real: Tensor, imag: Tensor, dtype: torch.dtype) -> Tensor:
    pairs = empty((*torch.broadcast_shapes(real.shape, imag.shape), 2), dtype)
    copy_(pairs[..., 0], real)
    copy_(pairs[..., 1], imag)
    return torch.view_as_complex(pairs)


@decomposes("complex.out", widens=False, checks=True)
def complex_from(real: Tensor, imag: Tensor, out: Tensor, like: tuple[Tensor, Tensor] | None = None) -> Tensor:
    require(out.is_complex() and real.dtype == imag.dtype == out.dtype.to_real(), "parts of the result's precision")
    return _write(out, laid_as_by("aten::complex", like or (real, imag), _paired(real, imag, real.dtype)))


@decomposes("polar.out", widens=False, checks=True)
def polar(size: Tensor, angle: Tensor, out: Tensor) -> Tensor:
    require(size.dtype == angle.dtype and size.element_size() > 2, "floats of one dtype")
    return complex_from(size * angle.cos(), size * angle.sin(), out, like=(size, angle))


@decomposes("conj_physical.out", widens=False, checks=True)
def conjugate(x: Tensor, out: Tensor) -> Tensor:
    require(x.is_complex() and overlap(out, x) != "partial", "complex numbers")
    return complex_from(x.real, -x.imag, out, like=(x.real, x.real))


@decomposes("fill_.Scalar", "fill_.Tensor", widens=False, checks=True)
def fill_(out: Tensor, value: Operand) -> Tensor:
    if isinstance(value, Tensor):
        require(not value.dim(), "a 0-d value")
    elif value not in (0, 1):
        # This refuses what the dtype cannot hold. For a single element, the CPU is less strict.
        torch.empty(min(out.numel(), 2), dtype=out.dtype, device="cpu").fill_(value)
    # Unlike a copy, this may write to an expanded view.
    once = unexpanded(out)
    value = as_tensor(value, out.dtype)
    copy_(once, value.clone() if overlap(once, value) != "none" else value)
    return out


@decomposes("zero_", widens=False, checks=True)
def zero_(out: Tensor) -> Tensor:
    return fill_(out, 0)


@decomposes("cat", widens=False)
def cat(tensors: list[Tensor], dim: int) -> Tensor:
    dtype = functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    tensors = [tensor for tensor in tensors if tensor.shape != (0,)] or tensors[:1]
    if tensors[0].shape == (0,):
        return empty((0,), dtype)
    shape, extents = list(tensors[0].shape), [tensor.shape[dim] for tensor in tensors]
    shape[dim] = sum(extents)
    out = empty(shape, dtype)
    for part, tensor in zip(out.split(extents, dim), tensors, strict=True):
        part.copy_(tensor)
    return out


def _reversed(rows: Tensor) -> Tensor:
    size = rows.shape[-1]
    parts = [gather_last(rows, size - 1 - positions(at)) for at in along(rows)]
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


@decomposes("flip", widens=False)
def flip(x: Tensor, dims: list[int]) -> Tensor:
    for dim in dims if x.dim() else ():
        if x.shape[dim] > 1:
            x = _reversed(x.movedim(dim, -1)).movedim(-1, dim)
    return x


@decomposes("roll", widens=False)
def roll(x: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    out = x if dims else x.flatten()
    for shift, dim in zip(shifts, dims or [0], strict=True) if x.numel() else ():
        tail = shift % out.shape[dim]
        out = torch.cat(out.split([out.shape[dim] - tail, tail], dim)[::-1], dim)
    return out.reshape(x.shape)


@decomposes("tril", widens=False)
def tril(x: Tensor, diagonal: int) -> Tensor:
    return where(_is_above(x, diagonal), x.new_zeros(()), x)


@decomposes("triu", widens=False)
def triu(x: Tensor, diagonal: int) -> Tensor:
    return where(_is_above(x, diagonal - 1), x, x.new_zeros(()))


def _is_above(x: Tensor, diagonal: int) -> Tensor:
    rows, columns = x.shape[-2:]
    return iota(columns) > iota(rows)[:, None] + min(max(diagonal, -rows), columns)


def _write(out: Tensor, values: Tensor) -> Tensor:
    require(out.shape == values.shape or not out.numel(), "an out that is empty or of the result's shape")
    if out.shape != values.shape:
        out.resize_(values.shape).as_strided_(values.shape, values.stride())
    return out.copy_(values)


@decomposes("eye.m_out", widens=False, checks=True)
def eye(rows: int, columns: int, out: Tensor) -> Tensor:
    return _write(out, iota(rows)[:, None] == iota(columns))


decomposes("eye.out", widens=False, checks=True)(lambda size, out: eye(size, size, out))


def _write_range(out: Tensor, values: Tensor) -> Tensor:
    return (out if out.numel() == values.numel() else out.resize_(values.shape)).copy_(values.view(out.shape))


@decomposes("arange.start_out", widens=False, checks=True)
def arange(start: Any, end: Any, step: Any, out: Tensor) -> Tensor:
    require(step and math.isfinite(end - start) and (end - start) * step >= 0, "a step that leads from start to end")
    require(out.dtype != torch.bool, "a dtype for numbers")
    if all(isinstance(number, int) and can_count_to(abs(number)) for number in (start, end, step)):
        size = len(range(start, end, step))
        flat = (out if out.numel() == size else out.resize_(size)).view(-1)
        for at in along(flat):
            counts = positions(at) if step == 1 else positions(at) * step
            flat[at] = counts + start if start else counts
        return out
    # The CPU works in float64, which the device may lack. A table costs less than the launches that would match it.
    return _write_range(out, torch.arange(start, end, step, dtype=out.dtype, device="cpu"))


@decomposes("linspace.out", widens=False, checks=True)
def linspace(start: Any, end: Any, steps: int, out: Tensor) -> Tensor:
    return _write_range(out, torch.linspace(start, end, steps, dtype=out.dtype, device="cpu"))


@decomposes("logspace.out", widens=False, checks=True)
def logspace(start: Any, end: Any, steps: int, base: float, out: Tensor) -> Tensor:
    return _write_range(out, torch.logspace(start, end, steps, base, dtype=out.dtype, device="cpu"))
