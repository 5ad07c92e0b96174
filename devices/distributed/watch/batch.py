"""What a rank tells rank 0 at a time, and its form as JSON. Its size does not depend on the number of ranks."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..account import sites
from ..account.calls import Issued
from ..account.drift import Checksums
from ..checks import signature
from ..checks.signature import Splits


class State(NamedTuple):
    """What a rank is doing."""

    whereabouts: str  # To follow its name: its stack, or why it left.
    is_waiting: bool = False  # Whether its main thread is at a line that waits for a call or a device.
    has_busy_thread: bool = False
    has_left: bool = False


class Batch(NamedTuple):
    rank: int
    calls: Sequence[Issued] = ()
    checksums: Sequence[Checksums] = ()
    state: State | None = None


class Encoder:
    """A rank's. It lists the members of a group only the first time."""

    def __init__(self) -> None:
        self._told: dict[str, tuple[int, ...]] = {}

    def encode(self, batch: Batch) -> bytes:
        """A loop makes the same few calls from the same few sites, so each of those is written once."""
        kinds: dict[tuple[Any, ...], int] = {}
        places: dict[sites.Site, int] = {}
        groups, order = {}, []
        for call in batch.calls:
            if self._told.get(call.group) is not call.ranks:
                self._told[call.group], groups[call.group] = call.ranks, _runs(call.ranks)
            site, splits = places.setdefault(call.site, len(places)), call.splits and json.dumps(call.splits)
            kind = (call.signature, call.group, site, call.step, call.tag, call.blocking, call.is_aside, splits)
            order.append(kinds.setdefault(kind, len(kinds)))
        table = [(signature.encode(first).decode(), *rest) for first, *rest in kinds]
        texts = [site.encoded for site in places]
        return json.dumps([batch.rank, groups, texts, table, order, batch.checksums, batch.state]).encode()


class Decoder:
    """Rank 0's."""

    def __init__(self) -> None:
        self._groups: dict[tuple[int, str], tuple[int, ...]] = {}  # By the rank that told it, and its name.

    def decode(self, data: bytes) -> Batch:
        rank, groups, texts, table, order, checksums, state = json.loads(data)
        self._groups |= {(rank, name): _ranks(tuple(map(tuple, runs))) for name, runs in groups.items()}
        places = [sites.decode(text) for text in texts]
        kinds = [
            Issued(
                _signature(text),
                group,
                self._groups[rank, group],
                places[site],
                step,
                tag,
                blocks,
                aside,
                _splits(splits),
            )
            for text, group, site, step, tag, blocks, aside, splits in table
        ]
        calls = [kinds[index] for index in order]
        return Batch(rank, calls, [Checksums(*each) for each in checksums], state and State(*state))


def _runs(ranks: Sequence[int]) -> list[list[int]]:
    """Each is the start, stop and step of a range. The groups of a mesh take one."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == runs[-1][0] + runs[-1][2]:
            runs[-1][1:] = 2 * rank - runs[-1][0], rank - runs[-1][0]
        elif runs and rank == runs[-1][1]:
            runs[-1][1] += runs[-1][2]
        else:
            runs.append([rank, rank + 1, 1])
    return runs


@functools.lru_cache(maxsize=1024)
def _ranks(runs: tuple[tuple[int, int, int], ...]) -> tuple[int, ...]:
    return tuple(rank for run in runs for rank in range(*run))


@functools.lru_cache(maxsize=1024)
def _signature(text: str) -> signature.Signature:
    return signature.decode(text.encode())


def _splits(text: str | None) -> Splits | None:
    return Splits(*json.loads(text)) if text else None
