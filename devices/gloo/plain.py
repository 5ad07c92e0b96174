"""An unchecked group: the bytes on the wire are torch.distributed's own, so a peer need not use pyboost."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as c10d
from torch import Tensor

from ...dispatcher.errors import PyboostError
from .errors import Call, CommError, CommTimeoutError, PeerError
from .group import Collective, Group
from .handle import Handle, finished
from .tensors import SMALL, Source, deliver, is_dense, is_watchable, landing
from .transport import GRACE
from .wire import sever


class Transfer(Handle):
    """A gloo Work, made safe. That may be waited for only once, and must be before it is dropped.

    A plain `wait()` does so on the spot, which is fastest. Anything else leaves it to a background thread.
    """

    __slots__ = ("_after", "_group", "_sources", "_work", "source_rank")
    _group: PlainGroup
    _work: list[c10d.Work]  # Whoever pops it does the waiting.
    _after: Callable[[], None] | None
    _sources: Sequence[Source]
    source_rank: int  # The global rank that a receive with `src=None` came from, once it has ended.

    def is_completed(self) -> bool:
        self._to_background()
        return self._done

    def __del__(self) -> None:
        self._to_background()
        super().__del__()

    def _block(self, seconds: float) -> None:
        if seconds:
            self._to_background()
        elif (work := self._claim()) is not None:
            self._see_through(work)
            return
        super()._block(seconds)

    def _claim(self) -> c10d.Work | None:
        try:
            return self._work.pop()
        except IndexError:
            return None

    def _to_background(self) -> None:
        if self._work and (work := self._claim()) is not None:
            self._group.watch(self, work)

    def _see_through(self, work: c10d.Work, limit: timedelta = timedelta(0)) -> None:
        call, error = self._call, None
        try:
            work.wait(limit)
            if call.peer == "any":
                self.source_rank = self._group.ranks[work._source_rank()]
            for source in self._sources:
                if source.changed():
                    raise call.error(CommError, f"{Source.CHANGED}; the peer may have got new values")
            if self._after is not None:
                self._after()
        except Exception as caught:
            error = _explain(call, caught)
        self._after, self._sources = None, ()
        self._finish(error)


def _explain(call: Call, error: Exception) -> PyboostError:
    if isinstance(error, PyboostError):
        return call.wrap(error)
    if "Timed out" in str(error):
        return call.error(CommTimeoutError, f"timed out, and gloo has closed the group's connections: {error}")
    if "onnection" in str(error) or "Read error" in str(error):
        who = f"rank {call.peer}" if isinstance(call.peer, int) else "a peer"
        return call.error(PeerError, f"the connection to {who} was lost: {error}")
    return call.wrap(error)


class PlainGroup(Group):
    checked = False

    def __init__(
        self, name: str, ranks: Sequence[int], global_rank: int, timeout: float, native: c10d.ProcessGroup
    ) -> None:
        super().__init__(name, ranks, global_rank, timeout)
        self.native = native
        self._live: weakref.WeakSet[Transfer] = weakref.WeakSet()
        self._lock = threading.RLock()  # The garbage collector can drop a handle while this is held.
        self._watched: dict[Call, deque[tuple[Transfer, c10d.Work]]] = {}
        self._threads: set[threading.Thread] = set()

    def send(self, call: Call, tensor: Tensor, peer: int, tag: int, blocking: bool) -> Handle:
        # Where a change could not be noticed, a large tensor still goes as it is: this mode is for speed.
        as_is = blocking or (tensor.nbytes > SMALL and is_dense(tensor) and not is_watchable(tensor))
        source = Source(tensor, blocking=as_is)
        try:
            work = self.native.send([source.data], peer, tag)
        except RuntimeError as error:
            return finished(call, _explain(call, error))
        return self._track(call, work, None, (source,))

    def receive(self, call: Call, tensor: Tensor, peer: int | None, tag: int) -> Handle:
        landed = landing(tensor)
        gloo = self.native
        try:
            work = gloo.recv_anysource([landed], tag) if peer is None else gloo.recv([landed], peer, tag)
        except RuntimeError as error:
            return finished(call, _explain(call, error))
        return self._track(call, work, partial(deliver, tensor, landed), ())

    def barrier(self, call: Call, description: str = "barrier", timeout: float = 0.0) -> Handle:
        options = c10d.BarrierOptions()
        options.device = torch.device("cpu")
        options.timeout = timedelta(seconds=timeout or self.timeout)
        return self._track(call, self.native.barrier(options), None, ())

    def run(self, call: Call, collective: Collective) -> Handle:
        try:
            work = collective.start(self.native)
        except RuntimeError as error:
            return finished(call, _explain(call, error))
        return self._track(call, work, collective.finish, collective.sources)

    def excuse(self, verb: str, error: PyboostError) -> None:
        """There is no way."""

    def _track(
        self, call: Call, work: c10d.Work, after: Callable[[], None] | None, sources: Sequence[Source]
    ) -> Transfer:
        transfer = Transfer(call, self.timeout)
        transfer._group, transfer._work = self, [work]
        transfer._after, transfer._sources = after, sources
        self._live.add(transfer)
        return transfer

    def watch(self, transfer: Transfer, work: c10d.Work) -> None:
        """Wait in the background. Calls with one peer and tag end in order, so they share a thread."""
        with self._lock:
            if (queue := self._watched.get(transfer._call)) is not None:
                queue.append((transfer, work))
                return
            self._watched[transfer._call] = deque([(transfer, work)])
            thread = threading.Thread(target=self._wait_for, args=(transfer._call,), daemon=True)
            thread.name = f"pyboost waiter for {transfer._call}"
            self._threads.add(thread)
        thread.start()

    def _wait_for(self, call: Call) -> None:
        queue = self._watched[call]
        while True:
            transfer, work = queue[0]
            transfer._see_through(work)
            del transfer, work
            with self._lock:
                queue.popleft()
                if not queue:
                    del self._watched[call]
                    self._threads.remove(threading.current_thread())
                    return

    def flush(self, seconds: float) -> None:
        """See through the sends whose handles are still held. At exit, no thread can be started for them."""
        deadline = time.monotonic() + seconds
        for transfer in list(self._live):
            if transfer._call.verb == "isend" and (work := transfer._claim()) is not None:
                transfer._see_through(work, timedelta(seconds=max(deadline - time.monotonic(), 0.001)))

    def is_busy(self) -> bool:
        with self._lock:
            return any(call.verb != "irecv" for call in self._watched)

    def close(self) -> list[str]:
        with self._lock:
            stranded = [transfer for queue in self._watched.values() for transfer, _ in queue]
            threads = list(self._threads)
        for transfer in list(self._live):
            if transfer._claim() is not None:
                stranded.append(transfer)
                transfer._finish(transfer._call.error(PeerError, "the process group was destroyed"))
        for transfer in stranded:
            transfer._observed = True
        if stranded:  # A thread that woke in gloo while Python shuts down would abort the process.
            sever(self.native, [peer for peer in range(self.size()) if peer != self._rank])
        for thread in threads:
            thread.join(GRACE)
        return [str(transfer._call) for transfer in stranded]
