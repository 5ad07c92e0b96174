"""The lines of a report. Ranks that did the same share a line, so a report does not grow with their number."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from ....dispatcher.signals import suppress, unless_interrupt
from ..errors import name_ranks
from .sites import Line, Origin, Site

MOST = 6  # Kinds of rank that a report tells apart.
DIFFERENT_LISTS = (
    "the ranks gave new_group different lists, which can hang or join the wrong ranks; all must give each:"
)
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_Value = TypeVar("_Value", bound=Hashable)


def fold(values: Mapping[int, _Value]) -> dict[_Value, list[int]]:
    """The ranks that have each value, in order."""
    holders: dict[_Value, list[int]] = {}
    for rank in sorted(values):
        holders.setdefault(values[rank], []).append(rank)
    return holders


def clauses(texts: Mapping[int, str]) -> list[str]:
    """Each text after the ranks that have it. If there are many, the rarest are kept, and the commonest."""
    folded = list(fold(texts).items())
    by_count = sorted(folded, key=lambda item: len(item[1]))
    left_out = dict(by_count[MOST - 1 : -1])
    shown = [f"{name_ranks(ranks)} {text}" for text, ranks in folded if text not in left_out]
    others = sorted(rank for ranks in left_out.values() for rank in ranks)
    return [*shown, f"{name_ranks(others)}: left out"] if others else shown


def indented(lines: Iterable[str]) -> str:
    """To follow a report's first line."""
    return "".join("\n  " + line.replace("\n", "\n  ") for line in lines)


def where(origin: Origin) -> str:
    """`at train.py:12`, with the calls that led there, and on a line of their own the library's functions below it."""
    site, step = origin
    text = f"at {site}" + "".join(f", from {os.path.basename(line.file)}:{line.number}" for line in site.own[1:])
    if step:
        text += f" (DDP step {step})"
    if site.purpose:
        text += f"\n  as {site.purpose}"
    if site.library:
        names = [f"{line.function} ({os.path.basename(line.file)}:{line.number})" for line in site.library]
        text += f"\n  in {' < '.join(names)}"
    return text


def origins(by_rank: Mapping[int, Origin]) -> list[str]:
    return clauses({rank: f"issued it {where(origin)}" for rank, origin in by_rank.items()})


def stack(lines: Sequence[Line]) -> str:
    """To follow the name of a rank."""
    frames = [
        f"{str(line).rpartition(f'-packages{os.sep}')[2]} in {line.function}" + (f": {line.text}" if line.text else "")
        for line in lines
    ]
    return f"is at (most recent call last):{indented(frames)}" if frames else "has ended its main thread"


def say(report: str) -> None:
    """In one write, so that the reports of two ranks do not mingle."""
    with suppress(OSError, ValueError, AttributeError):  # There may be no stream any more.
        sys.stderr.write(f"pyboost: {as_text(report)}\n")
        sys.stderr.flush()


def warn(report: str, site: Site) -> None:
    """Any thread may call this. If a filter makes the warning an error, there is no caller to raise it in."""
    line = (*site.own, *site.library, Line("pyboost", 0, "", ""))[0]
    try:
        warnings.warn_explicit(f"pyboost: {as_text(report)}", RuntimeWarning, line.file, line.number)
    except unless_interrupt(RuntimeWarning):
        say(report)


def as_text(report: str) -> str:
    """Names and messages come from the program, and must not drive the terminal."""
    return _CONTROLS.sub(lambda control: repr(control[0])[1:-1], report)
