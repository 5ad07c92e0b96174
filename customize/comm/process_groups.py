"""torch.distributed's functions for starting, splitting and ending a world."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta
from typing import TypeAlias

import torch
import torch.distributed as c10d

from ...devices.gloo import registry, stores, world
from ...devices.gloo.errors import Call
from ...devices.gloo.group import WORLD, Group
from ...devices.gloo.handle import LONGEST_WAIT, to_seconds
from ...dispatcher import ArgumentTypeError, ArgumentValueError, PyboostError
from ...dispatcher.errors import describe
from ...dispatcher.schema.values import as_bool, as_int

GroupLike: TypeAlias = "Group | c10d.ProcessGroup | str | None"

DEFAULT_TIMEOUT = timedelta(minutes=10)


def resolve(group: GroupLike) -> Group:
    if group is None:
        return registry.find(WORLD)
    if isinstance(group, Group):
        if registry.current().groups.get(group.name) is not group:
            raise ArgumentValueError(f"{group} was destroyed")
        return group
    if isinstance(group, str):
        return registry.find(group)
    if isinstance(group, c10d.ProcessGroup):
        return registry.current().adopt(group)
    if _is_foreign(group):
        raise ArgumentValueError(f"rank {registry.current().rank} is not a member of the group")
    raise ArgumentTypeError(f"group must be a group, its name or None, not {describe(group)}")


def init_process_group(
    backend: str | None = "gloo",
    init_method: str | None = None,
    timeout: timedelta | None = DEFAULT_TIMEOUT,
    world_size: int = -1,
    rank: int = -1,
    store: stores.Store | None = None,
    *,
    checked: bool = True,
) -> None:
    """Join the other ranks. Without torchrun's environment or an `init_method`, this is a world of one.

    If torch.distributed is already initialized, its ranks are used; if not, it is initialized too.
    `timeout` bounds every wait. With `checked=False` only the local checks remain, and a peer may use plain
    torch.distributed.
    """
    call = Call(None, "init_process_group", "this rank")
    _check_backend(call, backend)
    seconds = _timeout(call, DEFAULT_TIMEOUT if timeout is None else timeout)
    if not isinstance(init_method, str | None):
        raise call.error(ArgumentTypeError, f"init_method must be a URL, not {describe(init_method)}")
    if not isinstance(store, stores.Store | None):
        raise call.error(ArgumentTypeError, f"store must be a torch.distributed.Store, not {describe(store)}")
    rank, size = as_int(rank, "rank"), as_int(world_size, "world_size")
    if rank < -1 or size < -1 or size == 0 or 0 < size <= rank:
        raise call.error(ArgumentValueError, f"there is no rank {rank} in a world of size {size}")
    world.start(init_method, store, rank, size, seconds, as_bool(checked, "checked"))


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and `destroy_process_group` has not."""
    return registry.world is not None


def get_rank(group: GroupLike = None) -> int:
    """This process's rank within the group, or -1 if it is not a member."""
    return -1 if _is_foreign(group) else resolve(group).rank()


def get_world_size(group: GroupLike = None) -> int:
    """The number of ranks in the group, or -1 if this process is not one of them."""
    return -1 if get_rank(group) < 0 else resolve(group).size()


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: torch.device | None = None,
    sort_ranks: bool = True,
) -> Group:
    """A group of some global ranks, or of all. Every rank of the world must make the same call.

    With `use_local_synchronization`, only the members need to. `pg_options`, `group_desc` and `device_id` are
    accepted and have no effect.
    """
    everyone = resolve(None)
    call = Call(None, "new_group", everyone.place)
    try:
        _check_backend(call, backend)
        seconds = everyone.timeout if timeout is None else _timeout(call, timeout)
        members = list(everyone.ranks) if ranks is None else _check_ranks(call, ranks, everyone)
    except PyboostError as error:
        if not use_local_synchronization:
            everyone.excuse("new_group", error)
        raise
    members = sorted(members) if sort_ranks else members
    return registry.current().new_group(call, members, seconds, use_local_synchronization)


def destroy_process_group(group: GroupLike = None) -> None:
    """End one group, or all of them. Pending sends are seen through, and whatever is left is reported.

    It also happens by itself at exit. A torch.distributed group that pyboost did not start is left running.
    """
    if (group is None and registry.world is None) or _is_foreign(group):
        return
    target = resolve(group)
    if target.name == WORLD:
        world.stop()
    else:
        registry.current().close([target], target.timeout)


def _is_foreign(group: object) -> bool:
    """Whether this is what torch's `new_group` gives a rank that is not a member."""
    return isinstance(group, int) and group == c10d.GroupMember.NON_GROUP_MEMBER


def _check_backend(call: Call, backend: object) -> None:
    if backend is not None and str(backend).lower() not in ("gloo", "cpu:gloo"):
        raise call.error(ArgumentValueError, f"backend must be 'gloo', not {describe(backend)}")


def _timeout(call: Call, timeout: object) -> float:
    return to_seconds(timeout, call) or LONGEST_WAIT


def _check_ranks(call: Call, ranks: object, everyone: Group) -> list[int]:
    if not isinstance(ranks, Iterable):
        raise call.error(ArgumentTypeError, f"ranks must be a list of ints, not {describe(ranks)}")
    members = [as_int(rank, "each of ranks") for rank in ranks]
    if not members or len(set(members)) < len(members):
        raise call.error(ArgumentValueError, f"ranks must be one or more different ranks, not {members}")
    if strangers := [rank for rank in members if rank not in everyone.group_ranks]:
        raise call.error(ArgumentValueError, f"rank {strangers[0]} is out of range: {everyone.extent()}")
    return members
