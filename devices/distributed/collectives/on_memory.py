"""Runs the collectives of a group of two ranks or more that all share memory, as exchanges between pairs of them."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..c10d_private import unprofiled
from ..members import Members
from ..staging import memory_of
from ..transport.poller import spin
from ..transport.shared import SharedChannel, Transfer
from .collective import NOTHING, Executor, Parts, Steps, only, split
from .reduction import OPS

_POLL = 0.5
_ROUND = 1 << 20  # The bytes that a rank takes in before it reduces them. They should stay in the cache.


class MemoryRunner:
    def __init__(self, group: Members, group_id: int, channels: dict[int, SharedChannel]) -> None:
        """`channels` are by rank in the group."""
        self._group, self._id, self._channels = group, group_id, channels
        self._mover = _Mover(group.rank, group.size, group_id, channels)
        self._transfers: Iterator[Transfer] | None = None  # What is left of the running collective.
        self._awaited: Transfer | None = None
        self._failure: Exception | None = None

    @property
    def is_running(self) -> bool:
        return self._transfers is not None

    def connect(self) -> None:
        """The links' own channels serve every group."""

    def try_to_run(self, executor: Executor, staged: list[Tensor] | None) -> bool:
        """Run it on this thread, for as long as the peers keep up. Unless it is over, `run` must go on with it."""
        return unprofiled(self._advance, executor, staged, lambda transfer: spin(transfer.has_ended) and transfer.done)

    def run(self, executor: Executor, staged: list[Tensor] | None, is_hopeless: Callable[[], bool]) -> None:
        def wait(transfer: Transfer) -> bool:
            left, deadline, is_last_chance = None, 0.0, False
            while not transfer.wait(_POLL):
                if len(transfer.rest) != left:
                    left, deadline = len(transfer.rest), time.monotonic() + self._group.timeout - _POLL
                elif is_last_chance or time.monotonic() > deadline:
                    raise RuntimeError("the collective has stalled")
                is_last_chance = is_hopeless()
            return True

        self._advance(executor, staged, wait)

    def _advance(self, executor: Executor, staged: list[Tensor] | None, wait: Callable[[Transfer], bool]) -> bool:
        if self._transfers is None:
            steps = executor.steps(self._mover, staged or executor.staged_inputs(copy=False))
            self._transfers = itertools.chain.from_iterable(steps)
        transfers = self._transfers
        while self._awaited is None or self._awaited.done or wait(self._awaited):
            if self._failure:
                raise self._failure
            try:
                self._awaited = next(transfers, None)
            except BaseException as error:  # The steps would now seem to be over.
                self._failure = RuntimeError(f"the collective was cut short by {error!r}")
                raise
            if self._awaited is None:
                self._transfers = None
                return True
        return False

    def sever(self) -> None:
        """Let go of the caller's tensors. The peers hear from the sequencer."""
        self._failure = self._failure or RuntimeError("the group's collectives are over")
        self._transfers = None
        for channel in self._channels.values():
            channel.cancel(self._id)

    def close(self) -> None:
        """It has no connections of its own."""


