"""The ways communication fails, and the account of a call that every message starts with."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple, TypeVar

from ...dispatcher.errors import ArgumentTypeError, ArgumentValueError, PyboostError


class CommError(PyboostError, RuntimeError):
    """Communication failed."""


class MismatchError(CommError, ValueError):
    """Ranks disagree on a dtype, a shape or a collective. No buffer was written, and the group still works."""


class PeerError(CommError, ConnectionError):
    """A rank that the call needs has died, left or given up."""


class CommTimeoutError(CommError, TimeoutError):
    """A wait ran out of time."""


class DeadlockError(CommTimeoutError):
    """Ranks wait for one another, so the wait was ended long before its timeout."""


_Error = TypeVar("_Error", bound=PyboostError)


class Call(NamedTuple):
    """Who is doing what. Ranks in messages are global ones, as torchrun numbers them."""

    verb: str  # "recv"
    caller: str  # "rank 1", or "rank 1 in group '2'"
    peer: int | None = None  # None with a tag means any.
    tag: int | None = None

    def __str__(self) -> str:
        envelope = "" if self.tag is None else f", peer {'any' if self.peer is None else self.peer}, tag {self.tag}"
        return f"{self.verb} on {self.caller}{envelope}"

    def error(self, kind: type[_Error], cause: str) -> _Error:
        return kind(f"{self}: {cause}")

    def wrap(self, error: Exception, details: str = "") -> PyboostError:
        """An error as the caller is to get it. The checks and the transport give only the cause, and not the call."""
        if isinstance(error, (CommError, ArgumentTypeError, ArgumentValueError)) and error.op is None:
            wrapped: PyboostError = self.error(type(error), error.args[0] + details)
            wrapped.__cause__ = error.__cause__
        else:
            wrapped = self.error(CommError, (str(error) or type(error).__name__) + details)
            wrapped.__cause__ = error
        return wrapped


def connection_lost(peer: int) -> str:
    return f"the connection to rank {peer} was lost; it has died, or exited without cleaning up"


def has_left(peer: int) -> str:
    return f"rank {peer} has exited, or destroyed its process group"


def name_ranks(ranks: Iterable[int]) -> str:
    """`rank 1`, or `rank 1 and rank 3`: a few in full, so that a search of the logs finds each. Or `ranks 0-5, 7`."""
    if len(ranks := list(ranks)) > 4:
        runs = [[rank for _, rank in run] for _, run in groupby(enumerate(sorted(ranks)), lambda at: at[1] - at[0])]
        spans = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:8])
        return f"ranks {spans}" + (f" and {sum(map(len, runs[8:]))} more" if runs[8:] else "")
    *others, last = [f"rank {rank}" for rank in ranks]
    return f"{', '.join(others)} and {last}" if others else last
