"""Whether the ranks of a group mean the same collective. Every rank sees the same joins, and so judges alike."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..account import wording
from ..account.sites import Origin
from ..staging import SMALL
from .signature import Signature, Splits, decode


class Join(NamedTuple):
    """A rank's word that it has entered a collective."""

    signature: bytes  # Encoded.
    splits: bytes  # Likewise, or empty.
    data: memoryview | None  # What it has for this rank, if it takes the collective inline.
    origin: Origin | None


def compare_signatures(joins: Mapping[int, Join]) -> str | None:
    """Who called what, if the ranks differ."""
    if len({join.signature for join in joins.values()}) == 1:
        return None
    return who_called({rank: decode(join.signature) for rank, join in joins.items()})


def who_called(signatures: Mapping[int, Signature]) -> str:
    return "; ".join(wording.clauses({rank: f"called {signature}" for rank, signature in signatures.items()}))


@functools.lru_cache(maxsize=64)
def encode_splits(splits: Splits) -> bytes:
    data = json.dumps(splits).encode()
    if len(data) > SMALL:  # The shapes would not fit a frame, so the numbers of elements stand in for them.
        data = json.dumps([[[math.prod(shape)] for shape in shapes] for shapes in splits]).encode()
    return data


@functools.lru_cache(maxsize=64)
def compare_encoded_splits(ranks: tuple[int, ...], *table: bytes) -> str | None:
    return compare_splits(ranks, [Splits(*json.loads(row)) for row in table])


def compare_splits(ranks: Sequence[int], table: Sequence[Splits]) -> str | None:
    """The pairs of ranks in which one does not send what the other expects, if there are any."""
    faults = [
        f"rank {ranks[source]} sends {tuple(sent)} to rank {ranks[target]}, which expects {tuple(expected)}"
        for source, row in enumerate(table)
        for target, sent in enumerate(row.sent)
        if not _fits(sent, expected := table[target].expected[source])
    ]
    return "; ".join(faults[:8]) or None


def _fits(sent: Sequence[int], expected: Sequence[int]) -> bool:
    """Programs often flatten one side on purpose, or give any empty tensor for nothing."""
    elements = math.prod(sent)
    return sent == expected or (elements == math.prod(expected) and (not elements or len(sent) != len(expected)))
