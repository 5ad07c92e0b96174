"""A default device changes no built-in op's result, and does not keep a call out of the core."""

import pytest
import torch
from cores import calls, in_python, needs_core
from ops.support import ENTRIES, assert_same, copied, good_calls
from testing.fixtures import restored_registry  # noqa: F401
from torch.overrides import TorchFunctionMode

import pyboost as pb
from pyboost.dispatcher.call.op import OPS

X = torch.arange(6.0).view(2, 3)
WITH_VALUES = [name for name in ENTRIES if OPS[name].schema.public and "Empty" not in name]


@pytest.mark.parametrize("name", WITH_VALUES)
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_each_ops_samples(name, device):
    for args in good_calls(name):
        expected, given = pb.OpRunner(name)(*copied(args)), copied(args)
        with torch.device(device):
            found = pb.OpRunner(name)(*given)
        assert_same(found, expected)


def test_empty_is_where_python_puts_it():
    with torch.device("meta"):
        with in_python():
            expected = pb.empty(2).device, pb.empty_like(X).device
        assert (pb.empty(2).device, pb.empty_like(X).device) == expected


@needs_core
def test_the_core_serves_the_call():
    with torch.device("cpu"):
        assert "convert" not in calls(lambda: (pb.mul(X, X), pb.unique_consecutive(X)))


def test_the_default_outlasts_a_call_and_a_failure():
    torch.set_default_device("meta")
    try:
        assert pb.mul(X, 2).tolist() == [[0, 2, 4], [6, 8, 10]]
        with pytest.raises(pb.ArgumentValueError, match=r"^Mul: "):
            pb.mul(X, X.t())
        assert torch.ones(1).is_meta
    finally:
        torch.set_default_device(None)


@pytest.mark.usefixtures("restored_registry")
def test_a_users_function_has_the_default():
    pb.register("Mul", "cpu")(lambda op, a, b: torch.ones(1))
    with torch.device("meta"):
        assert pb.mul(X, X).is_meta


def test_another_mode_beside_it_sees_the_call():
    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    seen = []
    with torch.device("cpu"), Functions():
        pb.mul(X, X)
    assert torch.mul in seen
