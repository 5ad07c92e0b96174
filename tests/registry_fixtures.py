"""Fixtures that take back what a test registers, and that strip npusim down."""

import textwrap

import pytest
from snapshot import Snapshot

import pyboost as pb
from pyboost.devices.torch_bridge.memory import memory_at
from pyboost.dispatcher.call.op import OPS
from pyboost.dispatcher.call.route import invalidate


@pytest.fixture(autouse=True)
def restored_registry():
    before = Snapshot()
    yield
    before.restore()


@pytest.fixture
def declare(tmp_path):
    def declare(text, **options):
        path = tmp_path / "ops.yaml"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return pb.load_ops(path, **options)

    return declare


@pytest.fixture
def bare(npu, restored_registry):
    """npusim without its kernels."""
    for op in OPS.values():
        op.kernels.pop("npusim", None)
    invalidate()
    return npu


@pytest.fixture
def opaque(bare, monkeypatch):
    """The same, with new memory that the host can reach only through `read` and `write`."""
    memory = memory_at(0)
    monkeypatch.setattr(memory.device, "host_view", lambda buffer: None)
    monkeypatch.setattr(memory, "adopts", False)
    return bare


@pytest.fixture(params=["bare", "opaque"])
def plugin(request):
    return request.getfixturevalue(request.param)
