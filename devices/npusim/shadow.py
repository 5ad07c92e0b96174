"""The sanitizer's checks on each operation, and the marks that say which elements have been written."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .chip import BLOCK
from .clocks import Clocks
from .conflicts import Touch, check_and_log
from .elements import Array
from .history import Footprint, Mode
from .operands import first_run
from .pipes import Pipe
from .sanitizer import SanitizerError, SourceLine
from .view import Region, View

Ints = tuple[int, ...]

_IN_ORDER = (Pipe.S, Pipe.V)  # Each of their operations ends before their next starts.


class Access(NamedTuple):
    """One operand of an operation."""

    view: View
    mode: Mode
    starts: Array | None = None  # If given, the view is 1-d, and only `width` elements from each of these are accessed.
    width: int = 1

    @property
    def size(self) -> int:
        return self.view._bits.size if self.starts is None else self.starts.size * self.width

    def footprint(self) -> Footprint:
        view, _, starts, width = self
        bits = view._bits
        start = view._region.start + view._offset * bits.itemsize
        if starts is None:
            return Footprint(start, bits.shape, bits.strides, bits.itemsize)
        starts = starts.astype(np.min_scalar_type(len(bits)))  # A copy, since the kernel may change its own.
        return Footprint(start, (len(bits) - width + 1, width), bits.strides * 2, bits.itemsize, starts)


def check_operation(clocks: Clocks, pipe: Pipe, call: str, accesses: Sequence[Access]) -> None:
    """Checks an operation before it runs, and records what it will do. Its destination is the last access."""
    launch = accesses[0].view._region.launch
    names = [access.view._region.name for access in accesses] if launch.recording else []
    step = clocks.step(pipe, "operation", call, *names)
    accesses = [access for access in accesses if access.size]
    touches = []
    for access in accesses:
        view, mode, index, _ = access
        region = view._region
        tail = _check_bursts(view, mode == "write") if call == "copy" and region.memory == "UB" else None
        if mode != "write" and (report := _find_unwritten(view, index)):
            if region.core is None and region.history and launch.early_read is None:
                region.history.log(None, mode).add(step, access.footprint())
                launch.early_read = report
            raise report
        if region.history:
            touches.append(Touch(region, mode, access.footprint(), mode == "write" and _is_untouched(view)))
            if tail:
                touches.append(Touch(region, "spoil", tail))
    check_and_log(step, pipe, touches, clocks)
    if accesses and accesses[-1].mode != "read":
        _mark_written(accesses[-1], step.line)
    if pipe in _IN_ORDER:
        clocks.finish(pipe)


def _find_unwritten(view: View, index: Array | None) -> SanitizerError | None:
    marks = view._marks
    if marks is None or _are_written(marks if index is None or index.size >= marks.size else marks[index]):
        return None
    if index is not None and _are_written(marks := marks[index]):
        return None
    offsets = view._offsets() if index is None else view._offsets()[index]
    return view._region.report("uninitialized", *first_run(offsets[marks == 0]), "are read but were never written")


def _are_written(marks: Array) -> bool:
    return int(np.count_nonzero(marks)) == marks.size  # all() takes several times as long to start.


def _is_untouched(view: View) -> bool:
    """Whether these are unwritten elements of a tensor that no other overlaps. Most writes are, and need no search."""
    region = view._region
    is_alone = region.core is None and region.history is not None and not region.history.aliased
    return is_alone and not region.launch.early_read and view._marks is not None and not np.count_nonzero(view._marks)


def _mark_written(access: Access, line: SourceLine) -> None:
    view, _, index, width = access
    marks, region, core = view._marks, view._region, view._region.launch.core
    if marks is None:
        return
    if region.role == "output":
        region.launch.last_writes[region.number, core] = line
    if index is None:
        marks.fill(core + 1)
    elif not _are_written(marks):
        marks[index[..., None] + np.arange(width)] = core + 1


def _check_bursts(view: View, lands: bool) -> Footprint | None:
    """Every burst on the UB side of a DMA starts on a block. Those that land spoil the rest of their last block.

    Returns the bytes that they spoil.
    """
    bits, region = view._bits, view._region
    size = bits.itemsize
    burst, shape, strides, steps = _bursts(bits.shape, bits.strides, size)
    for step in steps:
        if (start := view._offset * size + step) % BLOCK:
            problem = f"are one burst of a DMA, which must start on a {BLOCK}-byte boundary"
            raise region.report("misaligned", start // size, (start + burst) // size, problem)
    if not lands or not burst % BLOCK or region.marks is None:
        return None
    tail = Footprint(view._offset * size + burst, shape, strides, -burst % BLOCK)
    tail.put(region.marks, size, 0)
    return tail


@lru_cache(maxsize=256)
def _bursts(shape: Ints, strides: Ints, burst: int) -> tuple[int, Ints, Ints, Ints]:
    """A burst's bytes, the pattern of the bursts, and where the first one and the second on each axis start."""
    while shape and (shape[-1] == 1 or strides[-1] == burst):
        burst, shape, strides = burst * shape[-1], shape[:-1], strides[:-1]
    seconds = [stride for extent, stride in zip(shape, strides, strict=True) if extent > 1]
    return burst, shape, strides, (0, *reversed(seconds))


def check_all_written(output: Region, kernel: SourceLine) -> None:
    marks = output.marks
    if marks is None or _are_written(marks):
        return
    start = int(marks.argmin())
    rest = marks[start:] != 0
    stop = start + int(rest.argmax()) if rest.any() else len(marks)
    # No core is at fault for certain, so point at the likeliest: the one that stopped just short.
    if start == 0 and stop == len(marks):
        output.launch.core = 0
        raise output.report("unwritten", start, stop, "were written by no core", kernel)
    output.launch.core = core = int(marks[start - 1] if start else marks[stop]) - 1
    problem = f"were written by no core; core {core} wrote the bytes just {'before' if start else 'after'}"
    raise output.report("unwritten", start, stop, problem, output.launch.last_writes[output.number, core])
