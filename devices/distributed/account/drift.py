"""Notices that DDP's replicas have drifted apart, which no collective shows: each rank just trains another model.

A rank takes a checksum of each parameter after 1, 2, 4, 8... steps of an optimizer, and when the model or its group
ends. It counts the optimizer's steps and not DDP's, since a program that calls `model.module(x)` has none of DDP's.
The checksums wait here until their device has got to them, so the program never waits for one.
"""

from __future__ import annotations

import functools
import sys
import threading
import traceback
import weakref
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as c10d
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ....dispatcher import torch_private
from ....dispatcher.signals import suppress
from .. import c10d_private, streams
from ..errors import name_ranks
from . import sites, wording

KEPT = 1024  # Comparisons that wait for some rank's checksums.
_INTEGERS = {1: torch.int8, 2: torch.int16}


class Checksums(NamedTuple):
    group: str
    first: int  # The group's first rank. The parts of a split group may share a name.
    size: int
    model: int  # Models are numbered as they are built, which all ranks do together.
    steps: int | None  # None at the end.
    names: Sequence[str]
    sums: Sequence[int]
    site: str  # Encoded. Where the model was built.


class _Replica:
    def __init__(self, model: Any, group: str) -> None:
        self.model, self.group, self.number = weakref.ref(model), group, _built[group]
        self.ranks = c10d.get_process_group_ranks(model.process_group)
        self.parameters = {
            name: parameter
            for name, parameter in model.module.named_parameters()
            if parameter.requires_grad and name not in model.parameters_to_ignore
        }
        self.ids = set(map(id, self.parameters.values()))
        self.site = sites.here()
        self.steps = 0
        self.version: int | None = None  # Of its parameters, after the last step.
        self.optimizer = 0  # The id of the one that is taking a step.
        self.may_drift = False

    def is_trained_by(self, optimizer: torch.optim.Optimizer) -> bool:
        return any(id(parameter) in self.ids for group in optimizer.param_groups for parameter in group["params"])

    def current_version(self) -> int:
        return torch_private.version_of(next(iter(self.parameters.values())))


listeners: dict[str, Callable[[Checksums], None]] = {}  # By group. Models of other groups are not followed.
_delivering = threading.RLock()
_built: Counter[str] = Counter()
_replicas: list[_Replica] = []
_taken: deque[tuple[Checksums, Tensor, list[torch.Event]]] = deque()


def follow(model: Any, group: str) -> None:
    _built[group] += 1
    replica = _Replica(model, group)
    if replica.parameters and model.process_group.size() > 1:
        _hook_optimizers()
        _replicas[:] = [*(other for other in _replicas.copy() if other.ids.isdisjoint(replica.ids)), replica]
        weakref.finalize(model, _retire, weakref.ref(replica)).atexit = False


def end(group: str) -> None:
    """The group is ending. Its listener gets the last checksums, and is dropped."""
    for replica in [replica for replica in _replicas.copy() if replica.group == group]:
        _retire(weakref.ref(replica))
    deliver()
    listeners.pop(group, None)
    _built.pop(group, None)


def deliver() -> None:
    """Hand the checksums that are ready to their listeners."""
    with _delivering:  # Or a group could end while another thread held its last checksums.
        for _ in range(len(_taken)):
            checksums, sums, events = taken = _taken.popleft()
            if not all(event.query() for event in events):
                _taken.append(taken)
            elif listener := listeners.get(checksums.group):
                listener(checksums._replace(sums=sums.tolist()))


@functools.cache
def _hook_optimizers() -> None:
    torch_private.hide_from_dynamo(_before)
    torch_private.hide_from_dynamo(_after)
    register_optimizer_step_pre_hook(_before)
    register_optimizer_step_post_hook(_after)


