"""One operand of an operation, as the sanitizer sees it."""

from typing import NamedTuple

import numpy as np

from .elements import Array
from .history import Footprint, Mode
from .view import View


class Access(NamedTuple):
    view: View
    mode: Mode
    starts: Array | None = None  # If given, the view is 1-d, and only `width` elements from each of these are accessed.
    width: int = 1

    @property
    def size(self) -> int:
        return self.view._bits.size if self.starts is None else self.starts.size * self.width

    def footprint(self) -> Footprint:
        view, _, starts, width = self
        bits = view._bits
        start = view._region.start + view._offset * bits.itemsize
        if starts is None:
            return Footprint(start, bits.shape, bits.strides, bits.itemsize)
        starts = starts.astype(np.min_scalar_type(len(bits)))  # A copy, since the kernel may change its own.
        return Footprint(start, (len(bits) - width + 1, width), bits.strides * 2, bits.itemsize, starts)
