"""Tile's plan: three nested loops, and how they are cut among the cores."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from math import prod
from typing import NamedTuple

from ..plan import Piece, Plan, Shape, Split, ceil_div, family_of, nth_run


class Loop(Enum):
    DATA = "data"  # Over the data axes before the UB split.
    CHUNK = "chunk"  # Over the split axis, `factor` indices at a time.
    REPEAT = "repeat"  # Over the repeat axes before the UB split.


class Cut(NamedTuple):
    """A loop cut into `ways` runs of `length` items. The last run takes whatever is left."""

    loop: Loop
    ways: int
    length: int


class TileShare(NamedTuple):
    """The items of each loop that one core runs."""

    data: range
    chunks: range
    repeats: range


@dataclass(frozen=True, kw_only=True)
class TilePlan(Plan[TileShare]):
    """In the collapsed shapes, data and repeat axes alternate; `input_shape` is 1 on the repeat axes."""

    ub_split: Split
    buffer_length: int  # In elements.
    primary: Cut
    second: Cut | None

    @cached_property
    def splits_repeats(self) -> bool:
        """Whether the split axis is a repeat axis, so that all chunks of a data item are alike."""
        return self.input_shape[self.ub_split.axis] != self.output_shape[self.ub_split.axis]

    @cached_property
    def outer_repeats(self) -> Shape:
        """The extents of the repeat loop: those of the axes before the split, with 1 on the data axes."""
        return tuple(self.output_shape[axis] // self.input_shape[axis] for axis in range(self.ub_split.axis))

    def _share(self, core: int) -> TileShare:
        axis, factor = self.ub_split
        runs = {
            Loop.DATA: range(prod(self.input_shape[:axis])),
            Loop.CHUNK: range(ceil_div(self.output_shape[axis], factor)),
            Loop.REPEAT: range(prod(self.outer_repeats)),
        }
        for cut, run in (self.primary, core % self.primary.ways), (self.second, core // self.primary.ways):
            if cut is not None:
                stop = None if run == cut.ways - 1 else (run + 1) * cut.length
                runs[cut.loop] = runs[cut.loop][run * cut.length : stop]
        return TileShare(*runs.values())

    @property
    def piece_count(self) -> int:
        return self.ub_split.boxes(self.output_shape)

    @property
    def bytes_read(self) -> int:
        axis, factor = self.ub_split
        # A strided DMA reads an element again for each copy in the piece. The other routes read it once.
        expands = family_of(self.tiling_key) == "TILE_STRIDED"
        inner = prod((self.output_shape if expands else self.input_shape)[axis + 1 :])
        indices = 0
        for data, chunks, _ in self.shares:
            indices += len(data) * ((factor if expands else 1) if self.splits_repeats else self._indices(chunks))
        return indices * inner * self.itemsize

    def piece_at(self, offset: int) -> Piece:
        axis, factor = self.ub_split
        extent, inner = self.output_shape[axis], self.output_strides[axis]
        outer, index = divmod(offset // inner, extent)
        item = {Loop.DATA: 0, Loop.CHUNK: index // factor, Loop.REPEAT: 0}
        for each in range(axis):
            size = self.output_shape[each]
            loop = Loop.DATA if self.input_shape[each] == size else Loop.REPEAT
            item[loop] = item[loop] * size + outer // prod(self.output_shape[each + 1 : axis]) % size

        def run_of(cut: Cut | None) -> int:
            return min(item[cut.loop] // cut.length, cut.ways - 1) if cut else 0

        chunk = nth_run(item[Loop.CHUNK], factor, extent)
        core = run_of(self.second) * self.primary.ways + run_of(self.primary)
        return Piece(core, (outer * extent + chunk.start) * inner, (outer * extent + chunk.stop) * inner)

    def _load(self, share: TileShare) -> int:
        data, chunks, repeats = share
        inner = self.output_strides[self.ub_split.axis]
        return len(data) * self._indices(chunks) * len(repeats) * inner

    def _indices(self, chunks: range) -> int:
        axis, factor = self.ub_split
        return min(chunks.stop * factor, self.output_shape[axis]) - chunks.start * factor
