"""Samples of the primitives. They keep to the contracts, so a kernel that does no more passes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, float32, int64

from ...dispatcher.decompose.primitives import DTYPES
from ...dispatcher.infer.checks import HALVES
from ..conformance.sampling import TensorMaker
from .entries import Sampler, Samples, entry, floats, ints

# Kernels break where a loop, a block or a 16-bit counter ends, and on the ranks that convolutions send.
_SHAPES = ((2, 3), (), (2, 1, 3, 2), (67,), (2, 3, 2, 2, 2, 3, 2), (4096,), (257, 259))
_ROWS = ((2, 3), (1,), (2, 1, 3, 4), (3, 131), (2, 3, 2, 2, 2, 3), (3, 1024), (65537,), (65537, 2))
_PRODUCTS = ((2, 3, 4, 5), (1, 1, 1, 1), (1, 17, 33, 9), (1, 2, 4096, 2), (2, 257, 129, 130), (1025, 2, 3, 2))


def _primitive(name: str, good: Sampler, reference: Callable[..., Any], bad: dict[str, tuple[Any, ...]]) -> None:
    dtypes = tuple(dtype for dtype in (float32, int64) if dtype in DTYPES[name])
    entry(name, reference=reference, bad=bad, dtypes=dtypes)(good)


def unary(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in _SHAPES)
    yield (make(5, low=-1e-4, high=1e-4),)  # Only a true expm1 or log1p is accurate here,
    yield (make(5, low=4, high=8),)  # and only a true erfc here.
    yield (make(16, low=-80, high=80),)
    yield (make(16, low=-60, high=60).exp(),)
    yield (make.extremes(),)


def binary(make: TensorMaker) -> Samples:
    yield from ((make(*shape), make(*shape)) for shape in _SHAPES)
    yield make.extremes().repeat_interleave(8), make.extremes().repeat(8)


def dividing(make: TensorMaker) -> Samples:
    for x, y in binary(make):
        yield x, y if y.is_floating_point() else torch.where(y == 0, torch.ones_like(y), y)


def choosing(make: TensorMaker) -> Samples:
    yield from ((make(*x.shape, low=0, high=1, dtype=torch.bool), x, y) for x, y in binary(make))


def _rows(make: TensorMaker) -> Samples:
    yield from ((make(*shape),) for shape in _ROWS)
    yield (make.extremes().reshape(4, 2),)


def summing(make: TensorMaker) -> Samples:
    yield from _rows(make)
    if make.dtype.is_floating_point:  # Equal terms all round the same way, so their plain running sum drifts.
        yield (torch.full((2, 2**16 if make.dtype in HALVES else 2**18 + 3), 0.1, dtype=make.dtype),)


def ordering(make: TensorMaker) -> Samples:
    yield from _rows(make)
    yield (make(2, 5, high=-1),)
    yield (make.extremes().flip(0).repeat(2, 3),)
    yield (make(65537).index_fill(0, torch.tensor(-1), 5),)
    yield (torch.cat([make(1000), make.extremes()[-1:], make(1000)]),)  # A vector loop may lose a NaN.


def multiplying(make: TensorMaker) -> Samples:
    for batch, rows, depth, columns in _PRODUCTS:
        yield make(batch, rows, depth), make(batch, depth, columns)
    if make.dtype in HALVES:  # Added in 16 bits, these would stop growing.
        yield torch.ones(1, 2, 4096, dtype=make.dtype), torch.ones(1, 4096, 2, dtype=make.dtype)


def gathering(make: TensorMaker) -> Samples:
    for *rows, size in _ROWS:
        index = make.indices(size, *rows, 5 if size < 1024 else 1025)
        yield make(*rows, size), index.index_fill(-1, torch.tensor(-1), size - 1)
    yield make.extremes(), torch.arange(8).flip(0)


def scattering(make: TensorMaker) -> Samples:
    """No index repeats, since it is open which repeat wins."""
    for shape in _ROWS:
        index = make(*shape, dtype=float32).argsort(-1)[..., : min((shape[-1] + 1) // 2, 1025)].contiguous()
        yield make(*shape), index, make(*index.shape)


def accumulating(make: TensorMaker) -> Samples:
    yield from ((out, index, make(*index.shape)) for out, index in gathering(make))
    yield make.extremes().flip(0), torch.arange(8), make.extremes()


def copying(make: TensorMaker) -> Samples:
    yield from ((make(*shape), make(*shape)) for shape in _SHAPES)
    yield make(8), make.extremes()
    for other in torch.bool, torch.int32, int64, float32:
        yield make(2, 3, dtype=other), make(2, 3, low=0)
        yield make(2, 3), make(2, 3, low=0, dtype=other)


def counting(make: TensorMaker) -> Samples:
    yield from ((make(size),) for size in (5, 1, 131, 65537))


def drawing(make: TensorMaker) -> Samples:
    yield from ((make(size), seed) for size, seed in ((5, 7), (1, 0), (131, 2**63 - 1), (4097, 3)))


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else (x - x.fmod(y)) // y


def _scatter(combine: Callable[[Tensor, Tensor], Tensor], out: Tensor, index: Tensor, x: Tensor) -> Tensor:
    for at, value in zip(index.split(1, -1), x.split(1, -1), strict=True):
        out.scatter_(-1, at, combine(out.gather(-1, at), value))
    return out


def _split_mix(out: Tensor, seed: int) -> Tensor:
    for position in range(len(out)):
        z = seed = (seed + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        out[position] = math.ldexp((z ^ z >> 31) >> 40, -24)
    return out


_PAIR, _INDEX = floats(2), ints([0, 1], int64)
_UNEQUAL = {"must have shape (2,)": (_PAIR, floats(1))}
_NO_AXIS = {"rank 1 or more": (floats(),)}
_BAD_SCATTER = {"like index": (floats(2), _INDEX, floats(3))}

for _name in "Exp", "Expm1", "Log", "Log1p", "Sqrt", "Sin", "Cos", "Tanh", "Erf", "Erfc", "Floor":
    _primitive(f"Prim{_name}", unary, getattr(torch, _name.lower()), {"float32 or float64": (_INDEX,)})
for _name in "Pow", "Atan2", "Add", "Sub", "Mul", "Maximum", "Lt", "Eq":
    _primitive(f"Prim{_name}", binary, getattr(torch, _name.lower()), _UNEQUAL)
_primitive("PrimDiv", dividing, _divide, {"but x is float32": (_PAIR, _INDEX)})
_primitive("PrimFmod", dividing, torch.fmod, {"no empty tensor": (floats(0), floats(0))})
_primitive("PrimAnd", binary, torch.bitwise_and, {"x is float32": (_PAIR, _PAIR)})
_primitive("PrimXor", binary, torch.bitwise_xor, {"x is float32": (_PAIR, _PAIR)})
_primitive("PrimWhere", choosing, torch.where, {"must be bool": (_PAIR, _PAIR, _PAIR)})
_primitive("PrimSum", summing, partial(torch.sum, dim=-1), _NO_AXIS)
_primitive("PrimCumsum", summing, partial(torch.cumsum, dim=-1), _NO_AXIS)
_primitive("PrimAmax", ordering, lambda x: x.max(-1).values, _NO_AXIS)
_primitive("PrimArgsort", ordering, lambda x: x.sort(stable=True).indices, _NO_AXIS)
_primitive("PrimBmm", multiplying, torch.matmul, {"to be multiplied": (floats(1, 2, 3), floats(1, 2, 3))})
_primitive("PrimGather", gathering, partial(torch.take_along_dim, dim=-1), {"the last axis": (floats(2, 2), _INDEX)})
_primitive("PrimScatter", scattering, partial(_scatter, lambda old, new: new), _BAD_SCATTER)
_primitive("PrimScatterAdd", accumulating, partial(_scatter, torch.add), _BAD_SCATTER)
_primitive("PrimScatterMax", accumulating, partial(_scatter, torch.maximum), _BAD_SCATTER)
_primitive("PrimCopy", copying, Tensor.copy_, _UNEQUAL)
_primitive("PrimIota", counting, lambda out: torch.arange(len(out), out=out), {"must be int64": (_PAIR,)})
_primitive("PrimUniform", drawing, _split_mix, {"seed is -1": (_PAIR, -1)})
