"""Runs a kernel for an op that torch composes of others, such as `linear`, when gradients are needed."""

from functools import partial
from typing import Any

import torch

from .. import torch_private
from ..call.op import PLAIN, Args, Op
from ..call.route import route_of
from ..errors import Unsupported
from . import autograd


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
