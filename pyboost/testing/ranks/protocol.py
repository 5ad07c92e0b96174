"""What the pytest process and a rank say to each other. A message is a kind and a value.

A rank is given its `settings`, and says `ready` whenever it can take a test. It answers each `order` with a `report`,
and gets its `release` once all have reported or one has failed. An order of None ends its session. To read from
pytest's standard input a rank asks for `input`, which a `line` answers, and says `continue` when its debugger is done.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest


class Order(NamedTuple):
    test: str
    init: bool
    coverage: dict[str, Any] | None
    shares_input: bool
    port: int = 0  # of the test's store
    shared_folder: Path = Path()


@dataclass
class Report:
    outcome: Literal["passed", "failed", "skipped", "xfailed", "exited"] = "passed"
    text: str = ""
    stage: str = ""
    properties: list[Any] = field(default_factory=list)
    warnings: list[tuple[str, str, str, int]] = field(default_factory=list)  # category, text, file, line


def identify(item: pytest.Item) -> str:
    """A test's name in every process. Its node id may depend on the command line and on other plugins."""
    chain = item.listchain()
    inner = [node.name for node in chain if node.path == item.path and not isinstance(node, pytest.File)]
    return "::".join([str(item.path), *inner])
