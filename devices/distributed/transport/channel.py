"""What the frames need of a connection to one peer. A channel moves bytes, and knows nothing of what they say."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor


class Channel(Protocol):
    """Frames arrive whole and in order. One thread at a time sends them, and one thread receives them.

    Once the peer has gone, or either end has been closed, a method that needs the peer raises ConnectionError.
    """

    def send(self, parts: Sequence[bytes | memoryview]) -> None:
        """Send the parts as one frame. It copies them, and never waits for the peer."""

    def receive(self, bulk_is_due: bool) -> memoryview:
        """Wait for the next frame. The memory starts with it, may go on beyond it, and lasts until the next call.

        If `bulk_is_due`, any work that can be put off should be, since it would delay a bulk transfer.
        """

    def acknowledge(self, frames: int) -> None:
        """The peer has received this many frames in all, so whatever was kept for them may go."""

    def idle(self) -> None:
        """An answer is awaited, so work that was put off would now delay nothing."""

    def send_bulk(self, packed: Tensor, serial: int) -> None:
        """Send a tensor's bytes with no copy, to the peer's `receive_bulk` of that serial. It waits for them to go."""

    def receive_bulk(self, packed: Tensor, serial: int) -> Callable[[], None]:
        """Have bytes land in a tensor, which may be larger than they are. The result waits for them."""

    def drain(self) -> None:
        """Wait until every frame has left this process."""

    def await_disconnection(self) -> None:
        """Wait until the peer has gone, or the channel is closed. A frame that was cut short may never be received."""

    def close(self) -> None:
        """Wake every thread that is waiting in the channel, here and on the peer."""
