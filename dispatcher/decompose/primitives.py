"""The primitives: the few ops onto which all others are decomposed, and the dtypes in which each may be called."""

import torch

from ..call.op import OPS
from ..infer.checks import HALVES

_FLOATS = (torch.float32, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_NUMBERS = (*_INTEGERS, *_FLOATS)
_ORDERED = (torch.bool, *_NUMBERS)
_REALS = (*_ORDERED, *HALVES)
_MOVES = ("PrimWhere", "PrimGather", "PrimScatter", "PrimCopy")
_FILLS = ("PrimIota", "PrimUniform")  # They get their first dtype alone, unless the kernel lacks it.


def _taking(dtypes: tuple[torch.dtype, ...], names: str) -> dict[str, tuple[torch.dtype, ...]]:
    # The prefix leaves names such as Add to users' own op files.
    return {f"Prim{name}": dtypes for name in names.split()}


DTYPES = {
    **_taking((*HALVES, *_FLOATS), "Exp Expm1 Log Log1p Sqrt Sin Cos Tanh Erf Erfc Floor Pow Atan2"),
    **_taking((*HALVES, *_NUMBERS), "Add Sub Mul Div"),
    **_taking(_NUMBERS, "Fmod"),
    **_taking((torch.bool, *_INTEGERS), "And Xor"),
    **_taking(_REALS, "Maximum Lt Eq Where"),
    **_taking((*HALVES, *_NUMBERS), "Sum"),
    **_taking(_NUMBERS, "Cumsum"),
    **_taking(_REALS, "Amax"),
    **_taking(_ORDERED, "Argsort"),
    **_taking((*HALVES, *_NUMBERS), "Bmm"),
    **_taking(_REALS, "Gather Scatter"),
    **_taking(_NUMBERS, "ScatterAdd ScatterMax"),
    **_taking(_REALS, "Copy"),
    **_taking((torch.int64, torch.int32), "Iota"),
    **_taking((torch.float32, *HALVES), "Uniform"),
}

PRIMITIVES = tuple(DTYPES)
"""The names of the ops whose kernels keep whole models on a device."""


def given_to(name: str, declared: frozenset[torch.dtype] | None) -> set[torch.dtype]:
    """The dtypes in which rules call a primitive's kernel. It must ask by name to compute with 16-bit floats."""
    if name in _FILLS and (not declared or DTYPES[name][0] in declared):
        return {DTYPES[name][0]}
    return set(DTYPES[name]) & declared if declared else set(DTYPES[name]) - set(() if name in _MOVES else HALVES)


def takes(device: str, name: str, dtype: torch.dtype) -> bool:
    """Whether rules may call a primitive in this dtype there."""
    kernels = (k for k in OPS[name].kernels.get(device, ()) if k.dtypes is None or dtype in k.dtypes)
    return (kernel := next(kernels, None)) is not None and dtype in given_to(name, kernel.dtypes)


def lacks(device: str, dtype: torch.dtype) -> bool:
    """Whether the device is known not to compute in a dtype. PrimAdd speaks for all its primitives."""
    return device in OPS["PrimAdd"].kernels and not takes(device, "PrimAdd", dtype)


def index_dtype_of(device: str) -> torch.dtype:
    return torch.int32 if lacks(device, torch.int64) and takes(device, "PrimAdd", torch.int32) else torch.int64


def missing_primitives(device: str) -> list[str]:
    return [name for name in PRIMITIVES if device not in OPS[name].kernels and is_used_on(device, name)]


def is_used_on(device: str, name: str) -> bool:
    return name != "PrimArgsort" or index_dtype_of(device) == torch.int64  # which its result is
