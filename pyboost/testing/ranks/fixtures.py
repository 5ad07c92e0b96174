"""These fixtures exist only on the ranks, so they take no name from a run without the mark."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import torch
import torch.distributed as c10d

from ...devices.distributed import c10d_ops
from ...devices.distributed.account import calls
from ...devices.distributed.watch import tap
from ...dispatcher.signals import suppress


@pytest.fixture(scope="session")
def rank() -> int:
    return int(os.environ["RANK"])


@pytest.fixture(scope="session")
def world_size() -> int:
    return int(os.environ["WORLD_SIZE"])


@pytest.fixture
def shared_tmp_path(pytestconfig: pytest.Config) -> Path:
    """An empty folder that all ranks of the test see. `tmp_path` is each rank's own."""
    session: Any = pytestconfig.pluginmanager.get_plugin("pyboost-rank")
    return Path(session.order.shared_folder)


class CommCall(NamedTuple):
    """A call as a test sees it. Its ranks are global ones."""

    name: str
    shapes: list[tuple[int, ...] | None]
    dtypes: list[torch.dtype]
    group: str
    ranks: list[int]
    source: int | None
    target: int | None
    tag: int | None
    line: str


@pytest.fixture
def comm_calls() -> Iterator[list[CommCall]]:
    """The calls that this rank has made, in order. The list grows as it makes more, and may be cleared."""
    made: list[CommCall] = []

    def observe(issued: calls.Issued) -> None:
        made.append(_as_comm_call(issued))

    calls.observers.append(observe)
    # A checked group records its own calls. Another's are read as the watcher reads them, unless that is at work.
    c10d_ops.tap = c10d_ops.tap or _record_unchecked
    c10d_ops.install(__name__)
    yield made
    c10d_ops.remove(__name__)
    if c10d_ops.tap is _record_unchecked:
        c10d_ops.tap = None
    calls.observers.remove(observe)


def _record_unchecked(group: c10d.ProcessGroup, op: str, at: c10d_ops.Arguments, args: tuple[Any, ...]) -> None:
    with suppress(LookupError, ValueError):  # The arguments are bad, and the backend will say so.
        if watched := tap.Watched.of(group):
            tap.record(watched, op, at, args)


def _as_comm_call(issued: calls.Issued) -> CommCall:
    signature = issued.signature
    shapes = [tuple(shape) for shape in issued.splits.sent] if issued.splits else [t.shape for t in signature.tensors]
    dtypes = [getattr(torch, each.dtype.rpartition(".")[2]) for each in signature.tensors]
    if issued.splits:  # An all_to_all has one dtype, and a part for each rank.
        dtypes *= len(shapes)
    return CommCall(
        signature.verb,
        list(shapes),
        dtypes,
        issued.group,
        list(issued.ranks),
        signature.source,
        signature.target,
        issued.tag,
        str(issued.site),
    )
