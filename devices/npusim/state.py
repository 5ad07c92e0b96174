"""What the cores of one launch have in common."""

from dataclasses import dataclass, field
from typing import Literal

from .pipes import Pipe
from .sanitizer import Kind, SanitizerError, SourceLine, cite, kernel_line

StepKind = Literal["operation", "set", "wait", "barrier"]


@dataclass(slots=True, eq=False)
class Step:
    """What the sanitizer remembers of one call that a kernel makes on its core."""

    number: int  # From 1, in the order in which the launch's cores made their calls.
    core: int
    pipe: Pipe | None  # None for a barrier on all pipes.
    kind: StepKind
    call: str
    line: SourceLine
    operands: tuple[str, ...] = ()  # For a picture: a flag's name, or the buffers and tensors, the destination last.
    awaited: "Step | None" = None  # The set that a wait ends with.


@dataclass
class Recording:
    """All the steps of a traced launch, and the report that ended it, if one did."""

    steps: list[Step] = field(default_factory=list)
    report: str = ""
    reported_core: int = 0
    blamed: tuple[Step, ...] = ()


@dataclass(slots=True)
class Launch:
    op: str
    tiling_key: int
    block_dim: int
    ub_capacity: int
    pipelined: bool
    sanitized: bool
    recording: Recording | None = None

    core: int = 0  # Cores take turns; this is the one running.
    now: int = 0  # The number of the latest step.
    turn_start: int = 0  # The last step before the running core's turn.
    round_start: int = 0  # The last step before the latest sync_all.
    dma_bytes: int = 0
    simt_bytes: int = 0
    peak_ub: int = 0
    last_writes: dict[tuple[int, int], SourceLine] = field(default_factory=dict)  # By output and core.
    # A read of global memory that nothing has written. It stands unless a later core of the round makes it a race.
    early_read: SanitizerError | None = None

    def begin_turn(self, core: int) -> None:
        """`core` starts, or goes on from a sync_all. In each round every core has one turn, core 0 first."""
        if self.early_read and core < self.early_read.core:
            raise self.deadlock(f"sync_all() waits for ever: core {self.early_read.core} has stopped")
        self.core, self.turn_start = core, self.now
        if core == 0:
            self.round_start = self.now

    def report(
        self,
        kind: Kind,
        memory: str,
        byte_range: range,
        problem: str,
        line: SourceLine | None = None,
        *,
        notes: str = "",
        blamed: tuple[Step, ...] = (),
    ) -> SanitizerError:
        """`problem` ends a sentence about the bytes, or is a whole one if there is no `memory`."""
        line = line or kernel_line()
        subject = memory and f"bytes [{byte_range.start}, {byte_range.stop}) of {memory} "
        headline = f"{kind}: {subject}{problem}"
        error = SanitizerError(f"{headline}\n  {notes}key {self.tiling_key}, core {self.core}, {cite(line)}")
        error.op, error.kind, error.tiling_key, error.core = self.op, kind, self.tiling_key, self.core
        error.memory, error.byte_range, (error.filename, error.lineno) = memory, byte_range, line
        if (recording := self.recording) and (self.early_read is None or kind == "race"):
            recording.report, recording.reported_core, recording.blamed = headline, self.core, blamed
        return error

    def deadlock(self, problem: str) -> SanitizerError:
        """For the wait that is the running core's latest step."""
        steps = self.recording.steps if self.recording else []
        own = [step for step in steps if step.core == self.core]
        return self.report("deadlock", "", range(0), problem, blamed=tuple(own[-1:]))