class _Mover:
    """Every rank makes the same number of exchanges, so an exchange's number tells its pieces from any other's."""

    def __init__(self, rank: int, size: int, group_id: int, channels: dict[int, SharedChannel]) -> None:
        self._rank, self._size, self._id, self._channels = rank, size, group_id, channels
        self._numbers, self._none = itertools.count(), [NOTHING] * size

    def broadcast(self, buffer: Tensor, root: int) -> Steps:
        memory = memory_of(buffer)
        if self._rank == root:
            yield self._exchange(self._none, only(None, self._size, memory), buffer)
        else:
            yield self._exchange(only(root, self._size, memory), self._none, buffer)

    def scatter(self, output: Tensor, parts: list[Tensor], root: int) -> Steps:
        sent = self._split(parts, [output.nbytes] * self._size)
        yield self._exchange(only(root, self._size, memory_of(output)), sent, (output, parts))

    def gather(self, parts: list[Tensor], input: Tensor, root: int | None) -> Steps:
        expected = self._split(parts, [input.nbytes] * self._size)
        yield self._exchange(expected, only(root, self._size, memory_of(input)), (parts, input))

    def all_to_all(self, outputs: list[Tensor], inputs: list[Tensor], expected: list[int], sent: list[int]) -> Steps:
        yield self._exchange(self._split(outputs, expected), self._split(inputs, sent), (outputs, inputs))

    def reduce(self, buffers: list[Tensor], op_type: str, root: int | None) -> Steps:
        """In each round every rank reduces one share of the elements, and hands out its result."""
        for buffer in buffers:
            whole, scratch = memory_of(buffer), self._scratch(buffer.dtype, -(-buffer.numel() // self._size))
            share = scratch.nbytes // self._size
            for start in range(0, len(whole) or 1, scratch.nbytes):
                shares = [whole[start + rank * share :][:share] for rank in range(self._size)]
                own = shares[self._rank]
                yield from self._reduce_round(own, shares, op_type, scratch, buffer)
                expected = shares if root in (None, self._rank) else self._none
                yield self._exchange(expected, only(root, self._size, own), buffer)

    def reduce_scatter(self, output: Tensor, parts: list[Tensor], op_type: str, are_copies: bool) -> Steps:
        wholes, result = self._split(parts, [output.nbytes] * self._size), memory_of(output)
        longest = max(map(len, wholes))
        scratch = self._scratch(output.dtype, longest // output.itemsize)
        for start in range(0, longest or 1, share := scratch.nbytes // self._size):
            shares = [whole[start : start + share] for whole in wholes]
            yield from self._reduce_round(result[start : start + share], shares, op_type, scratch, parts)

    def _scratch(self, dtype: torch.dtype, share: int) -> Tensor:
        """Room for a share from each rank, or for as much of one as a round takes."""
        count = max(min(share, _ROUND // dtype.itemsize // self._size), 1)
        return torch.empty(self._size * count, dtype=dtype, device="cpu")

    def _reduce_round(self, result: memoryview, shares: Parts, op_type: str, scratch: Tensor, owner: object) -> Steps:
        """Send each rank its share, and reduce those that come, in the order of the ranks."""
        room = memory_of(scratch)
        rows = [room[start:][: len(result)] for start in range(0, len(room), len(room) // self._size)]
        terms = [*rows[: self._rank], shares[self._rank], *rows[self._rank + 1 :]]
        yield self._exchange(terms, shares, (scratch, owner))
        if result:
            op, tensor = OPS[op_type][1], functools.partial(torch.frombuffer, dtype=scratch.dtype)
            total = tensor(terms[0])
            for term in terms[1:-1]:
                total = op(total, tensor(term), out=tensor(rows[0]))
            op(total, tensor(terms[-1]), out=tensor(result))

    def sum_sparse(self, buffer: Tensor) -> Steps:
        own, counts = buffer.coalesce(), torch.empty(self._size, dtype=torch.int64, device="cpu")
        yield from self.gather([counts], counts.new_tensor(len(own.values())), None)
        indices = [own.indices().new_empty(own.sparse_dim(), count) for count in counts.tolist()]
        values = [own.values().new_empty(count, *own.values().shape[1:]) for count in counts.tolist()]
        for parts, part in (indices, own.indices().contiguous()), (values, own.values().contiguous()):
            yield self._exchange([*map(memory_of, parts)], only(None, self._size, memory_of(part)), (parts, part))
        sparse = functools.partial(torch.sparse_coo_tensor, size=own.shape, device="cpu", check_invariants=False)
        with torch.inference_mode(buffer.is_inference()):
            buffer.copy_(functools.reduce(torch.add, map(sparse, indices, values)).coalesce())

    def _exchange(self, expected: Parts, sent: Parts, owner: object) -> list[Transfer]:
        key, transfers = (self._id, next(self._numbers)), []
        for peer, channel in self._channels.items():
            if memory := sent[peer]:
                transfers.append(channel.post_send(key, memory, owner))
            if memory := expected[peer]:
                transfers.append(channel.post_receive(key, memory, owner))
        if (target := expected[self._rank]) and (source := sent[self._rank]) and target is not source:
            target[:] = source
        return transfers

    def _split(self, parts: list[Tensor], sizes: list[int]) -> Parts:
        return split(sizes, memory_of(parts[0])) if len(parts) == 1 else [*map(memory_of, parts)] or self._none
