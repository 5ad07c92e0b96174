"""What the pytest process and a rank say to each other. A message is a kind and a value.

A rank is given its `settings`, and says `ready` whenever it can take a test. It answers each `order` with a `report`,
and gets its `release` once all have reported or one has failed. An order of None ends its session. To read from
pytest's standard input a rank asks for `input`, which a `line` answers, and says `continue` when its debugger is done.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest

from ...devices.distributed.account.calls import Issued


class Settings(NamedTuple):
    folder: Path
    files: list[str]  # to collect
    xdist_input: dict[str, Any] | None  # What xdist told the worker that the ranks belong to.


class Order(NamedTuple):
    test: str
    init: bool
    coverage: dict[str, Any] | None
    shares_input: bool
    seed: int | None  # to shake the test under
    port: int = 0  # of the test's store
    shared_folder: Path = Path()


class Failure(NamedTuple):
    text: str  # as pytest prints it
    message: str  # the exception alone
    place: str = ""  # Equal for exceptions of one class that came through the same lines.
    stage: str = "call"
    has_lost_peer: bool = False


@dataclass
class Result:
    """How a test or a subtest went on one rank."""

    outcome: Literal["passed", "xpassed", "failed", "skipped", "xfailed", "exited"] = "passed"
    reason: str = ""
    is_strict: bool = False  # for an xpass
    failures: list[Failure] = field(default_factory=list)

    @property
    def has_passed(self) -> bool:
        return self.outcome in ("passed", "xpassed")


class Subtest(NamedTuple):
    name: str
    result: Result
    report: dict[str, Any]  # pytest's own, serialized


class Warned(NamedTuple):
    category: str
    built_in_base: type[Warning]
    text: str
    filename: str
    line: int


@dataclass
class Report(Result):
    subtests: list[Subtest] = field(default_factory=list)
    properties: list[Any] = field(default_factory=list)
    warnings: list[Warned] = field(default_factory=list)
    # From shaking: the calls in each world, and those whose results nothing waited for.
    histories: list[list[Issued]] = field(default_factory=list)
    unawaited: list[str] = field(default_factory=list)


@dataclass
class Verdict:
    """What a pool has to say of a test."""

    reports: dict[int, Report]  # by rank, in order of arrival
    deaths: list[str]
    hang: str = ""
    stacks: dict[int, str] = field(default_factory=dict)  # as faulthandler wrote them
    reusable: bool = False
    seed: int | None = None

    @property
    def has_passed(self) -> bool:
        return not (self.deaths or self.hang) and all(report.has_passed for report in self.reports.values())


def identify(item: pytest.Item) -> str:
    """A test's name in every process. Its node id may depend on the command line and on other plugins."""
    chain = item.listchain()
    inner = [node.name for node in chain if node.path == item.path and not isinstance(node, pytest.File)]
    return "::".join([str(item.path), *inner])
