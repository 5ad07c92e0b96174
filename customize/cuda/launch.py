"""Runs a plan with a Triton kernel. Each function raises Unsupported if torch's op must serve instead."""

import functools
import importlib
import warnings
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import Unsupported
from ...dispatcher.signals import unless_interrupt
from .plans import VECTOR_BYTES, Axis, Plan, Walk, group_of, launches

WORDS = {dtype.itemsize: dtype for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)}

_compiled: set[tuple[object, ...]] = set()
_failed: dict[tuple[object, ...], str] = {}  # Trying again would cost a compilation for each call.


def move(plan: Plan, input: Tensor, fill: int | None) -> Tensor:
    """Pad, whose `fill` is the bits of a word, or Tile, which has none."""
    output, dtype = _allocate(plan, input.dtype, input.device), WORDS[plan.word]
    halves = tuple(map(_encode, divmod(fill or 0, 1 << 32)))
    for walk in launches(plan.walk):
        pointers = _pointer(input, dtype, walk.starts[0]), _pointer(output, dtype, walk.output_start)
        _launch("move", walk, pointers, halves, GROUP=group_of(walk, plan.word), PADS=fill is not None)
    return output


def mul(plan: Plan, input: Tensor, other: Tensor, dtype: torch.dtype) -> Tensor:
    output = _allocate(plan, dtype, input.device)
    for walk in launches(plan.walk):
        pointers = tuple(
            _pointer(tensor, torch.uint8 if tensor.dtype is torch.bool else tensor.dtype, start)
            for tensor, start in zip((input, other, output), (*walk.starts, walk.output_start), strict=True)
        )
        bools = {"BOOL_A": input.dtype is torch.bool, "BOOL_B": other.dtype is torch.bool}
        _launch("mul", walk, pointers, DENSE_A=walk.matches_output(0), DENSE_B=walk.matches_output(1), **bools)
    return output


def _allocate(plan: Plan, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(kernels := _kernels(), str):
        raise Unsupported(kernels)
    return torch.empty_strided(*plan.output, dtype=dtype, device=device)


@functools.cache
def _kernels() -> Any:
    """The module of kernels, or why there is none."""
    try:
        return importlib.import_module(".kernels", __package__)
    except unless_interrupt(Exception) as error:
        return _warn("Triton cannot be imported", error)


def _launch(name: str, walk: Walk, pointers: tuple[Tensor, ...], *others: object, **constants: int) -> None:
    output = pointers[-1]
    block = max(1024, 4096 // output.itemsize)
    types = [(pointer.dtype, pointer.data_ptr() % VECTOR_BYTES == 0) for pointer in pointers]
    variant = name, output.device, len(walk.axes), *types, *constants.values()
    if variant in _failed:
        raise Unsupported(_failed[variant])
    arguments = *pointers, *others, _encode(walk.words), tuple(map(_encode_axis, walk.axes))
    with torch.cuda.device_of(output):  # Triton launches on the current stream of the current device.
        if variant not in _compiled and output.is_cuda and torch.cuda.is_current_stream_capturing():
            raise Unsupported("its kernel has not been loaded, and a CUDA graph is being captured")
        try:
            kernel = getattr(_kernels(), name)[(-(-walk.words // block),)]
            kernel(*arguments, BLOCK=block, enable_fp_fusion=False, **constants)  # Triton warns unless it is told.
        except unless_interrupt(Exception) as error:
            if variant in _compiled:
                raise  # The kernel is sound, so this is the device's error, which torch's op would meet too.
            _failed[variant] = _warn("its Triton kernel cannot be compiled", error)
            raise Unsupported(_failed[variant]) from None
    _compiled.add(variant)


def _warn(problem: str, error: Exception) -> str:
    reason = f"{problem} ({type(error).__name__}: {error})"
    warnings.warn(f"pyboost leaves a CUDA call to torch, since {reason}", RuntimeWarning, stacklevel=1)
    return reason


def _pointer(tensor: Tensor, dtype: torch.dtype, start: int) -> Tensor:
    """An empty tensor at the address of the word that lies `start` words after the tensor's first element."""
    offset = int(tensor.storage_offset()) * tensor.itemsize // dtype.itemsize + start
    return tensor.new_empty(0, dtype=dtype).set_(tensor.untyped_storage(), offset, (1,), (1,))


def _encode(number: int) -> int:
    """Wraps 32 bits in a large, odd int64.

    Triton compiles a kernel anew whenever an integer in a tuple becomes 1 or a multiple of 16, or changes its type.
    """
    return 1 << 40 | number % 2**32 << 1 | 1


@functools.lru_cache(maxsize=4096)
def _encode_axis(axis: Axis) -> tuple[int, ...]:
    """The fields that kernels.py names. For n < 2**31, `n // extent` is `((n * multiplier >> 32) + n) >> shift`."""
    shift = (axis.extent - 1).bit_length()
    multiplier = 2**32 * (2**shift - axis.extent) // axis.extent + 1
    return tuple(map(_encode, (axis.extent, multiplier, shift, axis.before, axis.kept, *axis.strides)))
