"""The torch.distributed backend. It only translates: torch's method and options in, a Work out."""

# torch's stubs give each method several overloads, and here one signature serves them all.
# mypy: disable-error-code="override, assignment"

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import torch.distributed as c10d
from torch import Tensor
from torch.autograd.graph import increment_version

from ...dispatcher import ArgumentValueError, profiler, torch_private
from ...dispatcher.signals import unless_interrupt
from ...dispatcher.tensors import tensors_in
from . import c10d_private, lifecycle
from .checks.arguments import check_pairs
from .checks.signature import Signature
from .collectives.all_to_all import plan_all_to_all, plan_all_to_all_single
from .collectives.broadcast import plan_broadcast, plan_scatter
from .collectives.collective import Collective, plan_coalesced
from .collectives.gather import (
    plan_all_gather,
    plan_all_gather_coalesced,
    plan_all_gather_single,
    plan_gather,
    plan_gather_single,
)
from .collectives.reduce import (
    plan_all_reduce,
    plan_all_reduce_coalesced,
    plan_all_reduce_into,
    plan_reduce,
    plan_reduce_scatter,
    plan_reduce_scatter_single,
    plan_sparse_all_reduce,
)
from .errors import Call
from .group import CheckedGroup
from .members import Members
from .request import LONGEST_WAIT, Request, to_seconds, to_timedelta
from .staging import is_watchable
from .work import Work, join_callbacks

# torch gives most arguments in a list of one, and the short forms of its methods give them bare.
OneTensor = Tensor | Sequence[Tensor]
OneList = Sequence[Tensor] | Sequence[Sequence[Tensor]]
_LONG_KEYWORDS = {
    "tensor": "tensors",
    **dict.fromkeys(["output", "output_tensor"], "output_tensors"),
    **dict.fromkeys(["input", "input_tensor"], "input_tensors"),
}


class Options(NamedTuple):
    op: object = c10d.ReduceOp.SUM
    root: int = 0
    timeout: float = 0.0  # With none, the group's applies.
    blocking: bool = False


_DEFAULTS = Options()


def _options(*args: Any, **kwargs: Any) -> Options:
    """What follows a method's tensors: one of torch's option objects, or some of a root, an op and a timeout."""
    op, root, timeout, blocking = _DEFAULTS
    for value in (*args, *kwargs.values()):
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


def _with_short_forms(method: Callable[..., Work]) -> Callable[..., Work]:
    """A short form has other keywords for its tensors."""

    @functools.wraps(method)
    def renamed(*args: Any, **kwargs: Any) -> Work:
        if not kwargs:
            return method(*args)
        return method(*args, **{_LONG_KEYWORDS.get(name, name): value for name, value in kwargs.items()})

    return renamed


def _read(tensor: Tensor) -> Tensor:
    if type(tensor) is not Tensor and hasattr(tensor, "trigger_wait"):  # The result of a functional collective.
        tensor = tensor.trigger_wait()
    return tensor


def _written(tensor: Tensor) -> Tensor:
    """A collective's output. Its version moves now and never later, as checkpointing may record it in between."""
    increment_version(target := _received(tensor))
    return target.data


def _received(tensor: Tensor) -> Tensor:
    """Scripts write to parameters, and to one slice of a buffer while autograd has saved another. Both must work."""
    tensor = _read(tensor)
    try:
        is_whole = is_watchable(tensor)
    except unless_interrupt(RuntimeError):  # It has no storage, which the checks will explain.
        return tensor.detach()
    if not is_whole:
        return tensor.data  # This has a version counter of its own.
    return tensor.detach() if tensor.requires_grad else tensor


def _message(tensor: Tensor) -> Tensor:
    """A scalar counts as a vector of one. torch 2.10's pipelines send the one and receive the other."""
    return tensor.detach().view(1) if not tensor.ndim and tensor.layout is torch.strided else tensor


