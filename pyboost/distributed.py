"""torch.distributed with the checks on: each call gives the right data or a clear exception.

import pyboost.distributed as dist

dist.init_process_group()
dist.all_reduce(tensor)
"""

import functools
import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as c10d
from torch.distributed import (
    ReduceOp,
    get_default_backend_for_device,
    get_node_local_rank,
    group,
    is_available,
    is_backend_available,
    is_gloo_available,
    is_mpi_available,
    is_nccl_available,
    is_torchelastic_launched,
    is_ucc_available,
    is_xccl_available,
    supports_complex,
)

import torch_pyboost

from .devices.distributed import backports, c10d_private, world
from .devices.distributed.backend import CheckedProcessGroup as Group
from .devices.distributed.backend import with_eager_sends
from .devices.distributed.errors import Call, CommError, CommTimeoutError, DeadlockError, MismatchError, PeerError
from .devices.distributed.request import to_timedelta
from .devices.distributed.work import Work as Handle
from .devices.distributed.work import conclude
from .dispatcher.errors import ArgumentValueError, describe
from .dispatcher.schema.values import as_bool, as_int

_Function = TypeVar("_Function", bound=Callable[..., Any])


def init_process_group(
    backend: str | None = "gloo",
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: c10d.Store | None = None,
    group_name: str = "",
    pg_options: object = None,
    device_id: torch.device | int | None = None,
    *,
    enable_reconfigure: bool = False,
    checked: bool = True,
) -> None:
    """Join the other ranks. Without torchrun's environment or an `init_method`, this is a world of one.

    It starts torch.distributed too, or uses its ranks if that has been started. `timeout`, by default 10 minutes,
    bounds every wait. `checked=False` gives plain gloo. `group_name`, `pg_options`, `device_id` and
    `enable_reconfigure` have no effect.
    """
    call = Call("init_process_group", "this rank")
    if not _is_gloo(backend):
        raise call.error(ArgumentValueError, f"backend must be 'gloo' or 'pyboost', not {describe(backend)}")
    rank, size = as_int(rank, "rank"), as_int(world_size, "world_size")
    if rank < -1 or not -1 <= size < 2**31 or size == 0 or 0 < size <= rank:
        raise call.error(ArgumentValueError, f"there is no rank {rank} in a world of size {size}")
    limit = None if timeout is None else to_timedelta(timeout, call)
    torch_pyboost.register_backend()  # Importing torch does not, if the user has turned its entry points off.
    world.start(as_bool(checked, "checked"), limit, init_method, store, rank, size)


def destroy_process_group(group: Any = None) -> None:
    """End one group, or all that `init_process_group` began. Pending sends are seen through, as they are at exit."""
    if group is None or (group := world.resolve(group)) is world.current():
        world.stop()
    else:
        c10d.destroy_process_group(group)


def is_initialized() -> bool:
    """Whether there is a world: from `init_process_group`, or from torch's if its default group is checked."""
    return world.current() is not None


def get_backend(group: Any = None) -> str:
    """As torch's, but "gloo" for a checked group."""
    return c10d.Backend.GLOO if isinstance(group := world.resolve(group), Group) else c10d.get_backend(group)


def get_backend_config(group: Any = None) -> str:
    """Which backend serves which device, as torch writes it."""
    return str(c10d.BackendConfig(c10d.Backend(get_backend(group))))


def get_channels(group: Any = None) -> dict[int | str, str]:
    """What carries a checked group's traffic, "shared memory" or "gloo": by peer's global rank, and "collectives"."""
    if not isinstance(group := world.resolve(group), Group):
        raise Call("get_channels", "this rank").error(ArgumentValueError, "the group is not a checked one")
    return group.checked.channels()


def set_timeout(timeout: timedelta, group: Any = None) -> None:
    """Give the group's later calls on this rank another timeout."""
    world.resolve(group).set_timeout(timeout)


