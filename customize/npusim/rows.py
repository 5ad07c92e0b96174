"""Op-info rows: the dtypes and layouts that a kernel takes, as data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...dispatcher import TensorSpec, Unsupported


class Slot(NamedTuple):
    """One tensor of a row."""

    dtype: torch.dtype
    layout: str = "ND"

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')} {self.layout}"


@dataclass(frozen=True)
class Row:
    inputs: Mapping[str, Slot]  # by the argument's name
    outputs: tuple[Slot, ...]

    def __str__(self) -> str:
        inputs = ", ".join(f"{name}: {slot}" for name, slot in self.inputs.items())
        return f"({inputs}) -> {', '.join(map(str, self.outputs))}"


def row(*outputs: Slot, **inputs: Slot) -> Row:
    return Row(inputs, outputs)


def no_row(call: str, rows: Iterable[Row]) -> Unsupported:
    return Unsupported("\n  ".join([f"its kernel has no row for {call}. Its rows are", *map(str, rows)]))


def pick_row(rows: Sequence[Row], arguments: Mapping[str, object], specs: Sequence[TensorSpec]) -> Row:
    """The first row with the dtypes of the tensors among `arguments`, and of the outputs."""
    inputs = {name: value.dtype for name, value in arguments.items() if isinstance(value, Tensor)}
    outputs = [spec.dtype for spec in specs]
    for candidate in rows:
        takes = all(candidate.inputs[name].dtype == dtype for name, dtype in inputs.items())
        if takes and [slot.dtype for slot in candidate.outputs] == outputs:
            return candidate
    call = Row({name: Slot(dtype) for name, dtype in inputs.items()}, tuple(map(Slot, outputs)))
    raise no_row(str(call).replace(" ND", ""), rows)
