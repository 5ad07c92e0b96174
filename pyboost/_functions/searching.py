"""Searching and selecting, under torch's names."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from ..dispatcher import ArgumentValueError
from ..dispatcher.errors import describe, named
from ..dispatcher.schema.values import Number, is_set
from .calls import call_function

_non_zero, _search_sorted = call_function("NonZero"), call_function("SearchSorted")
_unique_consecutive = call_function("UniqueConsecutive")


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """Lists the positions of the elements that are not zero, one per row; with `as_tuple`, as one vector per axis."""
    if as_tuple is False or not is_set(as_tuple, "as_tuple", "NonZero"):
        return _non_zero(input)
    # As in torch, a 0-d tensor then counts as a vector.
    return _non_zero(input[None] if isinstance(input, Tensor) and not input.dim() else input).unbind(1)


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | Number,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Finds where each value of `input` would be inserted along the last axis of `sorted_sequence`.

    It goes before equal elements, or after them with `right` or `side="right"`. `sorter` holds the indices that
    sort a sequence which is not sorted itself.
    """
    if side is not None:
        right = is_set(right, "right", "SearchSorted")
        if not isinstance(side, str) or side not in ("left", "right") or (right and side == "left"):
            allowed = "'right', since right is True" if right else "'left' or 'right'"
            raise named(ArgumentValueError(f"side is {describe(side)}, but must be {allowed}"), "SearchSorted")
        right = side == "right"
    is_short = out_int32 is not False and is_set(out_int32, "out_int32", "SearchSorted")
    output: Tensor = _search_sorted(sorted_sequence, input, sorter, torch.int32 if is_short else torch.int64, right)
    return output


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Keeps the first of each run of equal elements, or of equal slices along `dim`.

    Returns those alone, or in a tuple with what is asked for: the run of each element, and the length of each run.
    """
    output, inverse, counts = _unique_consecutive(input, return_inverse, return_counts, dim)
    if return_inverse:
        return (output, inverse, counts) if return_counts else (output, inverse)
    return (output, counts) if return_counts else output
