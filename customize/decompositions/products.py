"""Matrix products and distances."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.decompose.pieces import Block, in_pieces, leading
from ...dispatcher.infer.checks import HALVES
from ...dispatcher.tensors import is_inexact, widened
from .operands import BLOCK, MOST_IN_HALVES, as_tensor, primitive, require, takes_halves, where

_DEPTH = 4 * BLOCK  # Blocks cost a product memory, so the widths that models have are left whole.


Multiply = Callable[[Tensor, Tensor], Tensor]


def _in_blocks(x: Tensor, y: Tensor) -> Tensor:
    """Along a long axis of floats, each block is multiplied as a member of the batch."""
    if x.shape[2] <= _DEPTH or not x.is_floating_point():
        return primitive("PrimBmm", x, y)
    whole = x.shape[2] // _DEPTH * _DEPTH
    left, right = (each[:, :whole].reshape(-1, _DEPTH, each.shape[2]) for each in (x.mT, y))
    out: Tensor = primitive("PrimBmm", left.mT, right).unflatten(0, (len(x), -1)).sum(1)
    return out if whole == x.shape[2] else out + primitive("PrimBmm", x[..., whole:], y[:, whole:])


def _widening(multiply: Multiply, dtype: torch.dtype, x: Tensor, y: Tensor) -> Tensor:
    """`y` is often a weight, and far larger than the rest. It is widened a few columns at a time."""
    x, data = x.to(dtype), x.numel() + len(x) * x.shape[1] * y.shape[2]
    sizes = {0: len(y), 2: y.shape[2]}
    out: Tensor = in_pieces(sizes, y.shape[1], 4 * data, lambda at: multiply(x[at[0]], y[at[0], :, at[1]].to(dtype)))
    return out


def _batched(multiply: Multiply, x: Tensor, y: Tensor) -> Tensor:
    """16-bit floats go to a kernel that takes them. Otherwise they give float32, which is not rounded yet."""
    if not (x.numel() and y.numel()):
        return x.new_zeros(*x.shape[:2], y.shape[2])
    if takes_halves("PrimBmm", x, y) and x.shape[2] <= MOST_IN_HALVES:
        return primitive("PrimBmm", x, y)
    return _widening(multiply, torch.float32, x, y) if x.dtype in HALVES else multiply(x, y)


decomposes("bmm", widens=False)(partial(_batched, _in_blocks))


@decomposes("mm", widens=False)
def mm(x: Tensor, y: Tensor) -> Tensor:
    return _batched(torch.bmm, x[None], y[None])[0]


@decomposes("dot", "vdot")
def dot(x: Tensor, y: Tensor) -> Tensor:
    return torch.mm(x[None], y[:, None]).view(())


def _added(multiply: Multiply, bias: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any) -> Tensor:
    """As in BLAS, a factor of 0 hides NaN."""
    if alpha == 1:
        out = multiply(x, y)
    else:  # The factor may bring back a product that 16 bits could not hold.
        out = multiply(widened(x), widened(y))
        out = out * as_tensor(alpha, out.dtype) if alpha else torch.zeros_like(out)
    return out.add(bias, alpha=beta if is_inexact(out) else int(beta)) if beta else out


decomposes("addmm", widens=False)(partial(_added, lambda x, y: mm(x, y) if x.dtype in HALVES else torch.mm(x, y)))
decomposes("baddbmm", widens=False)(partial(_added, partial(_batched, torch.bmm)))
decomposes("addbmm")(partial(_added, lambda x, y: torch.mm(x.transpose(0, 1).flatten(1), y.flatten(0, 1))))
decomposes("addmv")(partial(_added, lambda x, y: torch.mm(x, y[:, None])[:, 0]))


@decomposes("_int_mm", widens=False)
def int8_product(x: Tensor, y: Tensor) -> Tensor:
    return _widening(torch.bmm, torch.int32, x[None], y[None])[0]


@decomposes("_weight_int8pack_mm")
def int8_linear(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return _widening(torch.bmm, x.dtype, x[None], weight.t()[None])[0] * scales


def _lengths(differences: Tensor, p: float) -> Tensor:
    require(0 < p < math.inf or not differences.isnan().any(), "no NaN, which the CPU counts in its own way")
    lengths: Tensor = torch.linalg.vector_norm(differences, p, -1) if differences.shape[-1] else differences.sum(-1)
    return lengths


@decomposes("_cdist_forward")
def cdist(x: Tensor, y: Tensor, p: float, mode: int | None) -> Tensor:
    first, second = torch.broadcast_tensors(x[..., None, :], y[..., None, :, :])
    data = x.numel() + y.numel() + math.prod(first.shape[:-1])
    out: Tensor = in_pieces(
        leading(first.shape[:-1]), x.shape[-1], data, lambda at: _lengths(first[at] - second[at], p)
    )
    return out


@decomposes("_pdist_forward")
def pdist(x: Tensor, p: float) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device="cpu")
    data = x.numel() + len(first)
    out: Tensor = in_pieces({0: len(first)}, x.shape[1], data, lambda at: _lengths(x[first[at]] - x[second[at]], p))
    return out


@decomposes("_cdist_backward")
def cdist_backward(grad: Tensor, x: Tensor, y: Tensor, p: float, lengths: Tensor) -> Tensor:
    require(p in (1, 2), "a p of 1 or 2")
    first, second = torch.broadcast_tensors(x[..., None, :], y[..., None, :, :])
    grad, lengths = (each.reshape(*first.shape[:-1], 1) for each in (grad, lengths))

    def piece(block: Block) -> Tensor:
        differences = first[block] - second[block]
        slopes = differences.sign() if p == 1 else where(lengths[block] == 0, 0, differences / lengths[block])
        return (slopes * grad[block]).sum(-2)

    out: Tensor = in_pieces(leading(first.shape[:-2]), math.prod(y.shape[-2:]), x.numel() + 2 * grad.numel(), piece)
    return out
