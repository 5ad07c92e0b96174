"""The core's reader gives exactly what the converters do, or nothing."""

import numpy as np
import pytest
import torch
from cores import needs_core
from ops.support import ENTRIES, good_calls
from registry_fixtures import declare, restored_registry  # noqa: F401
from torch.autograd import forward_ad

import pyboost as pb
from pyboost.dispatcher.call.dispatch import convert
from pyboost.dispatcher.call.op import OPS

pytestmark = needs_core

X = torch.arange(6.0).view(2, 3)
VALUES = [
    *(None, True, 0, 1, -1, 3, 43, 2**63, 0.5, 1j, "mean", "MEAN", "cpu", "meta", "int8", np.int64(1), torch.half),
    *((), (0,), [1, 0], [1, 2, 3, 4], (True,), (2.0,), (2**70,), ((1, 1),), [[0, 1], (2, 3)], [[0], 1], ["a"]),
    *(X, X.to("meta"), torch.tensor(2), [X, X], (X, X.to("meta")), [X, None], torch.Size([6]), torch.device("meta")),
    *(pb.Int64Imm(1), pb.Scalar(2.5), pb.BoolImm(True), pb.FP32Imm(2.0), pb.StringImm("sum"), pb.ValueTuple([3, 2])),
    *(pb.ValueTuple([pb.ValueTuple([1, 2])]), pb.ValueTuple([X]), [pb.Int64Imm(1)], [torch.device("meta")]),
]
ARGUMENTS = [
    *(f"{{dtype: {kind}}}" for kind in ("tensor", "int", "float", "bool", "str", "number", "TypeId", "Device")),
    *(f"{{dtype: 'tuple[{kind}]'}}" for kind in ("tensor", "int", "float", "str", "tuple[int]")),
    *(f"{{dtype: 'tuple[int]', arg_handler: {handler}}}" for handler in ("to_pair", "to_strides")),
    "{dtype: 'tuple[int]', type_cast: int, default: None}",
    "{dtype: tensor, type_cast: number}",
    "{dtype: tensor, default: None}",
    "{dtype: float, type_cast: bool}",
    "{dtype: int, arg_handler: str_to_enum}",
]


def exactly(value):
    if isinstance(value, (tuple, list)):
        return type(value), [exactly(item) for item in value]
    return id(value) if isinstance(value, torch.Tensor) else (type(value), value)


def is_read(op, given):
    if (read := op.reader(*given)) is not None:
        assert exactly(read[:2]) == exactly(convert(op, op.converters, given)), given
    return read is not None


@pytest.mark.parametrize("argument", ARGUMENTS)
def test_each_type_with_every_value(declare, argument):  # noqa: F811
    declare(f"one: {{args: {{x: {{dtype: tensor, default: None}}, reduction: {argument}}}, returns: {{}}}}")
    for beside in None, X, X.to("meta"):
        assert sum(is_read(OPS["One"], (beside, value)) for value in VALUES) > 0


@pytest.mark.parametrize("name", ENTRIES)
def test_the_samples_of_each_op(name):
    op = OPS[name]
    taken = [is_read(op, op.bind(args, {})) for args in good_calls(name)]
    assert any(taken) or name == "SequenceLen"  # whose argument may hold anything


def test_it_tells_when_autograd_follows_a_tensor():
    def is_tracked(x):
        return OPS["Meshgrid"].reader([X[0], x], "ij")[2]

    leaf = torch.ones(2, requires_grad=True)
    assert is_tracked(leaf) and not is_tracked(leaf.detach())
    with torch.no_grad(), forward_ad.dual_level():
        assert not is_tracked(leaf) and is_tracked(forward_ad.make_dual(X[0], X[1]))
