"""Orthogonal polynomials, by their recurrences."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...dispatcher.decompose.decomposition import decomposes
from .operands import Operand, common, index_dtype, require, where

Step = Callable[[Tensor, int, Tensor, Tensor], Tensor]
"""From x, a degree, and the polynomials of that degree and the one below, to the next."""

_HIGHEST_DEGREE = 32  # Each costs launches, and some accuracy.


def _polynomial(first: Callable[[Tensor], Tensor], step: Step, *operands: Operand) -> Tensor:
    x, degree = torch.broadcast_tensors(*common(*operands, floats=True))
    require((degree.abs() <= _HIGHEST_DEGREE).all(), f"a degree of at most {_HIGHEST_DEGREE}")
    degree = degree.to(index_dtype())
    out: Tensor = (degree == 0).to(x.dtype)
    below, current = torch.ones_like(x), first(x)
    for k in range(1, int(degree.max()) + 1 if x.numel() else 0):
        out = where(degree == k, current, out)
        below, current = current, step(x, k, current, below)
    require(out.isfinite().all(), "finite results")
    return out


def _chebyshev(x: Tensor, k: int, current: Tensor, below: Tensor) -> Tensor:
    return (x + x) * current - below


def _shifted(rule: Callable[[Tensor, Tensor], Tensor], x: Operand, degree: Operand) -> Tensor:
    x, degree = common(x, degree, floats=True)
    return rule(x + x - 1, degree)


_FIRST_DEGREE: dict[str, Callable[[Tensor], Tensor]] = {
    "t": lambda x: x,
    "u": lambda x: x + x,
    "v": lambda x: x + x - 1,
    "w": lambda x: x + x + 1,
}
for _kind, _first in _FIRST_DEGREE.items():
    _rule = decomposes(f"special_chebyshev_polynomial_{_kind}")(partial(_polynomial, _first, _chebyshev))
    decomposes(f"special_shifted_chebyshev_polynomial_{_kind}")(partial(_shifted, _rule))

_OTHERS: dict[str, tuple[Callable[[Tensor], Tensor], Step]] = {
    "hermite_polynomial_h": (lambda x: x + x, lambda x, k, p, q: (x + x) * p - q * (2 * k)),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, p, q: x * p - q * k),
    "laguerre_polynomial_l": (lambda x: 1 - x, lambda x, k, p, q: ((1 - x + 2 * k) * p - q * k) / (k + 1)),
    "legendre_polynomial_p": (lambda x: x, lambda x, k, p, q: (x * (2 * k + 1) * p - q * k) / (k + 1)),
}
for _name, _recurrence in _OTHERS.items():
    decomposes(f"special_{_name}")(partial(_polynomial, *_recurrence))
