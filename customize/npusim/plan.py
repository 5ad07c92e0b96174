"""What every tiling gives: a key that names the kernel, and a plan that deals the output to the cores."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property, lru_cache
from math import prod
from typing import Any, Generic, NamedTuple

from typing_extensions import TypeVar

from ...devices.npusim import Chip
from ..strides import dense_strides

MAX_RANK = 8
REGISTER = 256  # Bytes in a vector register, and in a cache line.
WORKSPACE = 16 << 20  # Every launch asks for this much, and none stores anything in it.

Shape = tuple[int, ...]
Share = TypeVar("Share", default=Any)


class TilingKey(IntEnum):
    """The kernels of Pad and Tile, by CANN's numbers. `2D` to `4D` count the axes of a piece."""

    CROP_BURST = 10100
    CROP_BURST_RUN = 10101
    CROP_STRIDED = 10102
    CROP_STRIDED_RUN = 10103
    CROP_BURST_MATRIX = 10150
    CROP_EMPTY = 10200
    CROP_PACKED_GATHER = 10300
    CROP_PACKED_UNALIGNED = 10301
    CROP_ROWS = 10400

    TILE_STRIDED = 11000
    TILE_REPLICATE = 11001
    TILE_BURST = 11002
    TILE_SPLAT = 11003
    TILE_STRIDED_5D = 11004
    TILE_REPLICATE_REGISTER = 11005

    PAD_SIMT = 20000
    PAD_SIMT_64BIT = 20001
    PAD_CUT_LAST_AXIS = 30010
    PAD_WIDE_ROWS_2D = 30021
    PAD_GATHER_2D = 30022
    PAD_SCATTER_2D = 30023
    PAD_WIDE_ROWS_3D = 30031
    PAD_GATHER_3D = 30032
    PAD_SCATTER_3D = 30033
    PAD_WIDE_ROWS_4D = 30041
    PAD_GATHER_4D = 30042
    PAD_SCATTER_4D = 30043


@cache
def family_of(key: TilingKey) -> str:
    """The key's name without its variant, such as "PAD_GATHER". The keys of a family run the same kernel."""
    return re.sub(r"_(\dD|64BIT|RUN|MATRIX|REGISTER)$", "", key.name)


class Split(NamedTuple):
    """A cut into boxes: one index on each axis before `axis`, up to `factor` on it, and all of the rest."""

    axis: int
    factor: int

    def boxes(self, shape: Shape) -> int:
        return prod(shape[: self.axis]) * ceil_div(shape[self.axis], self.factor)

    def box_at(self, shape: Shape, offset: int) -> int:
        """The number of the box that holds an element. Boxes are numbered in the order of memory."""
        outer, index = divmod(offset // prod(shape[self.axis + 1 :]), shape[self.axis])
        return outer * ceil_div(shape[self.axis], self.factor) + index // self.factor

    def start_of(self, shape: Shape, box: int) -> int:
        """The first element of a box, which is also where the box before it ends."""
        outer, chunk = divmod(box, ceil_div(shape[self.axis], self.factor))
        return (outer * shape[self.axis] + chunk * self.factor) * prod(shape[self.axis + 1 :])


class Piece(NamedTuple):
    """A run of the flat output, in elements, that one core produces in one step."""

    core: int
    start: int
    stop: int


@dataclass(frozen=True, kw_only=True)
class Plan(ABC, Generic[Share]):
    """One launch. It holds a few numbers per axis; shares and pieces are worked out when asked for."""

    tiling_key: TilingKey
    block_dim: int
    workspace: int = WORKSPACE
    chip: Chip
    itemsize: int
    input_shape: Shape  # Both shapes are collapsed.
    output_shape: Shape
    ub_split: Split | None = None  # None on the routes that bypass the UB.
    ub_buffers: tuple[int, ...] = ()  # The bytes of each buffer that a core reserves.
    ub_slack: int = 0  # How far CANN lets this route's buffers exceed the UB.
    reasons: tuple[str, ...]  # The conditions that chose the key, in the order they were tested.

    @property
    def ub_bytes(self) -> int:
        """The UB that a core reserves."""
        return sum(self.ub_buffers)

    @cached_property
    def input_strides(self) -> Shape:
        return dense_strides(self.input_shape)

    @cached_property
    def output_strides(self) -> Shape:
        return dense_strides(self.output_shape)

    @cached_property
    def shares(self) -> tuple[Share, ...]:
        """The work of each launched core, in the terms of this route's loops."""
        return tuple(map(self._share, range(self.block_dim)))

    @property
    def loads(self) -> tuple[int, ...]:
        """The output elements that each launched core produces. An idle core has 0."""
        return tuple(map(self._load, self.shares))

    @cached_property
    def busy_cores(self) -> int:
        """How many cores have work. They are always the first ones."""
        return sum(map(bool, self.shares))

    @property
    def idle_cores(self) -> int:
        """The chip's cores that are not launched, or are launched with nothing to do."""
        return self.chip.core_num - self.busy_cores

    @property
    def bytes_written(self) -> int:
        return prod(self.output_shape) * self.itemsize

    @property
    @abstractmethod
    def bytes_read(self) -> int:
        """What all the cores read from global memory."""

    @property
    @abstractmethod
    def piece_count(self) -> int: ...

    @abstractmethod
    def piece_at(self, offset: int) -> Piece:
        """The piece that holds this element of the flat output."""

    @abstractmethod
    def _share(self, core: int) -> Share: ...

    @abstractmethod
    def _load(self, share: Share) -> int: ...


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def round_down(count: int, multiple: int) -> int:
    return count - count % multiple


def nth_run(index: int, length: int, total: int) -> range:
    """Run `index` of `total` items cut into runs of `length`. It is empty past the end."""
    return range(min(index * length, total), min((index + 1) * length, total))


# Every core of a launch asks these two for the same answers.
strides_of = lru_cache(maxsize=256)(dense_strides)


@lru_cache(maxsize=256)
def offset_of(index: int, shape: Sequence[int], strides: Sequence[int]) -> int:
    """Where item `index` of a row-major walk over `shape` lies in an array with these strides."""
    offset, axis = 0, len(shape)
    while index:
        axis -= 1
        offset += index % shape[axis] * strides[axis]
        index //= shape[axis]
    return offset


def split_rows(shape: Shape, pitch: int, capacity: int, depth: int) -> Split:
    """The largest box of whole rows, `pitch` apart, that has at most `depth` axes and fits `capacity`."""
    rank = len(shape)
    filling = (axis for axis in range(rank - 1) if prod(shape[axis:-1]) * pitch >= capacity)
    axis = max(max(filling, default=0), rank - depth)
    return Split(axis, min(shape[axis], capacity // (prod(shape[axis + 1 : -1]) * pitch)))
