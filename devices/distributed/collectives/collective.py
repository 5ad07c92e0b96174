"""One rank's part in a collective."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch.distributed as c10d
from torch import Tensor

from ..errors import Call
from ..members import Members
from ..staging import host_copy, is_packed, share_storage
from ..streams import Event

Shapes = list[list[int]]
Steps = Iterator[c10d.Work]


class Splits(NamedTuple):
    """The shapes that a rank sends to each rank, and expects from each, where these may differ between ranks."""

    sent: Shapes
    expected: Shapes


class Inline(NamedTuple):
    """A way round gloo for a small collective: each rank's bytes travel with its description."""

    pack: Callable[[], bytes]
    combine: Callable[[list[bytes]], None]  # Takes every rank's bytes, in order, and writes the outputs.


class Collective(NamedTuple):
    """One rank's part in a collective, with its arguments checked. Nothing has been read or written yet."""

    description: str  # Equal on all ranks, if they agree: "broadcast of torch.float32 (4,) from rank 0".
    inputs: Sequence[Tensor]  # Only read.
    outputs: Sequence[Tensor]
    # Takes gloo and the staged inputs. It starts all its Works, yields each to be waited for, and writes the outputs.
    steps: Callable[[c10d.ProcessGroup, list[Tensor]], Steps]
    splits: Splits | None = None
    inline: Inline | None = None
    events: Sequence[Event] = ()  # To be waited for, before any thread but the caller's touches the tensors.

    def staged_inputs(self, *, copy: bool) -> list[Tensor]:
        """The inputs as packed host memory that no output overwrites."""
        copy = copy or share_storage(self.inputs, self.outputs)
        return [tensor if not copy and is_packed(tensor) else host_copy(tensor) for tensor in self.inputs]


Plan = Callable[[Call, Members], Collective]


def plan_coalesced(plans: Sequence[Plan], call: Call, group: Members) -> Collective:
    """Several collectives as one, which the ranks agree on at once."""
    parts = [plan(call, group) for plan in plans]

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        remaining = iter(staged)
        running = [part.steps(gloo, list(islice(remaining, len(part.inputs)))) for part in parts]
        started = [next(works) for works in running]
        for first, rest in zip(started, running, strict=True):
            yield first
            yield from rest

    inputs = [tensor for part in parts for tensor in part.inputs]
    outputs = [tensor for part in parts for tensor in part.outputs]
    return Collective(" and ".join(part.description for part in parts), inputs, outputs, steps)
