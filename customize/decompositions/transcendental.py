"""Exponentials, logarithms and angles, in forms that neither cancel nor overflow early."""

import math
from functools import partial

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from .operands import Operand, alone, common, each, real, require, where

_LOG_2 = math.log(2)
_SQUARE_IS_ALL = 2.0**30  # From here, x * x + 1 rounds to x * x in any float.

for _name in "Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tanh", "Erf", "Erfc", "Atan2":
    decomposes(_name.lower(), widens=False)(partial(alone, f"Prim{_name}", floats=True))


@decomposes("exp2")
def exp2(x: Tensor) -> Tensor:
    return each("PrimPow", 2, real(x))


def _logarithm(base: int, x: Tensor) -> Tensor:
    """It is exact at the powers of the base, where programs go on to round it."""
    x = real(x)
    near = x.log() / math.log(base)
    whole = (near + 0.5).floor()
    return where(each("PrimPow", base, whole) == x, whole, near)


decomposes("log2")(partial(_logarithm, 2))
decomposes("log10")(partial(_logarithm, 10))


@decomposes("sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return ((-real(x)).exp() + 1).reciprocal()


def _below_the_largest(x: Tensor, dim: int) -> Tensor:
    # Left in 16 bits, the sum of a longer row's exponentials could overflow.
    require(not x.dim() or x.shape[dim] < torch.finfo(x.dtype).max, "float32")
    return x - x.amax(dim, True) if x.numel() else x


@decomposes("_softmax")
def softmax(x: Tensor, dim: int, widens: bool) -> Tensor:
    return (powers := _below_the_largest(x, dim).exp()) / powers.sum(dim, True)


@decomposes("_log_softmax")
def log_softmax(x: Tensor, dim: int, widens: bool) -> Tensor:
    return (x := _below_the_largest(x, dim)) - x.exp().sum(dim, True).log()


@decomposes("logit_backward")
def logit_backward(grad: Tensor, x: Tensor, eps: float | None) -> Tensor:
    low, outside = (0, math.nan) if eps is None or eps < 0 else (eps, 0)
    return where((x < low) | (x > 1 - low), outside, grad / (x * (1 - x)).abs())


@decomposes("tan")
def tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


@decomposes("atan")
def atan(x: Tensor) -> Tensor:
    return each("PrimAtan2", real(x), 1)


def _other_side(x: Tensor) -> Tensor:
    return ((1 - x) * (1 + x)).sqrt()


@decomposes("asin")
def asin(x: Tensor) -> Tensor:
    return (x := real(x)).atan2(_other_side(x))


@decomposes("acos")
def acos(x: Tensor) -> Tensor:
    return _other_side(x := real(x)).atan2(x)


@decomposes("angle")
def angle(x: Tensor) -> Tensor:
    return where((x := real(x)).isnan(), x, (x < 0).to(x.dtype) * math.pi)


@decomposes("cosh")
def cosh(x: Tensor) -> Tensor:
    root = (real(x).abs() / 2).exp()  # exp(x) itself would overflow before half of it does.
    return root / 2 * root + 0.5 / root / root


@decomposes("sinh")
def sinh(x: Tensor) -> Tensor:
    return (x := real(x)).tanh() * cosh(x)


@decomposes("asinh")
def asinh(x: Tensor) -> Tensor:
    size = (x := real(x)).abs()
    near = (size + size * size / (1 + (size * size + 1).sqrt())).log1p()
    return where(size < _SQUARE_IS_ALL, near, size.log() + _LOG_2).copysign(x)


@decomposes("acosh")
def acosh(x: Tensor) -> Tensor:
    excess = (x := real(x)) - 1
    near = (excess + excess.sqrt() * (excess + 2).sqrt()).log1p()
    return where(x < _SQUARE_IS_ALL, near, x.log() + _LOG_2)


@decomposes("atanh")
def atanh(x: Tensor) -> Tensor:
    return ((x := real(x)).log1p() - (-x).log1p()) / 2


@decomposes("hypot")
def hypot(x: Operand, y: Operand) -> Tensor:
    x, y = (side.abs() for side in common(x, y))
    long, short = x.maximum(y), x.minimum(y)
    length = where(long == 0, 0, long * (1 + (short / long).square()).sqrt())
    return where(x.isposinf() | y.isposinf(), math.inf, length)
