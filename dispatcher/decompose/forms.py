"""Serves an op's in-place, `out=` and scalar forms from its functional one, as `mul_` and `mul.out` from `mul`."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import torch_private
from ..call.aten import op_of
from ..call.op import Args, Boxed, Op
from ..call.steps import NeedsData, thread
from ..errors import ArgumentValueError, Unsupported, dtype_name
from ..signals import unless_interrupt
from ..tensors import tensors_in
from ..writes import check_not_overlapping, check_writable, is_expanded, overlap
from . import expected

Run = Callable[[Args, Boxed], Any]

PARTIAL_STORES: dict[str, Callable[..., Tensor]] = {}
"""For an in-place op that writes only some elements: stores those of its rule's result. The arguments follow that."""

_WRITE_TO_EXPANDED = ("aten::masked_fill_", "aten::index_fill_", "aten::index_put_")  # torch only warns of that.


@functools.cache
def sources(op: Op) -> tuple[Op, ...]:
    """The functional overloads from which `op` can be derived: first any with the very same arguments."""
    if op.overload is None or torch.Tag.inplace_view in op.overload.tags or not _has_plain_targets(op):
        return ()
    name = op.name.partition(".")[0]
    name = name.removesuffix("_") if _is_in_place(op) else name
    siblings = [other for other in map(op_of, torch_private.overloads_of(name)) if other is not op]
    fitting = [other for other in siblings if _serves(other, op)]
    return tuple(sorted(fitting, key=lambda other: _types(other) != _types(op)))


@functools.cache
def in_place_forms(op: Op) -> list[Op]:
    forms = map(op_of, torch_private.overloads_of(f"{op.name.partition('.')[0]}_"))
    return [form for form in forms if op in sources(form) and _types(form) == _types(op)]


def derived(op: Op, source: Op, run_source: Run) -> Run:
    """Makes a step of `source` into one of `op`. It computes first, and writes only if all is well."""
    slots, pointwise = op.written_slots, expected.is_pointwise(source)
    inputs = [slot for slot in range(len(op.names)) if not _is_out(op, slot)]
    takes_number = _types(source) != _types(op)

    def run(args: Args, boxed: Boxed) -> Any:
        if source in thread.running:
            raise Unsupported(f"the kernel of {source.name} is its caller")
        given = tuple([args[slot] for slot in inputs])
        for slot in slots:
            _check_target(op, slot, args[slot], tensors_in(given), pointwise)
        if takes_number:
            _check_on_cpu(op, args)  # A number may be refused where a tensor is not, as in `integers ** -1`.
        result = run_source(given, boxed)
        if not slots:
            return result
        pairs = list(zip(slots, result if len(slots) > 1 else [result], strict=True))
        for slot, values in pairs:
            _check_fit(op, args, slot, values, pointwise)
        if thread.decomposing == [op] and (store := PARTIAL_STORES.get(op.name.partition(".")[0])):
            return store(result, *args)
        written = tuple([_store(args[slot], values) for slot, values in pairs])
        return written if len(slots) > 1 else written[0]

    return run


def _is_out(op: Op, slot: int) -> bool:
    return op.schema.args[slot].written and op.schema.args[slot].keyword_only


def _is_in_place(op: Op) -> bool:
    return op.written_slots == (0,) and not _is_out(op, 0)


def _has_plain_targets(op: Op) -> bool:
    """Whether all that it writes, if anything, are single tensors that it returns."""
    returned = [result.inplace for result in op.schema.returns if result.inplace and not result.type.depth]
    is_a_form = _is_in_place(op) or all(_is_out(op, slot) for slot in op.written_slots)
    return is_a_form and returned == [op.names[slot] for slot in op.written_slots]


def _types(op: Op) -> list[str]:
    arguments = torch_private.schema_of(op.overload).arguments
    return [str(argument.type) for slot, argument in enumerate(arguments) if not _is_out(op, slot)]


def _serves(source: Op, op: Op) -> bool:
    """Types decide, not names: `max.dim_max` is the `out=` form of `max.dim`."""
    if source.written_slots or source.schema.view:
        return False
    if [result.type for result in source.schema.returns] != [result.type for result in op.schema.returns]:
        return False
    ours, theirs = _types(op), _types(source)
    if ours == theirs:
        return bool(op.written_slots)
    # Only to an elementwise op is a number the same as a 0-d tensor.
    if len(ours) != len(theirs) or not expected.is_pointwise(source):
        return False
    return all(b in (a, a.replace("number", "Tensor")) for a, b in zip(ours, theirs, strict=True))


def _check_target(op: Op, slot: int, target: Tensor, inputs: list[Tensor], pointwise: bool) -> None:
    name = op.names[slot]
    if target.is_cpu:
        raise Unsupported("it would write to a CPU tensor")
    if op.name.startswith(_WRITE_TO_EXPANDED) and is_expanded(target):
        raise Unsupported(f"{name} is an expanded view")
    check_writable(target, name)
    # An `out` that is the first argument makes the call the in-place one, if the op has that.
    is_in_place = _is_in_place(op) or (inputs and target is inputs[0] and in_place_forms(sources(op)[0]))
    for tensor in inputs[1:] if is_in_place else inputs:
        if pointwise:
            check_not_overlapping(target, name, tensor)
        elif overlap(target, tensor) != "none":
            raise Unsupported(f"{name} shares memory with another argument, which each op treats in its own way")


def _check_fit(op: Op, args: Args, slot: int, values: Tensor, pointwise: bool) -> None:
    target, name = args[slot], op.names[slot]
    if target.shape != values.shape:
        shapes = f"{name} has shape {tuple(target.shape)}, which doesn't match the result's {tuple(values.shape)}"
        if not _is_out(op, slot):
            raise ArgumentValueError(shapes) if pointwise else Unsupported(shapes)  # `addbmm_` resizes.
        if sum(torch_private.share_storage(target, tensor) for tensor in tensors_in(args)) > 1:
            raise Unsupported(f"{shapes}, and it shares memory with another argument")
    if target.dtype == values.dtype:
        return
    kinds = f"the result is {dtype_name(values.dtype)}, and {name} is {dtype_name(target.dtype)}"
    if not pointwise:
        raise Unsupported(f"{kinds}, which may change how it is computed")
    if not torch.can_cast(values.dtype, target.dtype):
        raise ArgumentValueError(f"{kinds}, to which it can't be cast")
    _check_on_cpu(op, args)  # Some ops cast nothing.


def _check_on_cpu(op: Op, args: Args) -> None:
    try:
        expected.pointwise_outputs(op, args)
    except unless_interrupt(RuntimeError) as error:
        raise ArgumentValueError(str(error)) from None


def _store(target: Tensor, values: Tensor) -> Tensor:
    if target.shape != values.shape:
        if target.numel():
            if thread.recorder is not None:
                raise NeedsData  # A replay would not warn.
            warnings.warn(
                f"an output of shape {tuple(target.shape)} was resized to {tuple(values.shape)}", stacklevel=1
            )
        if target.dtype == values.dtype and not target.untyped_storage().nbytes():
            # torch makes many functional ops from `out=` and an empty tensor.
            return target.set_(values.untyped_storage(), values.storage_offset(), values.shape, values.stride())
        target.resize_(values.shape)
    return target.copy_(values)
