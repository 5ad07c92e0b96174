"""Runs a kernel on whole tensors, in the layouts of the row that fits the call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ....dispatcher import OpRunner, TensorSpec, register
from ..rows import Row, Slot, pick_row

F = TypeVar("F", bound=Callable[..., Any])

_trans_data = OpRunner("TransData")


def kernel(
    name: str, rows: Sequence[Row], *, limit: Callable[..., None] | None = None, uses_cpu_code: bool = False
) -> Callable[[F], F]:
    """Registers `compute(op, *arguments)`, which gets and returns whole host tensors in the layouts of a row.

    `limit(*arguments)` may raise Unsupported for what a row cannot express, such as a rank.
    """

    def decorate(compute: F) -> F:
        @functools.wraps(compute, updated=())
        def run(op: OpRunner, *args: Any) -> Any:
            outputs = run_on_rows(op, rows, compute, args, limit)
            return outputs if len(outputs) > 1 else outputs[0]

        register(name, device="npusim", rows=rows)(shares_cpu_code(run) if uses_cpu_code else run)
        return compute

    return decorate


def shares_cpu_code(function: F) -> F:
    """Marks a kernel that computes with the same code as the op's CPU function, so `pyboost check` does not pass it."""
    vars(function)["uses_cpu_code"] = True
    return function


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
    chosen = pick_row(rows, tensors, specs)
    if limit is not None:
        limit(*args)

    laid_out = {name: op.device.host_tensor(_enter(t, chosen.inputs[name].layout)) for name, t in tensors.items()}
    results = _as_tuple(compute(op, *(given | laid_out).values()))
    op.record(unit="whole tensors", row=str(chosen))

    outputs, writes = [], []
    for result, slot, spec, declared in zip(results, chosen.outputs, specs, op.schema.returns, strict=True):
        target = tensors.get(declared.inplace)
        if target is None:
            outputs.append(_leave(op, result, slot, spec))
            continue
        outputs.append(target)
        if slot.layout != "ND":  # Otherwise the kernel had the tensor's own memory to write to.
            writes.append((target, _leave(op, result, slot, spec)))
    for target, values in writes:  # Last of all, so that a failure before this leaves them as they were.
        op.device.host_tensor(target).copy_(op.device.host_tensor(values))
    return tuple(outputs)


def store(op: OpRunner, values: Tensor, dtype: torch.dtype) -> Tensor:
    """A new device tensor with the values of a host tensor."""
    output = op.empty(TensorSpec(values.shape, dtype))
    op.device.host_tensor(output).copy_(values)
    return output


def _enter(tensor: Tensor, layout: str) -> Tensor:
    if layout == "C1HWNCoC0":  # TransData has rows to it from HWCN only.
        tensor = _trans_data(_trans_data(tensor, "ND", "HWCN"), "HWCN", layout)
    elif layout != "ND":
        tensor = _trans_data(tensor, "ND", layout)
    return tensor


def _leave(op: OpRunner, result: Tensor, slot: Slot, spec: TensorSpec) -> Tensor:
    output = store(op, result, slot.dtype)
    if slot.layout != "ND":
        output = _trans_data(output, slot.layout, "ND", spec.shape)
    return output


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
