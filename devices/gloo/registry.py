"""The process's open groups, by name. `import pyboost` loads this, but nothing that connects."""

import functools

from ...dispatcher.errors import UnknownNameError, suggest
from .errors import Call, CommError
from .group import WORLD, Group

NOT_INITIALIZED = "the process group is not initialized: call pyboost.distributed.init_process_group()"

groups: dict[str, Group] = {}  # A group may be here under a second name too.


def find(name: str) -> Group:
    if (group := groups.get(name)) is not None:
        return group
    if WORLD not in groups:
        raise CommError(NOT_INITIALIZED)
    raise UnknownNameError(f"there is no group {name!r}, or it was destroyed{suggest(name, groups)}")


def is_open(group: Group) -> bool:
    return groups.get(group.name) is group


def add(name: str, group: Group) -> None:
    groups[name] = group
    address.cache_clear()


def remove(name: str) -> None:
    groups.pop(name, None)
    address.cache_clear()


@functools.lru_cache(maxsize=1024)
def address(name: str, op: str | None, verb: str, peer: int | None, tag: int) -> tuple[Group, Call]:
    """A message's group and its checked envelope."""
    group = find(name)
    return group, group.address(op, verb, peer, tag)
