"""What an asynchronous call returns."""

import math
import threading
import warnings
from datetime import timedelta

from ...dispatcher.errors import ArgumentTypeError, ArgumentValueError, PyboostError, describe
from .errors import Call, CommTimeoutError

LONGEST_WAIT = 10 * 365 * 86400.0  # As good as for ever, yet clear of overflow in gloo's clocks.


def to_seconds(timeout: object, call: Call) -> float:
    """A timeout as a number that a lock accepts."""
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)):
        raise call.error(ArgumentTypeError, f"timeout must be a timedelta or seconds, not {describe(timeout)}")
    if seconds < 0 or math.isnan(seconds):
        raise call.error(ArgumentValueError, f"timeout must not be negative, but is {seconds} s")
    return min(seconds, LONGEST_WAIT)


class Handle:
    """An operation in flight. It goes on when the handle is dropped, and any thread may wait for it."""

    __slots__ = ("__weakref__", "_call", "_done", "_error", "_gate", "_observed", "_timeout")

    def __init__(self, call: Call, timeout: float) -> None:
        self._call = call
        self._timeout = timeout
        self._error: PyboostError | None = None
        self._done = False
        self._observed = False
        # Held until the operation ends. Unlike a wait in gloo, a wait for a lock hears Ctrl-C, and can
        # expire without closing any connection.
        self._gate = threading.Lock()
        self._gate.acquire()

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        """Block until the operation ends, and raise its error if it failed. It may be called again.

        When `timeout` expires, this raises CommTimeoutError and the operation stays pending. With none (or
        zero, as in torch) the group's timeout applies, and its expiry calls the operation off.
        """
        seconds = 0.0 if timeout is None else to_seconds(timeout, self._call)
        if not self._done:
            self._block(seconds)
        self._observed = True
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        """Whether the operation has ended, well or badly, so that `wait()` would not block."""
        return self._done

    def __repr__(self) -> str:
        state = "failed" if self._error else "completed" if self._done else "pending"
        return f"<Handle of {self._call}: {state}>"

    def __del__(self) -> None:
        if self._error is not None and not self._observed:
            warnings.warn(f"nobody waited for a call that failed: {self._error}", RuntimeWarning, stacklevel=1)

    def _block(self, seconds: float) -> None:
        if self._gate.acquire(True, seconds or self._timeout):
            self._gate.release()
            return
        cause = f"timed out after {seconds or self._timeout:g} s: {self._obstacle()}"
        if not seconds and self._withdraw():
            self._finish(self._call.error(CommTimeoutError, cause))
        elif not self._done:
            raise self._call.error(CommTimeoutError, f"{cause}; the operation is still pending")

    def _finish(self, error: PyboostError | None = None) -> None:
        """End the operation. Whoever took it from its queue calls this, and so only once."""
        self._error = error
        self._done = True
        self._gate.release()

    def _obstacle(self) -> str:
        """What the operation is waiting for."""
        return "the peer has not answered"

    def _withdraw(self) -> bool:
        """Take the operation from its queue, if it has not started."""
        return False


def failed(call: Call, error: PyboostError) -> Handle:
    handle = Handle(call, LONGEST_WAIT)
    handle._finish(error)
    return handle


# Success has nothing to tell, so all calls that are over at once share a handle.
SUCCEEDED = Handle(Call(None, "isend", "this rank"), LONGEST_WAIT)
SUCCEEDED._finish()


def complete(handle: Handle) -> None:
    """Wait on behalf of a blocking call. Interrupted, it has no handle to return, so it calls the work off."""
    try:
        handle.wait()
    except BaseException:
        handle._observed = True
        handle._withdraw()
        raise
