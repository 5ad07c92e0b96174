"""torch.distributed's functions for starting, splitting and ending a world."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta
from typing import TypeAlias

import torch
import torch.distributed as c10d

from ...devices.gloo import lifecycle, registry, world
from ...devices.gloo.errors import Call
from ...devices.gloo.group import WORLD, Group
from ...devices.gloo.handle import LONGEST_WAIT, to_seconds
from ...dispatcher import ArgumentTypeError, ArgumentValueError, PyboostError
from ...dispatcher.errors import describe
from ...dispatcher.schema.values import as_bool, as_int, is_iterable, is_set

GroupLike: TypeAlias = "Group | c10d.ProcessGroup | str | None"

DEFAULT_TIMEOUT = timedelta(minutes=10)


def resolve(group: GroupLike) -> Group:
    if group is None:
        return registry.find(WORLD)
    if isinstance(group, Group):
        if not registry.is_open(group):
            world.current()
            raise ArgumentValueError(f"{group} was destroyed")
        return group
    if isinstance(group, str):
        return registry.find(group)
    if isinstance(group, c10d.ProcessGroup):
        if world.running() is None and group in lifecycle.behind:
            return resolve(lifecycle.behind[group])
        return world.current().adopt(group)
    if _is_foreign(group):
        raise ArgumentValueError(f"rank {world.current().rank} is not a member of the group")
    raise ArgumentTypeError(f"group must be a group, its name or None, not {describe(group)}")


def init_process_group(
    backend: str | None = "gloo",
    init_method: str | None = None,
    timeout: timedelta | None = DEFAULT_TIMEOUT,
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

    If torch.distributed is already initialized, its ranks are used; if not, it is initialized too.
    `timeout` bounds every wait. With `checked=False` only the local checks remain, and a peer may use plain
    torch.distributed. `group_name`, `pg_options`, `device_id` and `enable_reconfigure` have no effect.
    """
    call = Call(None, "init_process_group", "this rank")
    _check_backend(call, backend)
    seconds = _timeout(call, DEFAULT_TIMEOUT if timeout is None else timeout)
    if not isinstance(init_method, str | None):
        raise call.error(ArgumentTypeError, f"init_method must be a URL, not {describe(init_method)}")
    if not isinstance(store, c10d.Store | None):
        raise call.error(ArgumentTypeError, f"store must be a torch.distributed.Store, not {describe(store)}")
    rank, size = as_int(rank, "rank"), as_int(world_size, "world_size")
    if rank < -1 or not -1 <= size < 2**31 or size == 0 or 0 < size <= rank:
        raise call.error(ArgumentValueError, f"there is no rank {rank} in a world of size {size}")
    world.start(init_method, store, rank, size, seconds, as_bool(checked, "checked"))


def is_initialized() -> bool:
    """Whether there is a world: from `init_process_group`, or from torch's with the backend "pyboost"."""
    return world.running() is not None


def get_rank(group: GroupLike = None) -> int:
    """This process's rank within the group, or -1 if it is not a member."""
    return -1 if _is_foreign(group) else resolve(group).rank()


def get_world_size(group: GroupLike = None) -> int:
    """The number of ranks in the group, or -1 if this process is not one of them."""
    return -1 if get_rank(group) < 0 else resolve(group).size()


def get_backend(group: GroupLike = None) -> str:
    """Always "gloo"."""
    resolve(group)
    return c10d.Backend.GLOO


def get_backend_config(group: GroupLike = None) -> str:
    """Which backend serves which device, as torch writes it."""
    return str(c10d.BackendConfig(c10d.Backend(get_backend(group))))


def set_timeout(timeout: timedelta, group: GroupLike = None) -> None:
    """Give the group's later calls on this rank another timeout."""
    members = resolve(group)
    members.set_timeout(_timeout(Call(None, "set_timeout", members.place), timeout))


def get_process_group_ranks(group: GroupLike) -> list[int]:
    """The global ranks of the group's members, in the order of their ranks within it."""
    return list(resolve(group).ranks)


def get_group_rank(group: GroupLike, global_rank: int) -> int:
    """The rank within the group of a global rank."""
    members = resolve(group)
    if (rank := members.group_ranks.get(as_int(global_rank, "global_rank"))) is None:
        raise ArgumentValueError(f"get_group_rank: rank {global_rank} is not in {members}")
    return rank


