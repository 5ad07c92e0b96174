"""Shape and dtype rules. They need no data, and they are where a wrong call gets its message."""

from .shapes import broadcast_shape, concat_offsets, gather_permutation

__all__ = ["broadcast_shape", "concat_offsets", "gather_permutation"]
