"""A kernel's handle on memory. Making a view moves no data, and is where bounds are checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from ...dispatcher import ArgumentTypeError, ArgumentValueError
from .elements import Array, as_tensor
from .sanitizer import Kind, Launch, SanitizerError, SourceLine


@dataclass(slots=True, eq=False)
class Region:
    """One tensor in global memory, or one buffer in a core's UB."""

    launch: Launch
    name: str
    dtype: torch.dtype
    core: int | None = None  # Whose UB it is in. None for global memory.
    writable: bool = True
    # Under the sanitizer, a mark for each element: 0 until it is written, then the writing core's index + 1.
    marks: Array | None = None
    last_writes: dict[int, SourceLine] = field(default_factory=dict)  # By core, for an output.

    def report(self, kind: Kind, start: int, stop: int, problem: str, line: SourceLine | None = None) -> SanitizerError:
        size = self.dtype.itemsize
        return self.launch.report(kind, self.name, range(start * size, stop * size), problem, line)


class View:
    """Elements of a tensor in global memory or of a buffer in the UB. All offsets and strides count elements.

    `view[start:stop]` cuts the first axis. Nothing is clamped and negative indices do not wrap: a view
    that leaves the one it is cut from is reported.
    """

    __slots__ = ("_bits", "_marks", "_offset", "_region")

    def __init__(self, region: Region, offset: int, bits: Array, marks: Array | None) -> None:
        self._region = region
        self._offset = offset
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
        bits, marks = self._bits, self._marks
        start, stop = cut.start or 0, len(bits) if cut.stop is None else cut.stop
        step = bits.strides[0] // bits.itemsize
        if start < 0 or stop < 0 or (stop > len(bits) and stop > start):
            raise self._outside(min(start, stop) * step, max(start, stop) * step)
        return View(self._region, self._offset + start * step, bits[cut], None if marks is None else marks[cut])

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "View":
        """Any regular pattern of this contiguous view's elements. A stride of 0 repeats them."""
        bits, marks = self._bits, self._marks
        if not bits.flags.c_contiguous:
            raise ArgumentValueError(f"strided() needs a contiguous view, got {self._describe()}")
        if not 0 < len(shape) == len(strides) or min(shape) < 0 or min(strides) < 0:
            raise ArgumentValueError(
                f"a view needs an extent and a stride per axis, none negative, got {shape} and {strides}"
            )
        if 0 in shape:
            offset, strides = 0, [0] * len(shape)
        else:
            stop = offset + 1
            for extent, stride in zip(shape, strides, strict=False):
                stop += (extent - 1) * stride
            if offset < 0 or stop > bits.size:
                raise self._outside(offset, stop)
        size = bits.itemsize
        return View(
            self._region,
            self._offset + offset,
            np.ndarray(shape, bits.dtype, bits, offset * size, [stride * size for stride in strides]),
            None if marks is None else np.ndarray(shape, marks.dtype, marks, offset, strides),
        )

    def __repr__(self) -> str:
        # For print and pdb, so it shows even what was never written, and reports nothing.
        return f"<{self._describe()}: {as_tensor(self._bits.copy(), self.dtype)}>"

    def _describe(self) -> str:
        return f"{self.shape} {self.dtype} at byte {self._offset * self._bits.itemsize} of {self._region.name}"

    def _byte_range(self) -> range:
        bits, start = self._bits, self._offset * self._bits.itemsize
        last = sum((extent - 1) * stride for extent, stride in zip(bits.shape, bits.strides, strict=True))
        return range(start, start + (last + bits.itemsize if bits.size else 0))

    def _outside(self, start: int, stop: int) -> SanitizerError:
        inside = self._byte_range()
        problem = f"reach outside the view they are taken from, bytes [{inside.start}, {inside.stop})"
        return self._region.report("bounds", self._offset + start, self._offset + stop, problem)
