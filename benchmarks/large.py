"""Large Mul, Pad and Tile beside torch, numpy and a plain copy, and their peak memory.

python benchmarks/large.py [--chart FILE.svg]
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

import torch
from cases import LARGE, Case
from chart import bar_chart
from timing import interleaved, machine, print_table


def speedups(case: Case) -> dict[str, float]:
    """pyboost's seconds, and how many times faster it is than each peer."""
    calls = case.checked()
    result = calls["pyboost"]()
    source, warm = (result.view(-1).view(torch.uint8).clone() for _ in range(2))
    del result
    times = interleaved({**calls, "copy": lambda: warm.copy_(source)}, rounds=31, batch_seconds=0.01)
    ours = times.pop("pyboost")
    ratios = {peer: seconds / ours for peer, seconds in times.items()}
    return {"seconds": ours, "better": min(ratios["torch"], ratios["numpy"]), **ratios}


def peak_memory(case: Case, scale: int) -> float:
    """The rise in resident memory during one call, over the size of its output."""

    def resident(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024

    call = case.build(scale)["pyboost"]
    call()  # The first call also pages in ATen's code.
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    result = call()
    return (resident("VmHWM") - before) / result.nbytes


def in_child(job: str, **environment: str) -> list[list[float]]:
    """Settings of the allocator are read at start-up, so they need a process of their own."""
    command = [sys.executable, __file__, "--job", job]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--job", choices=["speed", "memory"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        job = {"speed": lambda c: [speedups(c)["torch"]], "memory": lambda c: [peak_memory(c, 1), peak_memory(c, 10)]}
        print(json.dumps([job[options.job](case) for case in LARGE]))
        return

    print(machine(), "\n")
    results = [speedups(case) for case in LARGE]
    for result, (ratio,) in zip(results, in_child("speed", THP_MEM_ALLOC_ENABLE="1"), strict=True):
        result["thp"], result["best"] = ratio, min(ratio, result["better"])
    peers = ("torch", "numpy", "better", "thp", "best", "copy")
    rows = []
    for family in ("Mul", "Pad", "Tile"):
        members = [(case, result) for case, result in zip(LARGE, results, strict=True) if case.family == family]
        for case, result in members:
            rows.append(
                (f"{family} {case.title}", f"{result['seconds'] * 1e3:.2f}", *(f"{result[p]:.2f}" for p in peers))
            )
        means = (statistics.geometric_mean(result[peer] for _, result in members) for peer in peers)
        rows.append((f"**{family}, geometric mean**", "", *(f"**{mean:.2f}**" for mean in means)))
    for title, summary in (("All, geometric mean", statistics.geometric_mean), ("All, worst", min)):
        rows.append((f"**{title}**", "", *(f"**{summary(r[peer] for r in results):.2f}**" for peer in peers)))
    print_table(("case", "ms", "torch", "numpy", "the better", "torch with THP", "the best", "warm copy"), rows)

    if sys.platform == "linux":
        # With this threshold malloc reuses no block, so every byte that a call takes shows as resident.
        peaks = in_child("memory", MALLOC_MMAP_THRESHOLD_="65536")
        worst = {f: [p for c, p in zip(LARGE, peaks, strict=True) if c.family == f] for f in ("Mul", "Pad", "Tile")}
        rows = [(family, *(f"{max(column):.2f}" for column in zip(*p, strict=True))) for family, p in worst.items()]
        print_table(("worst peak memory / output", "as above", "ten times the size"), rows)
    if options.chart:
        bars = {f"{c.family} {c.title}": (r["torch"], r["numpy"]) for c, r in zip(LARGE, results, strict=True)}
        options.chart.write_text(bar_chart("How many times faster pyboost is", ("than torch", "than numpy"), bars))


if __name__ == "__main__":
    main()
