"""The buffer of an ArrayDevice: a mutable box for an immutable array."""

import math
import threading

import torch
from torch import Tensor

from ..call.steps import NeedsData, thread
from . import moves
from .moves import Array, Layout, Moves

_SMALL = 1 << 16  # Up to so many bytes, it costs less to download a whole array than to slice it first.


class Box:
    """It holds one of: nothing yet; an array; pieces that were written where nothing was; or bytes on the host.

    The last come from a fallback or a loaded file, and are uploaded when a kernel says what dtype they have.
    """

    def __init__(self, runtime: Moves, nbytes: int) -> None:
        self.runtime, self.nbytes = runtime, nbytes
        self.lock = threading.RLock()  # Threads may write different parts, each of which replaces the whole.
        self.hold(None, torch.uint8)

    def hold(self, array: Array, dtype: torch.dtype, host: Tensor | None = None) -> None:
        self.array, self.dtype, self.host = array, dtype, host
        self.pieces: list[tuple[Layout, Array]] = []
        self.filled = 0  # the elements in those

    def load(self, dtype: torch.dtype, layout: Layout) -> Array:
        return moves.read(self.runtime, self._whole(dtype), layout)

    def store(self, dtype: torch.dtype, layout: Layout, values: Array) -> None:
        size, spare = divmod(self.nbytes, dtype.itemsize)
        is_blank = self.array is None and self.host is None
        if not spare and moves.covers(size, layout):
            self.hold(moves.written(self.runtime, None, size, layout, values), dtype)
        elif not spare and is_blank and (dtype == self.dtype or not self.pieces):
            self.dtype, self.filled = dtype, self.filled + math.prod(layout.shape)
            self.pieces.append((layout, values))
            if self.filled >= size:
                self._whole(dtype)
        elif self.array is not None and dtype == self.dtype:
            self.array = moves.written(self.runtime, self.array, size, layout, values)
        else:  # The other bytes may mean nothing in this dtype.
            typed = self.on_host()[: size * dtype.itemsize].view(dtype)
            typed.as_strided(*layout).copy_(self.runtime.download(values))

    def read(self, start: int, stop: int) -> Tensor:
        """A range of the bytes, on the host. It must only be read."""
        if thread.is_traced:
            raise NeedsData
        if self.host is not None:
            return self.host[start:stop]
        if self.array is None and not self.pieces:
            return torch.zeros(stop - start, dtype=torch.uint8, device="cpu")
        array, first, size = self._whole(self.dtype), 0, self.dtype.itemsize
        if self.nbytes > max(_SMALL, stop - start):
            first = start // size
            array = moves.read(self.runtime, array, Layout((-(-stop // size) - first,), (1,), first))
        values = self.runtime.download(array).contiguous()
        return values.as_strided((values.numel(),), (1,)).view(torch.uint8)[start - first * size : stop - first * size]

    def on_host(self) -> Tensor:
        """Moves the bytes to the host, where they can be written."""
        if (host := self.host) is None:
            with torch.inference_mode(False):
                self.hold(None, torch.uint8, host := self.read(0, self.nbytes).clone())
        return host

    def _whole(self, dtype: torch.dtype) -> Array:
        runtime, spare = self.runtime, self.nbytes % dtype.itemsize
        if self.pieces:
            self.hold(self._assembled(), self.dtype)
        if self.array is not None and dtype == self.dtype:
            return self.array
        if self.array is not None and dtype.itemsize == self.dtype.itemsize and torch.bool not in (dtype, self.dtype):
            return runtime.bitcast(self.array, dtype)
        if self.array is None and self.host is None:
            return self._zeros(dtype)
        data = self.read(0, self.nbytes - spare).clone()
        is_exact = not spare and (dtype != torch.bool or data.max() <= 1)
        array = runtime.upload(data.view(dtype) if dtype != torch.bool else data != 0)
        if is_exact:
            self.hold(array, dtype)
        return array

    def _assembled(self) -> Array:
        size = self.nbytes // self.dtype.itemsize
        if (array := moves.joined(self.runtime, size, self.pieces)) is None:
            array = self._zeros(self.dtype)
            for layout, values in self.pieces:
                array = moves.written(self.runtime, array, size, layout, values)
        return array

    def _zeros(self, dtype: torch.dtype) -> Array:
        zero = self.runtime.upload(torch.zeros(1, dtype=dtype, device="cpu"))
        return self.runtime.broadcast(zero, (self.nbytes // dtype.itemsize,))
