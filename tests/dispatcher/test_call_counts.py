"""How many of pyboost's Python functions a warm call runs. Unlike a time, this is the same on every machine."""

import contextlib

import pytest
import torch
from cores import calls, in_python

import pyboost as pb
from pyboost.dispatcher import plugins
from pyboost.dispatcher.tensors import tensors_in


@pytest.mark.parametrize("dtypes", [None, [torch.float32]])
def test_a_call_of_a_kernel(bare, dtypes, monkeypatch):
    monkeypatch.setattr(plugins.enabled["npusim"], "float_status", None)  # as on most devices
    x = torch.ones(4, device=bare)
    pb.register("Mul", "npusim", dtypes)(lambda op, input, other: x)
    assert 0 < len(calls(lambda: x * x)) <= 20
    assert len(calls(lambda: pb.mul(x, x))) <= 30


def test_a_fallback_from_opaque_memory(opaque):
    x, y = torch.ones(4, device=opaque), torch.ones(4, device=opaque)
    assert len(calls(lambda: x + y)) <= 60
    assert len(calls(lambda: pb.mul(x, y))) <= 70


def test_a_fallback_from_memory_that_the_host_addresses(npu):
    x, y = torch.ones(4, device=npu), torch.ones(4, device=npu)
    assert len(calls(lambda: x + y)) <= 35


X = torch.ones(6, 4)
ROWS = (X[0], X[1])


@pytest.mark.parametrize(
    ("name", "plain", "other"),
    [
        ("Reshape", (X, (3, 8)), (X, pb.ValueTuple((3, 8)))),
        ("Meshgrid", (ROWS, 0), (pb.ValueTuple(ROWS), pb.Int64Imm(0))),
        ("Meshgrid", (ROWS, 1), (list(ROWS), pb.StringImm("xy"))),
        ("Mul", (X, 2.0), (X, pb.Scalar(2.0))),
        ("Pad", (X, ((1, 1),) * 2, 1), (X, pb.ValueTuple([pb.ValueTuple((1, 1))] * 2), pb.Scalar(1))),
        ("SumExt", (X, (0,), True, torch.half), (X, pb.ValueTuple([0]), pb.BoolImm(True), pb.Int64Imm(42))),
        *(("Empty", ((6, 4),), ((6, 4), None, cpu)) for cpu in ("cpu", "CPU", torch.device("cpu"), pb.Int64Imm(3))),
        ("EmptyLike", (X,), (X, "float32", "cpu")),
    ],
)
def test_other_spellings_take_the_fast_path(name, plain, other):
    op = pb.OpRunner(name)
    assert calls(lambda: op(*other)) == calls(lambda: op(*plain))
    assert "dispatch" not in calls(lambda: op(*other))


M = X.to("meta")


@pytest.mark.parametrize("core", [contextlib.nullcontext, in_python])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        *(("Mul", args) for args in ((M, M), (M, 2.0), (pb.Scalar(2), M))),
        *(("Reshape", (M, shape)) for shape in ((3, 8), [3, 8], pb.ValueTuple((3, 8)))),
        *(("Empty", ((6, 4), None, meta)) for meta in ("meta", M.device, pb.Int64Imm(4))),
        ("Meshgrid", ([M[0], M[1]], "ij")),
        ("EmptyLike", (M,)),
        ("Pad", (M, ((1, 1),) * 2)),
        ("Tile", (M, (2, 2))),
    ],
)
def test_torchs_other_devices_take_the_fast_path(name, args, core):
    op = pb.OpRunner(name)
    with core():
        assert "dispatch" not in calls(lambda: op(*args))
        output, spec = tensors_in([op(*args)])[0], op.infer(*args)
    assert output.is_meta and output.shape == (spec[0] if name == "Meshgrid" else spec).shape


def test_the_fast_path_of_another_device_keeps_its_rules(declare):
    declare("both: {args: {x: {dtype: tensor}, y: {dtype: tensor}, n: {dtype: int}}, returns: {z: {dtype: tensor}}}")
    op, seen = pb.OpRunner("Both"), []
    pb.register("Both", "cpu")(lambda op, x, y, n: seen.append("cpu"))
    for version in "first", "second":
        pb.register("Both", "meta")(lambda op, x, y, n, *, version=version: seen.append((version, op.device.name)))
        assert "dispatch" not in calls(lambda: op(M, M, 1))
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


def test_an_eager_call_of_a_users_op_goes_straight_to_its_function(declare):
    declare("same: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}")
    pb.register("Same", "cpu")(lambda op, x: x)
    pb.register_infer("Same")(lambda x: x)
    op = pb.OpRunner("Same")
    assert calls(lambda: op(X)) == ["__call__", "Same", "is_traced"]
