"""The ranks as pyboost.distributed sees them: how its world starts, makes its groups and ends."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch.distributed as c10d

from ...dispatcher import torch_private
from ...dispatcher.errors import ArgumentValueError, PyboostError
from . import lifecycle, loopback, registry, rendezvous
from .checked import CheckedGroup
from .errors import Call, CommError, CommTimeoutError
from .group import WORLD, Group
from .handle import complete
from .unchecked import UncheckedGroup


class World:
    """A checked world has groups of its own. An unchecked one uses torch's, even those that are pyboost's."""

    def __init__(self, default: c10d.ProcessGroup, everyone: Group, *, checked: bool, owns_default: bool) -> None:
        self.default, self.everyone = default, everyone
        self.checked, self.owns_default = checked, owns_default
        self.rank = everyone.global_rank
        self._own = [] if everyone is lifecycle.behind.get(default) else [everyone]  # These end with the world.
        self._natives: dict[Group, c10d.ProcessGroup] = {}  # The torch groups that were made for unchecked ones.
        self._adopted: weakref.WeakKeyDictionary[c10d.ProcessGroup, Group | None] = weakref.WeakKeyDictionary()
        self._made: Counter[tuple[int, ...]] = Counter()
        registry.add(WORLD, everyone)

    def _add(self, name: str, ranks: Sequence[int], timeout: float, native: c10d.ProcessGroup) -> Group:
        group: Group
        if self.checked and isinstance(self.everyone, CheckedGroup):
            group = CheckedGroup(name, ranks, self.rank, timeout, self.everyone.transport)
        else:
            group = UncheckedGroup(name, ranks, self.rank, timeout, native)
        lifecycle.register(group)
        self._own.append(group)
        return group

    def new_group(self, call: Call, ranks: list[int], timeout: float, members_only: bool) -> Group:
        # The name comes from the ranks alone, so members find the same one whoever else makes the call.
        earlier = self._made[tuple(ranks)]
        name = "_".join(["ranks", *map(str, ranks)]) + (f"#{earlier + 1}" if earlier else "")
        if not self.checked:
            group = self._new_native(name, ranks, timeout, members_only)
        else:
            if not members_only:
                complete(self.everyone.barrier(call, f"new_group({ranks})"))
            group = self._add(name, ranks, timeout, self.default)
        self._made[tuple(ranks)] += 1
        if self.checked and not members_only:
            # Now, as the store may be hosted by a rank that is no member and will exit before the first use.
            if isinstance(group, CheckedGroup) and group.rank() >= 0:
                group.connect()
            complete(self.everyone.barrier(call, f"the end of new_group({ranks})"))
        return group

    def _new_native(self, name: str, ranks: list[int], timeout: float, members_only: bool) -> Group:
        order: dict[str, Any] = {} if ranks == sorted(ranks) else {"sort_ranks": False}
        backend = None if self.default in lifecycle.behind else "gloo"
        limit = timedelta(seconds=timeout)
        with loopback.by_default() if self.default.size() == 1 else contextlib.nullcontext():
            native = c10d.new_group(ranks, limit, backend, use_local_synchronization=members_only, **order)
        if self.rank not in ranks:
            return self._add(name, ranks, timeout, self.default)
        group: Group | None = lifecycle.behind.get(native)
        if group is None:
            group = self._add(name, ranks, timeout, native)
        else:
            self._own.append(group)
        self._natives[group] = native
        return group

    def adopt(self, native: c10d.ProcessGroup) -> Group:
        """The group that stands for one that torch.distributed made."""
        if native is self.default:
            return self.everyone
        try:
            ranks = c10d.get_process_group_ranks(native)
        except KeyError:
            raise ArgumentValueError("the group was destroyed by torch.distributed") from None
        if native not in self._adopted:
            name, timeout = f"torch_{native.group_name}", torch_private.timeout_of(native) or self.everyone.timeout
            self._adopted[native] = lifecycle.behind.get(native) or self._add(name, ranks, timeout, native)
        if (group := self._adopted[native]) is None:
            raise ArgumentValueError(f"torch's group of ranks {ranks} was destroyed")
        return group

    def destroy(self, group: Group) -> None:
        """End one group. One that torch.distributed made goes on there."""
        for native, adopted in list(self._adopted.items()):
            if adopted is group:
                self._adopted[native] = None
        if group in self._own:
            self._own.remove(group)
            self._close([group], group.timeout)

    def end(self) -> None:
        owns_default = self.owns_default and c10d.group.WORLD is self.default
        try:
            self._close([*self._own, *(lifecycle.behind.values() if owns_default else ())], self.everyone.timeout)
        finally:
            registry.remove(WORLD)
            if owns_default:
                c10d.destroy_process_group()

    def _close(self, groups: list[Group], patience: float) -> None:
        try:
            lifecycle.close(groups, patience)
        finally:
            for group in groups:
                if (native := self._natives.pop(group, None)) and c10d.group.WORLD is self.default:
                    c10d.destroy_process_group(native)


_world: World | None = None
_is_implicit = False  # Whether it came with torch's default group, and not from `start`.


def running() -> World | None:
    # Its group of all ranks may have been closed under it, by torch.distributed.
    return _world if _world is not None and registry.groups.get(WORLD) is _world.everyone else None


def current() -> World:
    if (world := running()) is None:
        raise CommError(registry.NOT_INITIALIZED)
    return world


def share(default: c10d.ProcessGroup) -> None:
    """Make the default group of the backend "pyboost" this world's too, unless one has been started."""
    global _world, _is_implicit
    if running() is None:
        _world, _is_implicit = World(default, lifecycle.behind[default], checked=False, owns_default=False), True


