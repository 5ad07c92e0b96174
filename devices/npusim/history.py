"""Which steps have accessed each byte of some memory."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from .elements import Array
from .pipes import Pipe
from .state import Step

Mode = Literal["read", "write", "spoil", "add", "max", "min"]
"""How bytes are accessed. A DMA spoils the rest of its last block; the last three are atomics."""


class Footprint(NamedTuple):
    """The bytes of one access: a run of `width` at each point of a pattern. Offsets and strides count bytes."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int
    entries: Array | None = None  # If given, only these of the first axis.

    def cells(self, table: Array, unit: int) -> Array:
        """The whole pattern, as a view of a table that has an entry for every `unit` bytes."""
        size = table.itemsize
        strides = [stride // unit * size for stride in (*self.strides, unit)]
        return np.ndarray((*self.shape, self.width // unit), table.dtype, table, self.start // unit * size, strides)

    def get(self, table: Array, unit: int) -> Array:
        return self.cells(table, unit)[... if self.entries is None else self.entries]

    def put(self, table: Array, unit: int, value: int) -> None:
        self.cells(table, unit)[... if self.entries is None else self.entries] = value


class Log:
    """Accesses in the order of their steps.

    A table says which came last at each byte, so a search costs the size of one access, however many there have been.
    Most logs are never searched, since the clocks cover all of their steps, so the table is filled only on demand.
    """

    __slots__ = ("_entered", "_pending", "_size", "_table", "_unit", "last")

    def __init__(self, size: int, unit: int) -> None:
        self.last = 0  # The number of the latest step.
        self._size, self._unit = size, unit
        self._pending: deque[tuple[Step, Footprint]] = deque()
        self._entered: list[Step] = []
        self._table: Array | None = None  # A position in `_entered`, from 1.

    def add(self, step: Step, footprint: Footprint) -> None:
        self.last = step.number
        self._pending.append((step, footprint))

    def latest(self, footprint: Footprint, until: int) -> Step | None:
        """The latest step, up to number `until`, that shares a byte with `footprint`. `until` must never go down."""
        while self._pending and self._pending[0][0].number <= until:
            self._enter(*self._pending.popleft())
        entry = 0 if self._table is None else int(footprint.get(self._table, self._unit).max())
        return self._entered[entry - 1] if entry else None

    def shared_bytes(self, footprint: Footprint) -> range:
        """The first run of bytes that `footprint` shares with the step that `latest` has just found."""
        assert self._table is not None
        both = np.zeros(len(self._table) + 1, bool)
        footprint.put(both, self._unit, True)
        both[:-1] &= self._table == footprint.get(self._table, self._unit).max()
        start = int(both.argmax())
        return range(start * self._unit, (start + int(both[start:].argmin())) * self._unit)

    def _enter(self, step: Step, footprint: Footprint) -> None:
        self._entered.append(step)
        entry = len(self._entered)
        if self._table is None:
            self._table = np.zeros(self._size // self._unit, np.uint8)
        elif entry >> 8 * self._table.itemsize:
            self._table = self._table.astype(np.min_scalar_type(entry))
        footprint.put(self._table, self._unit, entry)


@dataclass(slots=True)
class History:
    """The logs of one buffer, or of tensors that overlap in global memory."""

    size: int
    unit: int  # Every access starts and ends on a multiple of this many bytes.
    aliased: bool = False
    # One for each pipe and mode, to find hazards. Those under None hold the accesses of all pipes, to find races.
    logs: dict[tuple[Pipe | None, Mode], Log] = field(default_factory=dict)

    def log(self, pipe: Pipe | None, mode: Mode) -> Log:
        return self.logs.get((pipe, mode)) or self.logs.setdefault((pipe, mode), Log(self.size, self.unit))
