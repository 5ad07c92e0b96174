"""`pyboost run [--report | --device NAME] SCRIPT [ARGS]`. With no device it imports no torch."""

import argparse
import os
import sys
from pathlib import Path

from .output import UsageError, add_json_flag, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", action="store_true", help="at the end, list the calls that were boosted or not")
    parser.add_argument("--device", metavar="NAME", help="an installed device to enable, in place of the boost")
    parser.add_argument("--shadow", action="store_true", help="compare each kernel with the CPU as it runs")
    add_json_flag(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS]", help="as for python")
    parser.usage = "%(prog)s [--report | --device NAME [--shadow] [--json]] SCRIPT [ARGS ...]"


def run(args: argparse.Namespace) -> int:
    command = args.command[args.command[:1] == ["--"] :]
    _check_script(command)
    if args.device is not None:
        if args.report:
            raise UsageError("--report tells of the boost, which --device replaces")
        from . import run_on_device

        return run_on_device.run(args, command)
    if args.shadow or args.json:
        raise UsageError(f"{'--shadow' if args.shadow else '--json'} needs --device NAME")
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        show("pyboost: going on without a boost, since TORCH_DEVICE_BACKEND_AUTOLOAD turns it off", file=sys.stderr)
    # In a new Python, the script can still set variables before it imports torch, and its children are boosted too.
    boosted = os.environ | {"PYBOOST_BOOST": "report" if args.report else "1"}
    return os.execve(sys.executable, [sys.executable, "--", *command], boosted)


def _check_script(command: list[str]) -> None:
    if not command:
        raise UsageError("give a script to run, as in `pyboost run train.py`")
    try:
        Path(command[0]).open("rb").close()
    except OSError as error:
        raise UsageError(f"cannot read the script {command[0]!r}: {error.strerror}") from None
