"""Unmodified programs, boosted and with other allocators, beside plain torch. Each setting is a process of its own.

Name some programs to time only those. The processes take turns, and must agree in every bit.
"""

import ctypes.util
import hashlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time

import torch
from programs import PROGRAMS

ROUNDS, STEPS = 3, 4
TCMALLOC = ctypes.util.find_library("tcmalloc_minimal")
SETTINGS = {
    "plain": {},
    "boosted": {"PYBOOST_BOOST": "1"},
    "huge pages": {"THP_MEM_ALLOC_ENABLE": "1"},
    **({"tcmalloc": {"LD_PRELOAD": TCMALLOC}} if TCMALLOC else {}),
}


def measure(name: str) -> None:
    torch.manual_seed(0)
    step, seconds = next(program for program in PROGRAMS if program.__name__ == name)(), []
    for _ in range(1 + STEPS):
        start = time.perf_counter()
        result = step()
        seconds.append(time.perf_counter() - start)
    digest = hashlib.sha256(result.detach().contiguous().numpy()).hexdigest()
    print(json.dumps([seconds[1:], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, digest]))


def compare(name: str) -> list[str]:
    runs = {setting: [] for setting in SETTINGS}
    for _ in range(ROUNDS):
        for setting, variables in SETTINGS.items():
            output = subprocess.check_output([sys.executable, __file__, "--measure", name], env=os.environ | variables)
            runs[setting].append(json.loads(output))
    assert len({digest for *_, digest in runs["plain"] + runs["boosted"]}) == 1, f"{name}: the results differ"
    plain, *others = (statistics.median(each for run in done for each in run[0]) for done in runs.values())
    peak, boosted_peak = (statistics.median(run[1] for run in runs[setting]) for setting in ("plain", "boosted"))
    return [f"{plain * 1e3:,.0f}", *(f"{plain / other:.2f}" for other in others), f"{boosted_peak / peak:.2f}"]


def main() -> None:
    from timing import machine, print_table  # It imports pyboost, which a plain process must not.

    print(f"{machine()}\n")
    chosen = [program for program in PROGRAMS if program.__name__ in sys.argv or not sys.argv[1:]]
    rows = ([program.__doc__, *compare(program.__name__)] for program in chosen)
    print_table(["program", "plain, ms", *list(SETTINGS)[1:], "peak memory"], rows)


if __name__ == "__main__":
    measure(sys.argv[2]) if sys.argv[1:2] == ["--measure"] else main()
