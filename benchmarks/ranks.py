"""A file of twenty tests on eight ranks, with the mark and in torch's three ways; and the memory of 32 ranks.

torch's ways start new processes for each test, so each of their tests takes as long as the last. Two are run and the
rest are reckoned from those, unless `--all` is given.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from timing import print_table

from pyboost.devices.distributed.transport import loopback

RANKS, TESTS, MANY_RANKS = 8, 20, 32
MARK = "`@pytest.mark.ranks`"
HEAD = """
import os, pathlib, subprocess, sys, pytest, torch, torch.distributed as dist

def check():
    dist.all_reduce(x := torch.ones(1000))
    assert (x == dist.get_world_size()).all()

def job(rank=-1, address="env://"):
    dist.init_process_group("gloo", address, rank=rank, world_size=RANKS)
    check()
    dist.destroy_process_group()
"""
WAYS = {
    MARK: """
@pytest.mark.ranks(RANKS)
@pytest.mark.parametrize("turn", range(TESTS))
def test_it(turn):
    check()
""",
    "`torch.multiprocessing.spawn`": """
@pytest.mark.parametrize("turn", range(TESTS))
def test_it(turn, tmp_path):
    torch.multiprocessing.spawn(job, [f"file://{tmp_path}/store"], RANKS)
""",
    # This is torchrun, with its store on loopback.
    "torchrun": """
@pytest.mark.parametrize("turn", range(TESTS))
def test_it(turn):
    subprocess.run([sys.executable, "-m", "pyboost.torchrun", f"--nproc-per-node={RANKS}", __file__], check=True)

if __name__ == "__main__":
    job()
""",
    "`MultiProcessTestCase`": """
from torch.testing._internal import common_distributed

class TestIt(common_distributed.MultiProcessTestCase):
    world_size = RANKS

    def setUp(self):
        super().setUp()
        self._spawn_processes()

for turn in range(TESTS):
    setattr(TestIt, f"test_{turn}", lambda self: job(self.rank, f"file://{self.file_name}"))
""",
}
# Each process is charged its part of the pages that it shares.
MEMORY = """
def field(pid, file, name):
    return int(pathlib.Path(f"/proc/{pid}/{file}").read_text().partition(f"\\n{name}:")[2].split()[0])

@pytest.mark.ranks(RANKS, timeout=200)
def test_it(rank):
    check()
    dist.all_gather_object(pids := [None] * RANKS, os.getpid())
    if rank == 0:
        pids += [os.getppid(), field(os.getppid(), "status", "PPid")]
        pathlib.Path("kilobytes").write_text(str(sum(field(pid, "smaps_rollup", "Pss") for pid in pids)))
    dist.barrier()
"""


def seconds_of(*args: str, folder: Path) -> float:
    environment = os.environ | loopback.VARIABLES | {"OMP_NUM_THREADS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *args], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - start


def run_file(body: str, ranks: int, tests: int, folder: Path) -> tuple[float, list[float]]:
    """The seconds of the whole run, and of each test with its setup and teardown."""
    (folder / "test_it.py").write_text(f"RANKS, TESTS = {ranks}, {tests}{HEAD}{body}")
    whole = seconds_of("-m", "pytest", "--junitxml=times.xml", "test_it.py", folder=folder)
    return whole, [float(case.attrib["time"]) for case in ElementTree.parse(folder / "times.xml").iter("testcase")]


def main(folder: Path) -> None:
    run_file(WAYS[MARK], 1, 1, folder)  # This caches the bytecode.
    import_torch = statistics.median(seconds_of("-c", "import torch", folder=folder) for _ in range(5))
    times = {}
    for name, body in WAYS.items():
        count = TESTS if name == MARK or "--all" in sys.argv else 2
        whole, (first, *later) = run_file(body, RANKS, count, folder)
        times[name] = first, statistics.mean(later), whole + (TESTS - count) * min(first, *later)
    rows = [
        (
            name,
            f"{first:.2f}",
            f"{first / import_torch:.2f}",
            f"{later:.2f}",
            f"{file:.1f}",
            f"{file / times[MARK][2]:.1f}",
        )
        for name, (first, later, file) in times.items()
    ]
    titles = ("first test, s", "over `import torch`", "later tests, s", f"{TESTS} tests, s", "over the mark")
    print_table((f"{RANKS} ranks", *titles), rows)
    print(f"\n`import torch` takes {import_torch:.2f} s.")
    if sys.platform == "linux":
        run_file(MEMORY, MANY_RANKS, 1, folder)
        megabytes = int((folder / "kilobytes").read_text()) * 1024 / 1e6
        print(f"{MANY_RANKS} ranks take {megabytes:,.0f} MB, with pytest and the process that forks them.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
