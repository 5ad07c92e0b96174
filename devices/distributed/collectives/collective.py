"""One rank's part in a collective: what it means, apart from what runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch.distributed as c10d
from torch import Tensor

from ..checks.arguments import check_pairs
from ..checks.signature import Signature, Splits
from ..members import Members
from ..staging import host_copy, is_packed, share_storage

Steps = Iterator[c10d.Work]


class Inline(NamedTuple):
    """A way round gloo for a small collective: each rank's bytes travel with its signature."""

    pack: Callable[[], bytes]
    combine: Callable[[list[bytes]], None]  # Takes every rank's bytes, in order, and writes the outputs.


class Executor(NamedTuple):
    """What moves a collective's data, once the ranks agree."""

    inputs: Sequence[Tensor]  # Only read.
    outputs: Sequence[Tensor]
    # Takes gloo and the staged inputs. It starts all its Works, yields each to be waited for, and writes the outputs.
    steps: Callable[[c10d.ProcessGroup, list[Tensor]], Steps]
    inline: Inline | None = None

    def staged_inputs(self, *, copy: bool) -> list[Tensor]:
        """The inputs as packed host memory that no output overwrites."""
        copy = copy or share_storage(self.inputs, self.outputs)
        return [tensor if not copy and is_packed(tensor) else host_copy(tensor) for tensor in self.inputs]


class Collective(NamedTuple):
    """Its arguments have been checked, and nothing has been read or written yet."""

    signature: Signature
    executor: Executor | None = None  # A barrier has none.
    splits: Splits | None = None


Plan = Callable[..., Collective]  # It takes the group's members, and then the call's arguments.


def for_pairs(plan: Plan) -> Plan:
    """A plan for one output and one input, as one for a list of each."""

    def plan_pairs(group: Members, outputs: Sequence[Tensor], inputs: Sequence[Tensor], *rest: object) -> Collective:
        check_pairs(outputs, inputs)
        return coalesce([plan(group, *pair, *rest) for pair in zip(outputs, inputs, strict=True)])

    return plan_pairs


def coalesce(parts: Sequence[Collective]) -> Collective:
    """Several collectives of one kind as one, which the ranks agree on at once."""
    executors = [part.executor for part in parts if part.executor]

    def steps(gloo: c10d.ProcessGroup, staged: list[Tensor]) -> Steps:
        remaining = iter(staged)
        running = [executor.steps(gloo, list(islice(remaining, len(executor.inputs)))) for executor in executors]
        started = [next(works) for works in running]
        for first, rest in zip(started, running, strict=True):
            yield first
            yield from rest

    tensors = tuple(tensor for part in parts for tensor in part.signature.tensors)
    inputs = [tensor for executor in executors for tensor in executor.inputs]
    outputs = [tensor for executor in executors for tensor in executor.outputs]
    return Collective(parts[0].signature._replace(tensors=tensors), Executor(inputs, outputs, steps))
