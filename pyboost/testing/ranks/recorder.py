"""On a rank: turns what pytest says of one test into a Report."""

import contextlib
import json
import re
import traceback
import warnings
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from ...devices.distributed.errors import PeerError
from .protocol import Failure, Report, Result, Subtest, Warned

# Frames that only pass a call on. pytest would print the source of the innermost, with all its docstring.
_HIDDEN = re.compile(r"(pyboost|torch_pyboost|torch\.distributed\.(distributed_c10d|c10d_logger))(\.|$)")
# How plain gloo says it, and torch's C++ when it passes our error on as a RuntimeError.
_LOST_PEER = re.compile(r"Connection (closed|reset) by peer|\bPeerError: ")
_STRICT_XPASS = "[XPASS(strict)] "


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._report = config, Report()

    @contextlib.contextmanager
    def recording(self, item: pytest.Item, report: Report) -> Iterator[None]:
        self._report = report
        try:
            yield
        except pytest.exit.Exception as request:  # This is how a debugger quits.
            report.outcome, report.reason = "exited", request.msg
        report.properties = json.loads(json.dumps(item.user_properties, default=str))  # Not all can be pickled.
        if report.outcome != "exited" and any(subtest.result.failures for subtest in report.subtests):
            report.outcome = "failed"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if call.excinfo is not None:
            report.pyboost_exception = _describe(call.excinfo)  # A subtest's report is a copy, which keeps this.
        return report

    @pytest.hookimpl(specname="pytest_runtest_makereport")
    def pytest_hide_frames(self, call: pytest.CallInfo[None]) -> None:
        """This is no wrapper, since it must come after the hook that fills in the exception of a unittest case."""
        if call.excinfo is not None:
            _hide_frames(call.excinfo.value)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "context"):
            _note(result := Result(), report)
            data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
            data |= {"longrepr": None, "user_properties": [], "sections": []}
            self._report.subtests.append(Subtest(str(report.head_line), result, data))
            return
        _note(self._report, report)
        if report.when == "teardown" and report.caplog:
            print(report.caplog)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            kind, text = warning_message.category, str(warning_message.message)
            base = next(each for each in kind.__mro__ if each.__module__ == "builtins" and issubclass(each, Warning))
            self._report.warnings.append(
                Warned(kind.__name__, base, text, warning_message.filename, warning_message.lineno)
            )


def _note(result: Result, report: pytest.TestReport) -> None:
    """Add one stage of the test: its setup, call or teardown."""
    # An xfail that passes here may yet fail on another rank, so the user's session judges it.
    if report.failed and isinstance(report.longrepr, str) and report.longrepr.startswith(_STRICT_XPASS):
        result.outcome, result.reason, result.is_strict = "xpassed", report.longrepr.removeprefix(_STRICT_XPASS), True
    elif report.failed:
        text = report.longreprtext
        message, place, has_lost_peer = getattr(report, "pyboost_exception", (text, "", False))
        result.outcome = "failed"
        result.failures.append(Failure(text, message, place, str(report.when), has_lost_peer))
    elif result.outcome == "failed":
        return
    elif hasattr(report, "wasxfail"):
        result.outcome = "xpassed" if report.passed else "xfailed"
        result.reason = report.wasxfail.removeprefix("reason: ")
    elif isinstance(report.longrepr, tuple):
        result.outcome, result.reason = "skipped", report.longrepr[2].removeprefix("Skipped: ")


def _describe(excinfo: pytest.ExceptionInfo[BaseException]) -> tuple[str, str, bool]:
    error = excinfo.value
    message = excinfo.exconly(tryshort=True)
    message = re.sub(rf"^[\w.<>]+\.(?={re.escape(type(error).__name__)}\b)", "", message)  # The class needs no module.
    lines = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _HIDDEN.match(str(frame.f_globals.get("__name__")))
    ]
    has_lost_peer = any(
        isinstance(each, PeerError) or (isinstance(each, RuntimeError) and _LOST_PEER.search(str(each)))
        for each in (error, error.__cause__)
    )
    return message, " ".join([type(error).__name__, *lines]), has_lost_peer


def _hide_frames(error: BaseException) -> None:
    """pytest leaves out the frames of a module that has `__tracebackhide__`, unless it is given `--full-trace`."""
    errors = [error]
    for each in errors:
        for frame, _ in traceback.walk_tb(each.__traceback__):
            if _HIDDEN.match(str(frame.f_globals.get("__name__"))):
                frame.f_globals["__tracebackhide__"] = True
        errors += [link for link in (each.__cause__, each.__context__) if link is not None and link not in errors]
