"""`pyboost check NAME`."""

import argparse
import contextlib
import dataclasses
import sys
import time
from collections import Counter

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from ..dispatcher import ArgumentValueError
from ..dispatcher.call.op import Op
from ..testing.conformance.suite import MEMORY, Result, check_memory, check_op, decomposed_ops, select
from ..testing.conformance.trial import enable
from .output import add_json_flag, print_json, print_table, show, stdout_to_stderr

_STYLES = {"passed": "green", "failed": "bold red", "unchecked": "yellow", "skipped": "yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", metavar="NAME", help="an installed device")
    parser.add_argument("--op", action="append", help="check only this op; may be repeated")
    parser.add_argument("--rules", action="store_true", help="also check every decomposed op; this takes long")
    parser.add_argument("--strict", action="store_true", help="also fail if a kernel could not be checked")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    if args.device == "cpu":
        raise ArgumentValueError("cpu is what devices are checked against; `pyboost devices` lists the others")
    start = time.perf_counter()
    with stdout_to_stderr(), contextlib.ExitStack() as undo:
        # The cases are too small to share out, and on a busy machine torch's threads wait long for each other.
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        place = enable(args.device)
        ops = [*select(place.type, args.op), *(decomposed_ops(place.type) if args.rules else ())]
        results = _check(place, list(dict.fromkeys(ops)))
    counts = Counter(result.status for result in results)
    ok = not counts["failed"] and not (args.strict and counts["unchecked"])
    if args.json:
        print_json({"device": place.type, "ok": ok, "results": list(map(dataclasses.asdict, results))})
    else:
        _print_report(results)
        tally = ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status])  # type: ignore[index]
        show(f"\n{place.type}: {tally} in {time.perf_counter() - start:.1f} s")
    return 0 if ok else 1


def _check(place: torch.device, ops: list[Op]) -> list[Result]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(MEMORY, total=1 + len(ops))
        results = [check_memory(place)]
        for op in ops:
            progress.update(task, description=op.name, advance=1, refresh=True)
            if not console.is_terminal:  # If a kernel takes the process down, a log still shows which.
                show(f"[{len(results)}/{len(ops)}] {op.name}", file=sys.stderr)
            results.append(check_op(op, place, results[0]))
    return results


def _print_report(results: list[Result]) -> None:
    print_table(["op", "result", ">cases", ">fell back", ">dtypes", "note"], map(_row, results))
    for result in results:
        if result.status == "failed":
            # As comments, so that the whole block can be pasted.
            show("\n# " + f"{result.name}: {result.detail}".replace("\n", "\n# "))
            show(result.reproducer)


def _row(result: Result) -> list[str | Text]:
    figures = [f"{figure:,}" if figure else "" for figure in (result.cases, result.fell_back, len(result.dtypes))]
    note = "see below" if result.status == "failed" else result.detail
    return [result.name, Text(result.status, _STYLES[result.status]), *figures, note]
