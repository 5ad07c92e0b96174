"""Times several calls against each other, so that a busy machine slows them all alike."""

import os
import platform
import random
import statistics
import time
import timeit
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import torch

from pyboost.dispatcher.compiled import load

# On a busy machine only processor time is steady. It is fair to calls that run on one thread and never wait.
CLOCK = time.thread_time if os.environ.get("BENCH_CLOCK") == "cpu" else time.perf_counter


def interleaved(
    calls: Mapping[str, Callable[[], object] | str],
    scope: dict[str, object] | None = None,
    rounds: int = 41,
    batch_seconds: float = 0.004,
) -> dict[str, float]:
    """The median seconds per call. Each round times one batch of every call, in a shuffled order.

    A call given as a statement runs in `scope` with no wrapper, which would flatter the ratio of two cheap calls.
    """
    timers = {name: timeit.Timer(call, timer=CLOCK, globals=scope) for name, call in calls.items()}
    fastest = {name: min(timer.repeat(3, 1)) for name, timer in timers.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(calls), len(calls)):
            batch = max(1, round(batch_seconds / fastest[name]))  # The first calls were cold, so this grows.
            timers[name].timeit(batch // 4)  # The last batch was another call's, and has emptied the caches.
            samples[name].append(timers[name].timeit(batch) / batch)
            fastest[name] = min(fastest[name], samples[name][-1])
    return {name: statistics.median(times) for name, times in samples.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def machine() -> str:
    modes = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    mode = modes.read_text().partition("[")[2].partition("]")[0] if modes.exists() else "absent"
    return (
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"torch {torch.__version__} with {torch.get_num_threads()} threads, transparent huge pages: {mode}, "
        f"core: {'Python' if load.core is None else 'compiled'}"
    )
