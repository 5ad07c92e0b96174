"""The plans of Pad's crop routes."""

from dataclasses import dataclass
from math import prod

from ..plan import Piece, Plan, Shape, Split, ceil_div, nth_run, round_down


@dataclass(frozen=True, kw_only=True)
class CropPlan(Plan[range]):
    """`core_split` gives each core one box of the output, which it walks in the boxes of `ub_split`."""

    before: Shape
    core_split: Split
    ub_split: Split
    row_read: int  # The elements read of each row. The packed routes read rows uncropped.

    def _share(self, core: int) -> range:
        """The core's run of the flat output."""
        if 0 in self.output_shape:
            return range(0)
        axis, factor = self.core_split
        extent, inner = self.output_shape[axis], self.output_strides[axis]
        outer, part = divmod(core, ceil_div(extent, factor))
        run = nth_run(part, factor, extent)
        return range((outer * extent + run.start) * inner, (outer * extent + run.stop) * inner)

    @property
    def piece_count(self) -> int:
        if 0 in self.output_shape:
            return 0
        axis, factor = self.ub_split
        if axis == self.core_split.axis:
            return sum(ceil_div(load, factor * self.output_strides[axis]) for load in self.loads)
        return self.ub_split.boxes(self.output_shape)

    @property
    def bytes_read(self) -> int:
        return prod(self.output_shape[:-1]) * self.row_read * self.itemsize

    def piece_at(self, offset: int) -> Piece:
        axis, factor = self.core_split
        outer, index = divmod(offset // self.output_strides[axis], self.output_shape[axis])
        core = outer * ceil_div(self.output_shape[axis], factor) + index // factor
        share = self.shares[core]
        # Pieces start afresh with each core, and with each index of the axes before the UB split.
        axis, factor = self.ub_split
        period, length = prod(self.output_shape[axis:]), factor * self.output_strides[axis]
        first = max(share.start, round_down(offset, period))
        start = first + round_down(offset - first, length)
        return Piece(core, start, min(start + length, share.stop, round_down(offset, period) + period))

    def _load(self, share: range) -> int:
        return len(share)


@dataclass(frozen=True, kw_only=True)
class CropRowsPlan(Plan[range]):
    """A matrix loses only columns, and each core crops its rows as one piece."""

    before: Shape
    ub_split: Split
    row_read: int  # The elements read of each row.

    def _share(self, core: int) -> range:
        """The core's rows."""
        each, spare = divmod(self.output_shape[0], self.block_dim)
        return range(core * each + min(core, spare), (core + 1) * each + min(core + 1, spare))

    @property
    def piece_count(self) -> int:
        return min(self.block_dim, self.output_shape[0])

    @property
    def bytes_read(self) -> int:
        return self.output_shape[0] * self.row_read * self.itemsize

    def piece_at(self, offset: int) -> Piece:
        width = self.output_shape[1]
        core, rows = next((core, rows) for core, rows in enumerate(self.shares) if offset // width in rows)
        return Piece(core, rows.start * width, rows.stop * width)

    def _load(self, share: range) -> int:
        return len(share) * self.output_shape[1]
