"""All that a call did, gathered on the CPU."""

import pickle
import random
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...dispatcher.call.op import Args, Op
from ...dispatcher.draws import drawing_from
from ...dispatcher.signals import suppress, unless_interrupt
from ...dispatcher.tensors import span
from .calls import Labelled, has_tag, labelled_results, tensor_arguments
from .layouts import copy_arguments

# Among equal elements, these may give the index of any.
_SELECTIONS = frozenset(f"aten::{name}" for name in ("sort", "topk", "kthvalue", "mode", "median", "nanmedian"))


class Outcome(NamedTuple):
    args: Args  # as the call left them
    values: Labelled  # its results, then what else it is meant to write
    shares: dict[str, list[str]]  # for each result: the arguments and earlier results whose memory it lies in
    is_random: bool = False


def observe(op: Op, args: Args, result: Any, *, whole: bool = True) -> Outcome:
    """Reads the outcome of a call that has just returned."""
    results, arguments = labelled_results(op, result), tensor_arguments(op, args)
    tensors = [(label, value) for label, value in results if isinstance(value, Tensor) and value.numel()]
    shares = {
        label: [name for name, other in arguments if other.untyped_storage() is tensor.untyped_storage()]
        + [name for name, other in tensors[:index] if _overlap(tensor, other)]
        for index, (label, tensor) in enumerate(tensors)
    }
    values = results
    if not all(tensor.is_cpu for _, tensor in arguments + results if isinstance(tensor, Tensor)):
        args = copy_arguments(args, whole=whole)
        values = list(copy_arguments(tuple(results), whole=False))
    if breaks_ties_freely(op, args):
        values = _selected(dict(zip(op.names, args, strict=True)), values)
    returned = [result.inplace for result in op.schema.returns]
    unreturned = tuple(slot for slot in op.written_slots if op.names[slot] not in returned)
    return Outcome(args, values + tensor_arguments(op, args, unreturned), shares)


def observe_cpu(op: Op, function: Callable[..., Any], args: Args) -> Outcome:
    """Runs `function` on copies of CPU arguments, and leaves no trace of it."""
    copies = copy_arguments(args)
    is_users = not all(kernel.built_in for kernel in op.kernels.get("cpu", ()))
    may_draw = is_users or has_tag(op, torch.Tag.nondeterministic_seeded)
    with torch.no_grad():
        result, drew = _hiding_draws(partial(function, *copies)) if may_draw else (function(*copies), False)
    generators = [pair for pair in zip(args, copies, strict=True) if isinstance(pair[0], torch.Generator)]
    is_random = drew or any(not torch.equal(old.get_state(), new.get_state()) for old, new in generators)
    return observe(op, copies, result)._replace(is_random=is_random)


def breaks_ties_freely(op: Op, args: Args) -> bool:
    return op.name.partition(".")[0] in _SELECTIONS and not ("stable" in op.names and args[op.names.index("stable")])


def _selected(given: dict[str, Any], values: Labelled) -> Labelled:
    """Replaces the indices of a selection by the elements that they pick, which are not a matter of choice."""
    with suppress(RuntimeError, ValueError, AttributeError, IndexError, KeyError):
        (first, chosen), (second, indices) = values
        source, dim = given["self"], given["dim"]
        kept = indices if indices.dim() == source.dim() else indices.unsqueeze(dim)
        picked = source.gather(dim, kept).reshape(indices.shape)
        if not given.get("sorted", True):
            chosen, picked = chosen.sort(dim).values, picked.sort(dim).values
        if indices.dtype == torch.int64:
            return [(first, chosen), (f"what {second} selects", picked)]
    return values


def _overlap(a: Tensor, b: Tensor) -> bool:
    (a_start, a_stop), (b_start, b_stop) = span(a), span(b)
    return a.untyped_storage() is b.untyped_storage() and a_start < b_stop and b_start < a_stop


def _hiding_draws(function: Callable[[], Any]) -> tuple[Any, bool]:
    """Keeps a call's draws from the global generators. Returns its result, and whether it drew."""
    own = torch.default_generator.clone_state()
    others, of_torch, of_python, of_numpy = _time_of_other_threads(), own.get_state(), random.getstate(), _numpy_state()
    try:
        result = drawing_from(lambda: own, function)
    finally:
        python_moved, numpy_moved = of_python != random.getstate(), of_numpy != _numpy_state()
        # These two can only be put back, which must not take back what another thread drew.
        if python_moved and others == _time_of_other_threads():
            random.setstate(of_python)
        if numpy_moved and others == _time_of_other_threads():
            np.random.set_state(pickle.loads(of_numpy))
    return result, python_moved or numpy_moved or not torch.equal(of_torch, own.get_state())


def _time_of_other_threads() -> object:
    """It is equal to an earlier answer only if no other thread has run since."""
    ids = [thread.native_id for thread in threading.enumerate() if thread is not threading.current_thread()]
    try:
        # Linux numbers each thread's clock like this. `pthread_getcpuclockid` may crash on one that has ended.
        return [time.clock_gettime_ns(~native_id << 3 | 6) for native_id in ids if native_id]
    except unless_interrupt(OSError):
        return object()


def _numpy_state() -> bytes:
    return pickle.dumps(np.random.get_state(legacy=False))
