"""The full sanitizer's checks. They work on the marks that shadow each UB buffer and each output."""

import numpy as np

from .chip import BLOCK
from .elements import Array
from .sanitizer import SourceLine, kernel_line
from .view import Region, View


def check_read(view: View, index: Array | None = None) -> None:
    """The running core reads the view, or these elements of a 1-d view."""
    marks, region = view._marks, view._region
    if marks is None or not marks.size:
        return
    mine = region.launch.core + 1
    # Only the core itself marks its UB, so there one pass is enough.
    if marks.min() == mine and (region.core is not None or marks.max() == mine):
        return
    offsets, marks = _select(view, marks, index)
    if (marks == 0).any():
        raise region.report("uninitialized", *_first_run(offsets[marks == 0]), "are read but were never written")
    _check_race(region, offsets, marks, "read")


def mark_written(view: View, index: Array | None = None, width: int = 1) -> None:
    """The running core writes the view, or `width` elements from each `index` of a 1-d view in its UB."""
    marks, region = view._marks, view._region
    if marks is None or not marks.size:
        return
    mine = region.launch.core + 1
    if region.core is None:
        if marks.max():
            _check_race(region, *_select(view, marks, None), "written")
        region.launch.last_writes[region.number, region.launch.core] = kernel_line()
    if index is None:
        marks.fill(mine)
    elif marks.min() == 0:
        marks[index[..., None] + np.arange(width)] = mine


def check_dma(view: View, lands: bool) -> None:
    """Every burst on the UB side of a DMA starts on a block, and one that lands spoils the rest of its last."""
    marks, region = view._marks, view._region
    if marks is None or region.marks is None or not marks.size:
        return
    block = BLOCK // view._bits.itemsize
    shape, strides = list(marks.shape), list(marks.strides)
    burst = 1
    while shape and (shape[-1] == 1 or strides[-1] == burst):
        burst *= shape.pop()
        strides.pop()

    second_bursts = [stride for extent, stride in zip(shape, strides, strict=True) if extent > 1]
    for step in 0, *reversed(second_bursts):
        if (start := view._offset + step) % block:
            problem = f"are one burst of a DMA, which must start on a {BLOCK}-byte boundary"
            raise region.report("misaligned", start, start + burst, problem)
    if lands and (tail := -burst % block):
        np.ndarray((*shape, tail), np.uint8, region.marks, view._offset + burst, (*strides, 1)).fill(0)


def check_all_written(output: Region, kernel: SourceLine) -> None:
    marks = output.marks
    if marks is None or not marks.size or marks.min():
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


def _select(view: View, marks: Array, index: Array | None) -> tuple[Array, Array]:
    """Where the accessed elements lie in their region, and their marks."""
    if index is not None:
        return view._offset + index * marks.strides[0], marks[index]
    offsets = np.array(view._offset)
    for extent, stride in zip(marks.shape, marks.strides, strict=True):
        offsets = offsets[..., None] + np.arange(extent) * stride
    return offsets, marks


def _check_race(region: Region, offsets: Array, marks: Array, verb: str) -> None:
    others = marks[(marks != 0) & (marks != region.launch.core + 1)]
    if others.size:
        problem = f"are {verb} here, and were written by core {others[0] - 1}"
        raise region.report("race", *_first_run(offsets[marks == others[0]]), problem)


def _first_run(offsets: Array) -> tuple[int, int]:
    offsets = np.unique(offsets)
    consecutive = np.count_nonzero(offsets - np.arange(len(offsets)) == offsets[0])
    return int(offsets[0]), int(offsets[0] + consecutive)
