"""The record of a call that a rank has issued, and those who hear of each."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple

from ..c10d_private import in_backward
from ..checks.signature import Signature, Splits
from . import sites
from .sites import Site


class Issued(NamedTuple):
    """It holds no tensor. A send has its peer as the signature's `target`, and a receive as its `source`."""

    signature: Signature  # The verb, dtypes and shapes, reduction and root.
    group: str  # Its name.
    ranks: tuple[int, ...]  # The group's, as global ranks.
    site: Site
    step: int = 0  # How many training steps DDP had begun on this rank.
    tag: int | None = None  # None for a collective.
    blocking: bool = False  # Whether the caller, or its stream, is known to go no further until the call has ended.
    is_aside: bool = False  # From a thread other than the main one, so in no certain order with that one's calls.
    splits: Splits | None = None


# Each is called on the thread that issues a call, before the call starts. It must neither block nor raise.
observers: list[Callable[[Issued], None]] = []
last: Issued | None = None


def issue(
    signature: Signature,
    group: str,
    ranks: tuple[int, ...],
    tag: int | None = None,
    blocking: bool = False,
    splits: Splits | None = None,
) -> Issued:
    """Record a call that this thread is making."""
    global last
    is_aside = threading.get_ident() != threading.main_thread().ident and not in_backward()
    last = issued = Issued(signature, group, ranks, sites.here(), 0, tag, blocking, is_aside, splits)
    for observer in observers:
        observer(issued)
    return issued
