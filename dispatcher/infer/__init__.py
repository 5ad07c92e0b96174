"""What infer rules share: shape arithmetic, type promotion and checks. None of it needs a tensor's data."""

from .shapes import broadcast_shape, concat_offsets, gather_permutation

__all__ = ["broadcast_shape", "concat_offsets", "gather_permutation"]
