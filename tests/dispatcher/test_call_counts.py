"""How many of pyboost's Python functions a warm call runs. Unlike a time, this is the same on every machine."""

import pytest
import torch
from cores import calls

import pyboost as pb


@pytest.mark.parametrize("dtypes", [None, [torch.float32]])
def test_a_call_of_a_kernel(bare, dtypes):
    x = torch.ones(4, device=bare)
    pb.register("Mul", "npusim", dtypes)(lambda op, input, other: x)
    assert 0 < len(calls(lambda: x * x)) <= 20
    assert len(calls(lambda: pb.mul(x, x))) <= 30


def test_a_fallback_from_opaque_memory(opaque):
    x, y = torch.ones(4, device=opaque), torch.ones(4, device=opaque)
    assert len(calls(lambda: x + y)) <= 60
    assert len(calls(lambda: pb.mul(x, y))) <= 65


def test_a_fallback_from_memory_that_the_host_addresses(npu):
    x, y = torch.ones(4, device=npu), torch.ones(4, device=npu)
    assert len(calls(lambda: x + y)) <= 25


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


def test_an_eager_call_of_a_users_op_goes_straight_to_its_function(declare):
    declare("same: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}")
    pb.register("Same", "cpu")(lambda op, x: x)
    pb.register_infer("Same")(lambda x: x)
    op = pb.OpRunner("Same")
    assert calls(lambda: op(X)) == ["__call__", "Same", "is_traced"]
