"""The dimensions of the simulated chip."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ...dispatcher import ArgumentTypeError, ArgumentValueError

BLOCK = 32
"""The Unified Buffer is allocated, and reached by DMA, in blocks of this many bytes."""

FRACTAL = 16
"""The cube works on blocks of this many rows and columns."""

MAX_BUFFERS = 64
"""A kernel may allocate this many buffers on a core, in all its memories together."""

MAX_EXTENT = 4095
"""The largest m, k and n of one product on the cube."""


class Memory(NamedTuple):
    size: int
    unit: int  # A buffer takes a whole number of these.


CUBE_MEMORIES = {
    "L1": Memory(512 << 10, BLOCK),
    "L0A": Memory(64 << 10, 512),
    "L0B": Memory(64 << 10, 512),
    "L0C": Memory(256 << 10, 1024),
}


@dataclass(frozen=True)
class Chip:
    """How many cores there are, and the bytes in each core's Unified Buffer. The default is an Ascend 950."""

    core_num: int = 64
    ub_size: int = 245760

    def __post_init__(self) -> None:
        for name, value in ("core_num", self.core_num), ("ub_size", self.ub_size):
            if type(value) is not int:
                raise ArgumentTypeError(f"Chip: {name} must be an int, got {value!r}")
        # The tiling rules are known only within these limits.
        if not 1 <= self.core_num <= 128:
            raise ArgumentValueError(f"Chip: core_num must be from 1 to 128, got {self.core_num}")
        if not 64 << 10 <= self.ub_size <= 512 << 10 or self.ub_size % 1024:
            raise ArgumentValueError(
                f"Chip: ub_size must be a multiple of 1024 from 65536 to 524288, got {self.ub_size}"
            )


# It holds for every thread, as `pb.profile` does.
_chip = Chip()


def current_chip() -> Chip:
    """The chip that kernels are planned for and run on."""
    return _chip


@contextmanager
def use_chip(chip: Chip) -> Iterator[Chip]:
    """Run the kernels of every thread on `chip` inside the block. Tensors stay where they are."""
    global _chip
    if not isinstance(chip, Chip):
        raise ArgumentTypeError(f"use_chip: chip must be a Chip, got {chip!r}")
    previous, _chip = _chip, chip
    try:
        yield chip
    finally:
        _chip = previous
