"""What the frames need of a connection to one peer. A channel moves bytes, and knows nothing of what they say."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor


class Reader(Protocol):
    """One thread at a time calls it, and that must not be kept waiting."""

    def on_frame(self, memory: memoryview) -> bool:
        """The memory starts with the frame, may go on beyond it, and lasts only for the call. False after the last."""

    def on_end(self, error: BaseException | None) -> None:
        """No frame will follow: the peer has gone, an end was closed, or this error cut the reading short."""


class Channel(Protocol):
    """Frames arrive whole and in order. One thread at a time sends them.

    Once the peer has gone, or either end has been closed, a method that needs the peer raises ConnectionError.
    """

    name: str

    def start(self, reader: Reader) -> None: ...

    def send(self, parts: Sequence[bytes | memoryview]) -> None:
        """Send the parts as one frame. It copies them, and never waits for the peer."""

    def acknowledge(self, frames: int, bulk_is_due: bool) -> None:
        """The peer has received this many frames in all, so whatever was kept for them may go.

        If `bulk_is_due`, any work that can be put off should be, since it would delay a bulk transfer.
        """

    def idle(self) -> None:
        """An answer is awaited, so work that was put off would now delay nothing."""

    def send_bulk(self, packed: Tensor, serial: int) -> None:
        """Send a tensor's bytes from where they lie, to the peer's `receive_bulk` of that serial. It waits for that."""

    def receive_bulk(self, packed: Tensor, serial: int) -> Callable[[], object]:
        """Have bytes land in a tensor, which may be larger than they are. The result waits for them."""

    def close(self) -> None:
        """Wake every thread that is waiting in the channel, here and on the peer."""

    def join(self, seconds: float) -> None:
        """Wait for its threads, once it is closed."""
