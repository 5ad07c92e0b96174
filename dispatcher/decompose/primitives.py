"""The primitives: the few ops onto which all others are decomposed, and the dtypes in which each may be called."""

import torch

from ..infer.checks import HALVES

_FLOATS = (torch.float32, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_NUMBERS = (*_INTEGERS, *_FLOATS)
_ORDERED = (torch.bool, *_NUMBERS)
_REALS = (*_ORDERED, *HALVES)  # 16-bit floats are only moved. Arithmetic on them is done in float32.


def _taking(dtypes: tuple[torch.dtype, ...], names: str) -> dict[str, tuple[torch.dtype, ...]]:
    # The prefix leaves names such as Add to users' own op files.
    return {f"Prim{name}": dtypes for name in names.split()}


DTYPES = {
    **_taking(_FLOATS, "Exp Expm1 Log Log1p Sqrt Sin Cos Tanh Erf Erfc Floor Pow Atan2"),
    **_taking(_NUMBERS, "Add Sub Mul Div Fmod"),
    **_taking((torch.bool, *_INTEGERS), "And Xor"),
    **_taking(_ORDERED, "Maximum Lt Eq"),
    **_taking(_REALS, "Where"),
    **_taking(_NUMBERS, "Sum Cumsum"),
    **_taking(_ORDERED, "Amax Argsort"),
    **_taking(_NUMBERS, "Bmm"),
    **_taking(_REALS, "Gather Scatter"),
    **_taking(_NUMBERS, "ScatterAdd ScatterMax"),
    **_taking(_REALS, "Copy"),
    **_taking((torch.int64,), "Iota"),
    **_taking((torch.float32,), "Uniform"),
}

PRIMITIVES = tuple(DTYPES)
"""The names of the ops whose kernels keep whole models on a device."""
