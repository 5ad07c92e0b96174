"""No public function lets a raw error of torch, NumPy or Python out for a wrong argument."""

import functools
import inspect

import pytest
import torch
from ops.support import ENTRIES, copied, good_calls
from processes import ROOT
from snapshot import Snapshot
from wrong_arguments import raw_errors

import pyboost as pb
from pyboost import npusim, testing
from pyboost.dispatcher import infer
from pyboost.dispatcher.call.op import OPS
from pyboost.testing.conformance import declarations, sampling

X, ROW, SPEC = torch.ones(2, 4), torch.ones(4), pb.TensorSpec((2, 4), torch.float32)
MAKE = testing.TensorMaker(torch.float32)


def decorating(decorator, function):
    """A decorator and what it decorates, as one call."""

    def call(*args, function=function, **kwargs):
        return decorator(*args, **kwargs)(function)

    parameters = list(inspect.signature(decorator).parameters.values())
    extra = inspect.Parameter("function", inspect.Parameter.KEYWORD_ONLY, default=function)
    call.__signature__, call.decorator = inspect.Signature([*parameters, extra]), decorator
    return call


def check_device(device, ops):
    return testing.check_device(device, () if ops is None else ops)  # None is right, and means a long check.


def launch(op, inputs, outputs, block_dim=1, tiling_key=0, ub_slack=0, pipelined=False, inouts=(), workspace=()):
    """What a kernel raises is its own affair, so the kernel is not varied."""
    options = {"block_dim": block_dim, "tiling_key": tiling_key, "ub_slack": ub_slack, "pipelined": pipelined}
    npusim.launch(op, lambda *_: None, inputs, outputs, inouts=inouts, workspace=workspace, **options)


RIGHT_CALLS = [
    (pb.BoolImm, True),
    *((box, 1) for box in (pb.FP32Imm, pb.Int64Imm, pb.Scalar)),
    (pb.StringImm, "x"),
    (pb.ValueTuple, (1, 2)),
    (pb.TensorSpec, (2, 3), torch.float32),
    (pb.OpRunner, "Mul"),
    (pb.OpRunner("Mul").empty, SPEC),
    (pb.enable_device, "npusim"),
    (pb.HostDevice,),
    (pb.fallback_counts,),
    (pb.fallback_policy, "allow", ["Mul"]),
    (pb.profile,),
    (pb.load_ops, ROOT / "ops_yaml" / "mul.yaml", True),
    (decorating(pb.register, lambda op, input, other: input), "Mul", "mydevice", [torch.float32]),
    (decorating(pb.register_backward, lambda grad, output, input, other: grad), "Mul"),
    (decorating(pb.register_infer, lambda input, other: input), "Mul"),
    *((function, X) for function in (pb.clone, pb.empty_like, pb.max, pb.min, pb.nonzero, pb.round, pb.silu)),
    *((function, X, 0) for function in (pb.mean, pb.prod, pb.sum)),
    *((function, X, X) for function in (pb.copy_, pb.div, pb.mul, pb.pow)),
    *((function, X, X.t()) for function in (pb.matmul, pb.mm)),
    *((function, X, (4, 2)) for function in (pb.new_empty, pb.new_ones, pb.new_zeros, pb.reshape, pb.tile)),
    (pb.empty, (2, 3)),
    (pb.group_norm, X, 2),
    (pb.index_add_, X, 0, torch.tensor([0, 1]), X),
    (pb.layer_norm, X, (4,)),
    (pb.masked_select, X, X > 0),
    (pb.meshgrid, ROW, ROW),
    (pb.pad, X, [(1, 1), (0, 2)]),
    (pb.pixel_shuffle, torch.ones(4, 1, 1), 2),
    (pb.searchsorted, ROW, ROW),
    (pb.unique_consecutive, X),
    (infer.broadcast_shape, (2, 1), (3,)),
    (infer.concat_offsets, [SPEC, SPEC], 0),
    (infer.gather_permutation, (2, 3, 4), (3,), 1),
    (npusim.Chip,),
    (npusim.NpuSim,),
    (npusim.current_chip,),
    (launch, None, [X.to("npusim")], []),
    (npusim.plan_pad, (2, 3), torch.float32, [(1, 1), (0, 2)]),
    (npusim.plan_tile, (2, 3), torch.float32, (2, 2)),
    (npusim.sanitize,),
    (npusim.trace,),
    (npusim.use_chip, npusim.Chip()),
    (testing.TensorMaker, torch.float32),
    (MAKE.__call__, 2, 3),
    (MAKE.indices, 5, 2),
    (testing.assert_matches_cpu, "npusim", "Mul", X, X),
    (check_device, "npusim", []),
    (testing.conformance_tests, "npusim", ["Mul"]),
    (testing.declare_skip, "Mul", "mydevice", "it rounds"),
    (functools.partial(testing.declare_tolerance, rtol=0.1, atol=0), "Mul", "mydevice"),
    (decorating(testing.register_samples, lambda make: ()), "Mul"),
    (testing.shadow,),
]


@pytest.fixture(autouse=True)
def restore(monkeypatch):
    monkeypatch.setattr(sampling, "samplers", {})
    for name in ("_tolerances", "_skips"):
        monkeypatch.setattr(declarations, name, [])
    snapshot = Snapshot()
    yield
    snapshot.restore()


def unwrapped(function):
    return getattr(function, "func", None) or getattr(function, "decorator", function)


@pytest.mark.parametrize("call", RIGHT_CALLS, ids=lambda call: unwrapped(call[0]).__qualname__)
def test_a_function(call):
    assert raw_errors(*call) == {}


def test_every_public_function_is_here():
    """Those of pyboost.distributed are torch's. Users are handed the rest of the classes."""
    handed_out = {"ArrayDevice", "Core", "Device", "Pipe", "Plan", "Queue", "Result", "TilingKey", "Trace", "View"}
    public = {name: getattr(module, name) for module in (pb, npusim, testing, infer) for name in module.__all__}
    is_error = {name for name, value in public.items() if inspect.isclass(value) and issubclass(value, Exception)}
    tried = {unwrapped(call[0]).__name__ for call in RIGHT_CALLS}
    tried.add("unless_interrupt")  # It is part of an `except` clause, and refuses a wrong class as Python does there.
    tried.add("boost")  # A right call would change this process. tests/boost has the wrong one.
    assert {name for name, value in public.items() if callable(value)} - is_error - handed_out <= tried


@pytest.mark.sweep
@pytest.mark.parametrize("name", ENTRIES)
def test_an_op(name, device):
    runner, op = pb.OpRunner(name), OPS[name]
    if "cpu" not in op.kernels and "*" not in op.kernels:
        device = "npusim"
    args = op.bind(copied(good_calls(name)[0], device), {})
    for method in (runner.__call__, runner.infer):

        def call(*args, method=method):
            return method(*args)

        call.__signature__ = inspect.Signature(
            [inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in op.names]
        )
        assert raw_errors(call, *args) == {}
