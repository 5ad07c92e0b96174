"""A tensor's shape and dtype, without its data."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..errors import ArgumentValueError, dtype_name
from ..tensors import strides_in_order
from .values import as_int, as_ints, wrong_type

UNKNOWN = -1
UNKNOWN_RANK = (-2,)

MAX_AXES = 1024
"""Far more than any tensor has. torch takes time with the square of the rank, so a call with more would not end."""


def check_axis_count(count: int) -> None:
    if count > MAX_AXES:
        raise ArgumentValueError(f"a shape may have {MAX_AXES} axes at most, but this one has {count:,}")


@dataclass(frozen=True, init=False, repr=False)
class TensorSpec:
    """The shape and dtype of a tensor. An extent of -1 is unknown, and the shape `(-2,)` has an unknown rank."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, *, strides: Sequence[int] | None = None) -> None:
        if not isinstance(shape, (tuple, list)):
            raise wrong_type("the shape of a TensorSpec", "a tuple of ints", shape)
        if not isinstance(dtype, torch.dtype):
            raise wrong_type("the dtype of a TensorSpec", "a torch.dtype", dtype)
        check_axis_count(len(shape))
        extents = tuple([n if type(n) is int else as_int(n, "an extent of a TensorSpec") for n in shape])
        for extent in extents:  # One by one, since to compare a tracer's sizes with each other would tie them.
            if extent < UNKNOWN and extents != UNKNOWN_RANK:
                raise ArgumentValueError(
                    f"{extents} is no shape: an extent is at least 0 or is -1 (unknown), and -2 stands alone"
                )
        if strides is not None:
            if len(strides := as_ints(strides, "the strides of a TensorSpec")) != len(extents):
                raise ArgumentValueError(f"a TensorSpec of shape {extents} cannot have the strides {strides}")
            object.__setattr__(self, "_strides", strides)
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "dtype", dtype)

    @property
    def rank(self) -> int | None:
        """The number of axes, or None if that is unknown."""
        return None if self.shape == UNKNOWN_RANK else len(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """Those of the CPU's output, if this came from `op.infer` of an ATen op; otherwise, contiguous ones."""
        if UNKNOWN in self.shape or self.rank is None:
            raise ArgumentValueError(f"{self} has no strides before its extents are known")
        given: tuple[int, ...] | None = vars(self).get("_strides")
        return given or strides_in_order(self.shape, range(len(self.shape)))

    def __repr__(self) -> str:
        return f"TensorSpec({self.shape}, {dtype_name(self.dtype)})"
