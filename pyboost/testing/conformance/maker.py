"""Makes the tensors of samples."""

import math

import torch
from torch import Tensor

from ...dispatcher.errors import ArgumentValueError, describe
from ...dispatcher.schema.values import as_int, wrong_type
from ...dispatcher.signals import unless_interrupt


class TensorMaker:
    """Makes CPU tensors in the dtype that is being checked. The values are the same in every run."""

    def __init__(self, dtype: torch.dtype) -> None:
        if not isinstance(dtype, torch.dtype):
            raise wrong_type("the dtype of a TensorMaker", "a torch.dtype", dtype)
        self.dtype = dtype
        self._generator = torch.Generator().manual_seed(0)

    def __call__(self, *shape: int, low: float = -4, high: float = 4, dtype: torch.dtype | None = None) -> Tensor:
        """A tensor of values from `low` to `high`, as far as the dtype has them. Floats are never zero."""
        try:
            return self._make(shape, low, high, dtype or self.dtype)
        except unless_interrupt(TypeError, ValueError, RuntimeError, OverflowError, AttributeError) as error:
            asked = f"shape {describe(shape)} and dtype {describe(dtype)}, from {describe(low)} to {describe(high)}"
            raise ArgumentValueError(f"a TensorMaker cannot make a tensor of {asked}") from error

    def _make(self, shape: tuple[int, ...], low: float, high: float, dtype: torch.dtype) -> Tensor:
        if dtype.is_complex:
            return torch.complex(self._floats(shape, low, high), self._floats(shape, low, high)).to(dtype)
        if dtype.is_floating_point:
            return self._floats(shape, low, high).to(dtype)
        least, most = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        first, last = (min(max(bound, least), most) for bound in (math.ceil(low), math.floor(high)))
        return torch.randint(first, max(first, last) + 1, shape, generator=self._generator).to(dtype)

    def indices(self, bound: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        """Indices below `bound`, which may repeat."""
        return self(*shape, low=0, high=as_int(bound, "bound") - 1, dtype=dtype)

    def extremes(self) -> Tensor:
        """Eight values at the edges of the dtype: its limits, zeros, and for real floats, infinities and NaN."""
        if self.dtype.is_complex or self.dtype == torch.bool:
            return self(8)  # C and C++ libraries differ on complex infinities.
        if self.dtype.is_floating_point:
            largest = torch.finfo(self.dtype).max
            values = [0.0, -0.0, 1.0, largest, -largest, math.inf, -math.inf, math.nan]
            return torch.tensor(values, dtype=torch.float64).to(self.dtype)
        limits = torch.iinfo(self.dtype)
        edges = [0, 1, 2, limits.max // 2 + 2, limits.max - 1, limits.max, limits.min + 1, limits.min]
        return torch.tensor(edges, dtype=self.dtype)

    def _floats(self, shape: tuple[int, ...], low: float, high: float) -> Tensor:
        # A few decimals print well, yet fill every bit of any float, so that lost precision shows.
        decimals = 2 if high - low >= 1 else 6
        uniform = torch.rand(shape, dtype=torch.float64, generator=self._generator)
        values = (low + (high - low) * uniform).round(decimals=decimals)
        return values.masked_fill(values == 0, high or low)
