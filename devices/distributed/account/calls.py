"""The record of a call that a rank has issued, and those who hear of each."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable
from typing import NamedTuple

from ..c10d_private import in_backward
from ..checks.signature import Signature, Splits
from . import ddp, sites, wording
from .sites import Origin, Site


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

    @property
    def origin(self) -> Origin:
        return Origin(self.site, self.step)

    @property
    def what(self) -> str:
        """`all_reduce (sum) of torch.float32 (5,) in group '2'`. The default group is not named."""
        tag = f" (tag {self.tag})" if self.tag else ""
        return f"{self.signature}{tag}" + (
            "" if self.group == "0" or self.signature.members else f" in group {self.group!r}"
        )

    def __str__(self) -> str:
        return f"{self.what} {wording.where(self.origin)}"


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
    site = sites.here(ddp.purpose(signature, group))
    last = issued = Issued(signature, group, ranks, site, ddp.step, tag, blocking, is_aside, splits)
    for observer in observers:
        observer(issued)
    return issued


def farewell() -> str:
    """Why this rank is leaving, for the peers that still need it. To follow its name."""
    if (error := sites.current_exception()) is not None:
        summary = "".join(traceback.format_exception_only(type(error), error)).strip().partition("\n")[0][:300]
        return f"raised {wording.as_text(summary)} {wording.where(Origin(sites.of_exception(error)))}"
    return f"left after its last call, {last}" if last else "left without making a call"


def forget() -> None:
    """The world has ended."""
    global last
    last = None
    ddp.forget()
