"""These fixtures exist only on the ranks, so they take no name from a run without the mark."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import torch

from ...devices.distributed import c10d_private
from ...devices.distributed.account import calls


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
    yield made
    calls.observers.remove(observe)
    if plain := [name for name, group in c10d_private.groups_by_name().items() if not hasattr(group, "checked")]:
        pytest.fail(f"comm_calls cannot list the calls of the groups {plain}, which are not checked", pytrace=False)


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
