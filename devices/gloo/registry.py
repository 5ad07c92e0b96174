"""The process's one world, and its groups by name. `import pyboost` loads this, but nothing that connects."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from ...dispatcher.errors import UnknownNameError, suggest
from .errors import Call, CommError

if TYPE_CHECKING:
    from .group import Group
    from .world import World

world: World | None = None


def current() -> World:
    if world is None:
        raise CommError("the process group is not initialized: call pyboost.distributed.init_process_group()")
    return world


def find(name: str) -> Group:
    groups = (world or current()).groups
    if (group := groups.get(name)) is None:
        raise UnknownNameError(f"there is no group {name!r}, or it was destroyed{suggest(name, groups)}")
    return group


@functools.lru_cache(maxsize=1024)
def address(name: str, op: str, verb: str, peer: int | None, tag: int) -> tuple[Group, Call]:
    """A message's group and its checked envelope. Whoever removes a group clears this cache."""
    group = find(name)
    return group, group.address(op, verb, peer, tag)
