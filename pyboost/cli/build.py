"""`pyboost build`."""

import argparse
import concurrent.futures
import platform
import sys
import time

import torch

from ..dispatcher.compiled import cache
from ..dispatcher.compiled.build import build, is_built


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "CXX names the compiler, and XDG_CACHE_HOME the folder whose pyboost/ keeps the result."


def run(args: argparse.Namespace) -> int:
    if is_built():
        print(f"The core is up to date: {cache.library()}")
        return 0
    start = time.monotonic()
    line = f"Compiling the core for torch {torch.__version__} and Python {platform.python_version()}"
    print(f"{line} ...", end="" if sys.stdout.isatty() else "\n", flush=True)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            building = pool.submit(build)
            while concurrent.futures.wait([building], timeout=1).not_done:
                _print_on_terminal(f"\r{line} ... {time.monotonic() - start:.0f} s")
    finally:
        _print_on_terminal("\n")
    building.result()
    print(f"Built in {time.monotonic() - start:.0f} s: {cache.library()}")
    return 0


def _print_on_terminal(text: str) -> None:
    if sys.stdout.isatty():
        print(text, end="", flush=True)
