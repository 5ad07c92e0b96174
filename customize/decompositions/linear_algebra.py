"""Triangular systems, Cholesky factors and inverses of small matrices, a row at a time for the whole batch.

Each row costs launches, so a large matrix is better served by the host. So is one on which LAPACK might report failure.
"""

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from .operands import common, iota, require, where

_LARGEST = 32


def _check_small(*matrices: Tensor) -> None:
    require(matrices[0].shape[-1] <= _LARGEST, f"a matrix of at most {_LARGEST} rows")
    require(all(each.is_floating_point() for each in matrices), "real floats")


def _checked(result: Tensor) -> Tensor:
    """Where a NaN spreads depends on the order of the steps."""
    require(result.isfinite().all(), "a finite result")
    return result


def _substituted(a: Tensor, b: Tensor, is_upper: bool, has_unit_diagonal: bool = False) -> Tensor:
    """The `x` for which `a @ x` is `b`. Only one triangle of `a` is read."""
    _check_small(a, b)
    if is_upper:
        return _substituted(a.flip(-2, -1), b.flip(-2), False, has_unit_diagonal).flip(-2)
    a, b = common(a, b)
    out = b.new_empty(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])
    for k in range(a.shape[-1]):
        row = slice(k, k + 1)
        rest = b[..., row, :] - a[..., row, :k] @ out[..., :k, :]
        out[..., row, :] = rest if has_unit_diagonal else rest / a[..., row, row]
    return _checked(out)


@decomposes("linalg_solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, is_upper: bool, is_left: bool, has_unit_diagonal: bool) -> Tensor:
    if is_left:
        return _substituted(a, b, is_upper, has_unit_diagonal)
    return _substituted(a.mT, b.mT, not is_upper, has_unit_diagonal).mT


@decomposes("triangular_solve")
def triangular_solve(b: Tensor, a: Tensor, is_upper: bool, transposes: bool, is_unit: bool) -> tuple[Tensor, Tensor]:
    out = _substituted(a.mT if transposes else a, b, is_upper != transposes, is_unit)
    return out, a.expand(*out.shape[:-2], -1, -1)


@decomposes("_cholesky_solve_helper")
def cholesky_solve(b: Tensor, factor: Tensor, is_upper: bool) -> Tensor:
    lower = factor.mT if is_upper else factor
    return _substituted(lower.mT, _substituted(lower, b, False), True)


@decomposes("cholesky_inverse")
def cholesky_inverse(factor: Tensor, is_upper: bool) -> Tensor:
    return cholesky_solve(_identity(factor), factor, is_upper)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device).expand(like.shape)


def _check_pivots(pivots: Tensor, scales: Tensor) -> None:
    require((pivots > scales * (torch.finfo(pivots.dtype).eps ** 0.75)).all(), "a matrix that is far from singular")


def _no_failures(a: Tensor) -> Tensor:
    return a.new_zeros(a.shape[:-2], dtype=torch.int32)


@decomposes("cholesky")
def cholesky(a: Tensor, is_upper: bool) -> Tensor:
    if is_upper:
        return cholesky(a.mT, False).mT
    _check_small(a)
    out = torch.zeros_like(a)
    for k in range(a.shape[-1]):
        column = a[..., k:, k : k + 1] - out[..., k:, :k] @ out[..., k : k + 1, :k].mT
        out[..., k:, k : k + 1] = column / column[..., :1, :].sqrt()
    _check_pivots(out.diagonal(0, -2, -1).square(), a.diagonal(0, -2, -1))
    return _checked(out)


decomposes("linalg_cholesky_ex")(lambda a, is_upper, checks: (cholesky(a, is_upper), _no_failures(a)))


@decomposes("linalg_inv_ex")
def inverse(a: Tensor, checks: bool) -> tuple[Tensor, Tensor]:
    """Elimination with partial pivoting, on the matrix with the identity beside it."""
    _check_small(a)
    if not (size := a.shape[-1]):
        return a, _no_failures(a)
    both, rows = torch.cat([a, _identity(a)], -1), iota(size)[:, None]
    for k in range(size):
        best = both[..., k:, k : k + 1].abs().argmax(-2, True) + k
        both = both.gather(-2, where(rows == k, best, where(rows == best, k, rows)).expand(both.shape))
        pivot = both[..., k : k + 1, :]
        both = where(rows > k, both - both[..., k : k + 1] / pivot[..., k : k + 1] * pivot, both)
    _check_pivots(both.diagonal(0, -2, -1).abs(), a.abs().amax(-2))
    return _substituted(both[..., :size], both[..., size:], True), _no_failures(a)
