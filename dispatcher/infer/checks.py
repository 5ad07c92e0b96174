"""The checks that many rules share. Each lets an unknown extent or rank pass."""

from collections.abc import Collection, Sequence

import torch

from ..errors import ArgumentIndexError, ArgumentTypeError, ArgumentValueError, dtype_name
from ..schema.spec import UNKNOWN, UNKNOWN_RANK, TensorSpec
from .shapes import Shape, agree

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32, torch.float64)
INDICES = (torch.int32, torch.int64)
NUMBERS = (torch.uint8, torch.int8, torch.int16, *INDICES, *FLOATS, torch.complex64, torch.complex128)


def check_dtype(spec: TensorSpec, name: str, allowed: Collection[torch.dtype]) -> None:
    if spec.dtype not in allowed:
        raise ArgumentTypeError(f"{name} is {dtype_name(spec.dtype)}, but must be {either(allowed)}")


def check_same_dtype(**specs: TensorSpec | None) -> None:
    given = [(name, spec.dtype) for name, spec in specs.items() if spec is not None]
    for name, dtype in given[1:]:
        if dtype != given[0][1]:
            raise ArgumentTypeError(f"{name} is {dtype_name(dtype)}, but {given[0][0]} is {dtype_name(given[0][1])}")


def or_float32(dtype: torch.dtype) -> tuple[torch.dtype, ...]:
    """The dtypes of the parameters that may go with data of `dtype`: beside a 16-bit float, also float32."""
    return (dtype, torch.float32) if dtype in HALVES else (dtype,)


def either(dtypes: Collection[torch.dtype]) -> str:
    *others, last = map(dtype_name, dtypes)
    return f"{', '.join(others)} or {last}" if others else last


def with_rank(spec: TensorSpec, name: str, rank: int) -> Shape:
    """The extents of a tensor that must have this rank."""
    if spec.rank not in (None, rank):
        raise ArgumentValueError(f"{name} must have rank {rank}, but has shape {spec.shape}")
    return (UNKNOWN,) * rank if spec.rank is None else spec.shape


def check_min_rank(spec: TensorSpec, name: str, rank: int) -> None:
    if spec.rank is not None and spec.rank < rank:
        raise ArgumentValueError(f"{name} must have rank {rank} or more, but has shape {spec.shape}")


def with_shape(spec: TensorSpec, name: str, expected: Sequence[int], why: str) -> Shape:
    """All that is known of a shape that must be `expected`. `why` ends the message if it is not."""
    shape = agree(spec.shape, tuple(expected))
    if shape is None:
        raise ArgumentValueError(f"{name} has shape {spec.shape}, but must have shape {tuple(expected)} {why}")
    return shape


def stretched(spec: TensorSpec, name: str, target: Shape, target_name: str) -> Shape:
    """All that is known of a shape to which `spec` must broadcast."""
    if UNKNOWN_RANK in (spec.shape, target):
        return target
    spare = len(target) - len(spec.shape)
    shape = agree((UNKNOWN,) * spare + tuple(UNKNOWN if n == 1 else n for n in spec.shape), target)
    if shape is None:
        raise ArgumentValueError(f"{name} (shape {spec.shape}) does not broadcast to {target_name} {target}")
    return shape


def axis_of(spec: TensorSpec, axis: int, name: str) -> int:
    """`axis`, counted from the front of a known rank. As in torch, a 0-d tensor has the axis 0, or -1."""
    rank = max(len(spec.shape), 1)
    if not -rank <= axis < rank:
        raise ArgumentIndexError(f"{name} is {axis}, but must be from {-rank} to {rank - 1} for shape {spec.shape}")
    return axis % rank


def check_at_least(value: float, name: str, least: int) -> None:
    if not value >= least:  # NaN too
        raise ArgumentValueError(f"{name} is {value}, but must be at least {least}")
