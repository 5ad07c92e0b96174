"""The lines from which the ranks of a group came to each collective, and what it means when those differ.

Different lines are no fault: the root of a broadcast often has a branch of its own. But a rank with a branch of its own
does not also run the others'. One that does is out of step with them, or makes the same calls in another order.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from ..checks.signature import Signature
from . import wording
from .sites import Origin

KEPT = 256  # Different lines, and different rows.
NEAR = 64  # Calls further apart than this are not taken for one another.


class Row(NamedTuple):
    """A collective to which the ranks came from different lines. They agreed on all else."""

    number: int
    signature: Signature
    origins: Mapping[int, Origin]

    def is_roots_branch(self) -> bool:
        root = self.signature.target if self.signature.source is None else self.signature.source
        functions = {line.function for site, _ in self.origins.values() for line in (site.own or site.library)[:1]}
        rest = {site.key for rank, (site, _) in self.origins.items() if rank != root}
        return root is not None and len(rest) == len(functions) == 1


class _Exchange(NamedTuple):
    """In a row, one rank was at this line where another was at that."""

    setting: Hashable  # Exchanges add up to another order only if they have the same.
    this: str
    that: str
    row: Row


class Swap(NamedTuple):
    report: str
    ranks: tuple[int, int]


class LineHistory:
    def __init__(self) -> None:
        self._shared: dict[int, None] = {}  # The keys of sites that all the ranks have passed together.
        self._rows: dict[tuple[int, ...], Row] = {}  # The first of each pattern of sites.
        self._parting: Row | None = None  # The first row since the ranks were last together.
        self._exchanges: deque[_Exchange] = deque(maxlen=KEPT)
        self._has_warned = False

    def add_shared(self, key: int) -> None:
        self._parting = None
        if key not in self._shared:
            self._shared[key] = None
            if len(self._shared) > KEPT:
                del self._shared[next(iter(self._shared))]

    def add(self, row: Row) -> Swap | None:
        """Returns the first sign that two ranks have passed the same lines in different orders."""
        self._rows.setdefault(tuple(row.origins[rank].site.key for rank in sorted(row.origins)), row)
        if len(self._rows) > KEPT:
            del self._rows[next(iter(self._rows))]
        if self._parting is None and not row.is_roots_branch():
            self._parting = row
        if self._has_warned or not row.signature.tensors:  # Barriers in another order mix up no data.
            return None
        first, *others = (ranks[0] for ranks in wording.fold({r: o.site.key for r, o in row.origins.items()}).values())
        for other in others[: wording.MOST]:
            for exchange in _exchanges(row, first, other):
                if earlier := self._closes_cycle(exchange):
                    self._has_warned = True
                    return Swap(_explain_swap([earlier, row]), (first, other))
                self._exchanges.append(exchange)
        return None

    def _closes_cycle(self, last: _Exchange) -> Row | None:
        """If the two ranks have now passed the same lines, the row in which that began."""
        while self._exchanges and self._exchanges[0].row.number < last.row.number - NEAR:
            self._exchanges.popleft()
        following = {each.this: each for each in self._exchanges if each.setting == last.setting}
        line, rows = last.that, []
        while line != last.this and (exchange := following.pop(line, None)):
            line = exchange.that
            rows.append(exchange.row)
        return min(rows, key=attrgetter("number")) if line == last.this else None

    def parted(self, now: Mapping[int, Origin]) -> list[str]:
        """Where the ranks' lines first parted, given where some are now. Nothing if they seem to be in step."""
        rows = [row for row in self._rows.copy().values() if not row.is_roots_branch()]
        passed = {(rank, site.key) for each in [*(r.origins for r in rows), now] for rank, (site, _) in each.items()}

        def is_out_of_step(row: Row) -> bool:
            keys = {site.key for site, _ in row.origins.values()}
            others = ((rank, key) for rank, (site, _) in row.origins.items() for key in keys - {site.key})
            return any(key in self._shared or (rank, key) in passed for rank, key in others)

        if (row := next(filter(is_out_of_step, rows), self._parting)) is None:
            return []
        return [f"their lines first parted in {_explain_row(row)}"]


def _exchanges(row: Row, one: int, other: int) -> Iterator[_Exchange]:
    """Lines are known by their place, and also by their text, since two branches may repeat the same statements."""
    these, those = (row.origins[rank].site.library + row.origins[rank].site.own for rank in (one, other))
    for way in ("place", "text"):
        pairs = zip(map(attrgetter(way), these), map(attrgetter(way), those), strict=False)
        if pair := next(((this, that) for this, that in pairs if this != that), None):
            # Ranks may take turns at two branches: as the root, or from one step to the next.
            steps = row.origins[one].step, row.origins[other].step
            yield _Exchange((way, one, other, row.signature, steps), *pair, row)


def _explain_row(row: Row) -> str:
    return f"call {row.number} of the group, {row.signature}:{wording.indented(wording.origins(row.origins))}"


def _explain_swap(rows: list[Row]) -> str:
    summary = "the ranks pass the same lines in different orders, so each collective may mix unrelated tensors:"
    return summary + wording.indented(map(_explain_row, rows))
