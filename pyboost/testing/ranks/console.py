"""pytest's standard input and output, as handed to the ranks for one test: under `-s`, or to a debugger."""

import sys
import time
from collections.abc import Mapping

import pytest

from ...devices.distributed.account.wording import fold
from ...devices.distributed.errors import name_ranks
from .account import without_echo
from .processes import Rank
from .protocol import Report

TURN = 2.0  # Seconds that the others' debuggers wait for the next prompt of the rank that was answered last.


class Console:
    def __init__(self, item: pytest.Item) -> None:
        self.is_live = item.config.getoption("capture", None) == "no"  # Whether output is shown as it comes.
        self.was_read = False
        self._item = item
        self._capture = None if self.is_live else item.config.pluginmanager.get_plugin("capturemanager")
        self._outputs: dict[int, str] = {}
        self._open_line: Rank | None = None  # The rank whose last line has no end yet.

    def serve(self, ranks: list[Rank]) -> None:
        """Show what the ranks print, and give one of them a line of input. A debugger keeps its turn for a while."""
        has_turn = [rank for rank in ranks if rank.turn_ends > time.monotonic()]
        asking = next((rank for rank in has_turn or ranks if rank.wants_input), None)
        if asking is not None and not self.was_read:  # So there is a person to show the output to.
            self._item.config.hook.pytest_enter_pdb(config=self._item.config, pdb=None)  # Plugins stop their timeouts.
            if self._capture is not None:
                self._capture.suspend(in_=True)
            self.is_live = self.was_read = True
        for rank in ranks:
            if self.is_live and not rank.wants_input:  # One that waits for its turn shows its prompt when that comes.
                self._show(rank)
        if asking is not None:
            self._show(asking)
            asking.tell("line", sys.stdin.readline())
            asking.wants_input, asking.turn_ends = False, time.monotonic() + TURN
            if sys.stdin.isatty():  # The terminal has echoed the line's end.
                self._open_line = None
            self._end_line()

    def close(self, ranks: list[Rank]) -> None:
        """Show the rest of their output, or keep it for the test's report."""
        if self.is_live:
            for rank in ranks:
                self._show(rank)
        self._outputs = {rank.number: rank.output.read() for rank in ranks if not self.is_live}
        self._copy_logs(ranks)
        self._end_line()
        if self.was_read and self._capture is not None:
            self._capture.resume()

    def add_to_report(self, reports: Mapping[int, Report]) -> None:
        outputs = {rank: without_echo(text, reports.get(rank, Report())) for rank, text in self._outputs.items()}
        for text, ranks in fold(outputs).items():
            if text.strip():
                self._item.add_report_section("call", f"output of {name_ranks(ranks)}", text)

    def _copy_logs(self, ranks: list[Rank]) -> None:
        """Only pytest's own process may write to its `log_file`."""
        if (logging := self._item.config.pluginmanager.get_plugin("logging-plugin")) is not None:
            log = logging.log_file_handler.stream
            log.writelines(f"[rank {rank.number}] {line}" for rank in ranks for line in rank.log)
            log.flush()

    def _show(self, rank: Rank) -> None:
        for line in rank.output.read().splitlines(keepends=True):
            if self._open_line is not rank:
                self._end_line()
                sys.stdout.write(f"[rank {rank.number}] ")
            sys.stdout.write(line)
            self._open_line = None if line.endswith("\n") else rank
        sys.stdout.flush()

    def _end_line(self) -> None:
        if self._open_line is not None:
            sys.stdout.write("\n")
            self._open_line = None
