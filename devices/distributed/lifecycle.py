"""Opens and closes checked groups, and closes what is left at exit."""

from __future__ import annotations

import functools
import multiprocessing.util
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence

import torch.distributed as c10d

from ...dispatcher import torch_private
from . import c10d_ops, c10d_private, signals
from .account import calls
from .checks import waits
from .checks.deadlock import Detector
from .errors import Call
from .group import CheckedGroup
from .polling import GRACE
from .transport import rendezvous
from .transport.connections import Transport
from .work import join_callbacks

_groups: list[CheckedGroup] = []
_detector: Detector | None = None
_inherited: list[object] = []  # A forked child has the objects but not their threads, and must not free them.


def open_default(name: str, size: int, rank: int, timeout: float, as_gloo: bool, store: c10d.Store) -> CheckedGroup:
    call = Call("init_process_group", f"rank {rank}")
    open_with = functools.partial(_open, call, name, range(size), rank, timeout, as_gloo)

    def open_again() -> CheckedGroup:
        fresh = rendezvous.reconnect(store, size)
        return open_with(c10d_private.store_of_default_backend(fresh, name) if fresh else store)

    c10d_private.retry_store_creation(rendezvous.with_second_try)
    group = rendezvous.with_second_try(functools.partial(open_with, store), open_again)
    group.is_default = True
    return group


def open_subgroup(
    name: str, ranks: Sequence[int], rank: int, timeout: float, as_gloo: bool, store: c10d.Store
) -> CheckedGroup:
    group = _open(Call("new_group", f"rank {rank}"), name, ranks, rank, timeout, as_gloo, store)
    # Now, as the store may be hosted by a rank that is no member and will exit before the first use.
    group.collectives.runner.connect()
    return group


def announce_new_group(name: str, ranks: Sequence[int]) -> bool:
    """Every rank calls this for each group that torch numbers, member or not. False if the world is not checked."""
    if default := _default():
        default.transport.new_groups.announce(name, ranks)
    return default is not None


def _default() -> CheckedGroup | None:
    return next((group for group in _groups if group.is_default), None)


def _open(
    call: Call, name: str, ranks: Sequence[int], rank: int, timeout: float, as_gloo: bool, store: c10d.Store
) -> CheckedGroup:
    """Start a group, which all its members do together.

    It shares the transport of a checked default group. If there is none, it makes one through the store.
    """
    default = _default()
    transport = default.transport if default else _new_transport(call, ranks, rank, timeout, as_gloo, store)
    # A subgroup's timeout is meant for its calls. To arrive, its members get at least the default group's.
    to_arrive = max(timeout, default.timeout if default else 0)
    _groups.append(group := CheckedGroup(name, ranks, rank, to_arrive, transport, as_gloo))
    at_exit(_exit, os.getpid())
    c10d_ops.install(__name__)
    try:
        if default:
            group.barrier(call, members=tuple(ranks)).wait_or_cancel()
    except BaseException:
        close([group], 0)
        raise
    group.timeout = timeout
    return group


def _new_transport(
    call: Call, ranks: Sequence[int], rank: int, timeout: float, as_gloo: bool, store: c10d.Store
) -> Transport:
    global _detector
    unused = rendezvous.meet(call, c10d.PrefixStore("pyboost", store), ranks, rank, timeout)
    _detector = _detector or Detector(rank)
    try:
        return Transport(unused, ranks, rank, timeout, _detector, as_gloo)
    except BaseException:
        _release_detector()
        raise


def close(groups: Sequence[CheckedGroup], patience: float) -> None:
    """Let what is in flight end, for up to `patience` seconds, and warn of whatever is left."""
    groups = [group for group in groups if group.is_open]
    for group in groups:
        group.is_open = False
        _groups.remove(group)
    transports = {group.transport for group in groups} - {group.transport for group in _groups}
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
        join_callbacks()
    if stranded:
        listed = "; ".join(stranded[:10]) + (f"; and {len(stranded) - 10} more" if stranded[10:] else "")
        warnings.warn(f"rank {groups[0].global_rank} closed with work pending: {listed}", RuntimeWarning, stacklevel=4)


def _release_detector() -> None:
    global _detector
    if _detector is not None and not _groups:
        _detector.stop()
        signals.stop()
        c10d_ops.remove(__name__)
        calls.forget()
        _detector = None


@functools.cache
def at_exit(function: Callable[[], None], pid: int) -> None:
    """As late as can be, since the program's threads and atexit handlers may yet communicate."""
    torch_private.after_exit_handlers.append(function)
    if multiprocessing.parent_process() is not None and multiprocessing.get_start_method() != "spawn":
        multiprocessing.util.Finalize(None, _exit_forked_child, [function], exitpriority=0)


def _exit_forked_child(function: Callable[[], None]) -> None:
    """Such a child may run no atexit handler, and joins its threads only after its finalizers."""
    threading._shutdown()  # type: ignore[attr-defined]
    function()


def _exit() -> None:
    # After Ctrl-C or an uncaught exception, ending soon matters more than what is in flight.
    patience = GRACE / 2 if hasattr(sys, "last_value") else max((group.timeout for group in _groups), default=0)
    try:
        close(_groups, patience)
    finally:
        # Just after a collective, plain gloo's thread takes the GIL to drop its tensors. If Python is finalizing by
        # then, the process aborts. torch has no way to wait for that thread, so it is offered the GIL now.
        time.sleep(0.05)


def _forget_in_child() -> None:
    global _detector
    _inherited.extend([*_groups, _detector])
    _detector = None
    waits.current.clear()
    waits.promised.clear()
    while _groups:
        _groups.pop().is_open = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
