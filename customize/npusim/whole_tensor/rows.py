"""Op-info rows: the dtypes and layouts that a kernel takes, as data, and the runner that fits a call to one."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ....dispatcher import OpRunner, TensorSpec, Unsupported, register
from ..overflow import note_overflow

F = TypeVar("F", bound=Callable[..., Any])

_AS_IT_COMES = ("ND", "NHWC")  # NHWC is found only in rows for matrices, whose elements it leaves where they are.
_trans_data = OpRunner("TransData")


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
    return Unsupported(f"its kernel has no row for {call}. Its rows are {'; '.join(map(str, rows))}")


def kernel(
    name: str, rows: Sequence[Row], *, sets_status: bool = False, limit: Callable[..., None] | None = None
) -> Callable[[F], F]:
    """Registers `compute(op, *arguments)`, which gets and returns whole host tensors in the layouts of a row.

    With `sets_status`, an infinity or a NaN among the results sets the float status. `limit(*arguments)` may raise
    Unsupported for what a row cannot express, such as a rank.
    """

    def decorate(compute: F) -> F:
        @register(name, device="npusim", rows=rows)
        @functools.wraps(compute)
        def run(op: OpRunner, *args: Any) -> Any:
            outputs = run_on_rows(op, rows, compute, args, limit)
            if sets_status:
                note_overflow(op, *map(op.device.host_tensor, outputs))
            return outputs if len(outputs) > 1 else outputs[0]

        return compute

    return decorate


def run_on_rows(
    op: OpRunner,
    rows: Sequence[Row],
    compute: Callable[..., Any],
    args: Sequence[Any],
    limit: Callable[..., None] | None = None,
) -> tuple[Tensor, ...]:
    """Picks the first row that fits the call, and runs `compute` between the TransData steps that it needs."""
    specs = _as_tuple(op.infer(*args))
    given = {argument.name: value for argument, value in zip(op.schema.args, args, strict=True)}
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    chosen = _pick(rows, tensors, specs)
    if limit is not None:
        limit(*args)

    laid_out = {name: op.device.host_tensor(_enter(t, chosen.inputs[name].layout)) for name, t in tensors.items()}
    with torch.autocast("cpu", enabled=False):  # The row alone decides the precision.
        results = _as_tuple(compute(op, *(given | laid_out).values()))
    op.record(unit="whole tensors", row=str(chosen))

    outputs, writes = [], []
    for result, slot, spec, declared in zip(results, chosen.outputs, specs, op.schema.returns, strict=True):
        target = tensors.get(declared.inplace)
        if target is None:
            outputs.append(_leave(op, result, slot, spec))
            continue
        outputs.append(target)
        if slot.layout not in _AS_IT_COMES:  # Otherwise the kernel had the tensor's own memory to write to.
            writes.append((target, _leave(op, result, slot, spec)))
    for target, values in writes:  # Last of all, so that a failure before this leaves them as they were.
        op.device.host_tensor(target).copy_(op.device.host_tensor(values))
    return tuple(outputs)


def store(op: OpRunner, values: Tensor, dtype: torch.dtype) -> Tensor:
    """A new device tensor with the values of a host tensor."""
    output = op.empty(TensorSpec(values.shape, dtype))
    op.device.host_tensor(output).copy_(values)
    return output


def _pick(rows: Sequence[Row], tensors: Mapping[str, Tensor], specs: Sequence[TensorSpec]) -> Row:
    output_dtypes = [spec.dtype for spec in specs]
    for candidate in rows:
        takes = all(candidate.inputs[name].dtype == tensor.dtype for name, tensor in tensors.items())
        if takes and [slot.dtype for slot in candidate.outputs] == output_dtypes:
            return candidate
    call = Row({name: Slot(tensor.dtype) for name, tensor in tensors.items()}, tuple(map(Slot, output_dtypes)))
    raise no_row(str(call).replace(" ND", ""), rows)


def _enter(tensor: Tensor, layout: str) -> Tensor:
    if layout == "C1HWNCoC0":  # TransData has rows to it from HWCN only.
        tensor = _trans_data(_trans_data(tensor, "ND", "HWCN"), "HWCN", layout)
    elif layout not in _AS_IT_COMES:
        tensor = _trans_data(tensor, "ND", layout)
    return tensor


def _leave(op: OpRunner, result: Tensor, slot: Slot, spec: TensorSpec) -> Tensor:
    output = store(op, result, slot.dtype)
    if slot.layout not in _AS_IT_COMES:
        output = _trans_data(output, slot.layout, "ND", spec.shape)
    return output


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
