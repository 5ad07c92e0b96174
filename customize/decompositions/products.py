"""Matrix products and distances."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.tensors import is_inexact
from .operands import BLOCK, as_tensor, primitive, require, where

_DEPTH = 4 * BLOCK  # Blocks cost a product memory, so the widths that models have are left whole.


@decomposes("bmm")
def bmm(x: Tensor, y: Tensor) -> Tensor:
    """Along a long axis of floats, each block is multiplied as a member of the batch."""
    if not (x.numel() and y.numel()):
        return x.new_zeros(*x.shape[:2], y.shape[2])
    if x.shape[2] <= _DEPTH or not x.is_floating_point():
        return primitive("PrimBmm", x, y)
    whole = x.shape[2] // _DEPTH * _DEPTH
    left, right = (each[:, :whole].reshape(-1, _DEPTH, each.shape[2]) for each in (x.mT, y))
    out: Tensor = primitive("PrimBmm", left.mT, right).unflatten(0, (len(x), -1)).sum(1)
    return out if whole == x.shape[2] else out + primitive("PrimBmm", x[..., whole:], y[:, whole:])


@decomposes("mm")
def mm(x: Tensor, y: Tensor) -> Tensor:
    return torch.bmm(x[None], y[None])[0]


@decomposes("dot", "vdot")
def dot(x: Tensor, y: Tensor) -> Tensor:
    return torch.mm(x[None], y[:, None]).view(())


def _added(
    multiply: Callable[[Tensor, Tensor], Tensor], bias: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any
) -> Tensor:
    """As in BLAS, a factor of 0 hides NaN."""
    out = multiply(x, y)
    if alpha != 1:
        out = out * as_tensor(alpha, out.dtype) if alpha else torch.zeros_like(out)
    return out.add(bias, alpha=beta if is_inexact(out) else int(beta)) if beta else out


decomposes("addmm")(partial(_added, torch.mm))
decomposes("baddbmm")(partial(_added, torch.bmm))
decomposes("addbmm")(partial(_added, lambda x, y: torch.bmm(x, y).sum(0, dtype=x.dtype)))
decomposes("addmv")(partial(_added, lambda x, y: torch.mm(x, y[:, None])[:, 0]))


def _lengths(differences: Tensor, p: float) -> Tensor:
    require(0 < p < math.inf or not differences.isnan().any(), "no NaN, which the CPU counts in its own way")
    lengths: Tensor = torch.linalg.vector_norm(differences, p, -1) if differences.shape[-1] else differences.sum(-1)
    return lengths


@decomposes("_cdist_forward")
def cdist(x: Tensor, y: Tensor, p: float, mode: int | None) -> Tensor:
    return _lengths(x[..., None, :] - y[..., None, :, :], p)


@decomposes("_pdist_forward")
def pdist(x: Tensor, p: float) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device="cpu")
    return _lengths(x[first] - x[second], p)


@decomposes("_cdist_backward")
def cdist_backward(grad: Tensor, x: Tensor, y: Tensor, p: float, lengths: Tensor) -> Tensor:
    require(p in (1, 2), "a p of 1 or 2")
    differences, lengths = x[..., None, :] - y[..., None, :, :], lengths[..., None]
    slopes = differences.sign() if p == 1 else where(lengths == 0, 0, differences / lengths)
    return (slopes * grad[..., None]).sum(-2)
