import textwrap

import pytest

import pyboost as pb
from pyboost.devices.torch_bridge import aten_op
from pyboost.dispatcher.call import registry
from pyboost.dispatcher.call.op import OPS


@pytest.fixture(autouse=True)
def restored_registry():
    """Takes back whatever a test declares or registers."""
    ops = dict(OPS)
    states = [(op, {**vars(op), "kernels": dict(op.kernels)}) for op in ops.values()]
    yield
    OPS.clear()
    OPS.update(ops)
    for op, state in states:
        vars(op).update(state)
    for op in aten_op.known.values():
        op.kernels.clear()
    registry._relink_all()


@pytest.fixture
def declare(tmp_path):
    def declare(text, **options):
        path = tmp_path / "ops.yaml"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return pb.load_ops(path, **options)

    return declare
