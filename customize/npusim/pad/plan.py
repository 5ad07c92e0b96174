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
        number = self.ub_split.box_at(self.output_shape, offset)
        core = number // ceil_div(self.piece_count, self.chip.core_num)
        return Piece(core, *(self.ub_split.start_of(self.output_shape, box) for box in (number, number + 1)))

    def _load(self, share: range) -> int:
        start, stop = (self.ub_split.start_of(self.output_shape, box) for box in (share.start, share.stop))
        return stop - start


@dataclass(frozen=True, kw_only=True)
class CropPlan(Plan[range]):
    """`core_split` gives each core one box of the output, which it walks in the boxes of `ub_split`."""

    before: Shape
    core_split: Split | None  # None if the rows of a matrix are dealt as evenly as can be.
    ub_split: Split
    row_read: int  # The elements read of each row. The packed routes read rows uncropped.

    def _share(self, core: int) -> range:
        """The core's run of the flat output."""
        if 0 in self.output_shape:
            return range(0)
        return range(self._start_of(core), self._start_of(core + 1))

    def _start_of(self, core: int) -> int:
        if self.core_split:
            return self.core_split.start_of(self.output_shape, core)
        each, spare = divmod(self.output_shape[0], self.block_dim)
        return (core * each + min(core, spare)) * self.output_shape[1]

    @property
    def piece_count(self) -> int:
        if 0 in self.output_shape:
            return 0
        axis, factor = self.ub_split
        if self.core_split is None or axis == self.core_split.axis:
            return sum(ceil_div(load, factor * self.output_strides[axis]) for load in self.loads)
        return self.ub_split.boxes(self.output_shape)

    @property
    def bytes_read(self) -> int:
        return prod(self.output_shape[:-1]) * self.row_read * self.itemsize

    def piece_at(self, offset: int) -> Piece:
        core, share = next((core, share) for core, share in enumerate(self.shares) if offset in share)
        # Pieces start afresh with each core, and with each index of the axes before the UB split.
        axis, factor = self.ub_split
        period, length = prod(self.output_shape[axis:]), factor * self.output_strides[axis]
        first = max(share.start, round_down(offset, period))
        start = first + round_down(offset - first, length)
        return Piece(core, start, min(start + length, share.stop, round_down(offset, period) + period))

    def _load(self, share: range) -> int:
        return len(share)
