"""npusim beside the native CPU op on CANN's seven unit-test cases and on MatMul, and how its cost grows with size."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

import torch

import pyboost as pb
from pyboost.customize.npusim.pad.tiling import pad_tiling
from pyboost.customize.npusim.tile.tiling import tile_tiling
from pyboost.npusim import Core, Pipe, Plan, View, launch, plan_pad, plan_tile, sanitize

NPU = pb.enable_device("npusim")


@dataclass(frozen=True)
class Case:
    shape: tuple[int, ...]
    dtype: torch.dtype
    paddings: tuple[tuple[int, int], ...] = ()
    multiples: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{'Pad' if self.paddings else 'Tile'} {str(self.dtype).removeprefix('torch.')} {self.shape}"

    def times(self, factor: int) -> "Case":
        """The same case with `factor` times the input and the output."""
        paddings = tuple((factor * before, factor * after) for before, after in self.paddings[:1])
        shape = (factor * self.shape[0], *self.shape[1:])
        return replace(self, shape=shape, paddings=paddings + self.paddings[1:])

    def input(self) -> torch.Tensor:
        return torch.empty(self.shape, dtype=self.dtype).random_(2)

    def native(self, x: torch.Tensor) -> Callable[[], torch.Tensor]:
        if self.paddings:
            return partial(torch.constant_pad_nd, x, [n for pair in self.paddings[::-1] for n in pair])
        return partial(torch.tile, x, self.multiples)

    def simulated(self, x: torch.Tensor) -> Callable[[], torch.Tensor]:
        return partial(pb.pad, x, self.paddings) if self.paddings else partial(pb.tile, x, self.multiples)

    def plan(self) -> Plan:
        # Plans are cached, and this is to measure making one.
        pad_tiling.cache_clear()
        tile_tiling.cache_clear()
        if self.paddings:
            return plan_pad(self.shape, self.dtype, self.paddings)
        return plan_tile(self.shape, self.dtype, self.multiples)


CASES = [
    Case((55,), torch.float32, ((4, 1),)),
    Case((1991203,), torch.float32, ((9, 17),)),
    Case((1239, 1025), torch.bool, ((20, 25), (10, 18))),
    Case((109, 7078, 4), torch.int8, ((15, 22), (11, 1), (22, 5))),
    Case((70, 73, 74, 69), torch.float16, ((5, 3), (4, 4), (4, 4), (5, 4))),
    Case((4, 45, 42, 21), torch.bool, ((24, 14), (6, 17), (6, 7), (15, 17))),
    Case((2, 3, 1, 1000, 1, 1), torch.float32, multiples=(2, 3, 1, 1, 2, 2)),
]

THREADS = torch.get_num_threads()


class Job(NamedTuple):
    call: Callable[[], object]
    sanitized: bool = False
    threads: int = 1


def interleave(jobs: list[Job], rounds: int) -> list[float]:
    """Each job's median seconds per call. Jobs take turns, so that all suffer the same noise."""

    def sample(job: Job, calls: int) -> float:
        torch.set_num_threads(job.threads)
        with sanitize(job.sanitized):
            start = time.perf_counter()
            for _ in range(calls):
                job.call()
            return (time.perf_counter() - start) / calls

    calls = [max(1, int(0.02 / min(sample(job, 1), sample(job, 1)))) for job in jobs]
    samples = [[sample(job, n) for job, n in zip(jobs, calls, strict=True)] for _ in range(rounds)]
    return [median(column) for column in zip(*samples, strict=True)]


def extra_memory(job: Job) -> int:
    """The peak bytes that a call allocates, less what it returns."""
    with sanitize(job.sanitized):
        tracemalloc.start()
        result = job.call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak - (result.nbytes if isinstance(result, torch.Tensor) else 0)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def speed() -> None:
    header("Case", "Key", "Native (ms)", "Simulated", "Sanitized")
    ratios = []
    for case in CASES:
        x = case.input()
        native, simulated = case.native(x), case.simulated(x.to(NPU))
        assert torch.equal(simulated().cpu(), native())
        jobs = [Job(native, threads=THREADS), Job(native), Job(simulated), Job(simulated, sanitized=True)]
        threaded, single, plain, checked = interleave(jobs, 11)
        base = min(threaded, single)  # On a busy machine threads slow torch down, which would flatter npusim.
        ratios.append((plain / base, checked / base))
        row(case, int(case.plan().tiling_key), f"{base * 1e3:.3g}", *(f"{r:.1f}x" for r in ratios[-1]))
    means = (f"**{geometric_mean(column):.1f}x**" for column in zip(*ratios, strict=True))
    row("**Geometric mean**", "", "", *means)


