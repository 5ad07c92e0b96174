"""One rank's part in a collective."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch.distributed as c10d
from torch import Tensor

from ..streams import Event
from ..tensors import host_copy, is_packed, share_storage

LAST_TAG = 2**31 - 1


Shapes = list[list[int]]
Steps = Iterator[c10d.Work]


class Splits(NamedTuple):
    """The shapes that a rank sends to each rank, and expects from each, where these may differ between ranks."""

    sent: Shapes
    expected: Shapes


class Inline(NamedTuple):
    """A way round gloo for a small collective: each rank's bytes travel with its description."""

    pack: Callable[[], bytes]
    combine: Callable[[list[bytes]], None]  # Takes every rank's bytes, in order, and writes the outputs.


class Collective(NamedTuple):
    """One rank's part in a collective, with its arguments checked. Nothing has been read or written yet."""

    description: str  # Equal on all ranks, if they agree: "broadcast of torch.float32 (4,) from rank 0".
    inputs: Sequence[Tensor]  # Only read.
    outputs: Sequence[Tensor]
    # Takes gloo and the staged inputs. It starts all its Works, yields each to be waited for, and writes the outputs.
    steps: Callable[[c10d.ProcessGroup, list[Tensor]], Steps]
    splits: Splits | None = None
    inline: Inline | None = None
    events: Sequence[Event] = ()  # To be waited for, before any thread but the caller's touches the tensors.

    def staged_inputs(self, *, copy: bool) -> list[Tensor]:
        """The inputs as packed host memory that no output overwrites."""
        copy = copy or share_storage(self.inputs, self.outputs)
        return [tensor if not copy and is_packed(tensor) else host_copy(tensor) for tensor in self.inputs]
