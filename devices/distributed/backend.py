"""The torch.distributed backend. It only translates: torch's method and options in, a Work out."""

# torch's stubs give each method several overloads, and here one signature serves them all.
# mypy: disable-error-code="override, assignment"

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
import torch.distributed as c10d
from torch import Tensor

from ...dispatcher import ArgumentValueError, profiler, torch_private
from ...dispatcher.tensors import tensors_in
from . import c10d_ops, c10d_private, lifecycle, shaking
from .checks.arguments import one, one_list
from .collectives import moving, reducing
from .collectives.collective import Collective, Plan, for_pairs
from .errors import Call
from .group import CheckedGroup
from .members import Members
from .request import LONGEST_WAIT, Request, to_seconds, to_timedelta
from .work import Work

# torch's methods have many keywords for their tensors. How one begins gives its position; the options come last.
_KEYWORD_ORDER = {"tensor": 0, "output": 0, "input": 1, "output_split_sizes": 2, "input_split_sizes": 3}
_VERBS_OF_OPS = {"send": "isend", "recv": "irecv", "monitored_barrier": "barrier"}


_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")


class _Thread(threading.local):
    sends_eagerly = False


_thread = _Thread()


def with_eager_sends(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """Its small sends end at once, even in a group that is called gloo. There torch's calls wait, as on plain gloo."""

    @wraps(function)
    def call(*args: _Args.args, **kwargs: _Args.kwargs) -> _Result:
        before, _thread.sends_eagerly = _thread.sends_eagerly, True
        try:
            return function(*args, **kwargs)
        finally:
            _thread.sends_eagerly = before

    return call


class Options(NamedTuple):
    op: object = c10d.ReduceOp.SUM
    root: int = 0
    timeout: float = 0.0  # With none, the group's applies.
    blocking: bool = False


def _options(values: Sequence[Any]) -> Options:
    """What follows a method's tensors: one of torch's option objects, or some of a root, an op and a timeout."""
    op, root, timeout, blocking = Options()
    for value in values:
        if (limit := getattr(value, "timeout", None)) is not None:
            op, root = getattr(value, "reduceOp", op), getattr(value, "rootRank", root)
            timeout, blocking = limit.total_seconds(), not getattr(value, "asyncOp", True)
        elif isinstance(value, timedelta):
            timeout = value.total_seconds()
        elif isinstance(value, int):
            root = value
        elif value is not None:
            op = value
    return Options(op, root, min(timeout, LONGEST_WAIT) if timeout > 0 else 0.0, blocking)


def _position(keyword: str) -> int:
    return max((position for start, position in _KEYWORD_ORDER.items() if keyword.startswith(start)), default=4)


def _collective(verb: str, plan: Plan, forms: Sequence[Callable[[Any], Any]], *wanted: str) -> Callable[..., Work]:
    """A method of a group. The plan gets its first arguments, each read in its form, and then the options it wants."""

    def method(self: CheckedProcessGroup, *args: Any, **kwargs: Any) -> Work:
        if kwargs:
            args += tuple(kwargs[keyword] for keyword in sorted(kwargs, key=_position))
        arguments, options = args[: len(forms)], _options(args[len(forms) :])

        def planned(group: Members) -> Collective:
            values = [form(argument) for form, argument in zip(forms, arguments, strict=True)]
            return plan(group, *values, *[getattr(options, name) for name in wanted])

        call = self.checked.call(verb)
        start = partial(self.checked.run, call, planned, options.blocking, options.timeout)
        return self._work(call, start, arguments, options.blocking)

    return method


def _rows(rows: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
    return [one_list(row) for row in rows]


def _sizes(sizes: Sequence[int]) -> list[int]:
    return [int(size) for size in sizes]


class _Name(str):
    """A group's name. torch has a method under the same attribute, which gives the backend's."""

    backend: str

    def __call__(self) -> str:
        return self.backend


class CheckedProcessGroup(c10d.ProcessGroup):
    """torch's ProcessGroup, checked. `name` is what the communication ops take, and `ranks` lists the global ranks."""

    name: _Name

    def __init__(self, group: CheckedGroup, backend_name: str, store: c10d.Store) -> None:
        super().__init__(group.rank, group.size)  # type: ignore[call-arg]
        self.checked, self._store = group, store
        self.ranks, self.name = group.ranks, _Name(group.name)
        self.name.backend = backend_name
        # An extension in C++ may call the backend itself, unchecked. So that needs connections of its own.
        self._plain = group.transport.connect(f"{group.key} plain", group.rank, group.size, group.timeout)
        accelerator = torch.accelerator.current_accelerator()
        c10d_private.attach_gloo(self, self._plain, ["cpu", accelerator.type] if accelerator else ["cpu"])
        c10d_private.on_new_timeout(self._plain, partial(_set_timeout, group))
        for name in c10d_private.backend_methods(self._plain, c10d_ops.METHODS.values()):
            setattr(self._plain, name, partial(_call_group, weakref.ref(self), name))

    def getBackendName(self) -> str:
        return self.name.backend

    def set_timeout(self, timeout: timedelta) -> None:
        _set_timeout(self.checked, timeout)

    def get_group_store(self) -> c10d.Store:
        return self._store

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> CheckedProcessGroup | None:
        # DeviceMesh makes its groups this way once a GPU is bound to the world.
        call = self.checked.call("split_group")
        if len(set(ranks)) < len(ranks) or not all(0 <= rank < self.size() for rank in ranks):
            raise call.error(ArgumentValueError, f"it cannot take the ranks {list(ranks)}: {self.checked.extent()}")
        if self.rank() not in ranks:
            return None
        name = group_name or self.checked.transport.new_key(f"{self.group_name}:split", ranks)
        options = SimpleNamespace(
            store=c10d.PrefixStore(f"{name}/", self._store),
            global_ranks_in_group=[self.checked.ranks[rank] for rank in ranks],
            group_rank=ranks.index(self.rank()),
            group_id=name,
            timeout=timeout or timedelta(seconds=self.checked.timeout),
        )
        part = create(options, in_place_of_gloo=self.name.backend == "gloo")
        c10d_private.name_group(part, name, group_desc or f"{self.group_desc}:split")
        return part

    def shutdown(self) -> None:
        lifecycle.close([self.checked], self.checked.timeout)
        if (shaker := shaking.current) is not None:
            shaker.after_close(self.checked)

    def abort(self) -> None:
        lifecycle.close([self.checked], 0)

    def send(self, tensors: Sequence[Tensor], dstRank: int, tag: int) -> Work:
        call = self.checked.address("send", dstRank, tag)
        eager = self.name.backend != "gloo" or _thread.sends_eagerly
        return self._work(call, partial(self.checked.send, call, tensors, eager), [tensors])

    def recv(self, tensors: Sequence[Tensor], srcRank: int | None, tag: int) -> Work:
        call = self.checked.address("recv", srcRank, tag)
        return self._work(call, partial(self.checked.receive, call, tensors), [tensors])

    def recv_anysource(self, tensors: Sequence[Tensor], tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def barrier(self, opts: object = None, timeout: timedelta | None = None) -> Work:
        call, options = self.checked.call("barrier"), _options([opts, timeout])
        start = partial(self.checked.barrier, call, options.timeout, options.blocking)
        return self._work(call, start, [], options.blocking)

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        call = self.checked.call("monitored_barrier")
        is_given = timeout is not None and timeout != c10d.default_pg_timeout  # torch fills in the default.
        seconds = max(to_seconds(timeout, call), 1e-6) if is_given else 0
        self._work(call, partial(self.checked.barrier, call, seconds), [], blocking=True).wait()

    broadcast = _collective("broadcast", moving.plan_broadcast, [one], "root")
    scatter = _collective("scatter", moving.plan_scatter, [one, one_list], "root")
    gather = _collective("gather", moving.plan_gather, [one_list, one], "root")
    gather_single = _collective("gather", moving.plan_gather_single, [one, one], "root")
    allgather = _collective("all_gather", moving.plan_gather, [one_list, one])
    allgather_coalesced = _collective("all_gather", moving.plan_all_gather_coalesced, [_rows, one_list])
    all_gather_single = _collective("all_gather_into_tensor", moving.plan_gather_single, [one, one])
    all_gather_single_coalesced = _collective(
        "all_gather_into_tensor", for_pairs(moving.plan_gather_single), [one_list, one_list]
    )
    alltoall = _collective("all_to_all", moving.plan_all_to_all, [one_list, one_list])
    all_to_all_single = _collective("all_to_all_single", moving.plan_all_to_all_single, [one, one, _sizes, _sizes])

    allreduce = _collective("all_reduce", reducing.plan_all_reduce, [one], "op")
    allreduce_coalesced = _collective("all_reduce", reducing.plan_all_reduce_coalesced, [one_list], "op")
    # Not one of torch's. A copy that the caller made would miss the results of the collectives that are pending.
    allreduce_into = _collective("all_reduce", reducing.plan_all_reduce_into, [one, one], "op")
    reduce = _collective("reduce", reducing.plan_reduce, [one], "op", "root")
    reduce_scatter = _collective("reduce_scatter", reducing.plan_reduce_scatter, [one, one_list], "op")
    reduce_scatter_single = _collective("reduce_scatter_tensor", reducing.plan_reduce_scatter_single, [one, one], "op")
    reduce_scatter_single_coalesced = _collective(
        "reduce_scatter_tensor", for_pairs(reducing.plan_reduce_scatter_single), [one_list, one_list], "op"
    )

    # The names of some of these in other releases of torch.
    gather_into_tensor = gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _work(self, call: Call, start: Callable[[], Request], arguments: Sequence[Any], blocking: bool = False) -> Work:
        """Start a call. Its first argument holds the tensors that its Work gives as the result."""
        if arguments and torch_private.is_recording():
            cause = "make_fx would leave this call out of its graph; use torch.distributed._functional_collectives"
            raise call.error(ArgumentValueError, cause)
        if profiler.active:
            start = partial(_profiled, call.verb, start, arguments, blocking)
        if (shaker := shaking.current) is not None:
            return shaker.start(self.checked, call, start, arguments, blocking)
        return Work(start(), self.ranks, tensors_in(arguments[:1]))


def _call_group(reference: weakref.ref[CheckedProcessGroup], method: str, *args: Any, **kwargs: Any) -> Any:
    """A call on a group's backend meets those on the group."""
    if (group := reference()) is None:
        raise ArgumentValueError(f"{method}: the group was destroyed")
    return getattr(group, method)(*args, **kwargs)


def _set_timeout(group: CheckedGroup, timeout: timedelta) -> None:
    group.timeout = to_timedelta(timeout, group.call("set_timeout")).total_seconds()


def _profiled(verb: str, start: Callable[[], Request], arguments: Sequence[object], blocking: bool) -> Request:
    """Start a call. `pb.profile()` shows it under the name of its op, unless it came through that op."""
    if (outer := profiler.current_event()) and outer.op.startswith(("DistComm", "InnerComm")):
        return start()

    def timed() -> Request:
        request = start()
        if blocking:
            request.wait()
        return request

    op, tensors = "DistComm" + _VERBS_OF_OPS.get(verb, verb).title().replace("_", ""), tensors_in(arguments)
    request: Request = profiler.watched(op, tensors[0].device.type if tensors else "cpu", timed)()
    return request


def create(options: Any, *, in_place_of_gloo: bool) -> CheckedProcessGroup:
    """Make this rank's end of a group. torch calls it on the members only."""
    name, store, index = options.group_id, options.store, options.group_rank
    timeout = min(options.timeout.total_seconds(), LONGEST_WAIT) or LONGEST_WAIT
    if ranks := options.global_ranks_in_group:
        group = lifecycle.open_subgroup(name, ranks, ranks[index], timeout, in_place_of_gloo, store)
    else:
        group = lifecycle.open_default(name, options.group_size, index, timeout, in_place_of_gloo, store)
    c10d_private.compress_in_python(CheckedProcessGroup)
    if not in_place_of_gloo:
        c10d_private.allow_monitored_barrier(CheckedProcessGroup)
    return CheckedProcessGroup(group, "gloo" if in_place_of_gloo else "pyboost", store)


c10d_private.add_private_names(CheckedProcessGroup, Work)
torch_private.hide_methods_from_dynamo(CheckedProcessGroup)
