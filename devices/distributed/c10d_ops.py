"""A kernel on each of torch's `c10d::*` ops, which every call on a group that is not written in Python goes through.

Some calls on checked groups do too, such as `_c10d_functional.all_gather_into_tensor_out`. The kernels hand those to
the group's methods. They show any other call to the watcher, and pass it on unchanged.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as c10d

from ...dispatcher import torch_private
from . import c10d_private

Arguments = Mapping[str, int]  # The position of each of an op's arguments. A call may leave out those with defaults.
Tap = Callable[[c10d.ProcessGroup, str, Arguments, tuple[Any, ...]], None]

METHODS = {  # Each op, and the method of a group that issues it.
    "allreduce_": "allreduce",
    "allreduce_coalesced_": "allreduce_coalesced",
    "reduce_": "reduce",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_single_coalesced",
    "broadcast_": "broadcast",
    "scatter_": "scatter",
    "gather_": "gather",
    "gather_into_tensor_": "gather_single",
    "allgather_": "allgather",
    "allgather_coalesced_": "allgather_coalesced",
    "_allgather_base_": "all_gather_single",
    "allgather_into_tensor_coalesced_": "all_gather_single_coalesced",
    "alltoall_": "alltoall",
    "alltoall_base_": "all_to_all_single",
    "barrier": "barrier",
    "monitored_barrier_": "monitored_barrier",
    "send": "send",
    "recv_": "recv",
    "recv_any_source_": "recv_anysource",
}
_PLAIN_VALUES = ("output_split_sizes", "input_split_sizes", "root_rank", "dst", "src", "tag")

tap: Tap | None = None
_users: set[str] = set()
_library: torch.library.Library | None = None


def install(user: str) -> None:
    """The kernels cost every such call some microseconds, so they stay only while they have a user."""
    global _library
    _users.add(user)
    if _library is None:
        _library = torch.library.Library("c10d", "IMPL")
        for name in METHODS:
            if op := torch_private.overload_named(f"c10d::{name}"):
                # The last key before the device's, so autograd, modes and tracers have all had the call.
                _library.impl(name, _kernel(name, op), "BackendSelect", with_keyset=True)


def remove(user: str) -> None:
    global _library
    _users.discard(user)
    if _library is not None and not _users:
        c10d_private.destroy_library(_library)
        _library = None


def _kernel(name: str, op: Any) -> Callable[..., Any]:
    schema = torch_private.schema_of(op)
    at = {argument.name: index for index, argument in enumerate(schema.arguments)}
    position, unbox, pass_on = at["process_group"], c10d.ProcessGroup.unbox, c10d_private.below_backend_select(op)

    def kernel(keys: Any, *args: Any) -> Any:
        if not c10d_private.has_meta(keys):  # That would be a tracer's stand-in for a call.
            if hasattr(group := unbox(args[position]), "checked"):
                work = _call_method(group, name, at, args)
                boxed = work and _held_by_cpp(work).boxed()
                return (args[0], boxed) if len(schema.returns) == 2 else boxed
            if tap is not None:
                tap(group, name, at, args)
        return pass_on(keys, args)

    torch_private.hide_from_dynamo(kernel)
    return kernel


def _call_method(group: Any, name: str, at: Arguments, args: tuple[Any, ...]) -> Any:
    given = {key: args[index] for key, index in at.items() if index < len(args)}
    values = [] if "barrier" in name else list(args[: at["process_group"]])
    values += [given[key] for key in _PLAIN_VALUES if key in given]
    if "reduce_op" in given:
        values.append(reduce_op_of(given["reduce_op"]))
    if given.get("timeout", 0) > 0:
        values.append(timedelta(milliseconds=given["timeout"]))
    return getattr(group, METHODS[name])(*values)


def reduce_op_of(boxed: Any) -> c10d.ReduceOp.RedOpType:
    return _reduce_op(boxed.op())


@functools.cache
def _reduce_op(number: int) -> c10d.ReduceOp.RedOpType:
    return c10d.ReduceOp.RedOpType(number)


class _Giver(c10d.ProcessGroup):
    work: c10d.Work

    def barrier(self, opts: object = None) -> c10d.Work:
        return self.work


def _held_by_cpp(work: c10d.Work) -> c10d.Work:
    """A Work that is written in Python loses its methods when Python drops it, even if C++ still has it.

    torch has a holder that prevents this, but makes one only of what a group's Python method returns to C++.
    """
    giver = _Giver(0, 1)  # type: ignore[call-arg]
    giver.work = work
    return c10d.ProcessGroup.barrier(giver, c10d.BarrierOptions())
