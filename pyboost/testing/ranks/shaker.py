"""On a rank: shakes one test under one seed, by doing only what a slower network or another backend might.

A seed makes about half of the ranks late. Those pause around their calls, and their messages are slow to arrive.
"""

from __future__ import annotations

import contextlib
import dataclasses
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor
from torch.futures import Future

from ...devices.distributed import shaking
from ...devices.distributed.account import calls, sites
from ...devices.distributed.errors import Call
from ...devices.distributed.members import Members
from ...devices.distributed.request import Request
from ...devices.distributed.work import Work
from ...dispatcher import torch_private
from ...dispatcher.tensors import tensors_in
from .holding import Elements, Hold, elements_of, overlap
from .protocol import Failure, Report
from .seeds import is_late

PAUSE = 0.02  # Seconds, at most, of a late rank's pause. Another's is a tenth of that.
EARLY_PAUSES = 8  # After so many the pauses grow rare, so that a long test takes little longer.
OVERTAKING = 0.5  # Seconds that a late rank's first message gives the others to get ahead. Its nth gives an nth.
MOST_TRACKED = 256  # calls in flight
MOST_RECORDED = 20_000  # calls of one world


@dataclasses.dataclass(eq=False)
class _Flight:
    """A call, from just before it starts until it has both ended and been released."""

    call: Call
    group: Members
    site: sites.Site
    outputs: list[Elements]
    inputs: list[Elements]
    hold: Hold | None = None
    request: Request | None = None
    is_awaited: bool = False
    is_over: bool = False  # Set only once the result has been put aside, which is just after the request ends.

    def needs(self, peer: int) -> bool:
        """Whether a long delay of the peer's frames could run out a timeout of this call's."""
        if peer not in self.group.ranks:
            return False
        if self.call.tag is None or self.group.timeout < 10 * OVERTAKING:
            return True
        return self.call.peer == peer and (self.is_awaited or self.call.verb == "send")

    def follows(self, earlier: _Flight) -> bool:
        """Whether it may use the other's tensors with no wait between: a group's collectives run in order."""
        if self.call.tag is None:
            is_ordered = earlier.call.tag is None and earlier.group is self.group
        else:
            is_ordered = self.call.verb == earlier.call.verb == "recv"
        return is_ordered and (
            overlap(self.outputs, earlier.outputs + earlier.inputs) or overlap(self.inputs, earlier.outputs)
        )