@with_eager_sends
def send(
    tensor: torch.Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """As torch's. If Ctrl-C comes before the transfer has started, the call is called off."""
    conclude(c10d.isend(tensor, dst, world.resolve(group), tag, group_dst))


def recv(
    tensor: torch.Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> int:
    """As torch's. If Ctrl-C comes before the transfer has started, the call is called off."""
    conclude(work := c10d.irecv(tensor, src, group := world.resolve(group), tag, group_src))
    if work is None:
        return -1
    if src is not None:
        return src
    return c10d.get_global_rank(group, c10d_private.source_rank(work) if group_src is None else group_src)


def monitored_barrier(group: Any = None, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
    """As torch's. In a checked group, every barrier names all the ranks that do not arrive."""
    c10d.monitored_barrier(world.resolve(group), timeout, wait_all_ranks)


def P2POp(
    op: Callable[..., Any],
    tensor: torch.Tensor,
    peer: int | None = None,
    group: Any = None,
    tag: int = 0,
    group_peer: int | None = None,
) -> c10d.P2POp:
    """An `isend` or `irecv` and its arguments, for `batch_isend_irecv`."""
    op = c10d.isend if op is isend else c10d.irecv if op is irecv else op
    return c10d.P2POp(op, tensor, peer, world.resolve(group), tag, group_peer)


def _is_gloo(backend: object) -> bool:
    return backend is None or str(backend).lower().removeprefix("cpu:") in ("gloo", "pyboost")


def _in_world(function: _Function) -> _Function:
    """torch's function, with this module's default group. It also takes a group by its name."""
    position = list(inspect.signature(function).parameters).index("group")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return function(*args[:position], world.resolve(args[position]), *args[position + 1 :], **kwargs)
        return function(*args, group=world.resolve(kwargs.pop("group", None)), **kwargs)

    return cast(_Function, call)


def _like_world(function: _Function) -> _Function:
    """torch's function that makes groups, which get the checks and the timeout of this module's default group."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments, default = inspect.signature(function).bind(*args, **kwargs).arguments, world.resolve(None)
        if "group" in arguments:
            arguments["group"] = world.resolve(arguments["group"])
        if isinstance(default, Group) and _is_gloo(arguments.get("backend")):
            arguments["backend"] = "pyboost"
            if arguments.get("timeout") is None:
                arguments["timeout"] = timedelta(seconds=default.checked.timeout)
        with world.listening_for(default.size()):
            return function(**arguments)

    return cast(_Function, call)


new_group = _like_world(c10d.new_group)
new_subgroups = _like_world(c10d.new_subgroups)
new_subgroups_by_enumeration = _like_world(c10d.new_subgroups_by_enumeration)
get_rank = _in_world(c10d.get_rank)
get_world_size = _in_world(c10d.get_world_size)
get_process_group_ranks = _in_world(c10d.get_process_group_ranks)
get_group_rank = _in_world(c10d.get_group_rank)
get_global_rank = _in_world(c10d.get_global_rank)

batch_isend_irecv = with_eager_sends(c10d.batch_isend_irecv)
isend = _in_world(with_eager_sends(c10d.isend))
irecv = _in_world(c10d.irecv)
barrier = _in_world(backports.barrier)
broadcast = _in_world(c10d.broadcast)
scatter = _in_world(c10d.scatter)
gather = _in_world(c10d.gather)
gather_single = gather_into_tensor = _in_world(backports.gather_single)
all_gather = _in_world(c10d.all_gather)
all_gather_single = all_gather_into_tensor = _in_world(backports.all_gather_single)
all_gather_coalesced = _in_world(c10d.all_gather_coalesced)
all_to_all = _in_world(c10d.all_to_all)
all_to_all_single = _in_world(c10d.all_to_all_single)
all_reduce = _in_world(c10d.all_reduce)
all_reduce_coalesced = _in_world(c10d.all_reduce_coalesced)
reduce = _in_world(c10d.reduce)
reduce_scatter = _in_world(c10d.reduce_scatter)
reduce_scatter_single = reduce_scatter_tensor = _in_world(backports.reduce_scatter_single)

all_gather_object = _in_world(backports.with_weights_only(c10d.all_gather_object))
gather_object = _in_world(backports.with_weights_only(c10d.gather_object))
broadcast_object_list = _in_world(backports.with_weights_only(c10d.broadcast_object_list))
scatter_object_list = _in_world(backports.with_weights_only(c10d.scatter_object_list))
send_object_list = _in_world(backports.with_weights_only(with_eager_sends(c10d.send_object_list)))
recv_object_list = _in_world(backports.with_weights_only(c10d.recv_object_list))

__all__ = [
    "CommError",
    "CommTimeoutError",
    "DeadlockError",
    "Group",
    "Handle",
    "MismatchError",
    "P2POp",
    "PeerError",
    "ReduceOp",
    "all_gather",
    "all_gather_coalesced",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_gather_single",
    "all_reduce",
    "all_reduce_coalesced",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "gather",
    "gather_into_tensor",
    "gather_object",
    "gather_single",
    "get_backend",
    "get_backend_config",
    "get_channels",
    "get_default_backend_for_device",
    "get_global_rank",
    "get_group_rank",
    "get_node_local_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_available",
    "is_backend_available",
    "is_gloo_available",
    "is_initialized",
    "is_mpi_available",
    "is_nccl_available",
    "is_torchelastic_launched",
    "is_ucc_available",
    "is_xccl_available",
    "isend",
    "monitored_barrier",
    "new_group",
    "new_subgroups",
    "new_subgroups_by_enumeration",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "scatter",
    "scatter_object_list",
    "send",
    "send_object_list",
    "set_timeout",
    "supports_complex",
]
