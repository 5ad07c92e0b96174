"""Samples of the elementwise ops other than Mul."""

import torch
import torch.nn.functional as F
from torch import Tensor, complex64, float32, float64, int8, int32

from ..conformance.sampling import TensorMaker
from .entries import BROADCASTS, SHAPES, Samples, entry, floats, ints


@entry(
    "DivMod",
    reference=lambda a, b, mode=None: torch.div(a, b, rounding_mode=mode),
    dtypes=(float32, int32),
    bad={
        "'ceil'": (floats(2), floats(2), "ceil"),
        "by zero": (ints([1]), 0, "floor"),
        "broadcast": (floats(2), floats(3)),
        "input (complex64)": (floats(2, dtype=complex64), 2, "trunc"),
    },
)
def div_mod(make: TensorMaker) -> Samples:
    for mode in None, "trunc", "floor":
        for left, right in BROADCASTS if mode is None else BROADCASTS[:6]:
            yield make(*left, low=-9, high=9), _divisors(make, right), mode
        yield make(2, 3, low=-9, high=9), -2, mode
        yield 7, _divisors(make, (3,)), mode
    yield make.extremes().reshape(8, 1), make.extremes()


def _divisors(make: TensorMaker, shape: tuple[int, ...]) -> Tensor:
    """Powers of two and 3: none is zero, and no quotient is within rounding of a whole number without being one."""
    choices = torch.tensor([2, 1, 4, 3, -2, -4] if make.dtype.is_signed else [2, 1, 4, 3])
    return choices[make.indices(len(choices), *shape)].to(make.dtype)


@entry("PowScalarTensor", reference=torch.pow, dtypes=(float32, float64, int32), bad={"a number": ("2", floats(2))})
def pow_scalar_tensor(make: TensorMaker) -> Samples:
    yield from ((2, make(*shape, low=0)) for shape in SHAPES)
    for base in 1, 0.5, 1.1:
        yield base, make(2, 3)


@entry(
    "PowTensorScalar",
    reference=torch.pow,
    dtypes=(float32, float64, int32),
    bad={"negative powers": (ints([2]), -1), "does not fit": (ints([2], int8), 300)},
)
def pow_tensor_scalar(make: TensorMaker) -> Samples:
    yield from ((make(*shape), 2) for shape in SHAPES)
    for exponent in 0, 1, 3, -1.0, 0.5, -1.5:
        yield make(2, 3, low=1), exponent
    yield make(2, 3), 3
    yield make(2, 3, low=1), 1.1  # No float32 holds this exponent.


@entry(
    "Round",
    reference=lambda x, decimals=0: x.round(decimals=decimals) if decimals else x.round(),
    dtypes=(float32, int32),
    bad={"input (int32)": (ints([3]), 1)},
)
def round_(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    yield (make.extremes(),)
    if make.dtype.is_floating_point:
        yield (torch.tensor([0.5, 1.5, 2.5, -0.5, -1.5, -2.5]).to(make.dtype),)
        for decimals in 1, -1:
            yield torch.tensor([0.12, -1.38, 17.0, -23.0]).to(make.dtype), decimals


@entry("SiLU", reference=F.silu, bad={"may all be float16": (ints([1]),)})
def silu(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in SHAPES)
    yield (make(16, low=-100, high=100),)


def _silu_grad(dout: Tensor, x: Tensor) -> Tensor:
    dout, x = torch.broadcast_tensors(dout, x)
    x = x.conj().clone().requires_grad_()
    return torch.autograd.grad(x * x.sigmoid(), x, dout)[0]


@entry(
    "SiLUGrad",
    reference=_silu_grad,
    dtypes=(float32, complex64),
    bad={"broadcast": (floats(2), floats(3)), "dout (int32)": (ints([1]), ints([1]))},
)
def silu_grad(make: TensorMaker) -> Samples:
    yield from ((make(*left), make(*right)) for left, right in BROADCASTS)
    yield make(16), make(16, low=-100, high=100)
