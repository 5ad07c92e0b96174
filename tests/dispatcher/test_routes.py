"""Which function serves a call on a plugin device, and how that is seen and steered."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from plain_kernels import routes
from torch import Tensor

import pyboost as pb


@pytest.fixture
def x(npu):
    return torch.arange(6.0).reshape(2, 3).to(npu)


def test_torchs_calls_share_the_yaml_kernels(x):
    for tensor in (x, x.clone().requires_grad_()):
        assert routes(lambda t=tensor: (t * t, pb.mul(t, 2))) == [("Mul", "kernel")] * 2
        assert routes(lambda t=tensor: (F.pad(t, (1, 1)), pb.pad(t, [(1, 0)] * 2))) == [("Pad", "kernel")] * 2
        assert routes(lambda t=tensor: (t.repeat(1, 2), pb.tile(t, 2))) == [("Tile", "kernel")] * 2


def test_torchs_calls_keep_torchs_errors(x):
    with pytest.raises(RuntimeError, match="must match the size"):
        x * x.t()
    with pytest.raises(RuntimeError, match="can not be smaller"):
        x.repeat(2)
    assert torch.constant_pad_nd(x[0, 1], ()).item() == 1


def test_views_and_allocation_never_fall_back(x):
    with pb.fallback_policy("error"):
        pb.meshgrid(x[0], x[1]), pb.reshape(x.t(), -1), pb.empty_like(x), x.t().contiguous().cpu()


def test_the_profile_shows_routes_keys_and_totals(x):
    before = pb.fallback_counts().get("aten::neg", 0)
    with pb.profile() as profile, pb.profile(keep_events=False) as totals:
        pb.pad(x, [(1, 1), (0, 0)]), -x, -x, pb.mul(torch.ones(1), 2)
        with pytest.raises(ValueError):
            pb.tile(x, -1)
    assert [(e.op, e.device, e.route, e.tiling_key) for e in profile.events] == [
        ("Pad", "npusim", "kernel", 20000),
        *[("aten::neg", "npusim", "fallback", None)] * 2,
        ("Mul", "cpu", "kernel", None),
    ]
    assert totals.events == [] and str(totals) == str(profile)
    assert str(profile).splitlines()[1].split()[:4] == ["aten::neg", "npusim", "fallback", "2"]
    pb.mul(torch.ones(1), 2), -x
    assert len(profile.events) == 4 and pb.fallback_counts()["aten::neg"] == before + 3


def test_calls_are_ranges_in_torchs_profiler(x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace, pb.profile():
        pb.tile(-x, 2)
    assert {"pyboost::Tile", "pyboost::aten::neg"} <= {event.name for event in trace.events()}


def test_policies(x):
    with pb.fallback_policy("error"):
        with pytest.raises(pb.PyboostError, match=r"aten::add_\.Tensor: would fall back from npusim.*no kernel"):
            x.add_(1)
        with pb.fallback_policy("allow", ops=["aten::add"]):
            assert (x + 1)[0].tolist() == [1, 2, 3]
    with pb.fallback_policy("force", ops="Mul"):
        assert routes(lambda: (x * x, pb.mul(x, x), pb.tile(x, 2))) == [("Mul", "fallback")] * 2 + [("Tile", "kernel")]
        assert pb.mul(x, x)[1].tolist() == [9, 16, 25]
    with pb.fallback_policy("warn"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        -x, -x, x.sum()
    assert [(str(w.message).split()[0], w.filename) for w in caught][:1] == [("aten::neg", __file__)]
    assert len(caught) == 2


@pytest.mark.parametrize(
    ("policy", "ops", "message"),
    [
        ("eror", None, "did you mean 'error'"),
        ("warn", ["Mull"], "did you mean 'Mul'"),
        ("warn", ["aten::ad"], "aten::add"),
    ],
)
def test_a_mistyped_policy_is_refused(policy, ops, message):
    with pytest.raises(pb.PyboostError, match=message), pb.fallback_policy(policy, ops):
        pass


def test_an_aten_kernel_gets_every_argument_for_its_dtypes(x):
    @pb.register("aten::addmm", device="npusim", dtypes=[torch.float32])
    def addmm(op, bias: Tensor, a: Tensor, b: Tensor, *, beta, alpha):
        out = op.empty(op.infer(bias, a, b))
        host = op.device.host_tensor
        host(out).copy_(beta * host(bias) + alpha * (host(a) @ host(b)))
        return out

    weight, bias = x.clone().requires_grad_(), x[0, :2]
    assert routes(lambda: F.linear(x, weight, bias)) == [("aten::addmm", "kernel")]
    doubles = x.double(), x.double(), bias.double()
    assert routes(lambda: F.linear(*doubles)) == [("aten::addmm", "fallback")]
    assert torch.addmm(bias, x, x.t(), alpha=2).tolist() == [[10, 29], [28, 101]]
    F.linear(x, weight, bias).sum().backward()
    assert weight.grad.tolist() == [[3, 5, 7]] * 2
    with pb.fallback_policy("force", ["aten::addmm"]):
        assert routes(lambda: F.linear(x, weight, bias)) == [("aten::addmm", "fallback")]


def test_a_kernel_for_a_composite_op_steps_aside_for_autograd(x):
    pb.register("aten::square", device="npusim")(lambda op, input: input.cpu().square().to(input.device))
    assert routes(x.square) == [("aten::square", "kernel")]
    x.requires_grad_().square().sum().backward()
    assert x.grad[1].tolist() == [6, 8, 10]


def test_a_copy_kernel_serves_copies_within_the_device(x):
    @pb.register("aten::copy_", device="npusim")
    def copy_(op, target, source, non_blocking):
        op.device.host_tensor(target).copy_(op.device.host_tensor(source))
        return target

    assert routes(lambda: x.t().contiguous().cpu().to(x.device)) == [("aten::copy_", "kernel")]
    assert x.t().contiguous().tolist() == [[0, 3], [1, 4], [2, 5]]


def test_aten_registrations_that_cannot_work_are_refused():
    for name, message in [
        ("aten::addm", "did you mean .*aten::addmm"),
        ("aten::add.Tenser", "use one of .*aten::add.Tensor"),
        ("aten::view", "takes no kernel"),
        ("c10d::allreduce_", "give torch.distributed a backend"),
        ("aten::add", r"must take \(op, self, other, \*, alpha\)"),
    ]:
        with pytest.raises(pb.PyboostError, match=message):
            pb.register(name, device="npusim")(lambda op, a, b: a)


def test_a_kernel_that_wants_tensors_gets_numbers_only_where_they_stay_exact(x):
    seen = []

    @pb.register("Mul", device="npusim")
    def mul(op, input: Tensor, other: Tensor):
        seen.append((other.dtype, other.device.type))
        return (input.cpu() * other.cpu()).to(input.device)

    pb.mul(x, 0.1), x.int() * 2.5, x.half() * 2, x * torch.tensor(2)
    assert seen == [(dtype, "npusim") for dtype in (torch.float32, torch.float32, torch.float16, torch.int64)]
    assert pb.mul(65536, (x[0, 1:2] / 100).half()).item() == 655.5 and len(seen) == 4


def test_in_place_ops_on_either_route(declare, x):
    declare("bump: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor, inplace: x}}}")
    pb.register("Bump", device="cpu")(lambda op, x: x.add_(1))

    @pb.register("Bump", device="npusim", dtypes=[torch.int32])
    def bump(op, x):
        op.device.host_tensor(x).add_(1)
        return x

    for whole, route in ((x, "fallback"), (x.int(), "kernel")):
        column, version = whole[:, 1], whole._version
        with pb.profile() as profile:
            assert pb.OpRunner("Bump")(column) is column
        assert [(event.op, event.route) for event in profile.events] == [("Bump", route)]
        assert whole.tolist() == [[0, 2, 2], [3, 5, 5]] and whole._version > version
