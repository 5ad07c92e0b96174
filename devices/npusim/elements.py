"""Elements are stored and moved as unsigned integers of their size, so every dtype is exact to the bit."""

import sys
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...dispatcher import ArgumentTypeError, ArgumentValueError, unless_interrupt

Array = NDArray[Any]
Element = bool | int | float | complex | bytes
"""A number, or the bytes of one element."""

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_STORAGE = {each: _UNSIGNED.get(each.itemsize) for each in vars(torch).values() if type(each) is torch.dtype}
_SIGNED = {dtype.itemsize: dtype for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)}


def storage_type(dtype: torch.dtype) -> np.dtype[Any]:
    if type(dtype) is not torch.dtype or (storage := _STORAGE.get(dtype)) is None:
        raise ArgumentTypeError(f"a core handles torch dtypes of at most 8 bytes, got {dtype!r}")
    return storage


def as_tensor(bits: Array, dtype: torch.dtype) -> torch.Tensor:
    """A CPU tensor over the same memory."""
    return torch.from_numpy(bits).view(dtype)


def bits_of(tensor: torch.Tensor) -> Array:
    """The elements of a CPU tensor, over the same memory."""
    size = tensor.dtype.itemsize
    return tensor.view(_SIGNED[size]).numpy().view(_UNSIGNED[size])


def to_bytes(value: complex, dtype: torch.dtype) -> bytes:
    """One element of `dtype`, converted as torch's fill converts it."""
    if type(value) is int and value == 0 and dtype is not torch.float8_e8m0fnu:  # That type has no zero.
        return bytes(dtype.itemsize)
    pair = np.empty((2, dtype.itemsize), np.uint8)  # With one element, torch skips some of its range checks.
    try:
        as_tensor(pair, dtype).fill_(value)
    except unless_interrupt(RuntimeError, TypeError, OverflowError) as error:
        raise ArgumentValueError(f"the value {value!r} cannot be stored as {dtype}") from error
    return pair.tobytes()[: dtype.itemsize]


def to_bits(value: Element, dtype: torch.dtype) -> int:
    return _bits_in(value if isinstance(value, bytes) else to_bytes(value, dtype), dtype)


@lru_cache(maxsize=64)  # A kernel fills piece after piece with one value.
def _bits_in(value: bytes, dtype: torch.dtype) -> int:
    if len(value) != dtype.itemsize:
        raise ArgumentValueError(f"an element of {dtype} has {dtype.itemsize} bytes, got {len(value)}")
    return int.from_bytes(value, sys.byteorder)
