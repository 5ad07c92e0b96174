"""Bounds the tables that remember an answer for each kind of call."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(table: dict[K, V], key: K, value: V, most: int = 4096) -> V:
    """Stores and returns `value`. A full table starts again, which needs no lock and no record of use."""
    if len(table) >= most:
        table.clear()
    table[key] = value
    return value
