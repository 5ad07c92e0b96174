"""Who is in a group. The checks need no more of it than this."""

from collections.abc import Sequence

from ...dispatcher.errors import ArgumentValueError
from ...dispatcher.schema.values import as_int
from .errors import Call

LAST_TAG = 2**31 - 1


class Members:
    """Some of the world's ranks. `ranks` lists the global ones, and `rank` is this process's index in it."""

    def __init__(self, name: str, ranks: Sequence[int], global_rank: int, timeout: float) -> None:
        self.name, self.ranks, self.global_rank = name, tuple(ranks), global_rank
        self.rank, self.size = ranks.index(global_rank), len(ranks)
        self.peers = [rank for rank in ranks if rank != global_rank]
        self.timeout = timeout
        self.is_open = True
        self.shares_memory = False  # Whether its collectives go through that.
        self.is_default = False  # Messages leave out its name, and later groups share its transport.

    def qualifier(self) -> str:
        return "" if self.is_default else f" in group {self.name!r}"

    def extent(self) -> str:
        return f"the group's size is {self.size}, so its ranks are 0 to {self.size - 1}"

    def is_root(self, root: int | None, name: str) -> bool:
        """Check a collective's root, and say whether this rank is it. With None, every rank is."""
        if root is not None and not 0 <= root < self.size:
            raise ArgumentValueError(f"{name} is {root}, which is out of range: {self.extent()}")
        return root in (None, self.rank)

    def call(self, verb: str, peer: int | None = None, tag: int | None = None) -> Call:
        call = Call(verb, f"rank {self.global_rank}{self.qualifier()}", peer, tag)
        if not self.is_open:
            raise call.error(ArgumentValueError, "the group was destroyed")
        return call

    def address(self, verb: str, peer: int | None, tag: int) -> Call:
        """Check the envelope of a message to or from a rank of the group, or from any."""
        if type(peer) is not int or type(tag) is not int:
            peer, tag = None if peer is None else as_int(peer, "the peer"), as_int(tag, "the tag")
        if peer is not None and not 0 <= peer < self.size:
            raise self.call(verb, peer, tag).error(ArgumentValueError, f"the peer is out of range: {self.extent()}")
        call = self.call(verb, None if peer is None else self.ranks[peer], tag)
        if not 0 <= tag <= LAST_TAG:
            raise call.error(ArgumentValueError, f"the tag must be from 0 to 2**31 - 1, not {tag}")
        if peer == self.rank:
            raise call.error(ArgumentValueError, "the peer is this rank itself; copy the tensor instead")
        return call
