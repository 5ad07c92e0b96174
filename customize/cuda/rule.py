"""Says whether a kernel should be faster than torch's op, from a rough model of both.

Costs are picoseconds on a large GPU, fitted to a prototype of the kernels. Only their ratios matter.
"""

import math

from ...dispatcher import Unsupported
from ..cpu.tile import MOST_ELEMENTS
from .plans import MOST_AXES, Plan, Walk, group_of

_BYTE = 0.24  # to read or write one
_AXIS = 0.4  # for a kernel to find a word's index on one axis
_PADDED_AXIS = 0.5  # and to check it
_TORCH_ELEMENT = 1.8  # what torch's loop adds for each element, unless all operands are dense and of one dtype
_LAUNCH = 50e6  # Python's time to start a kernel
_MARGIN = 1.2


def check_mul(plan: Plan, input_bytes: int, casts: bool) -> None:
    walk = plan.walk
    memory = (input_bytes + walk.words * plan.word) * _BYTE
    both_match = walk.matches_output(0) and walk.matches_output(1)
    theirs = memory + (walk.words * _TORCH_ELEMENT if casts or not both_match else 0)
    _check(walk, max(memory, walk.words * len(walk.axes) * _AXIS), theirs)


def check_pad(plan: Plan, itemsize: int) -> None:
    """torch fills the whole output, and then copies the input into it."""
    walk = plan.walk
    written, read = walk.words * plan.word, math.prod([axis.kept for axis in walk.axes]) * plan.word
    theirs = (written + 2 * read) * _BYTE + (read // itemsize * _TORCH_ELEMENT if len(walk.axes) > 1 else 0)
    _check(walk, max((written + read) * _BYTE, _indexing(plan, _PADDED_AXIS)), theirs)


def check_tile(plan: Plan, itemsize: int) -> None:
    walk = plan.walk
    written = walk.words * plan.word
    memory = (written + math.prod([axis.extent for axis in walk.axes if axis.strides[0]]) * plan.word) * _BYTE
    theirs = memory + (0 if walk.matches_output(0) else written // itemsize * _TORCH_ELEMENT)
    _check(walk, max(memory, _indexing(plan, _AXIS)), theirs)


def _indexing(plan: Plan, per_axis: float) -> float:
    rank, group = len(plan.walk.axes), group_of(plan.walk, plan.word)
    return plan.walk.words * per_axis * (rank if group == 1 else 1.5 + rank / group)


def _check(walk: Walk, ours: float, theirs: float) -> None:
    if walk.words > MOST_ELEMENTS:
        raise Unsupported("the output is too large")
    if len(walk.axes) > MOST_AXES:
        raise Unsupported(f"the call has more than {MOST_AXES} axes that cannot be merged")
    if max(walk.axes[0].strides) > 1 and walk.axes[0].kept > 1:
        raise Unsupported("an input's rows have gaps, so that reading it is the cost, for torch too")
    if max(ours, _LAUNCH) * _MARGIN > theirs:
        raise Unsupported("torch's op should be as fast")
