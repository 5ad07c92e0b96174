"""The kind of a call: all about its arguments but the data and the offsets of their tensors."""

from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .schema.spec import TensorSpec

_ATOMS = frozenset([type(None), bool, int, str, torch.dtype, torch.device, torch.layout, torch.memory_format])


def kind_of(values: Iterable[Any], tensors: list[Tensor]) -> tuple[Hashable, ...] | None:
    """Also appends the tensors to `tensors`. None if a value is of a type that is not known to be plain data."""
    kind: list[Any] = []
    for value in values:
        cls = type(value)
        if cls is Tensor or cls is Parameter:
            tensors.append(value)
            kind += value.dtype, value.shape, value.stride()
        elif cls in _ATOMS or (cls is float and (value > 0 or value < 0)):
            kind += cls, value
        elif cls is float or cls is complex:
            kind += cls, repr(value)  # The text keeps -0.0 from 0.0, and finds NaN.
        elif cls is list or cls is tuple or cls is torch.Size:
            if (items := kind_of(value, tensors)) is None:
                return None
            kind += cls, items
        elif cls is TensorSpec:
            kind += cls, *vars(value).values()
        elif isinstance(value, torch.Generator):
            kind.append(torch.Generator)
        else:
            return None
    return tuple(kind)
