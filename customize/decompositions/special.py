"""Special functions, by their series and recurrences."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from .operands import real, require, where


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


@decomposes("special_erfcx")
def erfcx(x: Tensor) -> Tensor:
    """Where erfc is about to underflow, its continued fraction is short."""
    fraction = x = real(x)
    for k in range(6 if x.dtype == torch.float32 else 16, 0, -1):
        fraction = x + k / 2 / fraction
    return where(x < 5, (x * x).exp() * x.erfc(), 1 / math.sqrt(math.pi) / fraction)


@decomposes("special_log_ndtr")
def log_ndtr(x: Tensor) -> Tensor:
    t = (x := real(x)) * math.sqrt(0.5)
    return where(x < -1, (erfcx(-t) / 2).log() - t * t, (t.erfc() / -2).log1p())


@decomposes("special_ndtri")
def ndtri(p: Tensor) -> Tensor:
    """In the tails `2 * p - 1` has lost its digits, so Newton's method solves for the logarithm there."""
    tail = (p := real(p)).minimum(1 - p)
    t = (-(log := (2 * tail).log())).sqrt()
    for _ in range(3 if p.dtype == torch.float32 else 5):
        t = t + ((scaled := erfcx(t)).log() - t * t - log) * scaled * (math.sqrt(math.pi) / 2)
    return where(tail < 0.1, where(tail == 0, math.inf, t).copysign(p - 0.5), erfinv(2 * p - 1)) * math.sqrt(2)


def _scaled_bessel(order: int, x: Tensor) -> Tensor:
    """The modified function of the first kind, over `exp(abs(x))`: by its power series, or else its asymptotic one."""
    size = (x := real(x)).abs()
    far = 10 if x.dtype == torch.float32 else 20
    # The variable of the first is scaled to at most 1, so that no coefficient underflows.
    rising = [(far / 2) ** (2 * k) / math.factorial(k) / math.factorial(k + order) for k in range(2 * far)]
    falling = [math.prod([((2 * j + 1) ** 2 - 4 * order) / (8 * j + 8) for j in range(k)]) for k in range(far + 2)]
    near = _polynomial(rising, (size / far).square()) * (-size).exp()
    beyond = _polynomial(falling, size.reciprocal()) * size.rsqrt() / math.sqrt(math.tau)
    return where(size < far, near * x / 2, beyond.copysign(x)) if order else where(size < far, near, beyond)


for _order, _name in enumerate(["i0", "special_i1"]):
    _rule = decomposes(f"special_i{_order}e")(partial(_scaled_bessel, _order))
    decomposes(_name, f"special_modified_bessel_i{_order}")(lambda x, rule=_rule: rule(x) * real(x).abs().exp())


@decomposes("special_spherical_bessel_j0")
def spherical_bessel(x: Tensor) -> Tensor:
    return where((x := real(x)) == 0, 1, where(x.isinf(), 0, x.sin() / x))


# The Bernoulli numbers B2 to B14, for the asymptotic series. Those are exact to float64 from _FAR on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_FAR = 10


def _polynomial(coefficients: list[float], z: Tensor) -> Tensor:
    total = torch.zeros_like(z)
    for coefficient in reversed(coefficients):
        total = total * z + coefficient
    return total


def _series(coefficients: list[float], z: Tensor) -> Tensor:
    """The sum of `coefficients[k] / z ** (2 * k)`."""
    return _polynomial(coefficients, z.reciprocal().square())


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


@decomposes("polygamma")
def polygamma(order: int, x: Tensor) -> Tensor:
    """A multiple of Hurwitz's zeta function, which is summed as far as `_FAR` and then by Euler and Maclaurin."""
    if not order:
        return digamma(x)
    require(order <= 8, "a low order")
    x = real(x)
    require((x.isfinite() & ((x > 0) | (x != x.round()))).all(), "no pole, where the CPU's result is an accident")
    y = where(x < 0, 1 - x, x)
    z = y + _FAR + order
    terms = [number * math.comb(2 * k + 1 + order, order - 1) / order for k, number in enumerate(_BERNOULLI)]
    out = (1 / order + (0.5 + _series(terms, z) / z) / z) * z**-order
    for k in reversed(range(_FAR + order)):
        out = out + (y + k) ** (-order - 1)
    out = out * (math.factorial(order) * (-1) ** (order + 1))
    turn, derivative = x - x.round(), np.polynomial.Polynomial([0, math.pi])  # of pi cot(pi x), in that cotangent
    for _ in range(order):
        derivative = derivative.deriv() * [-math.pi, 0, -math.pi]
    mirrored = out * (-1) ** order - _polynomial(list(map(float, derivative.coef)), (turn * math.pi).tan().reciprocal())
    return where(x < 0, mirrored, out)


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