class Shaker:
    def __init__(self, seed: int, rank: int, size: int) -> None:
        self._seed, self._rank, self._size = seed, rank, size
        self._changed = threading.Condition()
        self._flights: list[_Flight] = []  # oldest first
        self._untracked: list[_Flight] = []  # While one of these may still write, nothing is held.
        self._counts: Counter[str] = Counter()
        self._hurries = 0  # While there is one, no message is kept back.
        self._findings: list[str] = []
        self._histories: list[list[calls.Issued]] = [[]]  # one for each world
        self._is_recording = True

    # What the backend calls.

    def start(
        self, group: Members, call: Call, start: Callable[[], Request], arguments: Sequence[Any], blocking: bool
    ) -> Work:
        self.pause("calls", self._rank)
        first, rest = tensors_in(arguments[:1]), tensors_in(arguments[1:])
        outputs, inputs = ([], first) if call.verb == "send" else (first, rest)
        flight = _Flight(call, group, sites.here(), elements_of(outputs), elements_of(inputs))
        with self._changed:
            self._is_recording &= group.global_rank == self._rank
            covered = list(self._flights) if "barrier" in call.verb else []
            is_free = self._make_room(flight)
            if is_free and not blocking:
                flight.hold = Hold(flight.outputs, flight.inputs)
            self._flights.append(flight)
            self._changed.notify_all()
            history, position = self._histories[-1], len(self._histories[-1])

        def on_end(has_failed: bool) -> None:
            if has_failed:  # The test may have meant it to, and then the calls need not fit those of the others.
                del history[position:]
                self._is_recording &= history is not self._histories[-1]
                self.release(flight, check=False)
            elif hold := flight.hold:
                hold.put_aside()
            self._end(flight)

        try:
            flight.request = request = start()
        except BaseException:
            on_end(True)
            self.excuse_all()
            raise
        if call.tag is None and (hold := flight.hold):
            hold.watch_versions()
        request.when_done(lambda: on_end(request.error is not None))
        return _ShakenWork(request, group.ranks, first, self, flight, covered)

    def before_frame(self, peer: int, is_message: bool) -> None:
        self.pause(f"frames from {peer}", peer, 0.25)
        if is_message and self._size > 2 and is_late(self._seed, peer, self._size):
            # So long a delay could run out a right test's timeout. It therefore ends as soon as this rank waits for
            # the peer by name, and lasts only where another sender could come first.
            with self._changed:
                self._counts[key := f"messages from {peer}"] += 1
                if (count := self._counts[key]) <= EARLY_PAUSES:
                    self._changed.wait_for(lambda: self._hurries or self._needs(peer), OVERTAKING / count)

    def after_close(self, group: Members) -> None:
        """Destroying a group sees its calls through."""
        for flight in list(self._flights):
            if flight.group is group:
                self.release(flight)
        if group.is_default:
            self._histories.append([])
            self._is_recording = True

    # Delays.

    def pause(self, kind: str, rank: int, scale: float = 1.0) -> None:
        """The nth pause of each kind depends on the seed alone, however the threads interleave."""
        self._counts[kind] += 1
        draw = random.Random(f"{self._seed} {self._rank} {kind} {self._counts[kind]}")
        if draw.random() * self._counts[kind] < EARLY_PAUSES:
            is_slow = is_late(self._seed, rank, self._size)
            time.sleep(PAUSE * scale * (draw.uniform(0.5, 1) if is_slow else draw.uniform(0, 0.1)))

    def _needs(self, peer: int) -> bool:
        return any(not flight.is_over and flight.needs(peer) for flight in self._flights)

    def note_wait(self, flight: _Flight) -> None:
        with self._changed:
            flight.is_awaited = True
            self._changed.notify_all()

    @contextlib.contextmanager
    def hurrying(self) -> Iterator[None]:
        with self._changed:
            self._hurries += 1
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._hurries -= 1

    # Holds.

    def _make_room(self, flight: _Flight) -> bool:
        """Release what a new call is entitled to see. False if an earlier call may yet write to its tensors."""
        if len(self._flights) >= MOST_TRACKED:
            self._untracked.append(oldest := self._flights.pop(0))
            self.release(oldest, check=False)
        while self._untracked and self._untracked[-1].is_over:
            self._untracked.pop()
        is_free = not self._untracked
        for earlier in list(self._flights):
            if flight.follows(earlier):
                is_free &= earlier.is_over
                self.release(earlier, check=False)
            elif earlier.hold and overlap(flight.outputs, earlier.outputs):
                earlier.hold.versions = []  # This call moves them, even if it only reads.
        return is_free

    def release(self, flight: _Flight, *, check: bool = True) -> None:
        with self._changed:
            if (hold := flight.hold) is not None:
                if check and hold.was_touched():
                    self._findings.append(f"a tensor was changed before the wait() for {_describe(flight)}")
                hold.release()
                flight.hold = None
            self._drop_if_done(flight)

    def excuse_all(self) -> None:
        """The exception of a call that failed skips the waits for the others, through no fault of the test's."""
        for flight in list(self._flights):
            self.release(flight, check=False)

    def _end(self, flight: _Flight) -> None:
        with self._changed:
            flight.is_over = True
            self._drop_if_done(flight)

    def _drop_if_done(self, flight: _Flight) -> None:
        if flight.is_over and flight.hold is None:
            flight.outputs, flight.inputs, flight.request = [], [], None
            if flight in self._flights:
                self._flights.remove(flight)

    # The test's start and end.

    def record(self, issued: calls.Issued) -> None:
        if self._is_recording and len(self._histories[-1]) < MOST_RECORDED:
            self._histories[-1].append(issued)

    def conclude(self, report: Report) -> None:
        hidden = [flight for flight in list(self._flights) if flight.hold and flight.hold.is_hiding()]
        with self.hurrying():
            for flight in list(self._flights):
                self.release(flight)
        report.histories = [list(history) for history in self._histories]
        report.unawaited = list(dict.fromkeys(map(_describe, hidden)))
        if self._findings and report.outcome in ("passed", "xpassed", "failed"):
            text = "\n".join(dict.fromkeys(self._findings))
            report.outcome = "failed"
            report.failures.insert(0, Failure(text, text))


def _describe(flight: _Flight) -> str:
    return f"the {flight.call.verb} at {flight.site}"


class _ShakenWork(Work):
    """Each way to learn that a call has ended releases it. That of a barrier releases the calls before it, too."""

    def __init__(
        self,
        request: Request,
        ranks: Sequence[int],
        outputs: Sequence[Tensor],
        shaker: Shaker,
        flight: _Flight,
        covered: Sequence[_Flight],
    ) -> None:
        self._shaker, self._flight, self._covered = shaker, flight, covered
        super().__init__(request, ranks, outputs)

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        self._shaker.note_wait(self._flight)
        try:
            with self._shaker.hurrying() if timeout else contextlib.nullcontext():
                super().wait(timeout)
        finally:
            if self.exception() is not None:
                self._shaker.excuse_all()
        self._release()
        self._shaker.pause("waits", self._flight.group.global_rank)
        return True

    def is_completed(self) -> bool:
        if is_completed := super().is_completed():
            self._release()
        return is_completed

    def result(self) -> list[Tensor]:
        self.wait()
        return super().result()

    def get_future(self) -> Future[list[Tensor]]:
        self._release()  # C++ may wait for the future, where nothing of ours would hear of it.
        return super().get_future()

    def _release(self) -> None:
        for flight in (self._flight, *self._covered):
            # A receive whose message was not sent before the barrier gains nothing by it.
            if flight is self._flight or flight.call.verb != "recv" or (flight.request and flight.request.done):
                self._shaker.release(flight)
        self._covered = ()


torch_private.hide_methods_from_dynamo(_ShakenWork)


@contextlib.contextmanager
def shaken(seed: int | None, rank: int, size: int, report: Report) -> Iterator[None]:
    """Shake what runs in the block, if there is a seed, and add to the report what was found."""
    if seed is None:
        yield
        return
    shaking.current = shaker = Shaker(seed, rank, size)
    calls.observers.append(shaker.record)
    try:
        shaker.pause("start", rank)
        yield
    finally:
        shaking.current = None
        calls.observers.remove(shaker.record)
        shaker.conclude(report)
