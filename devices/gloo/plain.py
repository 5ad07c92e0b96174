"""An unchecked group: the bytes on the wire are torch.distributed's own, so a peer need not use pyboost."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as c10d
from torch import Tensor
from torch.autograd.graph import increment_version

from ...dispatcher.errors import PyboostError
from .errors import Call, CommError, CommTimeoutError, PeerError
from .group import Collective, Group
from .handle import Handle, failed
from .tensors import Source, State, deliver, host_empty, is_watchable, state_of
from .transport import GRACE
from .wire import sever


class Transfer(Handle):
    """A gloo Work, made safe. That may be waited for only once, and must be before it is dropped.

    A plain `wait()` does so on the spot, which is fastest. Anything else leaves it to a background thread.
    """

    __slots__ = ("_after", "_arguments", "_group", "source_rank")
    source_rank: int  # The global rank that a receive with `src=None` came from, once it has ended.

    def __init__(
        self, group: PlainGroup, call: Call, work: c10d.Work, after: Callable[..., None] | None, *arguments: Any
    ) -> None:
        """`after(*arguments)` runs when the Work has ended well."""
        Handle.__init__(self, call, group.timeout)
        self._group, self._after, self._arguments = group, after, arguments
        group.unclaimed[id(self)] = weakref.ref(self), work

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        if timeout is not None:
            self._to_background()
        elif (claim := self._group.unclaimed.pop(id(self), None)) and self._see_through(claim[1]):
            return True
        return Handle.wait(self, timeout)

    def is_completed(self) -> bool:
        self._to_background()
        return self._done

    def __del__(self) -> None:
        if not self._done:
            self._to_background()
        elif self._error is not None:
            Handle.__del__(self)

    def _to_background(self) -> None:
        if (claim := self._group.unclaimed.pop(id(self), None)) is not None:
            self._group.watch(self, claim[1])

    def _see_through(self, work: c10d.Work, *limit: timedelta) -> bool:
        error = None
        try:
            work.wait(*limit)
            if self._call.peer == "any":
                self.source_rank = self._group.ranks[work._source_rank()]
            if self._after is not None:
                self._after(*self._arguments)
        except Exception as caught:
            error = _explain(self._call, caught)
        except KeyboardInterrupt:  # Heard only now that gloo has returned, and too late to finish the job.
            self._observed = True
            self._finish(self._call.error(CommError, "the wait was interrupted"))
            raise
        self._after, self._arguments = None, ()
        self._finish(error)
        return error is None


def _check_unchanged(call: Call, tensor: Tensor, state: State, storage: torch.UntypedStorage) -> None:
    """`storage` is only here to be kept alive, should the caller point the tensor elsewhere."""
    if state_of(tensor) != state and is_watchable(tensor):
        raise call.error(CommError, f"{Source.CHANGED}; the peer may have got new values")


def _explain(call: Call, error: Exception) -> PyboostError:
    if isinstance(error, PyboostError):
        return call.wrap(error)
    text = str(error)
    if "timed out" in text.lower():
        return call.error(CommTimeoutError, f"timed out, and gloo has closed the group's connections: {text}")
    if "connection" in text.lower() or "Read error" in text or "Broken pipe" in text:
        who = f"rank {call.peer}" if isinstance(call.peer, int) else "a peer"
        return call.error(PeerError, f"the connection to {who} was lost: {text}")
    return call.wrap(error)


class PlainGroup(Group):
    checked = False

    def __init__(
        self, name: str, ranks: Sequence[int], global_rank: int, timeout: float, native: c10d.ProcessGroup
    ) -> None:
        super().__init__(name, ranks, global_rank, timeout)
        # Going past torch's dispatcher, straight to the backend, pays for most of the local checks.
        backend: Any = native._get_backend(torch.device("cpu")) if self._rank >= 0 else None
        self._gloo: c10d.ProcessGroup = backend
        # The Works that nobody waits for yet, by the id of their handle. Whoever pops one does the waiting.
        self.unclaimed: dict[int, tuple[weakref.ref[Transfer], c10d.Work]] = {}
        self._lock = threading.RLock()  # The garbage collector can drop a handle while this is held.
        self._watched: dict[Call, deque[tuple[Transfer, c10d.Work]]] = {}
        self._threads: set[threading.Thread] = set()

    def send(self, call: Call, tensor: Tensor, peer: int, tag: int, frozen: bool) -> Handle:
        try:
            work = self._gloo.send([tensor], peer, tag)
        except RuntimeError as error:
            return failed(call, _explain(call, error))
        return Transfer(self, call, work, _check_unchanged, call, tensor, state_of(tensor), tensor.untyped_storage())

    def receive(self, call: Call, tensor: Tensor, dense: bool, peer: int | None, tag: int) -> Handle:
        landed, gloo = tensor if dense else host_empty(tensor), self._gloo
        try:
            work = gloo.recv_anysource([landed], tag) if peer is None else gloo.recv([landed], peer, tag)
        except RuntimeError as error:
            return failed(call, _explain(call, error))
        if not dense:
            return Transfer(self, call, work, deliver, tensor, landed)
        increment_version(tensor)  # Gloo may write at any moment from now on.
        return Transfer(self, call, work, None)

    def barrier(self, call: Call, description: str = "barrier", timeout: float = 0.0) -> Handle:
        options = c10d.BarrierOptions()
        options.timeout = timedelta(seconds=timeout or self.timeout)
        return Transfer(self, call, self._gloo.barrier(options), None)

    def run(self, call: Call, collective: Collective) -> Handle:
        try:
            work = collective.start(self._gloo)
        except RuntimeError as error:
            return failed(call, _explain(call, error))
        return Transfer(self, call, work, collective.finish)

    def excuse(self, verb: str, error: PyboostError) -> None:
        """There is no way."""

    def watch(self, transfer: Transfer, work: c10d.Work) -> None:
        """Wait in the background. Calls with one peer and tag end in order, so they share a thread."""
        call = transfer._call
        with self._lock:
            queue = self._watched.setdefault(call, deque())
            queue.append((transfer, work))
            if len(queue) > 1:
                return
            thread = threading.Thread(target=self._wait_for, args=(call,), name=f"pyboost {call}", daemon=True)
            self._threads.add(thread)
        thread.start()

    def _wait_for(self, call: Call) -> None:
        queue = self._watched[call]
        while True:
            queue[0][0]._see_through(queue[0][1])
            with self._lock:
                queue.popleft()
                if not queue:
                    del self._watched[call]
                    self._threads.remove(threading.current_thread())
                    return

    def _claim_held(self, verbs: Callable[[str], bool]) -> Iterator[tuple[Transfer, c10d.Work]]:
        for key, (reference, work) in list(self.unclaimed.items()):
            transfer = reference()
            if transfer is not None and verbs(transfer._call.verb) and self.unclaimed.pop(key, None) is not None:
                yield transfer, work

    def flush(self, seconds: float) -> None:
        # At exit no thread can be started, so this one waits for what has a handle and is not a receive.
        deadline = time.monotonic() + seconds
        for transfer, work in self._claim_held(lambda verb: verb != "irecv"):
            transfer._see_through(work, timedelta(seconds=max(deadline - time.monotonic(), 0.001)))

    def is_busy(self) -> bool:
        with self._lock:
            return any(call.verb != "irecv" for call in list(self._watched))

    def close(self) -> list[str]:
        with self._lock:
            watched = [transfer for queue in list(self._watched.values()) for transfer, _ in queue]
            threads = list(self._threads)
        held = list(self._claim_held(lambda verb: True))
        stranded = watched + [transfer for transfer, _ in held]
        for transfer in stranded:
            transfer._observed = True
        if stranded:  # A thread that woke in gloo while Python shuts down would abort the process.
            sever(self._gloo, [peer for peer in range(self.size()) if peer != self._rank])
        for transfer, _ in held:
            transfer._finish(transfer._call.error(PeerError, "the process group was destroyed"))
        for thread in threads:
            thread.join(GRACE)
        return [str(transfer._call) for transfer in stranded]
