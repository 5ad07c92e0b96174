"""What `import pyboost`, and the entry point that torch runs, add to `import torch`, in fresh processes."""

import os
import statistics
import subprocess
import sys

from timing import print_table

PROBE = """
from time import perf_counter as now
start = now(); import torch
loaded = now(); import torch_pyboost; torch_pyboost.register()
registered = now(); import pyboost
print(loaded - start, registered - loaded, now() - registered)
"""


def main() -> None:
    environment = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}  # The probe runs the entry point itself.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # The first run caches the bytecode, and is not counted.
    runs = [subprocess.check_output([sys.executable, "-c", PROBE], env=environment).split() for _ in range(10)][1:]
    torch_ms, entry_ms, pyboost_ms = (statistics.median(map(float, column)) * 1e3 for column in zip(*runs, strict=True))
    row = (f"{torch_ms:.0f}", f"{entry_ms:.2f}", f"{pyboost_ms:.0f}", f"{pyboost_ms / torch_ms:.1%}")
    print_table(("import torch, ms", "its entry point, ms", "then import pyboost, ms", "added"), [row])


if __name__ == "__main__":
    main()
