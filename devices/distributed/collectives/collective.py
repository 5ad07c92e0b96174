"""One rank's part in a collective: what it means, apart from what runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from ..checks.arguments import check_pairs
from ..checks.signature import Signature, Splits
from ..members import Members
from ..staging import host_copy, is_packed, share_storage

INLINE = 512 * 1024  # Up to this many bytes for all the ranks together, copies cost less than a mover's steps.
NOTHING = memoryview(b"")

Steps = Iterator[Any]  # What a mover has started, for its runner to wait for.
Parts = list[memoryview]  # By rank.


def only(root: int | None, size: int, whole: memoryview) -> Parts:
    """The same bytes for the root alone, or with None for every rank."""
    return [whole] * size if root is None else [whole if rank == root else NOTHING for rank in range(size)]


def split(sizes: Sequence[int], whole: memoryview) -> Parts:
    return [whole[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]


class Mover(Protocol):
    """What every collective is made of, `on_gloo` or `on_memory`. A `root` of None means every rank.

    The tensors are packed. A list of parts has one for each rank, or is one tensor that holds them all in order.
    """

    def broadcast(self, buffer: Tensor, root: int) -> Steps: ...

    def scatter(self, output: Tensor, parts: list[Tensor], root: int) -> Steps: ...

    def gather(self, parts: list[Tensor], input: Tensor, root: int | None) -> Steps: ...

    def all_to_all(self, outputs: list[Tensor], inputs: list[Tensor], expected: list[int], sent: list[int]) -> Steps:
        """The last two are the bytes of each rank's part."""

    def reduce(self, buffers: list[Tensor], op_type: str, root: int | None) -> Steps:
        """In place. Only the root's buffers are sure to hold the result."""

    def reduce_scatter(self, output: Tensor, parts: list[Tensor], op_type: str, are_copies: bool) -> Steps:
        """The parts in a list may differ in size. It may overwrite them only if they `are_copies`."""

    def sum_sparse(self, buffer: Tensor) -> Steps: ...


class Inline(NamedTuple):
    """A way round the mover for a small collective: its bytes travel with the signatures, if every rank's do."""

    pack: Callable[[], Parts]  # A copy of what goes to each rank.
    combine: Callable[[Parts], None]  # Writes the outputs from what has come. It may be run twice.


class Executor(NamedTuple):
    """What moves a collective's data, once the ranks agree."""

    inputs: Sequence[Tensor]  # Only read.
    outputs: Sequence[Tensor]
    steps: Callable[[Mover, list[Tensor]], Steps]  # It takes the staged inputs, and ends by writing the outputs.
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

    def steps(mover: Mover, staged: list[Tensor]) -> Steps:
        remaining = iter(staged)
        running = [executor.steps(mover, list(islice(remaining, len(executor.inputs)))) for executor in executors]
        started = [next(works) for works in running]
        for first, rest in zip(started, running, strict=True):
            yield first
            yield from rest

    tensors = tuple(tensor for part in parts for tensor in part.signature.tensors)
    inputs = [tensor for executor in executors for tensor in executor.inputs]
    outputs = [tensor for executor in executors for tensor in executor.outputs]
    return Collective(parts[0].signature._replace(tensors=tensors), Executor(inputs, outputs, steps))
