"""`pyboost run --device NAME SCRIPT [ARGS]`: runs the script in this process, and reports on its ops."""

import argparse
import contextlib
import dataclasses
import os
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from ..devices.torch_bridge import enable_device
from ..dispatcher import profile
from ..dispatcher.profiler import Profile
from ..testing import MismatchError, shadow
from ..testing.conformance.shadowing import Tally
from .output import print_json, show, stdout_to_stderr


def run(args: argparse.Namespace, command: list[str]) -> int:
    tally = mismatch = None
    with stdout_to_stderr() if args.json else contextlib.nullcontext():
        device = enable_device(args.device).type
        # Hugging Face's libraries know devices by name: accelerate must be told ours, and `kernels` would refuse it.
        os.environ.setdefault("ACCELERATE_TORCH_DEVICE", device)
        os.environ.setdefault("USE_HUB_KERNELS", "NO")
        with profile(keep_events=False) as collected:
            try:
                with shadow() if args.shadow else contextlib.nullcontext() as tally:
                    status = _execute(command, quiet=MismatchError if args.shadow else ())
            except MismatchError as error:
                status, mismatch = 1, str(error)

    if args.json:
        print_json(_as_json(device, status, collected, tally, mismatch))
    else:
        show(f"\n{_report(device, collected, tally)}")
    if mismatch:
        show(f"\npyboost: shadow mode stopped the run at {mismatch}", file=sys.stderr)
    return status


def _execute(command: list[str], quiet: type[Exception] | tuple[()]) -> int:
    """Runs a script as `python` would, and returns the status that `python` would exit with.

    The script stays `__main__`, with its arguments and its path: its threads and atexit handlers may have yet to run.
    """
    script, module = Path(command[0]).absolute(), types.ModuleType("__main__")
    module.__file__ = str(script)
    sys.argv, sys.modules["__main__"] = list(command), module
    sys.path.insert(0, str(script.resolve().parent))
    try:
        exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), vars(module))
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except quiet:
        raise
    except (Exception, KeyboardInterrupt) as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _report(device: str, collected: Profile, tally: Tally | None) -> str:
    rows = [row for row in collected.rows() if row.device == device]
    fallbacks = [row for row in rows if row.route == "fallback"]
    lines = [collected.table(), ""] if collected.rows() else []
    decomposed = [row for row in rows if row.route == "decomposed"]
    launches = sum(row.launches for row in decomposed)
    if not rows:
        lines.append(f'No op ran on {device}. The script must put its tensors there, as with x.to("{device}").')
    elif fallbacks:
        fell, calls = sum(row.calls for row in fallbacks), sum(row.calls for row in rows) - launches
        lines.append(f"{fell:,} of {calls:,} calls on {device} fell back. The slowest is {fallbacks[0].op}.")
    else:
        lines.append(f"No call on {device} fell back.")
    if decomposed:
        worst = max(decomposed, key=lambda row: row.launches - row.calls)
        lines.append(f"Decomposed calls: {sum(row.calls for row in decomposed):,}. Their launches: {launches:,}.")
        if worst.launches > worst.calls:
            lines.append(f"A kernel for {worst.op} would save the most: {worst.launches - worst.calls:,}.")
    if tally is not None:
        lines.append(f"Kernel calls that agreed with the CPU: {tally.compared.total():,}.")
        lines += [f"Not compared: {op}: {reason}." for op, reason in tally.not_compared.items()]
    return "\n".join(lines)


def _as_json(device: str, status: int, collected: Profile, tally: Tally | None, mismatch: str | None) -> dict[str, Any]:
    rows = [dataclasses.asdict(row) | {"tiling_keys": sorted(row.tiling_keys)} for row in collected.rows()]
    shadowed = None if tally is None else vars(tally) | {"mismatch": mismatch}
    return {"device": device, "exit_status": status, "ops": rows, "shadow": shadowed}
