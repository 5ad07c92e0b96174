"""The plans of Pad's SIMT and buffered routes."""

from dataclasses import dataclass
from math import prod

from ..plan import Piece, Plan, Shape, Split, ceil_div, nth_run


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