def get_global_rank(group: GroupLike, group_rank: int) -> int:
    """The global rank of a rank within the group."""
    members = resolve(group)
    if not 0 <= as_int(group_rank, "group_rank") < members.size():
        raise ArgumentValueError(f"get_global_rank: group_rank {group_rank} is out of range: {members.extent()}")
    return members.ranks[group_rank]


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
    members_only = is_set(use_local_synchronization, "use_local_synchronization", "new_group")
    try:
        _check_backend(call, backend)
        seconds = everyone.timeout if timeout is None else _timeout(call, timeout)
        members = list(everyone.ranks) if ranks is None else _check_ranks(call, ranks, everyone)
        members = sorted(members) if is_set(sort_ranks, "sort_ranks", "new_group") else members
    except PyboostError as error:
        if not members_only:
            everyone.excuse("new_group", error)
        raise
    return world.current().new_group(call, members, seconds, members_only)


def new_subgroups(
    group_size: int | None = None,
    group: GroupLike = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    group_desc: str | None = None,
) -> tuple[Group | None, list[Group]]:
    """Split a group into runs of `group_size` ranks. Returns this rank's new group, and all of them."""
    members = resolve(group)
    if group_size is None or as_int(group_size, "group_size") < 1 or members.size() % group_size:
        cause = f"group_size must divide the group's size, {members.size()}, but is {group_size}"
        raise Call(None, "new_subgroups", members.place).error(ArgumentValueError, cause)
    runs = [members.ranks[start : start + group_size] for start in range(0, members.size(), group_size)]
    return new_subgroups_by_enumeration(runs, timeout, backend)


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Iterable[Iterable[int]],
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    group_desc: str | None = None,
) -> tuple[Group | None, list[Group]]:
    """Make a group of each list of ranks. Returns this rank's new group, if it is in one, and all of them."""
    everyone = resolve(None)
    call = Call(None, "new_subgroups_by_enumeration", everyone.place)
    if not is_iterable(ranks_per_subgroup_list):
        raise call.error(ArgumentTypeError, f"it takes lists of ranks, not {describe(ranks_per_subgroup_list)}")
    lists = [_check_ranks(call, ranks, everyone) for ranks in ranks_per_subgroup_list]
    _check_ranks(call, [rank for ranks in lists for rank in ranks], everyone)
    groups = [new_group(ranks, timeout, backend) for ranks in lists]
    return next((group for group in groups if group.rank() >= 0), None), groups


def destroy_process_group(group: GroupLike = None) -> None:
    """End one group, or all of them. Pending sends are seen through, and whatever is left is reported.

    It also happens by itself at exit. A torch.distributed group that pyboost did not start is left running.
    """
    if (group is None and world.running() is None) or _is_foreign(group):
        return
    target = resolve(group)
    if target is world.current().everyone:
        world.stop()
    else:
        world.current().destroy(target)


def _is_foreign(group: object) -> bool:
    """Whether this is what torch's `new_group` gives a rank that is not a member."""
    return isinstance(group, int) and group == c10d.GroupMember.NON_GROUP_MEMBER


def _check_backend(call: Call, backend: object) -> None:
    if backend is not None and str(backend).lower().removeprefix("cpu:") not in ("gloo", "pyboost"):
        raise call.error(ArgumentValueError, f"backend must be 'gloo' or 'pyboost', not {describe(backend)}")


def _timeout(call: Call, timeout: object) -> float:
    return to_seconds(timeout, call) or LONGEST_WAIT


def _check_ranks(call: Call, ranks: object, everyone: Group) -> list[int]:
    if not is_iterable(ranks):
        raise call.error(ArgumentTypeError, f"ranks must be a list of ints, not {describe(ranks)}")
    members = [as_int(rank, "each of ranks") for rank in ranks]
    if not members or len(set(members)) < len(members):
        raise call.error(ArgumentValueError, f"ranks must be one or more different ranks, not {members}")
    if strangers := [rank for rank in members if rank not in everyone.group_ranks]:
        raise call.error(ArgumentValueError, f"rank {strangers[0]} is out of range: {everyone.extent()}")
    return members
