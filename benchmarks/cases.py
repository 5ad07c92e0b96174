"""Mul, Pad and Tile at middle and large sizes, each as the same call in pyboost, torch and numpy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import pyboost as pb

Calls = dict[str, Callable[[], Any]]


class Case(NamedTuple):
    family: str
    title: str
    build: Callable[..., Calls]  # takes a factor for the first axis

    def checked(self) -> Calls:
        """The calls, once they have been seen to agree."""
        calls = self.build()
        result = calls["pyboost"]()
        torch.testing.assert_close(result, calls["torch"](), rtol=0, atol=0, check_stride=True)
        assert np.array_equal(result.numpy(), calls["numpy"]())
        return calls


def _tensor(shape: Sequence[int], dtype: str, scale: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(len(dtype))
    values = torch.randint(
        2 if dtype == "bool" else 100, (shape[0] * scale, *shape[1:]), generator=generator, dtype=torch.int8
    )
    return values.to(getattr(torch, dtype))


def _mul(shapes: Sequence[Sequence[int]], dtypes: Sequence[str], scale: int = 1) -> Calls:
    x, y = (_tensor(shape, dtype, scale if shape[0] > 1 else 1) for shape, dtype in zip(shapes, dtypes, strict=True))
    return {
        "pyboost": partial(pb.mul, x, y),
        "torch": partial(torch.mul, x, y),
        "numpy": partial(np.multiply, x.numpy(), y.numpy()),
    }


def _pad(shape: Sequence[int], dtype: str, paddings: list[tuple[int, int]], scale: int = 1) -> Calls:
    x, flat = _tensor(shape, dtype, scale), [amount for pair in paddings[::-1] for amount in pair]
    return {
        "pyboost": partial(pb.pad, x, paddings),
        "torch": partial(F.pad, x, flat),
        "numpy": partial(np.pad, x.numpy(), paddings),
    }


def _tile(shape: Sequence[int], dims: Sequence[int], scale: int = 1) -> Calls:
    x = _tensor(shape, "float32", scale)
    return {
        "pyboost": partial(pb.tile, x, dims),
        "torch": partial(torch.tile, x, dims),
        "numpy": partial(np.tile, x.numpy(), dims),
    }


_DTYPE_PAIRS = [
    ("float32",) * 2,
    ("uint8", "float32"),
    ("int8", "uint8"),
    ("float32", "float64"),
    ("float16", "float32"),
]
_PADS = [
    ((1991203,), "float32", [(9, 17)]),
    ((1239, 1025), "bool", [(20, 25), (10, 18)]),
    ((109, 7078, 4), "int8", [(15, 22), (11, 1), (22, 5)]),
    ((70, 73, 74, 69), "float16", [(5, 3), (4, 4), (4, 4), (5, 4)]),
    ((4, 45, 42, 21), "bool", [(24, 14), (6, 17), (6, 7), (15, 17)]),
    ((32, 64, 112, 112), "float32", [(0, 0), (0, 0), (1, 1), (1, 1)]),
]
_TILES = [((512, 512), (4, 4)), ((1000, 3), (64, 16)), ((64, 1, 512, 128), (1, 8, 1, 1)), ((100000, 2), (8, 2))]

LARGE = [
    *(
        Case("Mul", f"{' x '.join(dtypes)}, 2^{power}", partial(_mul, [(1 << power,)] * 2, dtypes))
        for power in (20, 24)
        for dtypes in _DTYPE_PAIRS
    ),
    Case("Mul", "float32 (4096, 1) x (1, 4096)", partial(_mul, [(4096, 1), (1, 4096)], _DTYPE_PAIRS[0])),
    *(Case("Pad", f"{dtype} {shape}", partial(_pad, shape, dtype, paddings)) for shape, dtype, paddings in _PADS),
    *(Case("Tile", f"{shape} by {dims}", partial(_tile, shape, dims)) for shape, dims in _TILES),
]

_MIDDLE_MULS = [
    *(([(1 << power,)] * 2, ("float32", "float32")) for power in (10, 13, 16, 19)),
    ([(256, 256), (256,)], ("float32", "float32")),
    ([(128, 1), (1, 128)], ("float32", "float32")),
    ([(5000, 3), (3,)], ("float32", "float32")),
    ([(1 << 14,)] * 2, ("uint8", "float32")),
    ([(1 << 18,)] * 2, ("float16", "float32")),
    ([(1 << 15,)] * 2, ("float16", "float16")),
    ([(1 << 17,)] * 2, ("int64", "int64")),
]
_MIDDLE_PADS = [
    *(((side, side), "float32", [(1, 1), (2, 2)]) for side in (32, 128, 512)),
    ((4, 16, 32, 32), "float32", [(0, 0), (0, 0), (1, 1), (1, 1)]),
    ((100, 100, 3), "uint8", [(2, 2), (2, 2), (0, 1)]),
]
_MIDDLE_TILES = [*(((side, side), (2, 2)) for side in (16, 64, 256)), ((1000, 3), (4, 8)), ((100_000,), (5,))]

MIDDLE = [
    *(
        Case("Mul", " x ".join(f"{d} {s}" for s, d in zip(shapes, dtypes, strict=True)), partial(_mul, shapes, dtypes))
        for shapes, dtypes in _MIDDLE_MULS
    ),
    *(Case("Pad", f"{dtype} {shape}", partial(_pad, shape, dtype, pairs)) for shape, dtype, pairs in _MIDDLE_PADS),
    *(Case("Tile", f"{shape} by {dims}", partial(_tile, shape, dims)) for shape, dims in _MIDDLE_TILES),
]
