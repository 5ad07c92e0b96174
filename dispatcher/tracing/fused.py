"""Runs a kernel for an op that torch composes of others, such as `linear`, when gradients are needed or in a graph."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from .. import indices, torch_private
from ..call import outputs
from ..call.op import PLAIN, Args, Op
from ..call.route import route_of
from ..errors import Unsupported
from ..tensors import is_plain_type, needs_grad, tensors_in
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

    Every tracer takes a composite op apart, so the node is a twin that has the same schema and is no composite. Its
    gradient is that of the parts, since a backward that was registered for the kernel need not be traceable.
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
    backward = autograd.derived_backward(op, lambda args: by_parts(*args))
    return autograd.with_backward(op, lambda args: twin(*args), backward, args)


@functools.cache
def _library() -> torch.library.Library:
    return torch_private.lasting_library(NAMESPACE, "FRAGMENT")


@functools.cache
def _twin(op: Op) -> torch_private.Overload:
    assert op.overload is not None
    name, library = op.name.replace("::", "_").replace(".", "_"), _library()
    library.define(name + str(torch_private.schema_of(op.overload)).removeprefix(op.name))
    library.impl(name, torch_private.direct(op.overload), "PrivateUse1")
    torch.library.register_fake(f"{NAMESPACE}::{name}", op.overload.decompose, lib=library)
    return torch_private.overload_named(f"{NAMESPACE}::{name}")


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
