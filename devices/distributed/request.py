"""What an asynchronous call returns."""

import math
import threading
import warnings
from collections.abc import Callable
from datetime import timedelta

from ...dispatcher.errors import ArgumentTypeError, ArgumentValueError, PyboostError, describe
from ...dispatcher.signals import unless_interrupt
from ...dispatcher.torch_private import in_dispatch_mode
from .account import wording
from .checks import waits
from .checks.faults import Faults
from .errors import Call, CommTimeoutError, DeadlockError, MismatchError
from .signals import may_be_interrupted
from .transport.poller import spin

LONGEST_WAIT = 10 * 365 * 86400.0  # As good as for ever, yet clear of overflow in gloo's clocks.


def to_seconds(timeout: object, call: Call) -> float:
    """A timeout as a number that a lock accepts."""
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)):
        raise call.error(ArgumentTypeError, f"timeout must be a timedelta or seconds, not {describe(timeout)}")
    if seconds < 0 or math.isnan(seconds):
        raise call.error(ArgumentValueError, f"timeout must not be negative, but is {seconds} s")
    return min(seconds, LONGEST_WAIT)


def to_timedelta(timeout: object, call: Call) -> timedelta:
    """A group's timeout, of which zero means none."""
    return timedelta(seconds=to_seconds(timeout, call) or LONGEST_WAIT)


def _may_read() -> bool:
    """A signal handler could cut a frame's handling short, and a mode would see the ops that deliver a message."""
    return not (may_be_interrupted() or in_dispatch_mode())


class Request:
    """An operation in flight. It goes on when the request is dropped, and any thread may wait for it."""

    faults: Faults | None = None
    reporter: int | None = None  # Of the ranks that get its error, the one that prints it. By default this one.

    def __init__(self, call: Call, timeout: float) -> None:
        self.call = call
        self._timeout = timeout
        self.error: PyboostError | None = None
        self.done = False
        self.observed = False
        self._callbacks: list[Callable[[], None]] = []
        # Held until the operation ends. Unlike a wait in gloo, a wait for a lock hears Ctrl-C, and can
        # expire without closing any connection.
        self._gate = threading.Lock()
        self._gate.acquire()

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        seconds = 0.0 if timeout is None else to_seconds(timeout, self.call)
        if not self.done:
            self._block(seconds)
        self.observed = True
        if self.error is not None:
            self.print_if_first()
            raise self.error
        return True

    def print_if_first(self) -> None:
        if self.faults and self.error:
            self.faults.print_if_first(self.error, self.faults.rank if self.reporter is None else self.reporter)

    def wait_or_cancel(self) -> None:
        """Wait on behalf of a blocking call. Interrupted, it has no request to return, so it calls the work off."""
        try:
            self.wait()
        except BaseException:
            self.observed = True
            self.withdraw()
            raise

    def is_completed(self) -> bool:
        return self.done

    def __repr__(self) -> str:
        state = "failed" if self.error else "completed" if self.done else "pending"
        return f"<Handle of {self.call}: {state}>"

    def __del__(self) -> None:
        if self.error is not None and not self.observed:
            warnings.warn(f"nobody waited for a call that failed: {self.error}", RuntimeWarning, stacklevel=1)

    def _block(self, seconds: float) -> None:
        if self.await_end(seconds or self._timeout, gives_up=bool(seconds)):
            return
        cause = f"timed out after {seconds or self._timeout:g} s: {self.obstacle()}"
        if not seconds and self.withdraw():
            self.finish(CommTimeoutError(cause), ask=True)
        elif not self.done:
            raise self.call.error(CommTimeoutError, f"{cause}; the operation is still pending{self._details()}")

    def ends_within(self, seconds: float) -> bool:
        if spin(lambda: self.done, _may_read):
            return True
        if ended := self._gate.acquire(True, seconds):
            self._gate.release()
        return ended

    def await_end(self, seconds: float, *, gives_up: bool = False) -> bool:
        """As `ends_within`, but a wait that lasts is shown to the detector of deadlocks and stalls."""
        if self.ends_within(unnoticed := min(seconds, waits.UNNOTICED)):
            return True
        with waits.blocked(self, gives_up=gives_up or seconds <= waits.BRIEF_TIMEOUT):
            return self.ends_within(seconds - unnoticed)

    def finish(self, error: Exception | None = None, *, ask: bool = False) -> None:
        """End the operation. Whoever took it from its queue calls this, and so only once.

        With `ask`, the error also says what the ranks that are late are doing. A reader must not wait for that.
        """
        self.error = None if error is None else self.call.wrap(error)
        try:
            if error is not None:
                self.error = self.call.wrap(error, self._details(ask, isinstance(error, DeadlockError)))
            if isinstance(
                error, MismatchError
            ):  # Now, as nobody may ever wait for it. The other kinds are no fault then.
                self.print_if_first()
        finally:
            self._end()

    def _details(self, ask: bool = False, is_deadlock: bool = False) -> str:
        return wording.indented(self.explain(ask, is_deadlock))

    def _end(self) -> None:
        self.done = True
        self._gate.release()
        if self._callbacks:
            self._run_callbacks()

    def when_done(self, callback: Callable[[], None]) -> None:
        """Call this once the operation has ended. It runs on whichever thread ends it, so it must not block."""
        self._callbacks.append(callback)
        if self.done:
            self._run_callbacks()

    def _run_callbacks(self) -> None:
        while True:
            try:
                callback = self._callbacks.pop()  # Two threads may be here, and each callback goes to one.
            except unless_interrupt(IndexError):
                return
            callback()

    def need(self) -> waits.Need | None:
        """The call that some peer has yet to make, if the operation cannot end without one."""
        return None

    def explain(self, ask: bool, is_deadlock: bool) -> list[str]:
        """The lines of an error that follow its first. A deadlock's cause has the ranks' origins already."""
        return []

    def break_deadlock(self, cause: str, reporter: int) -> None:
        if self.withdraw():
            self.reporter = reporter
            self.finish(DeadlockError(cause))

    def sender(self) -> int:
        """The global rank that a receive took its message from, once it has ended well."""
        raise self.call.error(ArgumentValueError, "only a receive has a sender")

    def obstacle(self) -> str:
        """What the operation is waiting for."""
        return "the peer has not answered"

    def withdraw(self) -> bool:
        """Take the operation from its queue, if it has not started."""
        return False


# Success has nothing to tell, so all calls that are over at once share a request.
SUCCEEDED = Request(Call("send", "this rank"), LONGEST_WAIT)
SUCCEEDED.finish()
