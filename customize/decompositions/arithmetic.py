"""Sums, products, quotients, powers and rounding."""

import itertools
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from ...dispatcher.infer.checks import HALVES
from ...dispatcher.tensors import is_inexact
from .operands import Operand, alone, check, common, each, real, require, result_dtype, takes_halves, where

_FAR = 2.0**60  # A dividend that is further from 1 is scaled, so that no step underflows or overflows.


# Unlike a factor, a number that is added is first rounded to the tensor's dtype.
@decomposes("add.Tensor", widens=False)
def add(x: Operand, y: Operand, alpha: Any) -> Tensor:
    if alpha == 1 and takes_halves("PrimAdd", x, y):
        return each("PrimAdd", x, y)
    x, y = common(x, y)
    if x.is_complex():
        y = _scaled(y, alpha)
        return torch.complex(add(x.real, y.real, 1), add(x.imag, y.imag, 1))
    return each("PrimMaximum" if x.dtype == torch.bool else "PrimAdd", x, _scaled(y, alpha))


@decomposes("sub.Tensor", widens=False)
def sub(x: Operand, y: Operand, alpha: Any) -> Tensor:
    if alpha == 1:
        return each("PrimSub", x, y)
    x, y = common(x, y)
    return each("PrimSub", x, _scaled(y, alpha))


@decomposes("rsub.Tensor", widens=False)
def rsub(x: Operand, y: Operand, alpha: Any) -> Tensor:
    return sub(y, x, alpha)


def _scaled(x: Tensor, factor: Any) -> Tensor:
    return x if factor == 1 else x * (bool(factor) if x.dtype == torch.bool else factor)


@decomposes("mul.Tensor", widens=False)
def mul(x: Operand, y: Operand) -> Tensor:
    if (dtype := result_dtype(x, y)).is_complex:  # Some models rotate their positions this way.
        x, y = common(x, y)
        real_part = each("PrimSub", mul(x.real, y.real), mul(x.imag, y.imag))
        return torch.complex(real_part, each("PrimAdd", mul(x.real, y.imag), mul(x.imag, y.real)))
    return alone("PrimAnd" if dtype == torch.bool else "PrimMul", x, y)


@decomposes("neg")
def neg(x: Tensor) -> Tensor:
    return each("PrimMul", x, -1)


@decomposes("abs")
def absolute(x: Tensor) -> Tensor:
    return where(x > 0, x, each("PrimSub", 0, x))  # Unlike -x, this makes 0 positive.


@decomposes("addcmul")
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: Any) -> Tensor:
    x, a, b = common(x, a, b)
    return x + _scaled(a, value if is_inexact(x) else int(value)) * b


@decomposes("addcdiv")
def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: Any) -> Tensor:
    x, a, b = common(x, a, b)
    return x + _scaled(a, value) / b


@decomposes("lerp.Tensor")
def lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    """It starts from the nearer end, so that both are met exactly."""
    start, end = common(start, end)
    step = end - start
    if isinstance(weight, Tensor):
        return where(weight.abs() < 0.5, start + step * weight, end - step * (1 - weight))
    return start + step * weight if abs(weight) < 0.5 else end - step * (1 - weight)  # type: ignore[no-any-return]


@decomposes("div.Tensor", widens=False)
def divide(x: Operand, y: Operand) -> Tensor:
    return alone("PrimDiv", x, y, floats=True)


