"""What the sanitizer remembers of each call that a kernel makes on its core."""

from dataclasses import dataclass
from typing import Literal

from .pipes import Pipe
from .sanitizer import SourceLine

StepKind = Literal["operation", "set", "wait", "barrier"]


@dataclass(slots=True, eq=False)
class Step:
    number: int  # From 1, in the order in which the launch's cores made their calls.
    core: int
    pipe: Pipe | None  # None for a barrier on all pipes.
    kind: StepKind
    call: str
    line: SourceLine
    operands: tuple[str, ...] = ()  # For a picture: a flag's name, or the buffers and tensors, the destination last.
    awaited: "Step | None" = None  # The set that a wait ends with.