def operands(rows: int, device: torch.device | str) -> list[torch.Tensor]:
    return [torch.randn(count, 512).to(device, torch.float16) for count in (rows, 512)]


def product(rows: int) -> Callable[[], torch.Tensor]:
    return partial(torch.mm, *operands(rows, NPU))


def cube() -> None:
    a, b = operands(512, "cpu")
    # A CPU without float16 arithmetic is far faster by way of float32.
    natives = partial(torch.mm, a, b), lambda: torch.mm(a.float(), b.float()).half()
    jobs = [Job(native, threads=threads) for native in natives for threads in (1, THREADS)]
    *peers, plain, checked = interleave([*jobs, Job(product(512)), Job(product(512), sanitized=True)], 5)
    base = min(peers)
    header("Case", "Native (ms)", "Simulated (ms)", "Sanitized (ms)")
    cells = (f"{seconds * 1e3:.3g} ({seconds / base:.1f}x)" for seconds in (plain, checked))
    row("MatMul float16 (512, 512, 512)", f"{base * 1e3:.3g}", *cells)


def negate_columns(core: Core, x: View, width: int) -> None:
    """The hardest case for the sanitizer: the span of every access overlaps that of every other."""
    loads, stores = core.queue(Pipe.MTE2, Pipe.V, 64, x.dtype), core.queue(Pipe.V, Pipe.MTE3, 64, x.dtype)
    for index in range(core.index, width, core.block_dim):
        column = x.strided((64,), (width,), index)
        core.copy(piece := loads.alloc(), column)
        loads.enque(piece)
        core.compute(result := stores.alloc(), torch.neg, loads.deque())
        loads.free(piece)
        stores.enque(result)
        core.copy(column, stores.deque())
        stores.free(result)


def columns(width: int) -> Callable[[], None]:
    x = torch.ones(64, width).to(NPU)
    return partial(launch, None, negate_columns, [], [], width, inouts=[x], block_dim=2, pipelined=True)


def growth() -> None:
    def compare(label: object, small: Callable[[], object], large: Callable[[], object]) -> None:
        jobs = [Job(call, checked) for checked in (False, True) for call in (small, large)]
        seconds, extra = interleave(jobs, 3), [extra_memory(job) / 1e6 for job in jobs]
        row(
            label,
            *(f"{seconds[at + 1] / seconds[at]:.1f}x" for at in (0, 2)),
            *(f"{extra[at]:.2f} to {extra[at + 1]:.2f}" for at in (0, 2)),
        )

    header("Key, at 10x the size", "Time", "Sanitized time", "Extra memory (MB)", "Sanitized (MB)")
    for case in CASES:
        sizes = case, case.times(10)
        compare(int(sizes[1].plan().tiling_key), *(each.simulated(each.input().to(NPU)) for each in sizes))
    compare("MatMul", product(512), product(5120))
    compare("Columns, in place", columns(200), columns(2000))


def planning() -> None:
    header("Planning, worst case", "Time (µs)", "Memory (KB)")
    for label, factor in ("As above", 1), ("10^9 times the size", 10**9):
        jobs = [Job(case.times(factor).plan) for case in CASES]
        row(label, f"{max(interleave(jobs, 5)) * 1e6:.0f}", f"{max(map(extra_memory, jobs)) / 1e3:.1f}")


if __name__ == "__main__":
    print(f"torch {torch.__version__}, native ops on the faster of 1 and {THREADS} threads\n")
    speed()
    print()
    cube()
    print()
    growth()
    print()
    planning()
