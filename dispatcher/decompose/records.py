"""Runs a rule once for each kind of call, and replays its launches from then on."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from .. import torch_private
from ..caches import remember
from ..call import policy
from ..call.op import PLAIN, Args, Boxed, Op
from ..call.steps import NeedsData, thread
from ..errors import Unsupported
from ..kinds import kind_of
from ..signals import unless_interrupt
from ..tensors import map_tensors, tensors_in
from . import pieces, splitting
from .forms import Run
from .graph import views_in
from .recording import Recorder
from .replay import Route, draw_seed, replayer

Record = Callable[..., Any] | str | None
"""A function of the call's tensors; or why the rule gives up; or None if the rule itself must run each time."""

_MOST_KINDS = 1024  # of each op
_MOST_TABLE_BYTES = 1 << 16  # A record keeps its tables in the device's memory.


def replayed(op: Op, place: torch.device, route: Route, run: Run) -> Run:
    """`run`, which applies a rule, with a record for each kind of call. The records go when the route does.

    Even for a call that cannot be replayed, a record tells if the rule needs a kernel that the device lacks. The call
    then falls back having launched nothing, and having drawn no seed.
    """
    records: dict[Hashable, Record] = {}
    writes = bool(op.written_slots)
    generator = op.names.index("generator") if "generator" in op.names else None

    def serve(args: Args, boxed: Boxed) -> Any:
        tensors: list[Tensor] = []
        open_rules = thread.decomposing
        if len(open_rules) > 1 and (thread.recorder is not None or thread.is_traced or is_nested()):
            return run(args, boxed)
        if (kind := kind_of(args, tensors)) is None:
            return run(args, boxed)
        is_plain = generator is None or args[generator] is None
        for tensor in tensors:
            if tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
                kind, is_plain = (kind, *[(t.is_cpu, t.is_conj(), t.is_neg()) for t in tensors]), False
                break
        # All else that a rule's choices, or the routes of its parts, depend on.
        key = kind, torch.get_default_dtype(), writes and threading.active_count() == 1, *open_rules, *thread.running
        if (record := records.get(key, run)) is run:
            record = remember(records, key, _record(run, args, place, route), _MOST_KINDS)
        if type(record) is str:
            thread.refused = op
            raise Unsupported(record)
        if callable(record) and is_plain and (not writes or _writes_apart(op, args, tensors)):
            try:
                return record(*tensors)
            except NeedsData:
                records[key] = None
        return splitting.within(run, args, boxed)  # With no record, nothing says that it fits whole.

    return serve


def is_nested() -> bool:
    """Whether the op that is being decomposed was called by another ATen op's rule, which has been checked."""
    return len(thread.decomposing) > 1 and thread.decomposing[-2] is not None


def _writes_apart(op: Op, args: Args, tensors: list[Tensor]) -> bool:
    """Whether what the call writes is in memory that no other argument has, as its stand-ins were."""
    targets = op.written(args)
    return sum([torch_private.share_storage(target, each) for target in targets for each in tensors]) == len(targets)


def _record(run: Run, args: Args, place: torch.device, route: Route) -> Record:
    recorder = Recorder(place, _MOST_TABLE_BYTES)

    def stand_in(tensor: Tensor) -> Tensor:
        if tensor.is_cpu:
            return tensor.clone()
        torch_private.copy_lazy_bits(tensor, found := recorder.input(tensor))
        return found

    try:
        with recorder.recording():
            given = map_tensors(stand_in, args)
            results = recorder.views(run(given, PLAIN))
            after = recorder.views(tensors_in(given))
    except Unsupported as refusal:
        return policy.reason_of(refusal)
    except unless_interrupt(Exception):
        return None  # It needs data, or the call is wrong and will say so.
    graph = recorder.graph(results)
    data = sum([view.nbytes for view in views_in([graph.inputs, results])])
    if not (thread.splits or pieces.fits(graph.peak_bytes(), data)):
        record: Record = splitting.within(_record, run, args, place, route)
        return record
    if tuple(after) != graph.inputs:
        return None  # An `out` was resized.
    replay = replayer(graph, place, route)
    if not (count := graph.seeds):
        return replay
    return lambda *tensors: replay(*tensors, *[draw_seed() for _ in range(count)])