def _before(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Not after the last step, since a sharded optimizer or the program may share that step's results first."""
    if torch.compiler.is_compiling() or not _replicas:
        return
    step = sys._getframe(1)
    if any(frame.f_code is step.f_code for frame, _ in traceback.walk_stack(step.f_back or step)):
        return  # An optimizer within another, which not every rank need have.
    for replica in _replicas.copy():
        if (model := replica.model()) is not None and replica.is_trained_by(optimizer):
            replica.may_drift |= c10d_private.lets_replicas_drift(model)
            if replica.steps.bit_count() == 1 and not c10d_private.has_uneven_inputs(model):
                _take(replica, replica.steps)
            replica.steps, replica.optimizer = replica.steps + 1, id(optimizer)


def _after(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if not torch.compiler.is_compiling():
        for replica in _replicas.copy():
            if replica.optimizer == id(optimizer):
                replica.version, replica.optimizer = replica.current_version(), 0


def _retire(reference: weakref.ref[_Replica]) -> None:
    """The collector may call this, on any thread, so it takes no lock."""
    with suppress(ValueError):
        if (replica := reference()) is not None:
            _replicas.remove(replica)
            # A rank that has failed is some steps behind, and one may load other weights once training is over.
            if sites.current_exception() is None and replica.version in (None, replica.current_version()):
                _take(replica, None)


def _take(replica: _Replica, steps: int | None) -> None:
    if replica.may_drift or torch_private.in_dispatch_mode():
        return
    with suppress(Exception):  # A parameter may have been freed, or its device may lack an op.
        parts = [_checksum(parameter) for parameter in replica.parameters.values()]
        sums = torch.stack([part.to(parts[0].device) for part in parts])
        copy = sums.to("cpu", non_blocking=sums.is_cuda or sums.is_xpu)
        group = replica.group, replica.ranks[0], len(replica.ranks)
        checksums = Checksums(*group, replica.number, steps, [*replica.parameters], [], replica.site.encoded)
        _taken.append((checksums, copy, streams.record([sums])))


def _checksum(parameter: Tensor) -> Tensor:
    """The sum of its bits as integers, which is exact, and so the same in whatever order a device adds."""
    dtype = _INTEGERS.get(parameter.itemsize, torch.int32)
    return parameter.detach().reshape(-1).view(dtype).sum(dtype=dtype).int()


class Drift(NamedTuple):
    report: str
    site: sites.Site
    ranks: Sequence[int]  # One that has each of two different values.


class Comparison:
    """Collects the checksums of all the ranks."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[object, int | None], dict[int, tuple[int, ...]]] = {}  # By model and moment.
        self._reported: set[object] = set()

    def add(self, rank: int, checksums: Checksums) -> Drift | None:
        """Returns the first difference in each model, once every rank's checksums of that moment are here."""
        model = checksums.group, checksums.first, checksums.model
        sums = self._waiting.setdefault(moment := (model, checksums.steps), {})
        sums[rank] = tuple(checksums.sums)
        if len(sums) < checksums.size:
            if len(self._waiting) > KEPT:
                del self._waiting[next(iter(self._waiting))]
            return None
        del self._waiting[moment]
        columns = enumerate(zip(*set(sums.values()), strict=False))
        differing = [index for index, column in columns if len(set(column)) > 1]
        if not differing or model in self._reported:
            return None
        self._reported.add(model)
        holders = wording.fold({rank: values[differing[0]] for rank, values in sums.items()})
        usual, *odd = sorted(holders.values(), key=len, reverse=True)
        site, when = sites.decode(checksums.site), f"after {checksums.steps} step(s)"
        report = (
            f"DDP's replicas have drifted apart: {when if checksums.steps else 'at the end'}, "
            f"{checksums.names[differing[0]]} on {name_ranks(sorted(rank for ranks in odd for rank in ranks))} "
            f"differs from that on {name_ranks(usual)} ({len(differing)} of {len(checksums.names)} parameters differ)"
        )
        return Drift(report + wording.indented([f"the model was wrapped at {site}"]), site, (usual[0], odd[0][0]))