def unshare(default: c10d.ProcessGroup) -> None:
    if _is_implicit and _world is not None and _world.default is default:
        stop()


def start(
    init_method: str | None, store: c10d.Store | None, rank: int, size: int, timeout: float, checked: bool
) -> None:
    global _world, _is_implicit
    call = Call(None, "init_process_group", f"rank {os.environ.get('RANK', 0) if rank < 0 else rank}")
    if running() is not None and not _is_implicit:
        raise call.error(ArgumentValueError, "already initialized; call destroy_process_group() first")
    owns_default = not c10d.is_initialized()
    try:
        if owns_default:
            _start_default(call, init_method, store, rank, size, timeout)
        else:
            _check_borrowed(call, rank, size, checked)
        stop()
        default = c10d.group.WORLD
        assert default is not None
        everyone = _open_everyone(call._replace(place=f"rank {default.rank()}"), default, timeout, checked)
    except BaseException as error:
        if owns_default and c10d.is_initialized():
            c10d.destroy_process_group()
        if isinstance(error, PyboostError) or not isinstance(error, (RuntimeError, ValueError, OSError)):
            raise
        timed_out = "timed out" in str(error).lower() or "wait timeout" in str(error)
        kind = ArgumentValueError if isinstance(error, ValueError) else CommError
        raise call.error(CommTimeoutError if timed_out else kind, str(error)) from error
    _world, _is_implicit = World(default, everyone, checked=checked, owns_default=owns_default), False


def _open_everyone(call: Call, default: c10d.ProcessGroup, timeout: float, checked: bool) -> Group:
    ranks, rank = range(default.size()), default.rank()
    if checked:
        return lifecycle.open_checked(call, WORLD, ranks, rank, timeout, torch_private.default_store())
    if default in lifecycle.behind:
        return lifecycle.behind[default]
    lifecycle.register(everyone := UncheckedGroup(WORLD, ranks, rank, timeout, default))
    return everyone


def _start_default(
    call: Call, init_method: str | None, store: c10d.Store | None, rank: int, size: int, timeout: float
) -> None:
    """Start torch.distributed's default group too, so that DDP and the like work in the same script."""
    if store is not None and init_method is not None:
        raise call.error(ArgumentValueError, "give init_method or store, not both")
    from_environment = store is None and init_method in (None, "env://")
    if from_environment and size in (-1, 1) and rank <= 0 and not {"RANK", "WORLD_SIZE"} & set(os.environ):
        store, rank, size = c10d.HashStore(), 0, 1
    if store is None:
        connect = partial(rendezvous.default_store, call, init_method or "env://", rank, size, timeout)
        store, rank, size = rendezvous.with_second_try(connect, connect)
    if not 0 <= rank < size:
        raise call.error(ArgumentValueError, f"rank {rank} is not in a world of size {size}")
    with loopback.by_default() if size == 1 else contextlib.nullcontext():
        c10d.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timedelta(seconds=timeout))


def _check_borrowed(call: Call, rank: int, size: int, checked: bool) -> None:
    theirs = c10d.get_rank(), c10d.get_world_size()
    if rank not in (-1, theirs[0]) or size not in (-1, theirs[1]):
        cause = f"torch.distributed is already initialized with rank {theirs[0]} and world_size {theirs[1]}"
        raise call.error(ArgumentValueError, f"{cause}, not rank {rank} and world_size {size}")
    if not checked and "gloo" not in c10d.get_backend_config() and c10d.group.WORLD not in lifecycle.behind:
        raise call.error(ArgumentValueError, "checked=False shares torch.distributed's group, which has no gloo")


def stop() -> None:
    global _world
    world, _world = _world, None
    if world is not None:
        world.end()


def _forget_in_child() -> None:
    global _world
    lifecycle.inherited.append(_world)
    _world = None


lifecycle.at_exit.append(stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
