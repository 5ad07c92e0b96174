"""Which seeds a test is shaken under, and which ranks each makes late.

A seed picks one bit of the ranks' numbers, and one value of it. Two ranks differ in some bit. So the first few seeds
make each rank late while each other one is not, where seeds that picked at random would only probably do so.
"""


def usual_seeds(size: int) -> range:
    return range(max(4, 2 * _bits(size)))


def is_late(seed: int, rank: int, size: int) -> bool:
    bit, value = divmod(seed, 2)
    return (rank >> bit % _bits(size)) & 1 == value


def _bits(size: int) -> int:
    return max(1, (size - 1).bit_length())
