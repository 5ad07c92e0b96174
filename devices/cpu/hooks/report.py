"""Says how a boosted process's calls of torch were served."""

import atexit
import sys
from collections import Counter

from ....dispatcher.compiled import load
from . import install

_DIRECT = "boosted"

_OUTCOMES = (
    _DIRECT,
    "in part: torch's own code computes it",
    "in part: a large tensor, or an unusual dtype, layout or argument",
    "in part: a tensor is empty, has a tangent, or is of inference mode",
    "in part: autocast is on",
    "in part: a profiler is on",
    "in part: someone has registered a kernel",
    "in part: torch must record it",
    "declined: a mode, a tracer or a transform is on",
    "declined: a subclass, another device, or arguments in another form",
    "declined: the graph has hooks or custom functions, or the pass is nested or watched",
    "declined: the boost does not cover this function",
)
"""The words for each `Outcome` of dispatcher/compiled/outcome.h."""


def print_at_exit() -> None:
    if install.hooked:  # Otherwise the boost has said why it is off.
        install.count_all_calls()
        atexit.register(lambda: print(text(), file=sys.stderr))


def counts() -> Counter[tuple[str, str]]:
    """The calls so far, by function and outcome."""
    functions = [*install.hooked, "Tensor.__getitem__", "Tensor.__setitem__"]
    rows = zip(functions, [*load.core.hook_counts(), *load.core.indexing_counts()], strict=True)
    return +Counter({(name, words): n for name, row in rows for words, n in zip(_OUTCOMES, row, strict=True)})


def text(most_lines: int = 40) -> str:
    """The commonest first."""
    calls = counts()
    boosted = sum(count for (_, words), count in calls.items() if words == _DIRECT)
    lines = [f"pyboost: {boosted:,} of {calls.total():,} calls of torch were boosted in full"]
    lines += [f"{count:>12,}  {name:<32}  {words}" for (name, words), count in calls.most_common(most_lines)]
    if len(calls) > most_lines:
        lines.append(f"{'':>12}  and {len(calls) - most_lines} rarer kinds of call")
    return "\n".join(lines)
