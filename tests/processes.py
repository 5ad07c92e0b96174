"""Runs Python in a process of its own, for what can happen only once in each."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


def python(*args, timeout=200, path=(), **environment):
    """Returns what the process printed, and fails the test if it failed."""
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT / "tests", *path]))
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(
        command, env={**os.environ, **environment}, cwd=ROOT, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def run_source(source, **options):
    return python("-c", textwrap.dedent(source), **options)


def torchrun_command(script, *args, ranks=2, options=()):
    return [sys.executable, "-m", "pyboost.torchrun", f"--nproc-per-node={ranks}", *options, script, *args]


def torchrun(script, *args, ranks=2, options=(), **environment):
    command = torchrun_command(script, *args, ranks=ranks, options=options)
    return python(*command[1:], OMP_NUM_THREADS="1", **environment)
