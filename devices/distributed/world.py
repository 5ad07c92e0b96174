"""The default group of pyboost.distributed and of the communication ops, and how it starts and ends.

It is torch's default group, unless torch had already started a plain one. Then it is a checked group of all the ranks.
"""

from __future__ import annotations

import contextlib
import os
import weakref
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as c10d

from ...dispatcher.errors import ArgumentValueError, UnknownNameError
from ...dispatcher.text import suggest
from . import c10d_private
from .backend import CheckedProcessGroup
from .errors import CommError
from .transport import loopback

NAME = "mccl_world_group"  # MindSpore's name for it, which the ops take.


class _Start(NamedTuple):
    """What `start` did."""

    started_torch: bool
    beside: CheckedProcessGroup | None = None


# By torch's default group, so that a world which torch ends is gone from here too.
_starts: weakref.WeakKeyDictionary[c10d.ProcessGroup, _Start] = weakref.WeakKeyDictionary()


def current() -> c10d.ProcessGroup | None:
    group = c10d.group.WORLD
    if type(group) is not CheckedProcessGroup:
        if group is None or group not in _starts:
            return None
        group = _starts[group].beside or group
    # A forked child inherits the object, but not the connections.
    return None if type(group) is CheckedProcessGroup and not group.checked.is_open else group


def resolve(group: Any) -> Any:
    """torch's group for None, for torch's default group, or for a name. Any other is left as it is."""
    if group is not None and group is not c10d.group.WORLD and not isinstance(group, str):
        return group
    if (default := current()) is None:
        raise CommError("the process group is not initialized: call pyboost.distributed.init_process_group()")
    if not isinstance(group, str) or group == NAME:
        return default
    if group not in (groups := c10d_private.groups_by_name()):
        raise UnknownNameError(f"there is no group {group!r}, or it was destroyed{suggest(group, [NAME, *groups])}")
    return resolve(groups[group])


def start(
    checked: bool, timeout: timedelta | None, init_method: str | None, store: c10d.Store | None, rank: int, size: int
) -> None:
    limit = timedelta(minutes=10) if timeout is None else timeout
    if c10d.group.WORLD is None:
        is_unaddressed = (
            store is None and init_method in (None, "env://") and not {"RANK", "WORLD_SIZE"} & {*os.environ}
        )
        if is_unaddressed and size in (-1, 1) and rank <= 0:
            init_method, store, rank, size = None, c10d.HashStore(), 0, 1
        with listening_for(size):
            c10d.init_process_group("pyboost" if checked else "gloo", init_method, limit, size, rank, store)
        _starts[c10d_private.default_group()] = _Start(started_torch=True)
        return

    theirs, beside = c10d.group.WORLD, None
    if theirs in _starts:
        raise ArgumentValueError("init_process_group: already initialized; call destroy_process_group() first")
    if rank not in (-1, theirs.rank()) or size not in (-1, theirs.size()):
        cause = f"torch.distributed is already initialized with rank {theirs.rank()} and world_size {theirs.size()}"
        raise ArgumentValueError(f"init_process_group: {cause}, not rank {rank} and world_size {size}")
    if checked and not isinstance(theirs, CheckedProcessGroup):
        beside = c10d.new_group(timeout=limit, backend="pyboost")
        beside.checked.is_default = True
    elif timeout is not None:
        theirs.set_timeout(timeout)
    _starts[theirs] = _Start(started_torch=False, beside=beside)


def stop() -> None:
    """End what `start` began. A default group that torch began goes on."""
    if c10d.group.WORLD is None or (begun := _starts.pop(c10d.group.WORLD, None)) is None:
        return
    if begun.started_torch:
        c10d.destroy_process_group()
    elif begun.beside is not None:
        c10d.destroy_process_group(begun.beside)


def listening_for(world_size: int) -> contextlib.AbstractContextManager[None]:
    """Plain gloo opens a port to the network even in a world of one."""
    return loopback.by_default() if world_size == 1 else contextlib.nullcontext()
