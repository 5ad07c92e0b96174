"""The sanitizer's switch and its reports."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from ...dispatcher import PyboostError

Kind = Literal["overflow", "bounds", "misaligned", "uninitialized", "race", "unwritten"]
SourceLine = tuple[str, int]

# Not per thread: autograd runs a device's backward on a thread of its own.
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
    """A kernel broke a rule of the chip. `byte_range` counts from the start of `memory`."""

    kind: Kind
    tiling_key: int
    core: int
    memory: str
    byte_range: range
    filename: str
    lineno: int


@dataclass
class Launch:
    """What the cores of one launch have in common."""

    op: str
    tiling_key: int
    ub_capacity: int
    sanitized: bool
    core: int = 0  # Cores run one after another; this is the one running.
    dma_bytes: int = 0
    simt_bytes: int = 0
    peak_ub: int = 0
    last_writes: dict[tuple[int, int], SourceLine] = field(default_factory=dict)  # By output and core.

    def report(
        self, kind: Kind, memory: str, byte_range: range, problem: str, line: SourceLine | None = None
    ) -> SanitizerError:
        import linecache  # Only failures need it.

        filename, lineno = line or kernel_line()
        source = linecache.getline(filename, lineno).strip()
        error = SanitizerError(
            f"{kind}: bytes [{byte_range.start}, {byte_range.stop}) of {memory} {problem}\n"
            f"  key {self.tiling_key}, core {self.core}, {filename}:{lineno}" + (source and f"\n    {source}")
        )
        error.op, error.kind, error.tiling_key, error.core = self.op, kind, self.tiling_key, self.core
        error.memory, error.byte_range, error.filename, error.lineno = memory, byte_range, filename, lineno
        return error


def kernel_line() -> SourceLine:
    """The line that called into the simulator."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
