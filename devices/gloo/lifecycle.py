"""Opens and closes groups, whether pyboost.distributed or torch.distributed asked, and closes what is left at exit."""

from __future__ import annotations

import functools
import multiprocessing.util
import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Sequence

import torch.distributed as c10d

from ...dispatcher import torch_private
from . import registry, rendezvous, signals, waits
from .checked import CheckedGroup
from .deadlock import Detector
from .errors import Call, CommTimeoutError, DeadlockError
from .group import TORCH_WORLD, WORLD, Group
from .handle import complete
from .polling import GRACE
from .transport import Transport

# The checked group behind each of torch's groups that is pyboost's.
behind: weakref.WeakKeyDictionary[c10d.ProcessGroup, CheckedGroup] = weakref.WeakKeyDictionary()
at_exit: list[Callable[[], None]] = []  # Run once the groups are closed.

_detector: Detector | None = None
inherited: list[object] = []  # A forked child has the objects but not their threads, and must not free them.


def open_checked(
    call: Call, name: str, ranks: Sequence[int], rank: int, timeout: float, store: c10d.Store
) -> CheckedGroup:
    """Start a checked group, which all its members do together.

    It shares the transport of a checked group of the whole world. If there is none, it makes one through the store.
    """
    worlds = [group for group in map(registry.groups.get, (WORLD, TORCH_WORLD)) if isinstance(group, CheckedGroup)]
    transport = worlds[0].transport if worlds else _new_transport(call, ranks, rank, timeout, store)
    # A subgroup's timeout is meant for its calls. To arrive, its members get at least the world's.
    limit = max(timeout, worlds[0].timeout) if worlds and name != WORLD else timeout
    group = CheckedGroup(name, ranks, rank, limit, transport)
    register(group)
    try:
        if worlds:
            complete(group.barrier(call, f"{call.verb}({list(ranks)})"))
    except BaseException as error:
        absent = group.absent(1)
        close([group], 0)
        if isinstance(error, CommTimeoutError) and not isinstance(error, DeadlockError) and name == WORLD and absent:
            raise rendezvous.absence(call, absent, timeout) from None
        raise
    group.timeout = timeout
    return group


def _new_transport(call: Call, ranks: Sequence[int], rank: int, timeout: float, store: c10d.Store) -> Transport:
    global _detector
    unused = rendezvous.meet(call, c10d.PrefixStore("pyboost", store), ranks, rank, timeout)
    _detector = _detector or Detector(rank)
    try:
        return Transport(unused, ranks, rank, timeout, _detector)
    except BaseException:
        _release_detector()
        raise


def register(group: Group) -> None:
    registry.add(group.name, group)
    _close_at_exit(os.getpid())


def close(groups: Sequence[Group], patience: float) -> None:
    """Let what is in flight end, for up to `patience` seconds, and warn of whatever is left."""
    groups = [group for group in dict.fromkeys(groups) if registry.is_open(group)]
    for name, group in list(registry.groups.items()):
        if group in groups:
            registry.remove(name)
    transports = _transports(groups) - _transports(list(registry.groups.values()))
    deadline = time.monotonic() + patience
    stranded = [call for group in groups for call in group.leave()]
    try:
        for group in groups:
            group.flush(deadline)
        for transport in transports:
            transport.flush(deadline)
    finally:  # Also after Ctrl-C: threads that are left in gloo can abort the exit.
        stranded += [call for group in groups for call in group.close()]
        stranded += [message for transport in transports for message in transport.close()]
        _release_detector()
    if stranded:
        listed = "; ".join(stranded[:10]) + (f"; and {len(stranded) - 10} more" if stranded[10:] else "")
        warnings.warn(f"rank {groups[0].global_rank} closed with work pending: {listed}", RuntimeWarning, stacklevel=5)


def _transports(groups: Sequence[Group]) -> set[Transport]:
    return {group.transport for group in groups if isinstance(group, CheckedGroup)}


def _release_detector() -> None:
    global _detector
    if _detector is not None and not _transports(list(registry.groups.values())):
        _detector.stop()
        signals.stop()
        _detector = None


@functools.cache
def _close_at_exit(pid: int) -> None:
    """As late as can be, since the program's threads and atexit handlers may yet communicate."""
    torch_private.after_exit_handlers.append(_exit)
    if multiprocessing.parent_process() is not None and multiprocessing.get_start_method() != "spawn":
        multiprocessing.util.Finalize(None, _exit_forked_child, exitpriority=0)


def _exit_forked_child() -> None:
    """Such a child may run no atexit handler, and joins its threads only after its finalizers."""
    threading._shutdown()  # type: ignore[attr-defined]
    _exit()


def _exit() -> None:
    groups = list(registry.groups.values())
    # After Ctrl-C or an uncaught exception, ending soon matters more than what is in flight.
    patience = GRACE / 2 if hasattr(sys, "last_value") else max((group.timeout for group in groups), default=0)
    try:
        close(groups, patience)
    finally:
        for function in at_exit:
            function()
        # Just after a collective, plain gloo's thread takes the GIL to drop its tensors. If Python is finalizing by
        # then, the process aborts. torch has no way to wait for that thread, so it is offered the GIL now.
        time.sleep(0.05)


def _forget_in_child() -> None:
    global _detector
    inherited.extend([*registry.groups.values(), _detector])
    _detector = None
    waits.current.clear()
    waits.promised.clear()
    for name in list(registry.groups):
        registry.remove(name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
