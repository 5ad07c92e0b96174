"""The `pyboost` command. Each subcommand is a module with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import importlib
import importlib.metadata
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..dispatcher.text import printable, shortened, suggest
from .output import UsageError

__all__ = ["main"]

_COMMANDS = {
    "ops": "list the ops and the devices that implement them, or describe one",
    "devices": "list the installed devices and their kernels",
    "new-device": "write a plugin package for a new device",
    "run": "run a script boosted; or on a device, and rank the ops that fell back",
    "check": "check a device's memory and kernels against the CPU",
    "build": "compile the C++ core for this torch and Python",
    "explain": "show how npusim tiles a Pad or a Tile",
}
_MISUSE, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit status: 1 if a check failed, 2 if the command was wrong."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        status = _run(words)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains as it exits.
        return _BROKEN_PIPE
    except Exception as error:
        if not (isinstance(error, UsageError) or _is_pyboosts(error)):
            raise
        print(f"pyboost: {printable(shortened(' '.join(str(error).split())))}", file=sys.stderr)
        return _MISUSE
    return status


def _is_pyboosts(error: Exception) -> bool:
    from ..dispatcher.errors import PyboostError  # Late, since it imports torch.

    return isinstance(error, PyboostError)


def _run(words: list[str]) -> int:
    if words and words[0] in _COMMANDS:
        name = words[0]
        command = importlib.import_module(f".{name.replace('-', '_')}", __name__)
        parser = _Parser(prog=f"pyboost {name}", description=_COMMANDS[name], allow_abbrev=False)
        command.add_arguments(parser)
        status: int = command.run(parser.parse_args(words[1:]))
        return status
    if words and not words[0].startswith("-"):
        raise UsageError(f"there is no command {words[0]!r}{suggest(words[0], _COMMANDS)}")

    parser = _Parser(prog="pyboost", description="Bring up a PyTorch device, and check its kernels.")
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    if parser.parse_args(words).version:
        print(f"pyboost {importlib.metadata.version('pyboost-dispatcher')}")
        return 0
    parser.print_help(sys.stderr)
    return _MISUSE
