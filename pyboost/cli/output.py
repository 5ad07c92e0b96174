"""What the commands have in common in printing."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.console import Console, RenderableType
from rich.table import Table

from ..dispatcher.text import printable

_UNLIMITED = 10_000


class UsageError(Exception):
    """The command line is wrong."""


def add_json_flag(parser: argparse.ArgumentParser, default: object = False) -> None:
    parser.add_argument("--json", action="store_true", default=default, help="print only JSON on standard output")


def show(*lines: object, file: TextIO | None = None) -> None:
    """Prints lines. Names, paths and docs come from users' files, so their control characters are spelt out."""
    _print(printable("\n".join(map(str, lines))), file or sys.stdout)


def _print(text: str, file: TextIO) -> None:
    encoding = file.encoding or "utf-8"  # It may lack some of the user's letters.
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[RenderableType]], *, header: bool = True) -> None:
    """A column whose name starts with > is aligned right. Only the last one wraps, and only on a terminal."""
    table = Table(box=None, pad_edge=False, show_header=header)
    for name in columns:
        justify = "right" if name.startswith(">") else "left"
        table.add_column(name.lstrip(">"), justify=justify, no_wrap=name != columns[-1], overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in row))
    console = Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else _UNLIMITED)
    with console.capture() as capture:
        console.print(table)
    _print("\n".join(line.rstrip() for line in capture.get().splitlines()), sys.stdout)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps what other people's code prints, from Python, from C or from a child process, out of our output."""
    stream = sys.stdout
    stream.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        stream.flush()
        os.dup2(saved, 1)
        os.close(saved)