@decomposes("reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return divide(1, x)


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    """The leading half of each float's digits, and the rest. The product of two such parts needs no rounding."""
    raised = x * (2 ** (12 if x.dtype == torch.float32 else 27) + 1)
    high = raised - (raised - x)
    return high, x - high


def nearest_quotient(x: Operand, y: Operand) -> Tensor:
    """`x / y` to the last bit, for a rule that goes on to round it. Integers are divided as PrimDiv does.

    A device may divide floats a few units in the last place off, and make 41 / 41 less than 1. What that quotient
    leaves of `x` is found without rounding, from the halves of both factors, and its own quotient is the correction.
    """
    x, y = common(x, y)
    rough = each("PrimDiv", x, y)
    if not x.is_floating_point():
        return rough
    size = x.abs()
    scale = where(size < 1 / _FAR, _FAR, where(size > _FAR, 1 / _FAR, x.new_ones(())))
    rest, y = x * scale, y * scale
    for a, b in itertools.product(_split(rough), _split(y)):
        rest = rest - a * b
    correction = rest / y
    return where(correction.abs() < rough.abs(), rough + correction, rough)  # That leaves out 0, infinity and NaN.


def _dividing(x: Operand, y: Operand) -> list[Tensor]:
    """The operands of a division that keeps integers, and so must not be by zero."""
    pair = common(x, y)
    if not pair[0].is_floating_point() and pair[0].numel():
        if isinstance(y, Tensor):
            check(is_zero := pair[1] == 0, "a divisor that is not zero")
            pair[1] = where(is_zero, 1, pair[1])
        else:
            require(torch.tensor(y, device="cpu").to(pair[1].dtype), "a divisor that is not zero")
    return pair


def _rounds_wrongly(remainder: Tensor, y: Tensor) -> Tensor:
    """Where rounding a quotient towards zero is not rounding it down."""
    return (remainder != 0) & ((remainder < 0) ^ (y < 0))


@decomposes("div.Tensor_mode", "floor_divide", widens=False)
def divide_rounding(x: Operand, y: Operand, mode: str | None = "floor") -> Tensor:
    # In 16 bits the CPU rounds each step, which may move the quotient to another integer.
    require(result_dtype(x, y) not in HALVES, "floats of 32 bits or more")
    if mode is None:
        return divide(x, y)
    x, y = _dividing(x, y)
    if mode == "trunc":
        return nearest_quotient(x, y).trunc()
    quotient, remainder = each("PrimDiv", x, y), each("PrimFmod", x, y)
    excess = _rounds_wrongly(remainder, y).to(x.dtype)
    if not x.is_floating_point():
        return quotient - excess
    # The rounded quotient may have crossed an integer; that of an exact multiple lies right beside one.
    near = nearest_quotient(x - remainder, y) - excess
    below = near.floor()
    overflows = (y == 0) | (quotient.isinf() & x.isfinite())  # Then even the CPU's fmod may give NaN.
    return where(overflows, quotient, where(near == 0, quotient * 0, below + (near - below > 0.5)))


@decomposes("fmod.Tensor", widens=False)
def fmod(x: Operand, y: Operand) -> Tensor:
    return each("PrimFmod", *_dividing(x, y))


@decomposes("remainder.Tensor", widens=False)
def remainder(x: Operand, y: Operand) -> Tensor:
    x, y = _dividing(x, y)
    rest = each("PrimFmod", x, y)
    return where(_rounds_wrongly(rest, y), rest + y, rest)


@decomposes("gcd")
def gcd(x: Tensor, y: Tensor) -> Tensor:
    x, y = torch.broadcast_tensors(*[tensor.abs() for tensor in common(x, y)])
    while y.any():
        done = y == 0
        x, y = where(done, x, y), each("PrimFmod", x, where(done, 1, y))
    return x


@decomposes("pow.Tensor_Scalar")
def power_of_tensor(x: Tensor, exponent: Any) -> Tensor:
    x = common(x, exponent)[0]
    if x.is_floating_point() and exponent in (0.5, -0.5):
        return x.sqrt() if exponent > 0 else x.rsqrt()
    if exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    if isinstance(exponent, int) and 0 <= exponent < 128 and not is_inexact(x) and x.dtype != torch.bool:
        return _integer_power(x, common(x, exponent)[1], exponent.bit_length())
    return power(x, exponent)


@decomposes("pow.Tensor_Tensor", widens=False)
def power(x: Operand, y: Operand) -> Tensor:
    if takes_halves("PrimPow", x, y):
        return each("PrimPow", x, y)
    x, y = common(x, y)
    return each("PrimPow", x, y) if x.is_floating_point() else _integer_power(x, y)


def _integer_power(x: Tensor, y: Tensor, bits: int | None = None) -> Tensor:
    """By squaring. A negative power is 0, unless it is of 1 or -1."""
    out = where((y >= 0) | (x.abs() == 1), torch.ones_like(x), 0)
    y = where(y < 0, y & 1, y)
    if bits is None:
        bits = int(y.max()).bit_length() if out.numel() else 0
    for _ in range(bits):
        out, x, y = where(y & 1, out * x, out), x * x, each("PrimDiv", y, 2)
    return out


@decomposes("sqrt", widens=False)
def sqrt(x: Tensor) -> Tensor:
    return alone("PrimSqrt", x, floats=True)


@decomposes("rsqrt")
def rsqrt(x: Tensor) -> Tensor:
    return divide(1, real(x).sqrt())


@decomposes("floor", widens=False)
def floor(x: Tensor) -> Tensor:
    return alone("PrimFloor", x) if x.is_floating_point() else x


@decomposes("ceil")
def ceil(x: Tensor) -> Tensor:
    return -(-x).floor() if x.is_floating_point() else x


@decomposes("trunc")
def trunc(x: Tensor) -> Tensor:
    return where(x < 0, x.ceil(), x.floor()) if x.is_floating_point() else x


@decomposes("round")
def round_to_even(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        return x
    large = 1 / torch.finfo(x.dtype).eps  # From here on floats are integers, so adding this rounds.
    size = x.abs()
    rounded = size + large - large
    return where((size < large) & (size > 0), where(x < 0, -rounded, rounded), x)


@decomposes("round.decimals")
def round_to_decimals(x: Tensor, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return round_to_even(nearest_quotient(x, scale)) * scale
    return nearest_quotient(round_to_even(x * scale), scale)
