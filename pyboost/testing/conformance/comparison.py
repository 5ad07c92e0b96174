"""Holds the outcome of a call on a device against the CPU's. The suite and shadow mode share these rules."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...dispatcher.call.op import Args, Op
from ...dispatcher.signals import suppress
from ...dispatcher.writes import is_expanded
from .calls import Labelled, tensor_arguments, transform
from .closeness import compare_forms, compare_values
from .declarations import Tolerance
from .faults import Fault
from .layouts import element_bytes, layout, storage_bytes
from .outcome import Outcome, observe_cpu

_ATEN_EMPTY = ("empty_like", "empty_permuted", "new_empty", "new_empty_strided", "resize_as_", "_resize_output_")
_UNINITIALISED = frozenset(["Empty", "EmptyLike", "NewEmpty", *(f"aten::{name}" for name in _ATEN_EMPTY)])
# Rules divide by these or take their logarithms, so even a tiny result must have all its digits. The CPU's own
# erf need not, so it is no judge of that.
_EXACT_IN_TAILS = [f"Prim{name}" for name in ("Exp", "Expm1", "Log1p", "Sqrt", "Tanh", "Erfc", "Pow", "Div")]


def compare_outcomes(
    op: Op, args: Args, actual: Outcome, expected: Outcome, on_cpu: Callable[..., Any], tolerance: Tolerance | None
) -> Fault | None:
    """The first thing that is wrong with `actual`. `args` are CPU copies from before the call."""
    fault = (
        compare_forms(actual.values, expected.values)
        or _aliasing(op, args, actual, expected)
        or _mutation(op, args, actual, expected)
    )
    if fault or expected.is_random or is_uninitialised(op):
        return fault

    def values_on_cpu(given: Args) -> Labelled:
        return observe_cpu(op, on_cpu, given).values

    fault = compare_values(actual.values, expected.values, args, values_on_cpu, tolerance, op.name in _EXACT_IN_TAILS)
    if fault and op.overload is not None and "as_strided" not in op.name:
        # A few of ATen's CPU kernels ignore strides themselves, trusting their callers. A device may do better.
        packed = transform(args, Tensor.contiguous)
        with suppress(RuntimeError, ValueError):
            if not compare_values(actual.values, values_on_cpu(packed), packed, values_on_cpu, tolerance):
                return None
    return fault


def is_uninitialised(op: Op) -> bool:
    return op.name.partition(".")[0] in _UNINITIALISED


def _aliasing(op: Op, args: Args, actual: Outcome, expected: Outcome) -> Fault | None:
    is_view = op.overload is None and op.schema.view
    owed = dict(tensor_arguments(op, args, None if is_view else op.written_slots))
    for label, on_cpu in expected.shares.items():
        on_device = actual.shares.get(label, [])
        if extra := [name for name in on_device if name not in on_cpu]:
            return Fault("aliasing", f"{label} shares memory with {extra[0]}, but on the CPU it has its own")
        if missing := [name for name in on_cpu if name in owed and name not in on_device]:
            return Fault("aliasing", f"{label} is a new tensor, but it must be {'a view of ' * is_view}{missing[0]}")
    for (label, got), (_, want) in zip(actual.values, expected.values, strict=True):
        if isinstance(want, Tensor) and is_expanded(got) and not is_expanded(want):
            return Fault("aliasing", f"{label} has strides {got.stride()}, so its elements share memory")
    return None


def _mutation(op: Op, args: Args, actual: Outcome, expected: Outcome) -> Fault | None:
    written = dict(tensor_arguments(op, args, op.written_slots))
    before, after, on_cpu = (dict(tensor_arguments(op, each)) for each in (args, actual.args, expected.args))
    resized = [old.untyped_storage() for label, old in written.items() if layout(old) != layout(after[label])]
    for label, old in before.items():
        if any(old.untyped_storage() is storage for storage in resized):
            continue
        if layout(old) != layout(after[label]):
            return Fault("mutation", f"it changed the shape or the strides of its input {label}")
        if torch.equal(storage_bytes(old), storage_bytes(after[label])):
            continue
        changed = _changed_bytes(old, after[label], list(written.values()))
        # A few schemas do not own up to what their op writes.
        if changed.any() and not _changed_bytes(old, on_cpu[label], list(written.values())).any():
            sharing = {name: t for name, t in before.items() if t.untyped_storage() is old.untyped_storage()}
            victim = next((name for name, tensor in sharing.items() if element_bytes(tensor, changed).any()), None)
            what = f"changed its input {victim}" if victim else f"wrote outside {label}, to the memory around it"
            return Fault("mutation", f"it {what}")
    return None


def _changed_bytes(old: Tensor, new: Tensor, written: list[Tensor]) -> Tensor:
    """Which bytes of a storage changed, other than those of the tensors that the op is meant to write."""
    was, now = storage_bytes(old), storage_bytes(new)
    changed = torch.zeros_like(was, dtype=torch.bool)
    common = min(len(was), len(now))
    changed[:common] = was[:common] != now[:common]
    for tensor in written:
        if tensor.untyped_storage() is old.untyped_storage():
            element_bytes(tensor, changed).fill_(False)
    return changed
