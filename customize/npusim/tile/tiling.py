"""Tile's tiling. Tile runs as a broadcast, over axes that either walk the input or repeat it."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

from ....devices.npusim import BLOCK, Chip
from ..plan import REGISTER, Shape, Split, TilingKey, ceil_div, family_of, round_up, split_rows
from .plan import Cut, Loop, TilePlan

MAX_BUFFER_LENGTH = 65280  # Elements. The vector unit counts them in 16 bits.


@dataclass(frozen=True)
class Broadcast:
    """The collapsed axes. Data and repeat axes alternate, and `source` is 1 on the repeat axes."""

    source: Shape
    target: Shape

    def repeats(self, axis: int) -> bool:
        return self.source[axis] != self.target[axis]

    def data_before(self, axis: int) -> int:
        return prod(self.source[:axis])

    def repeats_before(self, axis: int) -> int:
        return prod(self.target[:axis]) // prod(self.source[:axis])

    def longest_loop_before(self, axis: int) -> int:
        return max(self.data_before(axis), self.repeats_before(axis))

    def elements_from(self, axis: int) -> int:
        return prod(self.target[axis:])

    @property
    def vectorisable(self) -> bool:
        """Whether rows are long enough for the vector unit to beat an element-strided DMA."""
        row = self.target[-1]
        if self.repeats(-1):
            return row >= 8
        return len(self.target) == 1 or row >= 6 or (row == 5 and self.target[-2] > 8)


@lru_cache(maxsize=1024)
def tile_tiling(shape: Shape, itemsize: int, multiples: Shape, chip: Chip) -> TilePlan:
    axes = collapse(shape, multiples)
    length = _buffer_length(axes, itemsize, chip)
    reasons: list[str] = []
    key, split = _choose_route(axes, itemsize, length, chip, reasons)
    primary, second = _deal(axes, split, chip.core_num)
    return TilePlan(
        tiling_key=key,
        block_dim=primary.ways * (second.ways if second else 1),
        chip=chip,
        itemsize=itemsize,
        input_shape=axes.source,
        output_shape=axes.target,
        ub_split=split,
        ub_buffers=(round_up(length * itemsize, BLOCK),) * _count_buffers(axes, key, split, primary),
        buffer_length=length,
        primary=primary,
        second=second,
        reasons=tuple(reasons),
    )


def collapse(shape: Shape, multiples: Shape) -> Broadcast:
    rank = max(len(shape), len(multiples))
    shape, multiples = ((1,) * (rank - len(given)) + given for given in (shape, multiples))
    source: list[int] = []
    target: list[int] = []
    for size, multiple in zip(shape, multiples, strict=True):
        for read, written in (1, multiple), (size, size):
            if written == 1:
                continue
            if target and (source[-1] == 1) == (read == 1):
                source[-1] *= read
                target[-1] *= written
            else:
                source.append(read)
                target.append(written)
    return Broadcast(tuple(source) or (1,), tuple(target) or (1,))


def _quarter(itemsize: int, chip: Chip) -> int:
    """The elements in a quarter of the UB: one buffer, when input and output are both double-buffered."""
    return chip.ub_size // itemsize // 4


def _buffer_length(axes: Broadcast, itemsize: int, chip: Chip) -> int:
    quarter = _quarter(itemsize, chip)
    long_rows = not axes.repeats(-1) and axes.target[-1] > quarter
    if long_rows:
        ceiling = min(2 * quarter, MAX_BUFFER_LENGTH)
    elif axes.vectorisable:
        ceiling = min(quarter, MAX_BUFFER_LENGTH)
    else:
        ceiling = chip.ub_size // itemsize
    length = _wanted_length(axes, REGISTER // itemsize, chip.core_num, ceiling, long_rows)
    while length > ceiling:
        length //= 2
    return length


def _wanted_length(axes: Broadcast, line: int, cores: int, ceiling: int, long_rows: bool) -> int:
    """The buffer length, in elements, that would keep all cores busy with whole cache lines."""

    def per_core(elements: int) -> int:
        return ceil_div(elements, line * cores) * line

    rank = len(axes.target)
    if rank == 1:
        return per_core(axes.target[0])
    if axes.elements_from(0) < line:
        return line
    axis = max(axis for axis in range(rank) if axes.elements_from(axis) >= line)
    data, repeats, inner = axes.data_before(axis), axes.repeats_before(axis), axes.elements_from(axis)
    longest, most_cores = max(data, repeats), 3 * cores // 4

    if axis > 0 and longest >= cores:
        while axis > 0 and axes.longest_loop_before(axis) >= cores:
            axis -= 1
        if axes.elements_from(axis + 1) >= ceiling:
            return ceiling
        if long_rows:
            return axes.target[-1]
        return round_up(_even_step(axes, axis, cores, ceiling) * axes.elements_from(axis + 1), line)
    if longest >= most_cores or (repeats <= data <= cores // 2 and data * repeats >= most_cores):
        return min(inner, ceiling)
    if inner >= ceiling and 2 * longest > cores:
        return per_core(inner)
    return per_core(axes.elements_from(0))


def _even_step(axes: Broadcast, axis: int, cores: int, ceiling: int) -> int:
    """How many indices of `axis` a piece should take, for the cores to get equally many pieces."""
    extent = axes.target[axis]
    outer = axes.repeats_before(axis) if axes.repeats(axis) else axes.data_before(axis)
    step = min(ceil_div(outer * extent, cores), ceiling // axes.elements_from(axis + 1))
    chunks = ceil_div(extent, step)
    if step > 1 and chunks % cores and extent % round_up(chunks, cores) == 0:
        return extent // round_up(chunks, cores)
    return step


def _choose_route(
    axes: Broadcast, itemsize: int, length: int, chip: Chip, reasons: list[str]
) -> tuple[TilingKey, Split]:
    rank, row, splat = len(axes.target), axes.target[-1], axes.repeats(-1)
    four_buffers_fit = length <= _quarter(itemsize, chip)
    reasons.append(f"the last axis repeats an element {row} times" if splat else f"a row is {row} input elements")
    reasons.append(f"that {'fills' if row >= length else 'does not fill'} a buffer of {length} elements")
    if row >= length and not splat:
        return TilingKey.TILE_BURST, Split(rank - 1, length)
    if row >= length and four_buffers_fit:
        return TilingKey.TILE_SPLAT, Split(rank - 1, length)

    if axes.vectorisable and four_buffers_fit:
        reasons.append("the vector unit can replicate such rows, and four buffers fit the UB")
        key, pitch, depth = TilingKey.TILE_REPLICATE, round_up(row, BLOCK // itemsize), 4
    else:
        reasons.append("four buffers overflow the UB" if axes.vectorisable else "it is too short to vectorise")
        key, pitch, depth = TilingKey.TILE_STRIDED, row, 5
    if rank == 1 or row >= length:
        return key, Split(rank - 1, min(length, row))

    # When a row fits the buffer but its pitch does not, CANN's factor is 0. A buffer is whole blocks, so one fits.
    split = split_rows(axes.target, pitch, max(length, pitch), depth)
    if key is TilingKey.TILE_STRIDED and rank - split.axis == 5:
        reasons.append("a piece has 5 axes")
        return TilingKey.TILE_STRIDED_5D, split
    if key is TilingKey.TILE_REPLICATE and not splat and axes.target[-2] * pitch * itemsize <= REGISTER:
        reasons.append(f"all {axes.target[-2]} copies of a row fit one register")
        return TilingKey.TILE_REPLICATE_REGISTER, split
    return key, split


def _deal(axes: Broadcast, split: Split, cores: int) -> tuple[Cut, Cut | None]:
    """Cut the loop that occupies the cores best, then a second one if half of them are still free."""
    extent = axes.target[split.axis]
    items = {
        Loop.DATA: axes.data_before(split.axis),
        Loop.CHUNK: ceil_div(extent, split.factor),
        Loop.REPEAT: axes.repeats_before(split.axis),
    }

    def cut(loop: Loop, among: int) -> Cut:
        ways = ceil_div(items[loop], ceil_div(items[loop], among))
        return Cut(loop, ways, ceil_div(items[loop], ways))

    def score(loop: Loop) -> int:
        return cut(loop, cores).ways + (cores if items[loop] % cores == 0 else 0)

    primary = cut(max(items, key=score), cores)
    chunks, repeats, free = items[Loop.CHUNK], items[Loop.REPEAT], cores // primary.ways
    if primary.ways > cores // 2:
        return primary, None
    if primary.loop is not Loop.CHUNK and chunks > 1 and (chunks >= repeats or primary.loop is Loop.REPEAT):
        # Only the full chunks are shared out. A partial one goes to the last run.
        ways = cut(Loop.CHUNK, free).ways
        return primary, Cut(Loop.CHUNK, ways, ceil_div(extent // split.factor, ways))
    if primary.loop is not Loop.REPEAT and repeats > 1:
        return primary, cut(Loop.REPEAT, free)
    return primary, None


def _count_buffers(axes: Broadcast, key: TilingKey, split: Split, primary: Cut) -> int:
    if family_of(key) == "TILE_STRIDED":
        return 1
    if key is TilingKey.TILE_BURST:
        return 2
    # The rest have an input and an output buffer, doubled unless a core builds just one piece.
    if key is TilingKey.TILE_SPLAT and prod(axes.source) == 1:
        return 2
    if key is TilingKey.TILE_REPLICATE:
        data = primary.length if primary.loop is Loop.DATA else axes.data_before(split.axis)
        all_chunks = ceil_div(axes.target[split.axis], split.factor)
        chunks = primary.length if primary.loop is Loop.CHUNK else all_chunks
        if data == 1 and (axes.repeats(split.axis) or chunks == 1):
            return 2
    return 4
