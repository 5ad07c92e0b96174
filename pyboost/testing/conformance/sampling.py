"""Makes and gathers an op's samples: pyboost's own, a plugin's, and for an ATen op, torch's."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..._catalogue import import_all
from ...dispatcher.call.aten import find_op
from ...dispatcher.call.kernel import Kernel
from ...dispatcher.call.op import Args, Op
from ...dispatcher.decompose.primitives import DTYPES, given_to, index_dtype_of, is_used_on
from ...dispatcher.errors import ArgumentValueError, describe, named
from ...dispatcher.schema.enums import DTYPE_BY_ID
from ...dispatcher.schema.values import as_int, wrong_type
from ...dispatcher.signals import unless_interrupt
from .calls import check_on_cpu, seeded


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


Sampler = Callable[[TensorMaker], Iterable[Any]]
S = TypeVar("S", bound=Sampler)

samplers: dict[str, list[Sampler]] = {}


def register_samples(op: str) -> Callable[[S], S]:
    """A decorator for `samples(make: TensorMaker)`, which yields tuples of arguments for `op`, on the CPU.

    It is called once for each dtype. The checks vary the samples' layouts themselves, and drop those that the CPU
    refuses. An op's samples add up: these do not replace the built-in ones.
    """
    name = find_op(op).name

    def decorate(sampler: S) -> S:
        if not callable(sampler):
            raise named(wrong_type("what register_samples decorates", "a function", sampler), name)
        samplers.setdefault(name, []).append(sampler)
        return sampler

    return decorate


class NoSamples(Exception):
    """Says why, and what to do about it."""


def samples_of(op: Op, device: str) -> dict[torch.dtype, list[Args]]:
    """The samples for each dtype that the device's kernels may take, float32 first."""
    load_built_in_samples()
    if not is_used_on(device, op.name):
        raise NoSamples(f"no rule calls it, since {device} has no int64")
    offered = {dtype for kernel in op.kernels.get(device, ()) for dtype in dtypes_of(op, kernel)}
    if not offered:  # It is decomposed, so it may be served in whatever the device can hold.
        copy = find_op("PrimCopy")
        offered = {dtype for kernel in copy.kernels.get(device, ()) for dtype in dtypes_of(copy, kernel)}
    dtypes = sorted(offered, key=lambda dtype: (dtype != torch.float32, not dtype.is_floating_point, str(dtype)))
    samples = {dtype: registered_samples(op, dtype) for dtype in dtypes}
    if op.name in DTYPES and "index" in op.names:
        for cases in samples.values():
            cases[:] = [(first, index.to(index_dtype_of(device)), *rest) for first, index, *rest in cases]

    advice = f"add some with @pyboost.testing.register_samples({op.name!r})"
    if op.overload is not None:
        try:
            from .opinfo import opinfo_samples
        except unless_interrupt(ImportError) as error:
            advice = f"torch's need `pip install expecttest`, the extra named opinfo ({error}); or {advice}"
        else:
            for dtype, cases in opinfo_samples(op, dtypes).items():
                samples[dtype] += cases
    if not any(samples.values()):
        raise NoSamples(f"it has no samples: {advice}")
    return samples


def dtypes_of(op: Op, kernel: Kernel) -> Iterable[torch.dtype]:
    return given_to(op.name, kernel.dtypes) if op.name in DTYPES else kernel.dtypes or DTYPE_BY_ID.values()


def load_built_in_samples() -> None:
    """Only a check needs them, while a plugin may import this package in every process."""
    import_all("pyboost.testing.samples")


def registered_samples(op: Op, dtype: torch.dtype) -> list[Args]:
    made = seeded(lambda: [sample for sampler in samplers.get(op.name, ()) for sample in sampler(TensorMaker(dtype))])
    samples = [op.bind(sample if isinstance(sample, tuple) else (sample,), {}) for sample in made]
    for args in samples:
        check_on_cpu(op, args)
    return samples
