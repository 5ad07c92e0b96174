"""Comparisons, choices, signs and bits."""

import math
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from .operands import Operand, alone, as_tensor, check, common, each, gather_last, require, reversed_order, where

_SAME_SIZE = {torch.float32: torch.int32, torch.float64: torch.int64}


# A number is compared after rounding to the tensor's dtype, so these rules must see that dtype.
@decomposes("lt.Tensor", widens=False)
def less(x: Operand, y: Operand) -> Tensor:
    return each("PrimLt", x, y)


@decomposes("gt.Tensor", widens=False)
def greater(x: Operand, y: Operand) -> Tensor:
    return less(y, x)


@decomposes("le.Tensor", widens=False)
def at_most(x: Operand, y: Operand) -> Tensor:
    x, y = common(x, y)
    return equal(maximum(x, y), y)


@decomposes("ge.Tensor", widens=False)
def at_least(x: Operand, y: Operand) -> Tensor:
    return at_most(y, x)


@decomposes("eq.Tensor", widens=False)
def equal(x: Operand, y: Operand) -> Tensor:
    return each("PrimEq", x, y)


@decomposes("ne.Tensor", widens=False)
def unequal(x: Operand, y: Operand) -> Tensor:
    return ~equal(x, y)


@decomposes("equal", widens=False, checks=True)
def all_equal(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and bool(equal(x, y).all())


@decomposes("_assert_async", "_assert_async.msg", checks=True)
def assert_true(x: Tensor, *message: str) -> None:
    require(x.numel() == 1, "one value")
    check(x.logical_not(), ": ".join(["a true value", *message]))


@decomposes("isnan")
def isnan(x: Tensor) -> Tensor:
    return x != x


decomposes("where.self", widens=False)(where)


@decomposes("masked_fill.Scalar", "masked_fill.Tensor", widens=False)
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, as_tensor(value, x.dtype), x)


@decomposes("maximum", widens=False)
def maximum(x: Operand, y: Operand) -> Tensor:
    return alone("PrimMaximum", x, y)


@decomposes("minimum")
def minimum(x: Operand, y: Operand) -> Tensor:
    return reversed_order(maximum(*map(reversed_order, common(x, y))))


decomposes("clamp_min.Tensor")(maximum)
decomposes("clamp_max.Tensor")(minimum)


@decomposes("clamp.Tensor")
def clamp(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x, *bounds = common(x, *[bound for bound in (low, high) if bound is not None])
    x = x if low is None else maximum(x, bounds[0])
    return x if high is None else minimum(x, bounds[-1])


@decomposes("relu")
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@decomposes("threshold_backward")
def threshold_backward(grad: Tensor, x: Tensor, threshold: Any) -> Tensor:
    return where(x <= (threshold if x.is_floating_point() else int(threshold)), 0, grad)


@decomposes("hardshrink_backward", "softshrink_backward", widens=False)
def shrink_backward(grad: Tensor, x: Tensor, limit: Any) -> Tensor:
    return where(x.abs() <= limit, 0, grad)


@decomposes("fmax")
def fmax(x: Tensor, y: Tensor) -> Tensor:
    return where((x > y) | y.isnan(), x, y)


@decomposes("fmin")
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return where((x < y) | y.isnan(), x, y)


@decomposes("sign", "sgn")
def sign(x: Tensor) -> Tensor:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def bits_of(x: Tensor) -> Tensor:
    return x.view(_SAME_SIZE[x.dtype])


@decomposes("signbit")
def signbit(x: Tensor) -> Tensor:
    return (bits_of(x) if x.is_floating_point() else x) < 0


@decomposes("copysign.Tensor")
def copysign(x: Operand, y: Operand) -> Tensor:
    x, y = map(bits_of, (pair := common(x, y, floats=True)))
    return (x ^ ((x ^ y) & torch.iinfo(x.dtype).min)).view(pair[0].dtype)


@decomposes("nextafter", widens=False)
def nextafter(x: Tensor, y: Tensor) -> Tensor:
    require(torch.result_type(x, y) in _SAME_SIZE, "float32 or float64")
    x, y = common(x, y)
    start = where(x == 0, x.copysign(y), x)
    outwards = (x == 0) | ((x < y) == (x > 0))
    moved = where(outwards, bits_of(start) + 1, bits_of(start) - 1).view(x.dtype)
    return where((x < y) | (x > y), moved, where(x == y, y, math.nan))


@decomposes("bitwise_and.Tensor")
def bitwise_and(x: Operand, y: Operand) -> Tensor:
    return each("PrimAnd", x, y)


@decomposes("bitwise_xor.Tensor")
def bitwise_xor(x: Operand, y: Operand) -> Tensor:
    return each("PrimXor", x, y)


@decomposes("bitwise_or.Tensor")
def bitwise_or(x: Operand, y: Operand) -> Tensor:
    x, y = common(x, y)
    return maximum(x, y) if x.dtype == torch.bool else (x ^ y) ^ (x & y)


@decomposes("bitwise_not")
def bitwise_not(x: Tensor) -> Tensor:
    return bitwise_xor(x, True if x.dtype == torch.bool else -1)


@decomposes("logical_and")
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    return x.bool() & y.bool()


@decomposes("logical_or")
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    return x.bool() | y.bool()


@decomposes("logical_xor")
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    return x.bool() ^ y.bool()


def _powers_of_two(exponents: Tensor, most: int) -> Tensor:
    """`2 ** exponents`, or 0 for an exponent outside 0 to `most`."""
    table = (torch.ones(most + 2, dtype=torch.int64, device="cpu") << torch.arange(most + 2, device="cpu")).to(
        exponents.dtype
    )
    table[-1] = 0
    index = where((exponents < 0) | (exponents > most), most + 1, exponents)
    return gather_last(as_tensor(table, table.dtype), index.flatten()).view(index.shape)


@decomposes("bitwise_left_shift.Tensor", "__lshift__.Tensor", "__lshift__.Scalar")
def shift_left(x: Operand, bits: Operand) -> Tensor:
    x, bits = common(x, bits)
    return x * _powers_of_two(bits, torch.iinfo(x.dtype).bits - 1)


@decomposes("bitwise_right_shift.Tensor", "__rshift__.Tensor", "__rshift__.Scalar")
def shift_right(x: Operand, bits: Operand) -> Tensor:
    x, bits = common(x, bits)
    divisor = _powers_of_two(bits, torch.iinfo(x.dtype).max.bit_length() - 1)
    is_negative = x < 0
    # On the complement of a negative number, shifting is a division that rounds towards zero.
    size = where(divisor == 0, 0, each("PrimDiv", where(is_negative, ~x, x), maximum(divisor, 1)))
    return where(is_negative, ~size, size)
