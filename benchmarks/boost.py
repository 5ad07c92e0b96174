"""Unmodified programs, boosted and otherwise sped up, beside plain torch. Each setting is a process of its own.

The processes take turns, and the boosted ones must agree with the plain ones in every bit. On a busy machine,
BENCH_CLOCK=cpu counts processor time, which is fair on one thread. The programs need `pip install -e ".[bench]"`.
"""

import argparse
import ctypes.util
import hashlib
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from programs import PROGRAMS
from small_programs import NOT_TUNED, TUNED


class Group(NamedTuple):
    title: str
    programs: list[Callable]
    rounds: int
    warm_ups: int
    steps: int


class Run(NamedTuple):
    seconds: list[float]
    peak: int
    digest: str


class Failure(Exception):
    """Its message stands in the table, in place of a figure."""


# A small program's process spends most of its time on imports, so it gets fewer rounds of more steps.
GROUPS = {
    "tuned": Group("Small tensors, tuned to", TUNED, rounds=2, warm_ups=1, steps=5),
    "untuned": Group("Small tensors, not tuned to", NOT_TUNED, rounds=2, warm_ups=1, steps=5),
    "large": Group("Large tensors", PROGRAMS, rounds=3, warm_ups=1, steps=4),
}
BY_NAME = {program.__name__: (group, program) for group in GROUPS.values() for program in group.programs}
TCMALLOC = ctypes.util.find_library("tcmalloc_minimal")
SETTINGS = {
    "plain": {},
    "boosted": {"PYBOOST_BOOST": "1"},
    "huge-pages": {"THP_MEM_ALLOC_ENABLE": "1"},
    **({"tcmalloc": {"LD_PRELOAD": TCMALLOC}} if TCMALLOC else {}),
    "compile": {"BENCH_COMPILE": "1"},
}
CLOCK = time.process_time if os.environ.get("BENCH_CLOCK") == "cpu" else time.perf_counter


def measure(name: str, steps: int | None) -> Run:
    group, program = BY_NAME[name]
    compiling = os.environ.get("BENCH_COMPILE") == "1"
    hot = torch.compile if compiling else lambda function: function
    torch.manual_seed(0)
    step = hot(program()) if program in PROGRAMS else program(hot)
    warm_ups = group.warm_ups + 3 * compiling  # It compiles again when a shape changes or an optimiser has its state.
    seconds, digest = [], hashlib.sha256()
    for _ in range(warm_ups + (steps or group.steps)):
        start = CLOCK()
        result = step()
        seconds.append(CLOCK() - start)
        digest.update(result.detach().contiguous().numpy())
    return Run(seconds[warm_ups:], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, digest.hexdigest())


def in_a_process(name: str, setting: str, threads: int, options: argparse.Namespace) -> Run:
    switches = {variable for variables in SETTINGS.values() for variable in variables}
    environment = {variable: value for variable, value in os.environ.items() if variable not in switches}
    environment |= SETTINGS[setting] | dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
    command = [sys.executable, __file__, "--here", name, *([f"--steps={options.steps}"] if options.steps else [])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=options.compile_limit if setting == "compile" else None)
        except subprocess.TimeoutExpired:
            raise Failure(f"over {options.compile_limit} s") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # With its compilers, which would slow the next process.
    if process.returncode:
        print(f"{name}, {setting}: exit status {process.returncode}\n{errors[-1000:]}", file=sys.stderr)
        raise Failure("not installed" if "ModuleNotFoundError" in errors else "crashed")
    if setting == "boosted":  # A boost that cannot work says so, and its figure would mislead.
        sys.stderr.writelines(line for line in errors.splitlines(True) if line.startswith("pyboost:"))
    return Run(*json.loads(output.splitlines()[-1]))


