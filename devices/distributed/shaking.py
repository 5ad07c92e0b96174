"""Where a test that is being shaken gets between the program and its checked groups. The rest is in testing/ranks/."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from .errors import Call
    from .members import Members
    from .request import Request
    from .work import Work


class Shaker(Protocol):
    def start(
        self, group: Members, call: Call, start: Callable[[], Request], arguments: Sequence[Any], blocking: bool
    ) -> Work:
        """Start a call, whose first argument holds its results."""

    def before_frame(self, peer: int, is_message: bool) -> None:
        """Runs on the thread that reads the peer's frames, so it can delay them but not reorder them."""

    def after_close(self, group: Members) -> None: ...


current: Shaker | None = None
