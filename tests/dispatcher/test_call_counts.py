"""How many of pyboost's Python functions a warm call runs. Unlike a time, this is the same on every machine."""

import functools

import pytest
import torch
from cores import calls, core, needs_core

import pyboost as pb
from pyboost.dispatcher import plugins


@pytest.mark.parametrize("dtypes", [None, [torch.float32]])
def test_a_call_of_a_kernel(bare, dtypes, monkeypatch):
    monkeypatch.setattr(plugins.enabled["npusim"], "float_status", None)  # as on most devices
    x = torch.ones(4, device=bare)
    pb.register("Mul", "npusim", dtypes)(lambda op, input, other: x)
    assert 0 < len(calls(lambda: x * x)) <= 20
    assert len(calls(lambda: pb.mul(x, x))) <= (30 if core else 35)  # The core reads the arguments.


def test_a_fallback_from_opaque_memory(opaque, monkeypatch):
    monkeypatch.setattr(plugins.enabled["npusim"], "float_status", None)  # Else earlier tests decide what it costs.
    x, y = torch.ones(4, device=opaque), torch.ones(4, device=opaque)
    assert len(calls(lambda: x + y)) <= 60
    assert len(calls(lambda: pb.mul(x, y))) <= (70 if core else 75)


def test_a_fallback_from_memory_that_the_host_addresses(npu):
    x, y = torch.ones(4, device=npu), torch.ones(4, device=npu)
    assert len(calls(lambda: x + y)) <= 35


X = torch.ones(6, 4)
M = X.to("meta")
DIRECT = 6  # A call that goes the general way takes over twenty.


@needs_core
@pytest.mark.parametrize("x", [X, M], ids=["cpu", "meta"])
def test_the_core_ops_run_no_python_but_their_call_function(x):
    for name, *args in [
        ("Reshape", x, pb.ValueTuple((3, 8))),
        ("Meshgrid", [x[0], x[1]], pb.StringImm("xy")),
        ("Mul", pb.Scalar(2), x),
        ("Pad", x, [(1, 1), pb.ValueTuple((1, 1))], pb.Scalar(1)),
        ("Tile", x, (2, 2)),
        ("Empty", (6, 4), pb.Int64Imm(42), x.device.type),
        ("EmptyLike", x, "float32", x.device),
    ]:
        assert len(calls(functools.partial(pb.OpRunner(name), *args))) <= 2, name


def test_the_fast_path_of_another_device_keeps_its_rules(declare):
    declare("both: {args: {x: {dtype: tensor}, y: {dtype: tensor}, n: {dtype: int}}, returns: {z: {dtype: tensor}}}")
    op, seen = pb.OpRunner("Both"), []
    pb.register("Both", "cpu")(lambda op, x, y, n: seen.append("cpu"))
    for version in "first", "second":
        pb.register("Both", "meta")(lambda op, x, y, n, *, version=version: seen.append((version, op.device.name)))
        assert len(calls(lambda: op(M, M, 1))) <= DIRECT or core is None
        assert seen[-1] == (version, "meta")

    @pb.register("Both", "meta")
    def boxed(op, x, y, n: pb.Int64Imm):
        seen.append("boxed")

    for n in pb.Int64Imm(1), pb.Int64Imm(1), 1:
        op(M, M, n)
    assert seen[-3:] == ["boxed", "boxed", ("second", "meta")]
    for x, y in (M, X), (X, M):
        with pytest.raises(pb.ArgumentValueError, match="move them to one device"):
            op(x, y, 1)


@needs_core
def test_an_eager_call_of_a_users_op_goes_straight_to_its_function(declare):
    declare("same: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}")
    pb.register("Same", "cpu")(lambda op, x: x)
    pb.register_infer("Same")(lambda x: x)
    op = pb.OpRunner("Same")
    assert len(calls(lambda: op(X))) <= DIRECT
