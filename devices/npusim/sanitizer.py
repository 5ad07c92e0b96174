"""The sanitizer's switch and its reports."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from ...dispatcher import PyboostError
from .pipes import Pipe

Kind = Literal[
    "overflow", "bounds", "overlap", "misaligned", "uninitialized", "unwritten", "hazard", "race", "flag", "deadlock"
]
SourceLine = tuple[str, int]

# It holds for every thread, as `pb.profile` does.
_override: bool | None = None


def sanitizing() -> bool:
    return os.environ.get("PYBOOST_SANITIZE", "0") not in ("", "0") if _override is None else _override


@contextmanager
def sanitize(enabled: bool = True) -> Iterator[None]:
    """Switch the full sanitizer on or off inside the block, whatever PYBOOST_SANITIZE says."""
    global _override
    previous, _override = _override, enabled
    try:
        yield
    finally:
        _override = previous


class SanitizerError(PyboostError, RuntimeError):
    """A kernel broke a rule of the chip. `byte_range` counts from the start of `memory`.

    Both are empty if no bytes are at fault. `pipes` are those of the earlier and the later access of a `hazard`
    or a `race`.
    """

    kind: Kind
    tiling_key: int
    core: int
    memory: str
    byte_range: range
    filename: str
    lineno: int
    pipes: tuple[Pipe, Pipe] | None = None


def kernel_line(inside: int = 1) -> SourceLine:
    """The line that called into the simulator. At least `inside` of the callers are the simulator's own."""
    frame = sys._getframe(inside + 1)
    while frame.f_globals.get("__package__") == __package__ and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def source_text(line: SourceLine) -> str:
    import linecache  # Only failures and pictures need it.

    return linecache.getline(*line).strip()


def cite(line: SourceLine) -> str:
    """`file:line` for a report, with the source below it if that can be read."""
    source = source_text(line)
    return f"{line[0]}:{line[1]}" + (source and f"\n    {source}")
