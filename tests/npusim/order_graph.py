"""The rules of order as a graph, searched plainly. It shares nothing with the sanitizer's clocks and logs."""

from collections import defaultdict
from itertools import combinations, count
from typing import NamedTuple

from pyboost.npusim import Pipe


class Operation(NamedTuple):
    core: int
    pipe: Pipe
    accesses: list  # Of (memory, mode, an int with a bit for each byte).
    in_order: bool = False  # Whether it ends before the next of its pipe starts. Those of S and V always do.


class Sync(NamedTuple):
    core: int
    call: str  # set, wait, barrier or sync_all
    pipe: Pipe | None = None
    flag: object = None


def _collide(first, second):
    return any(
        memory == other_memory and mask & other_mask and (mode == "write" or mode != other_mode)
        for memory, mode, mask in first.accesses
        for other_memory, other_mode, other_mask in second.accesses
    )


def unordered_pairs(events, pipelined=True):
    """The positions of each two operations that collide, with no path from the end of one to the start of the other."""
    before, names = defaultdict(set), count(len(events))  # What each node waits for. Operations are their positions.
    gates, work = defaultdict(set), defaultdict(set)  # By core and pipe: what holds up later work, and all work so far.
    flags, rounds = {}, defaultdict(int)

    def after_work_of(core, pipes):
        node = next(names)
        before[node] = set().union(gates[core, Pipe.S], *(work[core, pipe] | gates[core, pipe] for pipe in pipes))
        return node

    for position, event in enumerate(events):
        core, pipe = event.core, event.pipe
        if isinstance(event, Operation):
            before[position] = gates[core, pipe] | gates[core, Pipe.S]
            work[core, pipe].add(position)
            if not pipelined:
                gates[core, Pipe.S].add(position)
            elif event.in_order or pipe in (Pipe.S, Pipe.V):
                gates[core, pipe].add(after_work_of(core, [pipe]))
        elif event.call == "set":
            flags[core, event.flag] = after_work_of(core, [pipe])
        elif event.call == "wait":
            if (core, event.flag) in flags:
                gates[core, pipe].add(flags.pop((core, event.flag)))
        elif event.call == "barrier":
            gates[core, pipe or Pipe.S].add(after_work_of(core, Pipe if pipe is None else [pipe]))
        else:
            rounds[core] += 1
            before["round", rounds[core]].add(after_work_of(core, Pipe))
            gates[core, Pipe.S].add(("round", rounds[core]))

    def ancestors(node):
        seen, stack = set(), [node]
        while stack:
            new = before[stack.pop()] - seen
            seen |= new
            stack += new
        return seen

    ended = {position: ancestors(position) for position, event in enumerate(events) if isinstance(event, Operation)}
    return [
        (first, second)
        for first, second in combinations(ended, 2)
        if first not in ended[second] and second not in ended[first] and _collide(events[first], events[second])
    ]
