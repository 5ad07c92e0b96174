"""What users register with torch.library for an op of `torch.ops.pyboost`.

From the first such registration on, the op's calls go through torch's dispatcher, which applies them all. This file
serves the two places where pyboost's own kernels would still pass them by: autograd and torch.func.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch

from .. import torch_private
from ..call import outputs
from ..call.op import Args, Op
from ..call.route import invalidate
from ..errors import Unsupported, named
from ..tensors import tensors_in
from . import autograd

_heard_by: dict[Op, int] = {}  # the thread that last changed an op's registrations, until it finds one there


def listen(op: Op) -> None:
    def on_registration() -> None:
        _heard_by[op] = threading.get_ident()
        _set_overridden(op, True)

    for torch_op in op.torch_ops.values():
        torch_private.on_registration(torch_op, on_registration)
    _set_overridden(op, _has_any(op))


def review(op: Op) -> None:
    """Gives an op its fast path back once all is removed. To another thread, a registration may not yet show."""
    if _heard_by.get(op) == threading.get_ident():
        _set_overridden(op, _has_any(op))
        if op.is_overridden:
            del _heard_by[op]


def _has_any(op: Op) -> bool:
    return any(map(torch_private.users_keys, op.torch_ops.values()))


def _set_overridden(op: Op, is_overridden: bool) -> None:
    if op.is_overridden != is_overridden:
        op.is_overridden = is_overridden
        invalidate([op])


def forget(op: Op) -> None:
    for torch_op in op.torch_ops.values():
        torch_private.on_registration(torch_op, None)
    op.is_overridden = False


def has(op: Op, args: Args, key: str) -> bool:
    """Whether a user's kernel is registered under this dispatch key, for the overload that takes these arguments."""
    return op.is_overridden and bool(torch_op := op.torch_op(args)) and key in torch_private.users_keys(torch_op)


def kernel(op: Op, place: torch.device, args: Args) -> Callable[[Args], Any] | None:
    """The user's kernel for this device."""
    key = torch_private.key_of_device(place.type) if op.is_overridden else ""
    return partial(_run, op, key) if has(op, args, key) or has(op, args, "CompositeExplicitAutograd") else None


def backward(op: Op, place: torch.device, args: Args) -> autograd.Backward | None:
    """For a call that runs as one node, if a registration makes that of the op's own function the wrong one."""

    def refuse(*given: Any) -> NoReturn:
        message = f"torch.func cannot use a formula from torch.library; use @pb.register_backward({op.name!r})"
        raise named(Unsupported(message), op.name)

    if has(op, args, "Autograd") or has(op, args, f"Autograd{torch_private.key_of_device(place.type)}"):
        return refuse
    rerun = None if op.written_slots else kernel(op, place, args)
    return autograd.backward_of(op, rerun) if rerun else None


def transform_rule(op: Op, place: torch.device, args: Args) -> Callable[[Args], Any] | None:
    """The user's kernel that comes first under torch.func. Each calls the op again, for what lies below it."""
    if autograd.is_autocasting(place.type) and has(
        op, args, key := f"Autocast{torch_private.key_of_device(place.type)}"
    ):
        return partial(_run, op, key)
    if torch_private.transforms()[-1:] == ["Vmap"] and has(op, args, "FuncTorchBatched"):
        is_batched = any(map(torch_private.is_of_innermost_transform, tensors_in(args)))
        return partial(_run, op, "FuncTorchBatched") if is_batched else partial(_run_below_transform, op)
    return None


def _run_below_transform(op: Op, args: Args) -> Any:
    with torch_private.below_transform():
        return outputs.from_torch(op, args, op.torch_op(args)(*args))


def _run(op: Op, key: str, args: Args) -> Any:
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
    return outputs.from_torch(op, args, torch.library.get_kernel(op.torch_op(args), key).call_boxed(keys, *args))