def compare(name: str, threads: int, options: argparse.Namespace) -> dict[str, float | str]:
    """Plain torch's milliseconds, each other setting's speed over that, and the boost's share of peak memory."""
    runs, failures = {setting: [] for setting in options.settings}, {}
    for _ in range(options.rounds or BY_NAME[name][0].rounds):
        for setting in runs:
            if setting not in failures and "plain" not in failures:
                try:
                    runs[setting].append(in_a_process(name, setting, threads, options))
                except Failure as failure:
                    failures[setting] = str(failure)
    if "plain" in failures:
        return {"plain": failures["plain"]}
    runs = {setting: done for setting, done in runs.items() if setting not in failures}
    digests = {setting: {run.digest for run in done} for setting, done in runs.items()}
    if len(digests["plain"]) > 1:
        return {"plain": "bits vary"}
    seconds = {key: statistics.median(each for run in done for each in run.seconds) for key, done in runs.items()}
    figures = {setting: seconds["plain"] / seconds[setting] for setting in runs} | {"plain": seconds["plain"] * 1e3}
    if "boosted" in runs:
        peak, boosted_peak = (statistics.median(run.peak for run in runs[setting]) for setting in ("plain", "boosted"))
        figures["peak memory"] = boosted_peak / peak
        if digests["boosted"] != digests["plain"]:
            failures["boosted"] = "bits differ"
    return figures | failures


def rows(programs: list[Callable], threads: int, options: argparse.Namespace, wrong: list[str]) -> Iterator[list[str]]:
    def shown(cell: float | str, form: str = ".2f") -> str:
        return cell if isinstance(cell, str) else format(cell, form)

    ratios = {column: [] for column in columns(options)}
    for program in programs:
        figures = compare(program.__name__, threads, options)
        if {figures["plain"], figures.get("boosted")} & {"crashed", "bits vary", "bits differ"}:
            wrong.append(program.__name__)
        for column, seen in ratios.items():
            if isinstance(figures.get(column), float):
                seen.append(figures[column])
        yield [program.__doc__, shown(figures["plain"], ",.0f"), *(shown(figures.get(key, "")) for key in ratios)]

    def summary(combine: Callable[[list[float]], float], seen: list[float]) -> str:
        return shown(combine(seen)) + f" ({len(seen)} of {len(programs)})" * (len(seen) < len(programs)) if seen else ""

    yield ["geometric mean", "", *(summary(statistics.geometric_mean, seen) for seen in ratios.values())]
    yield ["worst", "", *(summary(max if key == "peak memory" else min, seen) for key, seen in ratios.items())]


def columns(options: argparse.Namespace) -> list[str]:
    return options.settings[1:] + ["peak memory"] * ("boosted" in options.settings)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"programs: {', '.join(BY_NAME)}")
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"programs or groups (small, {', '.join(GROUPS)}); by default all")
    add("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS), help="only these, beside plain")
    add("--no-compile", action="store_true", help="leave out torch.compile, which takes most of the time")
    add("--compile-limit", type=int, default=180, metavar="SECONDS", help="for each process that compiles")
    add("--threads", nargs="+", type=int, default=[1, 2])
    add("--rounds", type=int, help="processes for each setting")
    add("--steps", type=int, help="timed steps in each process")
    add("--here", choices=BY_NAME, metavar="NAME", help="run one program in this process and its environment, for perf")
    options = parser.parse_args()
    if unknown := set(options.names) - {*BY_NAME, *GROUPS, "small"}:
        parser.error(f"no program or group is called {', '.join(sorted(unknown))}")
    options.names = options.names + ["tuned", "untuned"] * ("small" in options.names) or list(GROUPS)
    chosen = {"plain", *options.settings} - ({"compile"} if options.no_compile else set())
    options.settings = [setting for setting in SETTINGS if setting in chosen]
    return options


def main() -> None:
    options, wrong = parse(), []
    if options.here:
        print(json.dumps(measure(options.here, options.steps)))
        return
    from timing import machine, print_table  # It imports pyboost, which a plain process must not.

    for threads in options.threads:
        torch.set_num_threads(threads)
        print(f"{machine()}\n")
        for key, group in GROUPS.items():
            if chosen := [program for program in group.programs if {key, program.__name__} & set(options.names)]:
                print_table([group.title, "plain, ms", *columns(options)], rows(chosen, threads, options, wrong))
    if wrong:
        sys.exit(f"These crashed, or gave other bits: {', '.join(dict.fromkeys(wrong))}")


if __name__ == "__main__":
    main()
