"""Exponentials, logarithms, angles and special functions, in forms that neither cancel nor overflow early."""

import math
from functools import partial

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from .operands import Operand, alone, common, each, real, where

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


@decomposes("erfinv")
def erfinv(y: Tensor) -> Tensor:
    """Winitzki's approximation, refined by Newton's method."""
    size = (y := real(y)).abs()
    log = (-size).log1p() + size.log1p()
    middle = 2 / (math.pi * 0.147) + log / 2
    x = where(size < 0.1, size, ((middle * middle - log / 0.147).sqrt() - middle).sqrt())
    for _ in range(3 if y.dtype == torch.float32 else 5):
        error = where(size < 0.5, x.erf() - size, (1 - size) - x.erfc())
        x = x - error * (x * x).exp() * (math.sqrt(math.pi) / 2)
    return where(size == 1, math.inf, x).copysign(y)


# The Bernoulli numbers B2 to B14, for the asymptotic series. Those are exact to float64 from _FAR on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_FAR = 10


def _series(coefficients: list[float], z: Tensor) -> Tensor:
    """The sum of `coefficients[k] / z ** (2 * k)`."""
    step, total = z.reciprocal().square(), torch.zeros_like(z)
    for coefficient in reversed(coefficients):
        total = total * step + coefficient
    return total


@decomposes("digamma")
def digamma(x: Tensor) -> Tensor:
    y = where((x := real(x)) < 0, 1 - x, x)
    z = y + _FAR
    terms = [number / (2 * k + 2) for k, number in enumerate(_BERNOULLI)]
    out = z.log() - 0.5 / z - _series(terms, z) / z / z - y.reciprocal()
    for k in range(1, _FAR):
        out = out - (y + k).reciprocal()
    turn = x - x.round()
    return where(x < 0, where(turn == 0, math.nan, out - math.pi / (turn * math.pi).tan()), out)


@decomposes("lgamma")
def lgamma(x: Tensor) -> Tensor:
    y = where((x := real(x)) < 0, 1 - x, x)
    is_near = y < _FAR
    z = where(is_near, y + _FAR, y)
    terms = [number / ((2 * k + 1) * (2 * k + 2)) for k, number in enumerate(_BERNOULLI)]
    # Each factor of the recurrence is divided by z, which takes the large logarithms out of the difference.
    shift = y / z
    for k in range(1, _FAR):
        shift = shift * ((y + k) / z)
    out = (y - 0.5) * (z.log() - 1) + (math.log(math.tau) - 1) / 2 + _series(terms, z) / z
    out = where((y == 1) | (y == 2), 0, where(is_near, out - (shift.log() + _FAR), out))
    mirrored = math.log(math.pi) - ((x - x.round()) * math.pi).sin().abs().log() - out
    return where(x.isinf() | ((x <= 0) & (x == x.floor())), math.inf, where(x < 0, mirrored, out))
