"""What `import pyboost` adds to `import torch`, in fresh processes."""

import statistics
import subprocess
import sys

from timing import print_table

PROBE = """
from time import perf_counter as now
start = now(); import torch
middle = now(); import pyboost
print(middle - start, now() - middle)
"""


def main() -> None:
    runs = [subprocess.check_output([sys.executable, "-c", PROBE]).split() for _ in range(9)]
    torch_ms, pyboost_ms = (statistics.median(map(float, column)) * 1e3 for column in zip(*runs, strict=True))
    row = (f"{torch_ms:.0f}", f"{pyboost_ms:.0f}", f"{pyboost_ms / torch_ms:.1%}")
    print_table(("import torch, ms", "then import pyboost, ms", "added"), [row])


if __name__ == "__main__":
    main()
