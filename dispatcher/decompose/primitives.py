"""The primitives: the few ops onto which all others are decomposed, and the dtypes in which each may be called."""

import torch

from ..infer.checks import HALVES

_FLOATS = (torch.float32, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_NUMBERS = (*_INTEGERS, *_FLOATS)
_ORDERED = (torch.bool, *_NUMBERS)
_REALS = (*_ORDERED, *HALVES)
_MOVES = ("PrimWhere", "PrimGather", "PrimScatter", "PrimCopy")


def _taking(dtypes: tuple[torch.dtype, ...], names: str) -> dict[str, tuple[torch.dtype, ...]]:
    # The prefix leaves names such as Add to users' own op files.
    return {f"Prim{name}": dtypes for name in names.split()}


DTYPES = {
    **_taking((*HALVES, *_FLOATS), "Exp Expm1 Log Log1p Sqrt Sin Cos Tanh Erf Erfc Floor"),
    **_taking(_FLOATS, "Pow Atan2"),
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
    **_taking((torch.int64,), "Iota"),
    **_taking((torch.float32,), "Uniform"),
}

PRIMITIVES = tuple(DTYPES)
"""The names of the ops whose kernels keep whole models on a device."""


def given_to(name: str, declared: frozenset[torch.dtype] | None) -> set[torch.dtype]:
    """The dtypes in which rules call a primitive's kernel. It must ask by name to compute with 16-bit floats."""
    return set(DTYPES[name]) & declared if declared else set(DTYPES[name]) - set(() if name in _MOVES else HALVES)
