"""Each kind of op, on each kind of device, under each policy: which function runs, and what comes out."""

import pytest
import torch
import torch.nn.functional as F

import pyboost as pb

SQUARE = "square: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}"
VALUES = [1.0, 2.0, 3.0]


def on_host(function):
    """A kernel that neither autograd nor a tracer can see into."""

    def kernel(op, x, *args, **kwargs):
        out = op.empty(pb.TensorSpec(x.shape, x.dtype))
        op.device.host_tensor(out).numpy()[...] = function(op.device.host_tensor(x)).numpy()
        return out

    return kernel


def refuse(op, *args, **kwargs):
    raise pb.Unsupported("not today")


# How each op is called, its value, and the name that a kernel is registered under.
KINDS = {
    "user's": (lambda x: pb.OpRunner("Square")(x), torch.square, "Square"),
    "built-in": (pb.silu, F.silu, "SiLU"),
    "ATen": (torch.sin, torch.sin, "aten::sin"),
    "ATen with an equivalent": (F.silu, F.silu, "SiLU"),
}


@pytest.fixture(autouse=True)
def square(declare):
    declare(SQUARE)
    pb.register("Square", "cpu")(lambda op, x: x * x)


def routes(profile):
    return [(event.op, event.route) for event in profile.events]


@pytest.mark.parametrize("policy", ["allow", "warn", "error", "force"])
@pytest.mark.parametrize("kernel", ["fits", "other dtypes", "refuses"])
@pytest.mark.parametrize("kind", KINDS)
def test_policy_and_kernel_decide_the_route(kind, kernel, policy, npu, recwarn):
    call, reference, name = KINDS[kind]
    dtypes = [torch.int8] if kernel == "other dtypes" else None
    pb.register(name, "npusim", dtypes)(refuse if kernel == "refuses" else on_host(reference))
    x, before = torch.tensor(VALUES, device=npu), pb.fallback_counts().get(name, 0)
    falls_back = kernel != "fits" or policy == "force"
    reason = {"fits": "forces", "other dtypes": "takes int8", "refuses": "not today"}[kernel]

    with pb.fallback_policy(policy, name), pb.profile() as profile:
        if falls_back and policy == "error":
            with pytest.raises(NotImplementedError, match=f"^{name}: would fall back.*{reason}"):
                call(x)
            assert not profile.events and pb.fallback_counts().get(name, 0) == before
            return
        result = call(x)
    assert routes(profile) == [(name, "fallback" if falls_back else "kernel")]
    assert not falls_back or ("forces" if policy == "force" else reason) in profile.events[0].reason
    assert pb.fallback_counts().get(name, 0) == before + falls_back
    assert len(recwarn) == (falls_back and policy == "warn")
    assert result.device == npu and torch.equal(result.cpu(), reference(x.cpu()))


@pytest.mark.parametrize("has_kernel", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_the_cpus(kind, has_kernel, npu):
    call, reference, name = KINDS[kind]
    if has_kernel:
        pb.register(name, "npusim")(on_host(reference))
    x, host = (torch.tensor(VALUES, device=place, requires_grad=True) for place in (npu, "cpu"))
    with pb.profile() as profile:
        call(x).sum().backward()
    reference(host).sum().backward()
    torch.testing.assert_close(x.grad.cpu(), host.grad)
    assert ((name, "kernel") in routes(profile)) == has_kernel
    assert (("Square.backward", "fallback") in routes(profile)) == (has_kernel and name == "Square")


TRANSFORMS = {
    "vmap": torch.vmap,
    "grad": lambda f: torch.func.grad(lambda x: f(x).sum()),
    "jvp": lambda f: lambda x: torch.func.jvp(f, (x,), (torch.ones_like(x),)),
    "jacrev": torch.func.jacrev,
    "functionalize": torch.func.functionalize,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("has_kernel", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_transforms_give_the_cpus_result(kind, has_kernel, transform, device):
    call, reference, name = KINDS[kind]
    if has_kernel:
        pb.register(name, "npusim")(on_host(reference))
    x = torch.tensor(VALUES)
    expected = TRANSFORMS[transform](reference)(x)
    torch.testing.assert_close(TRANSFORMS[transform](call)(x.to(device)), expected, check_device=False)


@pytest.mark.parametrize("place", ["cpu", "meta"])
@pytest.mark.parametrize("kind", ["user's", "built-in"])
def test_torchs_own_devices_never_fall_back(kind, place):
    call, _, name = KINDS[kind]
    with pb.fallback_policy("error"), pb.profile() as profile:
        assert call(torch.ones(2, device=place)).device.type == place
    assert [(event.op, event.device, event.route) for event in profile.events] == [(name, place, "kernel")]


def test_a_random_cpu_function_has_the_gradient_of_its_own_draw(npu):
    pb.register("Square", "cpu")(lambda op, x: x * torch.rand_like(x))
    x = torch.ones(5, device=npu, requires_grad=True)
    y = pb.OpRunner("Square")(x)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()


def test_after_a_fallback_the_backward_runs_on_the_cpu_too(npu):
    pb.register_backward("Square")(lambda grad, output, x: torch.from_numpy(grad.numpy() * 7))
    x = torch.ones(2, device=npu, requires_grad=True)
    pb.OpRunner("Square")(x).sum().backward()
    assert x.grad.tolist() == [7, 7]


def test_a_fallback_does_not_keep_what_the_cpu_function_returns(npu):
    constant = torch.ones(2)
    pb.register("Square", "cpu")(lambda op, x: constant)
    pb.OpRunner("Square")(torch.zeros(2, device=npu)).add_(1)
    assert constant.tolist() == [1, 1]


def test_a_fallback_follows_the_devices_autocast(npu):
    pb.register("Square", "cpu")(lambda op, x: x @ x)
    with torch.autocast("npusim", torch.bfloat16):
        assert pb.OpRunner("Square")(torch.ones(2, 2, device=npu)).dtype == torch.bfloat16
        assert pb.mm(*[torch.ones(2, 2, device=npu)] * 2).dtype == torch.bfloat16
