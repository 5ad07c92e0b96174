"""A kernel's handle on memory. Making a view moves no data, and is where bounds are checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from ...dispatcher import ArgumentTypeError, ArgumentValueError, unless_interrupt
from .elements import Array, as_tensor
from .history import History
from .sanitizer import Kind, SanitizerError, SourceLine
from .state import Launch


@dataclass(slots=True, eq=False)
class Region:
    """One tensor in global memory, or one buffer in a memory of a core."""

    launch: Launch
    memory: str  # "GM", "UB", or one of the cube's.
    role: str  # "buffer", or the tensor's part in the launch, such as "input".
    number: int  # Among those of its memory and role.
    dtype: torch.dtype
    core: int | None = None  # Whose memory it is in. None for global memory.
    # The rest is the sanitizer's. A mark for each element is 0 until it is written, then the writing core's index + 1.
    marks: Array | None = None
    history: History | None = None  # None where no two accesses can conflict.
    start: int = 0  # Its first byte in the history, which overlapping tensors share.

    @property
    def name(self) -> str:
        return f"{self.role} {self.number}" if self.core is None else f"{self.memory} buffer {self.number}"

    def report(self, kind: Kind, start: int, stop: int, problem: str, line: SourceLine | None = None) -> SanitizerError:
        size = self.dtype.itemsize
        return self.launch.report(kind, self.name, range(start * size, stop * size), problem, line)


class View:
    """Elements of a tensor in global memory or of a buffer on a core. All offsets and strides count elements.

    `view[start:stop]` cuts the first axis. Nothing is clamped and negative indices do not wrap: a view
    that leaves the one it is cut from is reported.
    """

    __slots__ = ("_bits", "_marks", "_offset", "_region", "_step")

    def __init__(self, region: Region, offset: int, step: int, bits: Array, marks: Array | None) -> None:
        self._region = region
        self._offset = offset
        self._step = step  # The stride of the first axis.
        self._bits = bits
        self._marks = marks

    @property
    def shape(self) -> tuple[int, ...]:
        return self._bits.shape

    @property
    def dtype(self) -> torch.dtype:
        return self._region.dtype

    def __len__(self) -> int:
        return len(self._bits)

    def __getitem__(self, cut: slice) -> "View":
        if type(cut) is not slice or cut.step is not None:
            raise ArgumentTypeError(f"a view is cut by [start:stop] or by strided(), got [{cut!r}]")
        bits, marks, start, stop = self._bits, self._marks, cut.start or 0, cut.stop
        if start < 0 or (stop is not None and not 0 <= stop <= len(bits) and not 0 <= stop <= start):
            first, last = sorted((start, len(bits) if stop is None else stop))
            raise self._outside(first * self._step, last * self._step)
        offset = self._offset + start * self._step
        return View(self._region, offset, self._step, bits[cut], None if marks is None else marks[cut])

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "View":
        """Any regular pattern of this contiguous view's elements. A stride of 0 repeats them."""
        bits, marks, size = self._bits, self._marks, self._bits.itemsize
        span, byte_strides = _layout(tuple(shape), tuple(strides), size)
        if not span:
            return View(self._region, self._offset, 0, np.empty(shape, bits.dtype), None)
        if offset < 0 or offset + span > bits.size:
            raise self._outside(offset, offset + span)
        try:
            bits = np.ndarray(shape, bits.dtype, bits, offset * size, byte_strides)
        except unless_interrupt(ValueError):
            raise ArgumentValueError(f"strided() needs a contiguous view, got {self._describe()}") from None
        if marks is not None:
            marks = np.ndarray(shape, marks.dtype, marks, offset, strides)
        return View(self._region, self._offset + offset, strides[0], bits, marks)

    def __repr__(self) -> str:
        # For print and pdb, so it shows even what was never written, and reports nothing.
        return f"<{self._describe()}: {self._values()}>"

    def _values(self) -> torch.Tensor:
        return as_tensor(self._bits.copy(), self.dtype)

    def _describe(self) -> str:
        return f"{self.shape} {self.dtype} at byte {self._offset * self._bits.itemsize} of {self._region.name}"

    def _offsets(self) -> Array:
        """Where each element lies in the region."""
        offsets = np.array(self._offset)
        for extent, stride in zip(self._bits.shape, self._bits.strides, strict=True):
            offsets = offsets[..., None] + np.arange(extent) * (stride // self._bits.itemsize)
        return offsets

    def _byte_range(self) -> range:
        bits, start = self._bits, self._offset * self._bits.itemsize
        last = sum((extent - 1) * stride for extent, stride in zip(bits.shape, bits.strides, strict=True))
        return range(start, start + (last + bits.itemsize if bits.size else 0))

    def _outside(self, start: int, stop: int) -> SanitizerError:
        inside = self._byte_range()
        problem = f"reach outside the view they are taken from, bytes [{inside.start}, {inside.stop})"
        return self._region.report("bounds", self._offset + start, self._offset + stop, problem)


@lru_cache(maxsize=256)  # A kernel asks for the same few patterns piece after piece.
def _layout(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> tuple[int, tuple[int, ...]]:
    """How many elements a pattern spans, and its strides in bytes."""
    if not 0 < len(shape) == len(strides) or min(shape + strides) < 0:
        raise ArgumentValueError(
            f"a view needs an extent and a stride per axis, none negative, got {shape} and {strides}"
        )
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else last + 1, tuple(stride * size for stride in strides)
