"""Deletes each set, wait and barrier of the built-in kernels in turn. The order graph says which guard something."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from npusim.order_graph import Operation, Sync, unordered_pairs
from numpy.lib.stride_tricks import as_strided
from torch import float16, int16, int32, int64

import pyboost as pb
from pyboost.devices.npusim.clocks import Clocks
from pyboost.npusim import Chip, Core, Pipe, SanitizerError, TilingKey, View, sanitize, use_chip

# On the smallest UB, so that where a key allows it, core 0 has pieces enough to use each buffer twice.
MOVES = [
    (10100, (5, 5, 3, 5, 33), int64, [(-1, 0), (-1, -1), (0, -2), (-1, -1), (0, -8)], 1),
    (10101, (2, 9000), int32, [(0, 0), (-1, -8)], 1),
    (10102, (5, 700, 20), int32, [(-3, 0), (-9, -8), (0, -8)], 1),
    (10103, (9,), int32, [(-1, -1)], 1),
    (10150, (7, 9000), int16, [(-3, 0), (-9, -8)], 1),
    (10300, (3, 700, 7), int32, [(-1, 0), (0, -2), (-1, -1)], 1),
    (10301, (8400, 33), int16, [(-1, 0), (0, -1)], 8),
    (10400, (2, 5), int16, [(0, 0), (-3, -1)], 1),
    (11000, (5, 2), int32, (1, 5000), 1),
    (11001, (70, 5), int16, (1, 9), 1),
    (11002, (9000,), int64, (1,), 1),
    (11003, (2, 2, 1), int16, (1, 1, 9000), 1),
    (11004, (7, 2, 3, 1), int32, (1, 3, 9, 3), 2),
    (11005, (5, 2, 7), int32, (1, 3, 2), 1),
    (30010, (1, 9000), int16, [(1, 2), (9, 0)], 1),
    (30010, (36002,), int32, [(9, 5)], 1),
    (30010, (3, 5000), int32, [(0, 1), (8, 0)], 1),
    (30021, (700, 1), int64, [(1, 0), (9, 8)], 1),
    (30021, (700, 8), int64, [(1, 0), (9, 3)], 1),
    (30022, (700, 5), int64, [(9, 0), (3, 1)], 1),
    (30023, (3000, 1), int16, [(3, 2), (0, 8)], 1),
    (30031, (2, 1, 3000), int16, [(0, 2), (0, 2), (9, 8)], 1),
    (30032, (3, 150, 20), int16, [(0, 1), (3, 1), (0, 8)], 1),
    (30033, (5, 70, 7), int32, [(0, 2), (9, 0), (3, 8)], 1),
    (30041, (2, 1, 9, 150), int16, [(1, 1), (1, 1), (9, 2), (1, 1)], 1),
    (30042, (3, 7, 20, 3), int16, [(3, 1), (1, 8), (1, 8), (1, 2)], 1),
    (30043, (2, 2, 33, 7), int32, [(1, 1), (1, 1), (1, 2), (3, 8)], 1),
]
PRODUCTS = {  # m, k, n, whether there is a bias, cores
    "three tiles": (5, 8, 300, False, 1),
    "large tiles along k": (48, 520, 64, False, 1),
    "small tiles along k": (3, 2100, 2, False, 1),
    "a bias": (2, 4, 2100, True, 3),
    "parts of k": (1, 8000, 1, False, 2),
}
COPIES = {"GM": Pipe.MTE2, "UB": Pipe.MTE3, "L1": Pipe.MTE1, "L0C": Pipe.FIX}  # By their source.


def touched(view, mode, index=None, to_blocks=False):
    """An access of the order graph, found by writing through the view's strides into an array of bytes."""
    bits, size = view._bits, view._bits.itemsize
    start = view._offset * size
    flags = np.zeros(start + sum(n * s for n, s in zip(bits.shape, bits.strides, strict=True)) + size + 32, bool)
    if bits.size:
        as_strided(flags[start:], (*bits.shape, size), (*bits.strides, 1))[... if index is None else index] = True
    if to_blocks:
        flags = flags[: len(flags) // 32 * 32].reshape(-1, 32).any(1).repeat(32)
    return view._region, mode, int.from_bytes(np.packbits(flags, bitorder="little"), "little")


def describe(name, core, dst, *rest, **_):
    sources = [each for each in rest if isinstance(each, View)]
    if name == "copy":
        accesses = [touched(dst, "write", to_blocks=dst._region.memory == "UB"), touched(rest[0], "read")]
        return Operation(core.index, COPIES[rest[0]._region.memory], accesses)
    if name == "gather":
        return Operation(core.index, Pipe.V, [touched(dst, "write"), touched(rest[0], "read", rest[1])])
    index = rest[1][..., None] + np.arange(rest[0].shape[-1]) if name == "scatter" else None
    accesses = [touched(dst, "write", index), *(touched(each, "read") for each in sources)]
    if name == "matmul":
        return Operation(core.index, Pipe.M, accesses, in_order=(dst.shape[0] // 16) * (dst.shape[1] // 16) >= 10)
    return Operation(core.index, Pipe.V, accesses)


def record(call):
    """The events of a clean run, with the flags that queues set and wait for."""
    events = []
    with pytest.MonkeyPatch.context() as patch:

        def spy(owner, name, event):
            method = getattr(owner, name)
            patch.setattr(owner, name, lambda *args, **kwargs: events.append(event(*args)) or method(*args, **kwargs))

        for name in "copy", "fill", "move", "gather", "scatter", "compute", "matmul":
            spy(Core, name, partial(describe, name))
        spy(Core, "barrier", lambda core, pipe: Sync(core.index, "barrier", pipe))
        spy(Core, "sync_all", lambda core: Sync(core.index, "sync_all"))
        spy(Clocks, "set", lambda clocks, flag: Sync(clocks._launch.core, "set", flag.src, flag))
        spy(Clocks, "wait", lambda clocks, flag: Sync(clocks._launch.core, "wait", flag.dst, flag))
        call()
    return events


def report_without(call, owner, name, is_deleted):
    """The kind of report, if any, when the calls of a method for which `is_deleted(number, *args)` do nothing."""
    method, numbers = getattr(owner, name), iter(range(10**9))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, lambda *args: None if is_deleted(next(numbers), *args) else method(*args))
        try:
            call()
        except SanitizerError as report:
            return report.kind
    return None


def nth(number):
    return lambda each, *args: each == number


def delete_each(call):
    """Returns how many of core 0's flags and barriers guard something, and how many do not."""
    events, tally = record(call), Counter()
    assert unordered_pairs(events) == []
    own = [event for event in events if event.core == 0]
    syncs = [(position, event) for position, event in enumerate(own) if isinstance(event, Sync)]

    def numbers_of(name):
        """Core 0's calls, each with its number among those of all cores."""
        calls = [event for event in events if isinstance(event, Sync) and event.call == name]
        return [number for number, event in enumerate(calls) if event.core == 0]

    for number in range(sum(event.call == "set" and event.flag.set_by == "set_flag" for _, event in syncs)):
        assert report_without(call, Core, "set_flag", nth(number)) == "deadlock"
        assert report_without(call, Core, "wait_flag", nth(number)) in ("hazard", "flag")
    # Without Clocks.set, its wait has nothing to learn, so the pair is gone.
    for name, owner in ("set", Clocks), ("barrier", Core):
        positions = [position for position, event in syncs if event.call == name]
        for number, position in zip(numbers_of(name), positions, strict=True):
            guards = bool(unordered_pairs(own[:position] + own[position + 1 :]))
            assert report_without(call, owner, name, nth(number)) == ("hazard" if guards else None), own[position]
            tally[own[position].flag.set_by if name == "set" else name, guards] += 1
    if any(event.call == "sync_all" for _, event in syncs):
        assert unordered_pairs([event for event in events if getattr(event, "call", None) != "sync_all"])
        assert report_without(call, Core, "sync_all", lambda *args: True) in ("hazard", "race")
        for index in {event.core for event in events} - {0}:
            assert report_without(call, Core, "sync_all", lambda _, core, i=index: core.index == i) is not None
        tally["sync_all", True] += 1
    return tally


def test_the_cases_cover_every_key_that_has_more_than_one_pipe():
    single = {TilingKey.PAD_SIMT, TilingKey.PAD_SIMT_64BIT, TilingKey.CROP_EMPTY}
    assert {case[0] for case in MOVES} == set(TilingKey) - single


@pytest.mark.parametrize(("key", "shape", "dtype", "amounts", "cores"), MOVES, ids=[str(case[0]) for case in MOVES])
def test_pad_and_tile(key, shape, dtype, amounts, cores, npu):
    call = partial(pb.tile if key // 1000 == 11 else pb.pad, torch.ones(shape, dtype=dtype).to(npu), amounts)
    with sanitize(), use_chip(Chip(cores, 65536)):
        with pb.profile() as profile:
            call()
        assert profile.events[-1].tiling_key == key
        tally = delete_each(call)
    assert tally["set_flag", True] + tally["enque", True] > 0
    assert tally["set_flag", False] == tally["enque", False] == 0  # Only the last frees of a queue guard nothing.


@pytest.mark.parametrize("case", PRODUCTS)
def test_matmul(case, npu):
    m, k, n, has_bias, cores = PRODUCTS[case]
    a, b, bias = (torch.ones(shape, dtype=float16).to(npu) for shape in ((m, k), (k, n), (n,)))
    with sanitize(), use_chip(Chip(cores, 65536)):
        tally = delete_each(partial(pb.OpRunner("MatMul"), a, b, bias=bias if has_bias else None))
    assert tally["enque", True] and tally["free", True]
    assert tally["barrier", False] == 0
    assert bool(tally["barrier", True]) == (case in ("small tiles along k", "parts of k"))
    assert tally["sync_all", True] == (case in ("a bias", "parts of k"))
