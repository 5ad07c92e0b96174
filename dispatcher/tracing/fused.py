"""Runs a kernel for an op that torch composes of others, such as `linear`, when gradients are needed or in a graph."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import indices, torch_private
from ..call import outputs
from ..call.op import PLAIN, Args, Op
from ..call.route import route_of
from ..errors import Unsupported
from ..tensors import is_plain_type, map_tensors, needs_grad, tensors_in
from . import autograd

NAMESPACE = "pyboost_fused"


class _Thread(threading.local):
    keeps_whole = False


_thread = _Thread()


def launch_tracked(op: Op, place: torch.device, args: Args) -> Any:
    """The kernel's result, as one node of the graph. If no kernel can give that, torch follows the op's parts."""
    assert op.overload is not None
    by_parts = partial(op.apply, op.overload.decompose)
    # Without a backward of its own, the parts are run again for the gradient, and would draw other numbers.
    if not op.written_slots and (op.backward is not None or not _is_random(op, args)):
        backward = autograd.backward_of(op, lambda args: by_parts(*args))
        for step in route_of(op, place).steps:
            if step.kind in ("kernel", "equivalent"):
                try:
                    return autograd.with_backward(op, partial(_forward, step.run, args), backward, args)
                except Unsupported:
                    continue
    return by_parts(*args)


@contextlib.contextmanager
def kept_whole() -> Iterator[None]:
    """While torch traces in this block, each such op that has a kernel stays one node."""
    before = _thread.keeps_whole
    try:
        _thread.keeps_whole = True
        yield
    finally:
        _thread.keeps_whole = before


def traced(op: Op, args: Args, runs_in_pieces: bool = False) -> Any:
    """The op on tensors that are not bare: its parts, unless it is to be kept whole for a kernel, or to run in pieces.

    Every tracer takes a composite op apart, so the node is a twin that has the same schema and is no composite. A
    kernel's gradient is that of the parts, since a backward that was registered for it need not be traceable.
    """
    assert op.overload is not None
    by_parts, place = partial(op.apply, op.overload.decompose), indices.common_place(args)
    is_plain = outputs.are_tensors(op) and not (op.written_slots or op.schema.view or _is_random(op, args))
    has_kernel = any(step.kind in ("kernel", "equivalent") for step in route_of(op, place).steps)
    if not (_thread.keeps_whole and is_plain and (has_kernel or runs_in_pieces)) or torch_private.transforms():
        return by_parts(*args)
    if not all(is_plain_type(tensor) and tensor.device == place for tensor in tensors_in(args)):
        return by_parts(*args)
    twin = partial(op.apply, _twin(op))
    if not needs_grad(args):
        return twin(*args)
    derived = autograd.derived_backward(op, lambda args: by_parts(*args))
    backward = partial(_backward_in_pieces, op) if runs_in_pieces else derived
    return autograd.with_backward(op, lambda args: twin(*args), backward, args)


def _backward_in_pieces(op: Op, grad: Tensor, result: Any, args: Args) -> Sequence[Tensor | None]:
    """One node too, which runs the op again and takes its gradient when the sizes are known."""
    wanted = [tensor.requires_grad for tensor in tensors_in(args)]
    found = iter(op.apply(_backward_twin(op), grad, wanted, *args))
    return [next(found) if is_wanted else None for is_wanted in wanted]


@functools.cache
def _library() -> torch.library.Library:
    return torch_private.lasting_library(NAMESPACE, "FRAGMENT")


def _define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> torch_private.Overload:
    name, library = name.replace("::", "_").replace(".", "_"), _library()
    library.define(name + schema)
    library.impl(name, real, "PrivateUse1")
    torch.library.register_fake(f"{NAMESPACE}::{name}", fake, lib=library)
    return torch_private.overload_named(f"{NAMESPACE}::{name}")


def _schema(op: Op) -> str:
    return str(torch_private.schema_of(op.overload)).removeprefix(op.name)


@functools.cache
def _twin(op: Op) -> torch_private.Overload:
    assert op.overload is not None
    return _define(op.name, _schema(op), torch_private.direct(op.overload), op.overload.decompose)


@functools.cache
def _backward_twin(op: Op) -> torch_private.Overload:
    """It takes the result's gradient, which tensors want one, and the op's arguments. Its results are contiguous."""

    def real(grad: Tensor, wanted: list[bool], *args: Any, **options: Any) -> list[Tensor]:
        wants = iter(wanted)
        # On this thread, since it may be recording.
        with torch_private.above_autograd(), torch.autograd.set_multithreading_enabled(False):
            given = map_tensors(lambda x: x.detach().requires_grad_(next(wants)), op.bind(args, options))
            leaves = list(itertools.compress(tensors_in(given), wanted))
            return [each.contiguous() for each in torch.autograd.grad(op.apply(op.call, *given), leaves, grad)]

    def fake(grad: Tensor, wanted: list[bool], *args: Any, **options: Any) -> list[Tensor]:
        return [x.new_empty(x.shape) for x in itertools.compress(tensors_in(op.bind(args, options)), wanted)]

    arguments = _schema(op).rpartition(" -> ")[0].removeprefix("(")
    return _define(f"{op.name}_backward", f"(Tensor grad, bool[] wanted, {arguments} -> Tensor[]", real, fake)


def _forward(run: Any, args: Args, _: Args) -> Any:
    # A result that the kernel reshaped must not count as a view, or it could not be changed in place.
    with torch_private.below_autocast_and_autograd():
        return run(args, PLAIN)


def _is_random(op: Op, args: Args) -> bool:
    assert op.overload is not None
    if torch.Tag.nondeterministic_seeded not in op.overload.tags:
        return False
    given = dict(zip(op.names, args, strict=True))
    return all(given.get(name, True) for name in ("dropout_p", "dropout", "p", "train", "training"))