def _each(convert: Callable[[Tensor], Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    return [convert(tensor) for tensor in tensors]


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
        # What C++ does not route through Python goes here, unchecked. So it needs connections of its own.
        self._plain = group.transport.connect(f"{group.key} plain", group.rank, group.size, group.timeout)
        accelerator = torch.accelerator.current_accelerator()
        c10d_private.attach_gloo(self, self._plain, ["cpu", accelerator.type] if accelerator else ["cpu"])
        c10d_private.on_new_timeout(self._plain, partial(_set_timeout, group))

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
        self._close(self.checked.timeout)

    def abort(self) -> None:
        self._close(0)

    def send(self, tensors: Sequence[Tensor], dstRank: int, tag: int) -> Work:
        _check_not_recorded(call := self.checked.address("send", dstRank, tag))
        start = partial(self.checked.send, call, _message(_read(self._one("send", tensors))))
        return Work(_profiled("isend", start, tensors), self.checked.ranks, tensors)

    def recv(self, tensors: Sequence[Tensor], srcRank: int | None, tag: int) -> Work:
        _check_not_recorded(call := self.checked.address("recv", srcRank, tag))
        start = partial(self.checked.receive, call, _message(_received(self._one("recv", tensors))))
        return Work(_profiled("irecv", start, tensors), self.checked.ranks, tensors)

    def recv_anysource(self, tensors: Sequence[Tensor], tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def barrier(self, *args: Any, **kwargs: Any) -> Work:
        return self._barrier("barrier", _options(*args, **kwargs))

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        is_given = timeout is not None and timeout != c10d.default_pg_timeout  # torch fills in the default.
        seconds = max(to_seconds(timeout, self.checked.call("monitored_barrier")), 1e-6) if is_given else 0
        self._barrier("monitored_barrier", Options(timeout=seconds, blocking=True)).wait()

    @_with_short_forms
    def broadcast(self, tensors: OneTensor, *args: Any, **kwargs: Any) -> Work:
        tensor, options = self._one("broadcast", tensors), _options(*args, **kwargs)
        buffer = _read(tensor) if self.rank() == options.root else _written(tensor)
        return self._run("broadcast", partial(plan_broadcast, buffer, options.root), options, [tensor])

    @_with_short_forms
    def scatter(self, output_tensors: OneTensor, input_tensors: OneList, *args: Any, **kwargs: Any) -> Work:
        output, options = self._one("scatter", output_tensors), _options(*args, **kwargs)
        parts = _each(_read, self._one_list("scatter", input_tensors))
        return self._run("scatter", partial(plan_scatter, _written(output), parts, options.root), options, [output])

    @_with_short_forms
    def gather(self, output_tensors: OneList, input_tensors: OneTensor, *args: Any, **kwargs: Any) -> Work:
        outputs, options = self._one_list("gather", output_tensors), _options(*args, **kwargs)
        plan = partial(plan_gather, _each(_written, outputs), _read(self._one("gather", input_tensors)), options.root)
        return self._run("gather", plan, options, outputs)

    def gather_single(self, output: Tensor, input: Tensor, opts: object = None) -> Work:
        options = _options(opts)
        buffer = _written(output) if self.rank() == options.root else output
        return self._run("gather", partial(plan_gather_single, buffer, _read(input), options.root), options, [output])

    gather_into_tensor = gather_single  # torch has both from 2.14 on.

    @_with_short_forms
    def allgather(self, output_tensors: OneList, input_tensors: OneTensor, *args: Any, **kwargs: Any) -> Work:
        outputs = self._one_list("all_gather", output_tensors)
        plan = partial(plan_all_gather, _each(_written, outputs), _read(self._one("all_gather", input_tensors)))
        return self._run("all_gather", plan, _options(*args, **kwargs), outputs)

    def allgather_coalesced(
        self, output_lists: Sequence[Sequence[Tensor]], input_list: Sequence[Tensor], opts: object = None
    ) -> Work:
        rows = [_each(_written, row) for row in output_lists]
        plan = partial(plan_all_gather_coalesced, rows, _each(_read, input_list))
        return self._run("all_gather", plan, _options(opts), [output for row in output_lists for output in row])

    def all_gather_single(self, output: Tensor, input: Tensor, opts: object = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: object = None
    ) -> Work:
        plan = partial(_plan_pairs, plan_all_gather_single, outputs, inputs, ())
        return self._run("all_gather_into_tensor", plan, _options(opts), outputs)

    @_with_short_forms
    def allreduce(self, tensors: OneTensor, *args: Any, **kwargs: Any) -> Work:
        tensor, options = self._one("all_reduce", tensors), _options(*args, **kwargs)
        if tensor.is_sparse:
            plan = partial(plan_sparse_all_reduce, tensor, options.op)
        else:
            plan = partial(plan_all_reduce, _written(tensor), options.op)
        return self._run("all_reduce", plan, options, [tensor])

    def allreduce_into(self, output: Tensor, input: Tensor, op: object) -> Work:
        # Not one of torch's. A copy that the caller made would miss the results of the collectives that are pending.
        return self._run("all_reduce", partial(plan_all_reduce_into, output, _read(input), op), Options(), [output])

    def allreduce_coalesced(self, tensors: Sequence[Tensor], opts: object = None) -> Work:
        options = _options(opts)
        plan = partial(plan_all_reduce_coalesced, _each(_written, tensors), options.op)
        return self._run("all_reduce", plan, options, tensors)

    @_with_short_forms
    def reduce(self, tensors: OneTensor, *args: Any, **kwargs: Any) -> Work:
        tensor, options = self._one("reduce", tensors), _options(*args, **kwargs)
        buffer = _written(tensor) if self.rank() == options.root else _read(tensor)
        return self._run("reduce", partial(plan_reduce, buffer, options.op, options.root), options, [tensor])

    @_with_short_forms
    def reduce_scatter(self, output_tensors: OneTensor, input_tensors: OneList, *args: Any, **kwargs: Any) -> Work:
        output, options = self._one("reduce_scatter", output_tensors), _options(*args, **kwargs)
        parts = _each(_read, self._one_list("reduce_scatter", input_tensors))
        plan = partial(plan_reduce_scatter, _written(output), parts, options.op)
        return self._run("reduce_scatter", plan, options, [output])

    def reduce_scatter_single(self, outputTensor: Tensor, inputTensor: Tensor, opts: object = None) -> Work:
        return self.reduce_scatter_single_coalesced([outputTensor], [inputTensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: object = None
    ) -> Work:
        options = _options(opts)
        plan = partial(_plan_pairs, plan_reduce_scatter_single, outputs, inputs, (options.op,))
        return self._run("reduce_scatter_tensor", plan, options, outputs)

    def alltoall(self, output_tensors: Sequence[Tensor], input_tensors: Sequence[Tensor], opts: object = None) -> Work:
        plan = partial(plan_all_to_all, _each(_written, output_tensors), _each(_read, input_tensors))
        return self._run("all_to_all", plan, _options(opts), output_tensors)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        *args: Any,
        **kwargs: Any,
    ) -> Work:
        rows = list(map(int, output_split_sizes)), list(map(int, input_split_sizes))
        plan = partial(plan_all_to_all_single, _written(output), _read(input), *rows)
        return self._run("all_to_all_single", plan, _options(*args, **kwargs), [output])

    # The names of these in torch 2.12 and before.
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _close(self, patience: float) -> None:
        lifecycle.close([self.checked], patience)
        join_callbacks()

    def _barrier(self, verb: str, options: Options) -> Work:
        start = partial(self.checked.barrier, self.checked.call(verb), Signature(verb), options.timeout)
        return Work(_profiled("barrier", start, (), options.blocking), self.checked.ranks, [])

    def _run(self, verb: str, plan: partial[Collective], options: Options, outputs: Sequence[Tensor]) -> Work:
        _check_not_recorded(call := self.checked.call(verb))
        start = partial(self.checked.run, call, plan, options.blocking, options.timeout)
        return Work(_profiled(verb, start, plan.args, options.blocking), self.checked.ranks, outputs)

    def _one(self, verb: str, items: Any) -> Any:
        if isinstance(items, Tensor):
            return items
        if len(items) != 1:
            raise self.checked.call(verb).error(
                ArgumentValueError, f"it takes one item from each rank, not {len(items)}"
            )
        return items[0]

    def _one_list(self, verb: str, items: Any) -> Any:
        return items if not items or isinstance(items[0], Tensor) else self._one(verb, items)


def _set_timeout(group: CheckedGroup, timeout: timedelta) -> None:
    group.timeout = to_timedelta(timeout, group.call("set_timeout")).total_seconds()


def _profiled(verb: str, start: Callable[[], Request], arguments: Sequence[object], blocking: bool = False) -> Request:
    """Start a call. `pb.profile()` shows it under the name of its op, unless it came through that op."""
    if not profiler.active or ((outer := profiler.current_event()) and outer.op.startswith(("DistComm", "InnerComm"))):
        return start()

    def timed() -> Request:
        request = start()
        if blocking:
            request.wait()
        return request

    op, tensors = "DistComm" + verb.title().replace("_", ""), tensors_in(arguments)
    request: Request = profiler.watched(op, tensors[0].device.type if tensors else "cpu", timed)()
    return request


def _check_not_recorded(call: Call) -> None:
    if torch_private.is_recording():
        cause = "make_fx would leave this call out of its graph; use torch.distributed._functional_collectives"
        raise call.error(ArgumentValueError, cause)


def _plan_pairs(
    plan: Callable[..., Collective],
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    rest: tuple[object, ...],
    call: Call,
    group: Members,
) -> Collective:
    check_pairs(call, outputs, inputs)
    plans = [
        partial(plan, _written(output), _read(input), *rest) for output, input in zip(outputs, inputs, strict=True)
    ]
    return plan_coalesced(plans, call, group)


def create(options: Any, *, in_place_of_gloo: bool) -> CheckedProcessGroup:
    """Make this rank's end of a group. torch calls it on the members only."""
    name, store, index = options.group_id, options.store, options.group_rank
    timeout = min(options.timeout.total_seconds(), LONGEST_WAIT) or LONGEST_WAIT
    if ranks := options.global_ranks_in_group:
        group = lifecycle.open_subgroup(name, ranks, ranks[index], timeout, store)
    else:
        group = lifecycle.open_default(name, options.group_size, index, timeout, store)
    c10d_private.before_builtin_comm_hook(_as_python_hook)
    if not in_place_of_gloo:
        _allow_monitored_barrier()
    return CheckedProcessGroup(group, "gloo" if in_place_of_gloo else "pyboost", store)


@functools.cache
def _allow_monitored_barrier() -> None:
    """torch's function refuses every backend that is not called "gloo"."""
    original = c10d.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> Any:
        target = c10d.group.WORLD if group is None else group
        if isinstance(target, CheckedProcessGroup):
            return target.monitored_barrier(timeout, wait_all_ranks)
        return original(group, timeout, wait_all_ranks)

    c10d.monitored_barrier = c10d.distributed_c10d.monitored_barrier = monitored_barrier


def _as_python_hook(model: Any, name: str) -> bool:
    """DDP's C++ hook for float16 cannot read a future that was made in Python. torch has the same hook in Python."""
    if is_replaced := name == "FP16_COMPRESS" and isinstance(model.process_group, CheckedProcessGroup):
        from torch.distributed.algorithms.ddp_comm_hooks import default_hooks  # It takes long to import.

        model.register_comm_hook(model.process_group, default_hooks.fp16_compress_hook)
    return is_replaced


c10d_private.add_private_names(CheckedProcessGroup, Work)
torch_private.hide_methods_from_dynamo(CheckedProcessGroup)
lifecycle.at_exit.append(join_callbacks)
