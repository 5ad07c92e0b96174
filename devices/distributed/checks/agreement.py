"""Whether the ranks of a group mean the same collective. Every rank sees the same joins, and so judges alike."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import name_ranks
from ..staging import SMALL
from .signature import Splits, decode


class Join(NamedTuple):
    """A rank's word that it has entered a collective."""

    signature: bytes  # Encoded.
    data: bytes  # Its splits, or its part of an inline collective.


def compare_signatures(joins: Mapping[int, Join]) -> str | None:
    """Who called what, if the ranks differ."""
    if len({join.signature for join in joins.values()}) == 1:
        return None
    callers: dict[bytes, list[int]] = {}
    for rank, join in sorted(joins.items()):
        callers.setdefault(join.signature, []).append(rank)
    return "; ".join(f"{name_ranks(ranks)} called {decode(signature)}" for signature, ranks in callers.items())


def encode_splits(splits: Splits) -> bytes:
    data = json.dumps(splits).encode()
    if len(data) > SMALL:  # The shapes would not fit a frame, so the numbers of elements stand in for them.
        data = json.dumps([[[math.prod(shape)] for shape in shapes] for shapes in splits]).encode()
    return data


def compare_splits(ranks: Sequence[int], joins: Mapping[int, Join]) -> str | None:
    """The pairs of ranks in which one does not send what the other expects, if there are any."""
    table = [Splits(*json.loads(joins[rank].data)) for rank in ranks]
    faults = [
        f"rank {ranks[source]} sends {tuple(sent)} to rank {ranks[target]}, which expects {tuple(expected)}"
        for source, row in enumerate(table)
        for target, sent in enumerate(row.sent)
        if not _fits(sent, expected := table[target].expected[source])
    ]
    return "; ".join(faults[:8]) or None


def _fits(sent: list[int], expected: list[int]) -> bool:
    """Programs often flatten one side on purpose, or give any empty tensor for nothing."""
    elements = math.prod(sent)
    return sent == expected or (elements == math.prod(expected) and (not elements or len(sent) != len(expected)))
