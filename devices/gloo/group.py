"""What the comm ops ask of a group of ranks, whether it is checked or not."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch.distributed as c10d
from torch import Tensor

from ...dispatcher.errors import ArgumentValueError, PyboostError
from .errors import Call
from .handle import Handle
from .streams import Event
from .tensors import host_copy, is_dense, share_storage

WORLD = "mccl_world_group"
TORCH_WORLD = "torch_world"  # The checked group behind torch.distributed's default group.
LAST_TAG = 2**31 - 1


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
        """The inputs as dense host memory that no output overwrites."""
        copy = copy or share_storage(self.inputs, self.outputs)
        return [tensor if not copy and is_dense(tensor) else host_copy(tensor) for tensor in self.inputs]


class Group(ABC):
    """Some of the world's ranks. `name` is what the comm ops take, and `ranks` lists the global ranks."""

    checked: bool

    def __init__(self, name: str, ranks: Sequence[int], global_rank: int, timeout: float) -> None:
        self.global_rank = global_rank
        self.name = name
        self.ranks = tuple(ranks)
        self.timeout = timeout
        self.group_ranks = {rank: index for index, rank in enumerate(self.ranks)}
        self._rank = self.group_ranks.get(global_rank, -1)
        self.place = f"rank {global_rank}" + ("" if name in (WORLD, TORCH_WORLD) else f" in group {name!r}")

    def rank(self) -> int:
        """This process's rank within the group, or -1 if it is not a member."""
        return self._rank

    def size(self) -> int:
        return len(self.ranks)

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds

    def __repr__(self) -> str:
        return f"<Group {self.name!r} of ranks {list(self.ranks)}>"

    def address(self, op: str | None, verb: str, peer: int | None, tag: int) -> Call:
        """Check the envelope of a message to or from a rank of the group, or from any."""
        if peer is None:
            call = Call(op, verb, self.place, "any", tag)
            self.check_envelope(call)
            return call
        known = 0 <= peer < len(self.ranks)
        call = Call(op, verb, self.place, self.ranks[peer] if known else peer, tag)
        self.check_envelope(call)
        if not known:
            raise call.error(ArgumentValueError, f"the peer is out of range: {self.extent()}")
        if peer == self._rank:
            raise call.error(ArgumentValueError, "the peer is this rank itself; copy the tensor instead")
        return call

    def check_envelope(self, call: Call) -> None:
        if self._rank < 0:
            raise call.error(ArgumentValueError, f"not a member: the group has ranks {list(self.ranks)}")
        if call.tag is not None and not 0 <= call.tag <= LAST_TAG:
            raise call.error(ArgumentValueError, f"the tag must be from 0 to 2**31 - 1, not {call.tag}")

    def extent(self) -> str:
        return f"the group's size is {len(self.ranks)}, so its ranks are 0 to {len(self.ranks) - 1}"

    @abstractmethod
    def send(self, call: Call, tensor: Tensor, peer: int, tag: int, frozen: bool) -> Handle:
        """`tensor` is dense. If `frozen`, nothing can change it before the handle is done."""

    @abstractmethod
    def receive(self, call: Call, tensor: Tensor, dense: bool, peer: int | None, tag: int) -> Handle: ...

    @abstractmethod
    def barrier(self, call: Call, description: str = "barrier", timeout: float = 0.0) -> Handle: ...

    @abstractmethod
    def run(self, call: Call, collective: Collective, blocking: bool, timeout: float = 0.0) -> Handle:
        """If `blocking`, the caller is about to wait, so nothing can change the inputs before the handle is done."""

    @abstractmethod
    def excuse(self, verb: str, error: PyboostError) -> None:
        """Tell the other ranks, if there is a way, that this one has refused its part in a collective."""

    def leave(self) -> list[str]:
        """Tell the other ranks, if there is a way, to expect nothing new. Returns the calls that this strands."""
        return []

    @abstractmethod
    def flush(self, deadline: float) -> None:
        """Wait for whatever can still end well, until `time.monotonic()` reaches the deadline."""

    @abstractmethod
    def close(self) -> list[str]:
        """Release the group's threads and connections. Returns the calls that this strands."""
