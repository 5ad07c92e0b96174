"""Random kernels: the sanitizer must report just those in which a search of the order graph finds a conflict."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from npusim.order_graph import Operation, Sync, unordered_pairs

from pyboost.npusim import Pipe, SanitizerError, launch, sanitize

F32, SIZE = torch.float32, 64  # Every memory has this many elements, and a block has 8.
PIPES = [Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE3]


def mask(elements, size=4):
    return sum(1 << (element * size + byte) for element in set(map(int, elements)) for byte in range(size))


class Program:
    """Each core's calls, and beside them the events of the order graph."""

    def __init__(self, rng):
        self.rng, self.cores, self.pipelined = rng, rng.choice([1, 1, 2, 3]), rng.random() < 0.85
        self.care = rng.choice([0.2, 0.6, 0.9])  # How often it orders an operation after the other pipes.
        self.calls, self.events, self.pending = [[] for _ in range(self.cores)], [], set()
        for _ in range(rng.choice([1, 1, 2, 3])):
            for core in range(self.cores):
                self.core = core
                for _ in range(rng.randrange(1, 20 // self.cores)):
                    rng.choice([self.load, self.store, self.move, self.index, self.read, self.signal])()
                self.end_turn()

    def emit(self, event, call):
        self.events.append(event)
        self.calls[self.core].append(call)

    def end_turn(self):
        for flag in sorted(self.pending):
            self.toggle(*flag)
        self.emit(Sync(self.core, "sync_all"), lambda core, views: core.sync_all())

    def toggle(self, *flag):
        if flag in self.pending:
            self.emit(Sync(self.core, "wait", flag[1], flag), lambda core, views: core.wait_flag(*flag))
        else:
            self.emit(Sync(self.core, "set", flag[0], flag), lambda core, views: core.set_flag(*flag))
        self.pending ^= {flag}

    def barrier(self, pipe):
        self.emit(Sync(self.core, "barrier", pipe), lambda core, views: core.barrier(pipe))

    def signal(self):
        rng = self.rng
        if rng.random() < 0.15:
            self.barrier(rng.choice([None, *PIPES[1:]]))
        else:
            self.toggle(*rng.choice([*sorted(self.pending), (*rng.sample(PIPES, 2), rng.randrange(2))]))

    def operate(self, pipe, accesses, call):
        for other in PIPES:
            if self.rng.random() < self.care:
                if other is pipe:
                    if pipe is not Pipe.S:
                        self.barrier(pipe)
                    continue
                # Straight there, or by way of a third pipe.
                chain = [other, *self.rng.sample([p for p in PIPES if p not in (other, pipe)], self.rng.randrange(2))]
                for src, dst in zip(chain, [*chain[1:], pipe], strict=True):
                    self.toggle(src, dst, 7)
                    self.toggle(src, dst, 7)
        accesses = [(name if name == "GM" else (self.core, name), mode, bits) for name, mode, bits in accesses]
        self.emit(Operation(self.core, pipe, accesses), call)

    def pattern(self, count, steps=(1, 1, 2, 3)):
        step = self.rng.choice(steps)
        start = self.rng.randrange(SIZE - (count - 1) * step)
        return range(start, start + count * step, step)

    def load(self):
        # Whole blocks, since a DMA leaves the rest of a block undefined.
        name, count = self.rng.choice("ab"), self.rng.choice([8, 16])
        source, start = self.pattern(count), 8 * self.rng.randrange(6)
        accesses = [("GM", "read", mask(source)), (name, "write", mask(range(start, start + count)))]
        self.operate(Pipe.MTE2, accesses, lambda core, v: core.copy(v[name][start:][:count], cut(v["GM"], source)))

    def store(self):
        rng = self.rng
        name, count, start = rng.choice("ab"), rng.randrange(1, 9), 8 * rng.randrange(8)
        target, atomic = self.pattern(count), rng.choice([None, None, "add", "add", "max"])
        if rng.random() < 0.25:  # The same storage, as a tensor of bytes that starts further in.
            target = self.pattern(count)
            accesses = [("GM", "write", mask(target, 1) << 16), ("bytes", "read", mask(range(count), 1))]
            self.operate(Pipe.MTE3, accesses, lambda core, v: core.copy(cut(v["alias"], target), v["bytes"][:count]))
            return
        accesses = [("GM", atomic or "write", mask(target)), (name, "read", mask(range(start, start + count)))]
        self.operate(
            Pipe.MTE3, accesses, lambda core, v: core.copy(cut(v["GM"], target), v[name][start:][:count], atomic)
        )

    def move(self):
        (to, origin), count = self.rng.choices("ab", k=2), self.rng.randrange(1, 12)
        target, source = self.pattern(count), self.pattern(count)
        if to == origin and set(target) & set(source):
            source = target  # They may not overlap in part.
        accesses = [(to, "write", mask(target)), (origin, "read", mask(source))]
        self.operate(Pipe.V, accesses, lambda core, v: core.move(cut(v[to], target), cut(v[origin], source)))

    def index(self):
        (name, other), dense = self.rng.sample("ab", 2), self.pattern(3)
        table = self.pattern(20)
        index = np.array(self.rng.sample(range(20), 3))
        picked = mask(np.array(table)[index])
        if self.rng.random() < 0.5:
            accesses = [(name, "write", mask(dense)), (other, "read", picked)]
            self.operate(
                Pipe.V, accesses, lambda core, v: core.gather(cut(v[name], dense), cut(v[other], table), index)
            )
        else:
            accesses = [(name, "read", mask(dense)), (other, "write", picked)]
            self.operate(
                Pipe.V, accesses, lambda core, v: core.scatter(cut(v[other], table), cut(v[name], dense), index)
            )

    def read(self):
        name, source = self.rng.choice("ab"), self.pattern(4)
        self.operate(Pipe.S, [(name, "read", mask(source))], lambda core, v: core.read(cut(v[name], source)))


def cut(view, elements):
    return view.strided((len(elements),), (elements.step,), elements.start)


def run(program, memory):
    """The report, if there is one, and the position among the events of the call that it stopped."""
    made = []

    def kernel(core, floats, alias):
        buffers = {"a": core.alloc(SIZE, F32), "b": core.alloc(SIZE, F32), "bytes": core.alloc(8, torch.uint8)}
        for buffer in buffers.values():
            core.fill(buffer, 1)
        core.barrier()
        for call in program.calls[core.index]:
            made.append(call)
            call(core, buffers | {"GM": floats, "alias": alias})

    try:
        with sanitize():
            inouts = [memory, memory.view(torch.uint8)[16:]]
            launch(None, kernel, [], [], inouts=inouts, block_dim=program.cores, pipelined=program.pipelined)
    except SanitizerError as report:
        return report, len(made) - 1
    return None, None


@pytest.mark.parametrize("programs", [300, pytest.param(6000, marks=[pytest.mark.sweep, pytest.mark.long])])
def test_reports_agree_with_a_search_of_the_order_graph(programs, npu):
    memory, outcomes = torch.zeros(SIZE).to(npu), Counter()
    for seed in range(programs):
        program = Program(random.Random(seed))
        events, pairs = program.events, unordered_pairs(program.events, program.pipelined)
        report, position = run(program, memory)
        outcomes[report and report.kind] += 1
        assert bool(report) == bool(pairs), f"seed {seed}: {report or pairs}"
        if pairs:
            # It stops at the first operation that completes a pair, and names the latest of its partners.
            second = min(second for _, second in pairs)
            earlier, later = events[max(first for first, each in pairs if each == second)], events[second]
            kind = "hazard" if earlier.core == later.core else "race"
            assert (position, report.kind, report.pipes) == (second, kind, (earlier.pipe, later.pipe)), f"seed {seed}"
            start = report.byte_range.start + 16 * (report.memory == "inout 1")
            named = mask(range(start, start + len(report.byte_range)), 1)
            shared = [a & b for one, _, a in earlier.accesses for other, _, b in later.accesses if one == other]
            assert named and any(named & bits == named for bits in shared), f"seed {seed}"
    assert min(outcomes[kind] for kind in (None, "hazard", "race")) > programs // 8, outcomes
