"""Fills and reads tensors through their addresses, so that neither relies on the ops that are being compared."""

import ctypes
import math
import zlib
from dataclasses import dataclass

import numpy as np
import torch

# The last two are NaNs with payloads, which show which operand a kernel passed on.
SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, 0.5, np.inf, -np.inf, np.nan, -np.nan, 1e-40, 3e38, 0.0, 0.0])
SPECIAL.view(np.uint64)[-2:] = 0x7FFA_B000_0000_0000, 0xFFFC_D000_0000_0000


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def dense_strides(shape, order=None):
    """`order` lists the axes from the outermost to the innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def extent(shape, strides):
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def values(draw, dtype, count, special=False, below=None):
    """An array with the bytes of `count` elements."""
    if dtype == torch.bool:
        return draw.random(count) < 0.5
    if below is not None:
        return draw.integers(0, max(below, 1), count).astype(name_of(dtype))
    if dtype.is_complex:
        return values(draw, dtype.to_real(), 2 * count, special)
    if not dtype.is_floating_point:
        bound = 2**40 if special else 9
        return draw.integers(-bound, bound, count).astype(name_of(dtype))
    reals = draw.standard_normal(count)
    if special:
        reals = np.where(draw.random(count) < 0.4, draw.choice(SPECIAL, count), reals)
    with np.errstate(all="ignore"):
        if dtype == torch.bfloat16:
            return (reals.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
        return reals.astype(name_of(dtype))


def over(storage, dtype, offset, shape, strides):
    return torch.empty(0, dtype=dtype).set_(storage, offset, shape, strides)


@dataclass
class Layout:
    """All of an input but its values."""

    dtype: torch.dtype
    shape: tuple
    strides: tuple
    offset: int = 0
    kind: str = "tensor"  # Or leaf, parameter, inference, subclass.
    special: bool = False
    below: int | None = None  # For indices.
    inside: str | None = None  # The input whose storage this one shares.

    def make(self, draw, earlier=None):
        if self.inside:
            storage = earlier[self.inside].untyped_storage()
        else:
            data = values(draw, self.dtype, self.offset + extent(self.shape, self.strides), self.special, self.below)
            storage = torch.UntypedStorage(data.nbytes)
            ctypes.memmove(storage.data_ptr(), data.ctypes.data, data.nbytes)
        if self.kind == "inference":
            with torch.inference_mode():
                return over(storage, self.dtype, self.offset, self.shape, self.strides)
        tensor = over(storage, self.dtype, self.offset, self.shape, self.strides)
        if self.kind == "parameter":
            return torch.nn.Parameter(tensor)
        return tensor.as_subclass(Subclass) if self.kind == "subclass" else tensor.requires_grad_(self.kind == "leaf")


class Subclass(torch.Tensor):
    pass


def is_plain(tensor):
    return tensor.layout == torch.strided and tensor.is_cpu and not tensor.is_nested


def storage_bytes(tensor):
    storage = tensor.untyped_storage()
    return ctypes.string_at(storage.data_ptr(), storage.nbytes()) if storage.data_ptr() else b""


def element_bytes(tensor):
    shape, size = tuple(tensor.shape), tensor.element_size()
    if not math.prod(shape) or not (stored := storage_bytes(tensor)):
        return b""
    axes = [axis for axis, length in enumerate(shape) if length > 1]  # NumPy takes fewer axes than torch.
    shape, strides = [shape[axis] for axis in axes], [tensor.stride()[axis] * size for axis in axes]
    return np.ndarray(shape, f"V{size}", stored, tensor.storage_offset() * size, strides).tobytes()


def digest(data, width, limit):
    """The elements in hexadecimal, each with its high byte first, or a checksum if there are over `limit` bytes."""
    if len(data) > limit:
        return f"crc {zlib.crc32(data):08x} of {len(data)} bytes"
    return " ".join(reversed(data[::-1].hex(" ", width).split()))
