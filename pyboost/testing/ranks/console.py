"""pytest's standard input and output, as handed to the ranks for one test: under `-s`, or to a debugger."""

import sys

import pytest


class Console:
    def __init__(self, config: pytest.Config) -> None:
        self.is_live = config.getoption("capture", None) == "no"  # Whether output is shown as it comes.
        self.was_read = False
        self._config = config
        self._capture = None if self.is_live else config.pluginmanager.get_plugin("capturemanager")
        self._open_line: int | None = None  # The rank whose last line has no end yet.

    def attend(self) -> None:
        """A rank is about to ask for input, so there is a person to show the output to."""
        if not self.was_read:
            self._config.hook.pytest_enter_pdb(config=self._config, pdb=None)  # Plugins stop their timeouts.
            if self._capture is not None:
                self._capture.suspend(in_=True)
        self.is_live = self.was_read = True

    def show(self, rank: int, text: str) -> None:
        for line in text.splitlines(keepends=True):
            if self._open_line != rank:
                self._end_line()
                sys.stdout.write(f"[rank {rank}] ")
            sys.stdout.write(line)
            self._open_line = None if line.endswith("\n") else rank
        sys.stdout.flush()

    def read_line(self) -> str:
        line = sys.stdin.readline()
        if sys.stdin.isatty():  # The terminal has echoed the line's end.
            self._open_line = None
        self._end_line()
        return line

    def close(self) -> None:
        self._end_line()
        if self.was_read and self._capture is not None:
            self._capture.resume()

    def _end_line(self) -> None:
        if self._open_line is not None:
            sys.stdout.write("\n")
            self._open_line = None
