"""Tells the user's pytest how a test went on the ranks, as if it had run there."""

import bdb
import warnings
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import pytest

from ...dispatcher.signals import unless_interrupt
from . import account
from .account import Account
from .protocol import Result, Subtest, Verdict, Warned

_SUBTESTS = pytest.StashKey[list[pytest.TestReport]]()


class Failed(pytest.fail.Exception):  # type: ignore[misc, name-defined]
    def __init__(self, accounts: Sequence[Account]) -> None:
        super().__init__(_text(accounts), pytrace=False)
        self.summary = accounts[0].summary


class Debugged(Failed, bdb.BdbQuit):
    """A failure that has been debugged on its rank. `--pdb` stops at no BdbQuit, and here has nothing to show."""


def announce(item: pytest.Item, verdict: Verdict, orders: Sequence[str], was_debugged: bool) -> None:
    """Return, or raise, as the test's own body would have."""
    reports = verdict.reports
    for report in reports.values():
        item.user_properties += [pair for pair in map(tuple, report.properties) if pair not in item.user_properties]
    for warned in dict.fromkeys(warned for report in reports.values() for warned in report.warnings):
        _record_warning(item, warned)
    subtests = item.stash[_SUBTESTS] = [_subtest_report(item, each) for each in _subtests_by_name(verdict)]

    if exited := _first(reports, "exited"):
        pytest.exit(exited.reason)
    accounts = account.of_failure(reports, verdict.deaths, in_full=is_in_full(item))
    if count := sum(subtest.failed for subtest in subtests):
        accounts.append(Account(line := f"contains {count} failed subtest{'s' * (count > 1)}", line))
    if verdict.hang:  # It is the likely effect of any other failure.
        stacks = account.of_stacks(verdict.stacks, reports, in_full=is_in_full(item))
        accounts.append(Account(verdict.hang, f"{verdict.hang}\n\n{stacks}"))
    for text in orders:
        try:
            warnings.warn_explicit(text, RuntimeWarning, *_location(item))
        except unless_interrupt(RuntimeWarning):  # A filter has made it an error.
            accounts.append(Account(text.partition(":\n")[0], text))
    if accounts and verdict.seed is not None:
        accounts.append(Account("", account.of_seed(verdict.seed, reports)))
    if accounts:
        raise (Debugged if was_debugged else Failed)(accounts)
    if xfailed := _first(reports, "xfailed"):
        pytest.xfail(xfailed.reason)
    if skipped := _first(reports, "skipped"):
        pytest.skip(skipped.reason)
    if xpassed := _first(reports, "xpassed"):  # The test or a fixture may have added the mark.
        item.add_marker(pytest.mark.xfail(reason=xpassed.reason, strict=xpassed.is_strict))


def is_in_full(item: pytest.Item) -> bool:
    return bool(item.config.getoption("fulltrace", False))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    """Output is no longer captured by now, so this is where subtests are reported."""
    while item.stash.get(_SUBTESTS, None):
        item.ihook.pytest_runtest_logreport(report=item.stash[_SUBTESTS].pop(0))
    report = yield
    if call.excinfo and isinstance(call.excinfo.value, Failed) and getattr(report.longrepr, "reprcrash", None):
        crash = report.longrepr.reprcrash
        crash.message, (crash.path, crash.lineno) = call.excinfo.value.summary, _location(item)
    return report


def _location(item: pytest.Item) -> tuple[str, int]:
    return str(item.path), (item.location[1] or 0) + 1


def _first(results: Mapping[int, Result], outcome: str) -> Result | None:
    return next((result for result in results.values() if result.outcome == outcome), None)


def _text(accounts: Sequence[Account]) -> str:
    return "\n\n".join(each.text for each in accounts)


def _subtests_by_name(verdict: Verdict) -> list[dict[int, Subtest]]:
    """Each subtest, on the ranks that ran it. Those of one name are told apart by their order."""
    found: dict[tuple[str, int], dict[int, Subtest]] = {}
    for rank, report in verdict.reports.items():
        seen: Counter[str] = Counter()
        for subtest in report.subtests:
            seen[subtest.name] += 1
            found.setdefault((subtest.name, seen[subtest.name]), {})[rank] = subtest
    return list(found.values())


def _subtest_report(item: pytest.Item, subtests: Mapping[int, Subtest]) -> pytest.TestReport:
    results = {rank: subtest.result for rank, subtest in subtests.items()}
    data: dict[str, Any] = next(iter(subtests.values())).report | {"nodeid": item.nodeid, "outcome": "passed"}
    data.pop("wasxfail", None)
    if accounts := account.of_failure(results, [], in_full=is_in_full(item)):
        data |= {"outcome": "failed", "longrepr": f"{accounts[0].summary}\n\n{_text(accounts)}"}
    elif left := _first(results, "xfailed") or _first(results, "skipped"):
        data |= {"outcome": "skipped", "longrepr": (*_location(item), left.reason)}
        data |= {"wasxfail": left.reason} if left.outcome == "xfailed" else {}
    report: pytest.TestReport = item.config.hook.pytest_report_from_serializable(config=item.config, data=data)
    report.context.kwargs.update(data["_subtest.context"]["kwargs"])  # pytest has just quoted them a second time.
    return report


def _record_warning(item: pytest.Item, warned: Warned) -> None:
    """The rank's filters have had their say, so this goes straight to the summary."""
    kind, text = warned.built_in_base, warned.text
    if warned.category != kind.__name__:
        if hasattr(item.config, "workerinput"):  # xdist's first process would import the class, which it may not find.
            text = f"{warned.category}: {text}"
        else:
            kind = type(warned.category, (kind,), {})
    message = warnings.WarningMessage(kind(text), kind, warned.filename, warned.line)
    details = {"warning_message": message, "when": "runtest", "nodeid": item.nodeid, "location": None}
    item.ihook.pytest_warning_recorded.call_historic(kwargs=details)
