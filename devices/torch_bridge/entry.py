"""Where a call of an ATen op begins: torch's dispatcher hands it over, once autograd and autocast have seen it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import indices
from ...dispatcher.call.op import Op
from ...dispatcher.call.route import launch
from ...dispatcher.compiled import load
from ...dispatcher.errors import ArgumentValueError, PyboostError, describe, named
from ...dispatcher.tensors import is_bare, needs_grad, tensors_in
from ...dispatcher.tracing.fused import launch_tracked, traced

# These are on the CPU by design, or may be, even when the other tensors are not.
_HOST_ARGUMENTS = ("input_lengths", "target_lengths", "lengths", "batch_sizes", "scalars")


def entry(op: Op, launch: Callable[..., Any] = launch) -> Callable[..., Any]:
    """The function that torch calls for `op` on the device."""
    count, defaults = len(op.names), op.defaults
    only = indices.places[0] if len(indices.places) == 1 else None
    on_device = [slot for slot in op.tensor_slots if not _may_be_on_host(op, slot)]
    generator = op.names.index("generator") if load.core is not None and "generator" in op.names else None

    def from_torch(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = op.bind(args, kwargs)
        elif len(args) < count:
            args += defaults[len(args) :]
        if generator is not None and args[generator] is not None:  # Kernels and the host get the CPU's kind.
            args = (*args[:generator], load.core.host_generator(args[generator]), *args[generator + 1 :])
        try:
            place = only or indices.common_place(args)
            for slot in on_device:
                if type(value := args[slot]) is list or (isinstance(value, Tensor) and value.device != place):
                    _check_device(op.names[slot], value, place)
            return launch(op, place, args)
        except PyboostError as error:
            named(error, op.name)
            raise

    return from_torch


def composite_entry(op: Op) -> Callable[..., Any]:
    """For an op such as `linear`, for which torch has no gradient but that of the ops it is made of."""
    whole, tracked = entry(op), entry(op, launch_tracked)

    def from_torch(*args: Any, **kwargs: Any) -> Any:
        tensors = tensors_in([*args, *kwargs.values()])
        if not all(map(is_bare, tensors)):
            return traced(op, op.bind(args, kwargs))
        return (tracked if needs_grad(tensors) else whole)(*args, **kwargs)

    return from_torch


def _check_device(name: str, value: Any, place: torch.device) -> None:
    for tensor in tensors_in([value]):
        if tensor.device != place and (tensor.dim() or not tensor.is_cpu):
            raise ArgumentValueError(
                f"expected all tensors to be on the same device, but {name} ({describe(tensor)}) is on "
                f"{tensor.device} and the rest is on {place}"
            )


def _may_be_on_host(op: Op, slot: int) -> bool:
    is_index_list = op.names[slot] == "indices" and op.schema.args[slot].type.depth > 0
    return is_index_list or op.names[slot] in _HOST_ARGUMENTS
