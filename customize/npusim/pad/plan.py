"""The plans of Pad's SIMT, buffered and crop routes."""

from dataclasses import dataclass
from math import prod

from ..plan import Piece, Plan, Shape, Split, ceil_div, nth_run, round_down


@dataclass(frozen=True, kw_only=True)
class SimtPlan(Plan[range]):
    """Each core runs `threads` threads, one output element each per step. A piece is one step."""

    before: Shape
    threads: int

    def _share(self, core: int) -> range:
        """The output element of the core's first thread, at each step."""
        return range(core * self.threads, prod(self.output_shape), self.block_dim * self.threads)

    @property
    def piece_count(self) -> int:
        return ceil_div(prod(self.output_shape), self.threads)

    @property
    def bytes_read(self) -> int:
        axes = zip(self.input_shape, self.output_shape, self.before, strict=True)
        return prod(min(out, before + size) - max(before, 0) for size, out, before in axes) * self.itemsize

    def piece_at(self, offset: int) -> Piece:
        step = offset // self.threads
        run = nth_run(step, self.threads, prod(self.output_shape))
        return Piece(step % self.block_dim, run.start, run.stop)

    def _load(self, share: range) -> int:
        return self.piece_at(share[-1]).stop - share[-1] + (len(share) - 1) * self.threads if share else 0


@dataclass(frozen=True, kw_only=True)
class BufferedPlan(Plan[range]):
    """Pieces are built in the UB. They are numbered in output order, and each core takes the next few."""

    before: Shape
    ub_split: Split

    def _share(self, core: int) -> range:
        """The numbers of the core's pieces."""
        pieces = self.piece_count
        return nth_run(core, ceil_div(pieces, self.chip.core_num), pieces)

    @property
    def piece_count(self) -> int:
        return self.ub_split.boxes(self.output_shape)

    @property
    def bytes_read(self) -> int:
        return prod(self.input_shape) * self.itemsize

    def piece_at(self, offset: int) -> Piece:
        axis, factor = self.ub_split
        outer, index = divmod(offset // self.output_strides[axis], self.output_shape[axis])
        number = outer * ceil_div(self.output_shape[axis], factor) + index // factor
        core = number // ceil_div(self.piece_count, self.chip.core_num)
        return Piece(core, self._start_of(number), self._start_of(number + 1))

    def _load(self, share: range) -> int:
        return self._start_of(share.stop) - self._start_of(share.start)

    def _start_of(self, number: int) -> int:
        axis, factor = self.ub_split
        outer, chunk = divmod(number, ceil_div(self.output_shape[axis], factor))
        return (outer * self.output_shape[axis] + chunk * factor) * self.output_strides[axis]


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
