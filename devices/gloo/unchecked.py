"""An unchecked group: the bytes on the wire are torch.distributed's own, so a peer need not use pyboost."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as c10d
from torch import Tensor
from torch.autograd.graph import increment_version

from ...dispatcher.errors import PyboostError
from ...dispatcher.torch_private import gloo_of, source_rank, version_of
from . import streams
from .errors import Call, CommError, CommTimeoutError, PeerError
from .group import Collective, Group
from .handle import Handle, failed
from .polling import GRACE, wait_while
from .tensors import Source, deliver, host_empty, is_watchable
from .wire import sever


class Transfer(Handle):
    """A gloo Work, made safe. That may be waited for only once, and must be before it is dropped.

    A plain `wait()` does so on the spot, which is fastest. Anything else leaves it to a background thread.
    """

    # Each attribute set and each call made shows in a small message's round trip. So what is usual stays in
    # the class, and there is no gate until somebody has to wait at it.
    _done = _observed = False
    _error = None
    _after: Callable[[], None] | None = None  # Runs when the Work has ended well, and the events.
    _events: Sequence[streams.Event] = ()
    _sent: tuple[Tensor, int, torch.UntypedStorage] | None = None  # With its version, and its memory kept alive.
    _has_gate = False
    _any_source: c10d.Work

    def __init__(self, group: UncheckedGroup, call: Call, work: c10d.Work) -> None:
        self._group, self._call = group, call
        group.unclaimed[id(self)] = weakref.ref(self), work

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        if timeout is not None:
            self._to_background()
        elif claim := self._group.unclaimed.pop(id(self), None):
            try:
                claim[1].wait()
            except BaseException as error:
                self._fail(error)
            else:
                sent = self._sent
                if self._after is None and (sent is None or version_of(sent[0]) == sent[1]):
                    self._done = True
                    if self._has_gate:
                        self._gate.release()
                    return True
                self._conclude()
        return super().wait(timeout)

    def is_completed(self) -> bool:
        self._to_background()
        return self._done

    def _sender(self) -> int:
        return self._group.ranks[source_rank(self._any_source)]

    def __del__(self) -> None:
        if not self._done:
            self._to_background()
        elif self._error is not None:
            super().__del__()

    def _to_background(self) -> None:
        if (claim := self._group.unclaimed.pop(id(self), None)) is not None:
            self._group.watch(self, claim[1])

    def _see_through(self, work: c10d.Work, limit: timedelta = timedelta(0)) -> None:
        try:
            work.wait(limit)
        except BaseException as error:
            self._fail(error)
        else:
            self._conclude()

    def _conclude(self) -> None:
        try:
            if (sent := self._sent) and version_of(sent[0]) != sent[1] and is_watchable(sent[0]):
                raise self._call.error(CommError, f"{Source.CHANGED}; the peer may have got new values")
            if self._after is not None:
                streams.wait_for(self._events)
                self._after()
        except BaseException as error:
            self._fail(error)
        else:
            self._finish()

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._finish(_explain(self._call, error))
            return
        self._observed = True  # Ctrl-C is heard only when gloo has returned, and its outcome is then lost.
        self._finish(self._call.error(CommError, "the wait was interrupted"))
        raise error

    def _finish(self, error: PyboostError | None = None) -> None:
        self._error, self._done = error, True
        if self._has_gate:
            self._gate.release()

    def _block(self, seconds: float) -> None:
        with self._group.lock:
            if not self._has_gate:
                self._timeout, self._gate = self._group.timeout, threading.Lock()
                self._gate.acquire()
                self._has_gate = True
        if not self._done:  # If it ended just now, it may not have seen the gate.
            super()._block(seconds)


def _wait_for_each(works: Iterator[c10d.Work]) -> None:
    for work in works:
        work.wait()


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


class UncheckedGroup(Group):
    checked = False

    def __init__(
        self, name: str, ranks: Sequence[int], global_rank: int, timeout: float, native: c10d.ProcessGroup
    ) -> None:
        super().__init__(name, ranks, global_rank, timeout)
        # Going past torch's dispatcher, straight to the backend, pays for most of the local checks.
        self._gloo = gloo_of(native) if self._rank >= 0 else native
        # The Works that nobody waits for yet, by the id of their handle. Whoever pops one does the waiting.
        self.unclaimed: dict[int, tuple[weakref.ref[Transfer], c10d.Work]] = {}
        self.lock = threading.RLock()  # The garbage collector can drop a handle while this is held.
        self._watched: dict[Call, deque[tuple[Transfer, c10d.Work]]] = {}
        self._threads: set[threading.Thread] = set()

    def set_timeout(self, seconds: float) -> None:
        super().set_timeout(seconds)
        if self._rank >= 0:
            self._gloo.set_timeout(timedelta(seconds=seconds))

    def send(self, call: Call, tensor: Tensor, peer: int, tag: int, frozen: bool) -> Handle:
        try:
            work = self._gloo.send([tensor], peer, tag)
        except RuntimeError as error:
            return failed(call, _explain(call, error))
        transfer = Transfer(self, call, work)
        try:  # noqa: SIM105
            transfer._sent = tensor, version_of(tensor), tensor.untyped_storage()
        except RuntimeError:
            pass  # An inference tensor has no version.
        return transfer

    def receive(self, call: Call, tensor: Tensor, dense: bool, peer: int | None, tag: int) -> Handle:
        landed, gloo = tensor if dense else host_empty(tensor), self._gloo
        try:
            work = gloo.recv_anysource([landed], tag) if peer is None else gloo.recv([landed], peer, tag)
        except RuntimeError as error:
            return failed(call, _explain(call, error))
        transfer = Transfer(self, call, work)
        increment_version(tensor)  # It may be written at any moment from now on.
        if not dense:
            transfer._after, transfer._events = partial(deliver, tensor, landed), streams.record([tensor])
        if peer is None:
            transfer._any_source = work
        return transfer

    def barrier(self, call: Call, description: str = "barrier", timeout: float = 0.0) -> Handle:
        options = c10d.BarrierOptions()
        options.timeout = timedelta(seconds=timeout or self.timeout)
        return Transfer(self, call, self._gloo.barrier(options))

    def run(self, call: Call, collective: Collective, blocking: bool, timeout: float = 0.0) -> Handle:
        steps = collective.steps(self._gloo, collective.staged_inputs(copy=not blocking))
        try:
            work = next(steps)
        except RuntimeError as error:
            return failed(call, _explain(call, error))
        transfer = Transfer(self, call, work)
        transfer._after, transfer._events = partial(_wait_for_each, steps), collective.events
        return transfer

    def excuse(self, verb: str, error: PyboostError) -> None:
        """There is no way."""

    def watch(self, transfer: Transfer, work: c10d.Work) -> None:
        """Wait in the background. Calls with one peer and tag end in order, so they share a thread."""
        call = transfer._call
        with self.lock:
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
            with self.lock:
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

    def flush(self, deadline: float) -> None:
        # At exit no thread can be started, so this one waits for what has a handle and is not a receive.
        for transfer, work in self._claim_held(lambda verb: verb != "irecv"):
            transfer._see_through(work, timedelta(seconds=max(deadline - time.monotonic(), 0.001)))
        wait_while(self._is_busy, deadline - time.monotonic())

    def _is_busy(self) -> bool:
        with self.lock:
            return any(call.verb != "irecv" for call in list(self._watched))

    def close(self) -> list[str]:
        with self.lock:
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
