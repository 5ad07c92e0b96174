"""How a world starts, makes its groups and ends."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as c10d

from ...dispatcher.errors import ArgumentValueError, PyboostError
from . import registry, stores
from .checked import CheckedGroup
from .errors import Call, CommError, CommTimeoutError
from .group import WORLD, Group
from .handle import complete
from .transport import GRACE, Transport, wait_while
from .unchecked import UncheckedGroup


class World:
    def __init__(self, call: Call, timeout: float, checked: bool, owns_default: bool) -> None:
        self.default: c10d.ProcessGroup = c10d.distributed_c10d._get_default_group()
        self.owns_default = owns_default
        self.rank, self.size, self.timeout = self.default.rank(), self.default.size(), timeout
        self.transport = None
        if checked:
            store = c10d.distributed_c10d._get_default_store()
            call = call._replace(place=f"rank {self.rank}")
            self.transport = Transport(call, store, self.rank, self.size, timeout)
        self.groups: dict[str, Group] = {}
        self._natives: dict[str, c10d.ProcessGroup] = {}  # The torch groups that were made for unchecked ones.
        self._made: Counter[tuple[int, ...]] = Counter()
        self._add(WORLD, range(self.size), timeout, self.default)

    def _add(self, name: str, ranks: Sequence[int], timeout: float, native: c10d.ProcessGroup) -> Group:
        if self.transport is None:
            self.groups[name] = UncheckedGroup(name, ranks, self.rank, timeout, native)
        else:
            self.groups[name] = CheckedGroup(name, ranks, self.rank, timeout, self.transport)
        return self.groups[name]

    def new_group(self, call: Call, ranks: list[int], timeout: float, members_only: bool) -> Group:
        # The name comes from the ranks alone, so members find the same one whoever else makes the call.
        earlier = self._made[tuple(ranks)]
        name = "_".join(["ranks", *map(str, ranks)]) + (f"#{earlier + 1}" if earlier else "")
        native = self.default
        if self.transport is None:
            order: dict[str, Any] = {} if ranks == sorted(ranks) else {"sort_ranks": False}
            limit = timedelta(seconds=timeout)
            native = c10d.new_group(ranks, limit, "gloo", use_local_synchronization=members_only, **order)
            if self.rank in ranks:
                self._natives[name] = native
        elif not members_only:
            complete(self.groups[WORLD].barrier(call, f"new_group({ranks})"))
        self._made[tuple(ranks)] += 1
        group = self._add(name, ranks, timeout, native)
        if isinstance(group, CheckedGroup) and not members_only:
            # Now, as the store may be hosted by a rank that is no member and will exit before the first use.
            if group.rank() >= 0:
                group.connect()
            complete(self.groups[WORLD].barrier(call, f"the end of new_group({ranks})"))
        return group

    def adopt(self, native: c10d.ProcessGroup) -> Group:
        """The group with the ranks of one that torch.distributed made."""
        name = WORLD if native is self.default else f"torch_{native.group_name}"
        if name not in self.groups:
            self._add(name, c10d.get_process_group_ranks(native), self.timeout, native)
        return self.groups[name]

    def close(self, groups: list[Group], patience: float) -> None:
        """Let what is in flight end, for up to `patience` seconds, and warn of whatever is left."""
        transport = self.transport if self.groups[WORLD] in groups else None
        stranded = transport.leave() if transport else []
        try:
            for group in groups:
                group.flush(patience)
            busy: Sequence[Group | Transport] = [*groups, transport] if transport else groups
            wait_while(lambda: any(part.is_busy() for part in busy), patience)
        finally:  # Also after Ctrl-C: threads that are left in gloo can abort the exit.
            for group in groups:
                stranded += self.groups.pop(group.name).close()
                if (native := self._natives.pop(group.name, None)) and c10d.group.WORLD is self.default:
                    c10d.destroy_process_group(native)
            registry.address.cache_clear()
            stranded += transport.close() if transport else []
            if self.owns_default and WORLD not in self.groups and c10d.group.WORLD is self.default:
                c10d.destroy_process_group()
        if stranded:
            listed = "; ".join(stranded[:10]) + (f"; and {len(stranded) - 10} more" if stranded[10:] else "")
            warnings.warn(f"rank {self.rank} closed with work pending: {listed}", RuntimeWarning, stacklevel=4)


_inherited: list[World] = []  # A forked child has the objects but not their threads, and must not free them.


def start(
    init_method: str | None, store: stores.Store | None, rank: int, size: int, timeout: float, checked: bool
) -> None:
    call = Call(None, "init_process_group", f"rank {os.environ.get('RANK', 0) if rank < 0 else rank}")
    if registry.world is not None:
        raise call.error(ArgumentValueError, "already initialized; call destroy_process_group() first")
    owns_default = not c10d.is_initialized()
    try:
        if owns_default:
            _start_default(call, init_method, store, rank, size, timedelta(seconds=timeout))
        else:
            _check_borrowed(call, rank, size, checked)
        registry.world = World(call, timeout, checked, owns_default)
    except BaseException as error:
        if owns_default and c10d.is_initialized():
            c10d.destroy_process_group()
        if isinstance(error, PyboostError) or not isinstance(error, (RuntimeError, ValueError, OSError)):
            raise
        timed_out = "timed out" in str(error).lower() or "wait timeout" in str(error)
        kind = ArgumentValueError if isinstance(error, ValueError) else CommError
        raise call.error(CommTimeoutError if timed_out else kind, str(error)) from error
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    if multiprocessing.parent_process() is not None:  # These children may end without running atexit.
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)


def _start_default(
    call: Call, init_method: str | None, store: stores.Store | None, rank: int, size: int, timeout: timedelta
) -> None:
    """Start torch.distributed's default group too, so that DDP and the like work in the same script."""
    if store is not None and init_method is not None:
        raise call.error(ArgumentValueError, "give init_method or store, not both")
    from_environment = store is None and init_method in (None, "env://")
    if from_environment and size in (-1, 1) and rank <= 0 and not {"RANK", "WORLD_SIZE"} & set(os.environ):
        store, rank, size = stores.HashStore(), 0, 1
    if store is None:
        store, rank, size = next(stores.rendezvous(init_method or "env://", rank, size, timeout=timeout))
        store.set_timeout(timeout)
        # The first prefix is torch's own. torchrun's store then keeps that world's addresses for good.
        starts = store.add(f"pyboost/defaults/{rank}", 1) if from_environment else 1
        store = stores.PrefixStore("default_pg" if starts == 1 else f"default_pg_{starts}", store)
    if not 0 <= rank < size:
        raise call.error(ArgumentValueError, f"rank {rank} is not in a world of size {size}")
    c10d.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)


def _check_borrowed(call: Call, rank: int, size: int, checked: bool) -> None:
    theirs = c10d.get_rank(), c10d.get_world_size()
    if rank not in (-1, theirs[0]) or size not in (-1, theirs[1]):
        cause = f"torch.distributed is already initialized with rank {theirs[0]} and world_size {theirs[1]}"
        raise call.error(ArgumentValueError, f"{cause}, not rank {rank} and world_size {size}")
    if not checked and "gloo" not in c10d.get_backend_config():
        raise call.error(ArgumentValueError, "checked=False shares torch.distributed's group, which has no gloo")


def stop(patience: float | None = None) -> None:
    world, registry.world = registry.world, None
    if world is not None:
        world.close(list(world.groups.values()), world.timeout if patience is None else patience)


def _at_exit() -> None:
    # After Ctrl-C or an uncaught exception, ending soon matters more than what is in flight.
    stop(GRACE / 2 if hasattr(sys, "last_value") else None)


def _forget_in_child() -> None:
    if registry.world is not None:
        _inherited.append(registry.world)
        registry.world = None
        registry.address.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
