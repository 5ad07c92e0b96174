"""MatMul's tiling: tiles of the result that fit the cube's memories, and how the cores share them."""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from ....devices.npusim import CUBE_MEMORIES, FRACTAL, Chip
from ..plan import ceil_div, nth_run, round_down, round_up

MAX_SIDE = 128  # Of a tile.
MIN_STEPS_PER_PART = 4  # Any fewer would not pay for adding up the parts.
MAX_SHARING = 16  # The cores that share k. Each waits at sync_all, for which the simulator needs a thread.
VECTOR_PIECE = 2048  # The elements that the vector unit adds up at a time. Its buffers then fit the smallest UB.


class MatMulKey(IntEnum):
    DIRECT = 1  # Each tile goes from the cube to the result.
    SUMMED = 2  # Tiles go to a workspace, and the vector unit adds up their parts and the bias.


class Job(NamedTuple):
    """One tile of one matrix of the result, summed over one part of k."""

    part: int
    matrix: int
    rows: range
    columns: range


@dataclass(frozen=True)
class MatMulPlan:
    """For `batch` products of (m, k) and (k, n)."""

    tiling_key: MatMulKey
    block_dim: int
    batch: int
    m: int
    k: int
    n: int
    tile_m: int  # These three are whole fractals.
    tile_k: int
    tile_n: int
    parts: int  # The runs into which k is cut, each for a core of its own. There are none if k is 0.
    part_length: int

    @property
    def job_count(self) -> int:
        return self.parts * self.batch * ceil_div(self.m, self.tile_m) * ceil_div(self.n, self.tile_n)

    def job(self, number: int) -> Job:
        number, column = divmod(number, ceil_div(self.n, self.tile_n))
        number, row = divmod(number, ceil_div(self.m, self.tile_m))
        part, matrix = divmod(number, self.batch)
        return Job(part, matrix, nth_run(row, self.tile_m, self.m), nth_run(column, self.tile_n, self.n))


@lru_cache(maxsize=256)
def matmul_tiling(batch: int, m: int, k: int, n: int, itemsize: int, has_bias: bool, chip: Chip) -> MatMulPlan:
    """The result must have elements."""
    tile_m, tile_n = (min(round_up(extent, FRACTAL), MAX_SIDE) for extent in (m, n))
    # L0A and L0B each hold two buffers, so that one is loaded while the cube reads the other.
    room = min(CUBE_MEMORIES["L0A"].size // tile_m, CUBE_MEMORIES["L0B"].size // tile_n) // 2 // itemsize
    tile_k = min(round_down(room, FRACTAL), round_up(max(k, 1), FRACTAL))

    # With too few tiles for the cores, as for a vector, k is shared out too.
    tiles, steps = batch * ceil_div(m, tile_m) * ceil_div(n, tile_n), ceil_div(k, tile_k)
    ways = max(1, min(min(chip.core_num, MAX_SHARING) // tiles, steps // MIN_STEPS_PER_PART))
    part_length = max(1, ceil_div(steps, ways)) * tile_k
    parts = ceil_div(k, part_length)

    key = MatMulKey.DIRECT if parts == 1 and not has_bias else MatMulKey.SUMMED
    block_dim = min(chip.core_num, tiles * max(parts, 1))
    return MatMulPlan(key, block_dim, batch, m, k, n, tile_m, tile_k, tile_n, parts, part_length)
