"""The words of a failure on several ranks. Each cause is told once, and what only followed from it gets a line."""

import os
import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...devices.distributed import errors
from ...devices.distributed.account.order import opposite_orders
from ...devices.distributed.account.wording import fold
from ...devices.distributed.errors import name_ranks
from .protocol import Failure, Report, Result

_LEFT_EARLY = ("skipped", "xfailed")
MOST_VARIANTS = 8  # of one failure, each of which gets a line
_RANKS, _BACKEND = (re.escape(os.path.dirname(file)) for file in (__file__, errors.__file__))
_MACHINERY = re.compile(rf'/_pytest/|/pluggy/|/pytest/__main__|<frozen runpy>|/runpy\.py"|"<string>"|"{_RANKS}/')
_OURS = re.compile(rf'"{_BACKEND}/|/pyboost/distributed\.py"|/c10d_logger\.py"')
_FIRST_FAULT = re.compile(r"^pyboost: first fault: (.*)\n(?:  .*\n)*", re.MULTILINE)
_PARKED = re.compile(r'/(threading|queue|contextlib)\.py"')


class Account(NamedTuple):
    summary: str  # one line
    text: str


def of_failure(results: Mapping[int, Result], deaths: Sequence[str], *, in_full: bool) -> list[Account]:
    """What went wrong, with the likely cause first. `in_full` gives every rank's own traceback."""
    failed = {rank: result.failures for rank, result in results.items() if result.failures}
    lost = sorted(rank for rank, failures in failed.items() if failures[0].has_lost_peer)
    if in_full or (not deaths and all(rank in lost or result.has_passed for rank, result in results.items())):
        lost = []  # Nothing else explains it.
    kinds = {rank: rank if in_full else _kind(failures) for rank, failures in failed.items() if rank not in lost}
    reasons = {rank: (each.outcome, each.reason) for rank, each in results.items() if each.outcome in _LEFT_EARLY}
    if not (deaths or kinds or (lost and any(how == "skipped" for how, _ in reasons.values()))):
        return []  # To lose a peer that failed as expected, or in a subtest, is part of that failure.
    alike = fold(kinds)
    lines = [f"{name_ranks(ranks)} {how}: {why}" for (how, why), ranks in fold(reasons).items()]
    if lost:
        lines.append(f"{name_ranks(lost)} then lost a peer: {_first_line(failed[lost[0]][0].message)}")
    return [
        *(Account(death, death) for death in deaths),
        *(_of_kind({rank: failed[rank] for rank in alike[kind]}) for kind in dict.fromkeys(kinds.values())),
        *(Account(line, line) for line in lines),
    ]


def _kind(failures: Iterable[Failure]) -> Hashable:
    return tuple((failure.stage, failure.place or failure.text) for failure in failures)


def _of_kind(failed: Mapping[int, Sequence[Failure]]) -> Account:
    """Ranks that raised the same class of exception from the same lines get one traceback, the lowest rank's."""
    shown, (first, *later) = next(iter(failed.items()))
    # Our errors name the rank that raises them, which makes no two alike.
    messages = {
        rank: re.sub(rf"\bon rank {rank}\b", "on this rank", "\n".join(failure.message for failure in failures))
        for rank, failures in failed.items()
    }
    alike, *variants = fold(messages).values()
    stage = "" if first.stage == "call" else f" in {first.stage}"
    parts = [f"{name_ranks(alike)} failed{stage}:", first.text]
    parts += [f"and then in {failure.stage}:\n\n{failure.text}" for failure in later]
    lines = [
        f"{name_ranks(ranks)} failed there too: {_news(messages[ranks[0]], messages[shown])}" for ranks in variants
    ]
    if rest := [rank for ranks in variants[MOST_VARIANTS:] for rank in ranks]:
        lines[MOST_VARIANTS:] = [f"so did {name_ranks(sorted(rest))}; --full-trace shows every rank"]
    text = "\n\n".join(filter(None, [*parts, "\n".join(lines)]))
    return Account(f"{_first_line(first.message)} (on {name_ranks(alike)})", text)


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def _news(message: str, shown: str) -> str:
    """The first line of a message that the one above it lacks."""
    known = shown.splitlines()
    return next((line.strip() for line in message.splitlines() if line not in known), _first_line(message))


def without_echo(output: str, result: Result) -> str:
    """A rank prints its first fault in case the program swallows it. If the test failed of it, once is enough."""
    messages = "\n".join(failure.message for failure in result.failures)
    return _FIRST_FAULT.sub(lambda fault: "" if fault[1] in messages else fault[0], output)


def of_seed(seed: int, reports: Mapping[int, Report]) -> str:
    unawaited = fold({rank: tuple(report.unawaited[:3]) for rank, report in reports.items()})
    lines = [
        f"on {name_ranks(ranks)} the result of {call} was held back, as nothing waited for it"
        for calls, ranks in list(unawaited.items())[:MOST_VARIANTS]
        for call in calls
    ]
    return "\n".join([*lines, f"The test was shaken under seed {seed}. To repeat that, add --ranks-seed={seed}"])


def of_orders(reports: Mapping[int, Report]) -> list[str]:
    """The groups that the ranks used in opposite orders."""
    worlds = zip(*(report.histories for report in reports.values()), strict=False)
    return [text for histories in worlds for text in opposite_orders(dict(zip(reports, histories, strict=True)))]


def of_stacks(dumps: Mapping[int, str], finished: Collection[int], *, in_full: bool) -> str:
    """Where the ranks are, from faulthandler's dumps."""
    stacks = {rank: dump if in_full else _trim(dump) for rank, dump in dumps.items() if rank not in finished}
    parts = [f"stack of {name_ranks(ranks)}:\n{stack}" for stack, ranks in fold(stacks).items()]
    if finished:
        parts.append(f"{name_ranks(sorted(finished))} had finished the test")
    return "\n\n".join(parts)


def _trim(dump: str) -> str:
    """The main thread first. pytest's frames and ours are left out, and with them the threads that only serve."""
    threads: list[str] = []
    for thread in reversed(dump.strip().split("\n\n")):
        frames = [line for line in thread.splitlines()[1:] if not _MACHINERY.search(line)]
        shown = [line for line in frames if not _OURS.search(line)]
        if not threads:
            threads.append("\n".join(shown) or "  (no answer)")
        elif shown == frames or not all(map(_PARKED.search, shown)):
            threads.append("\n".join(["and of another thread:", *shown]))
    return "\n".join(dict.fromkeys(threads))
