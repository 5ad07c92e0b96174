"""A kernel for an op that torch composes of others runs in training too."""

import pytest
import torch
import torch.nn.functional as F
from plain_kernels import refuse, routes, through_the_cpu
from torch.nn.attention import SDPBackend, sdpa_kernel

import pyboost as pb

ATTENTION = "aten::scaled_dot_product_attention"


def leaves(device, *shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device).requires_grad_() for shape in shapes]


def gradients(function, inputs, twice=False):
    grads = torch.autograd.grad(function(*inputs).relu_().square().sum(), inputs, create_graph=twice)
    return torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs) if twice else grads


CASES = {
    "aten::linear": (F.linear, [(2, 3, 4), (5, 4), (5,)]),
    ATTENTION: (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, scale=0.3), [(2, 3, 4)] * 3),
}


@pytest.mark.parametrize("twice", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_the_kernel_runs_and_the_gradients_are_the_cpus(bare, name, twice):
    pb.register(name, "npusim")(through_the_cpu)
    function, shapes = CASES[name]
    with pb.profile() as profile:
        found = gradients(function, leaves(bare, *shapes), twice)
    assert [event.route for event in profile.events if event.op == name] == ["kernel"]
    with sdpa_kernel(SDPBackend.MATH):  # The CPU's fused kernel has no second derivative.
        expected = gradients(function, leaves("cpu", *shapes), twice)
    torch.testing.assert_close(found, expected, check_device=False, rtol=1e-4, atol=1e-4)


def test_the_cpus_autocast_does_not_reach_the_kernel(bare):
    pb.register("aten::linear", "npusim")(through_the_cpu)
    inputs = leaves(bare, (3, 4), (5, 4))
    with torch.autocast("cpu"):
        found = F.linear(*inputs)
    torch.testing.assert_close(found, F.linear(*leaves("cpu", (3, 4), (5, 4))), check_device=False)


def test_a_backward_of_its_own_replaces_the_second_run(chip):
    pb.register("aten::linear", "npusim")(through_the_cpu)

    @pb.register_backward("aten::linear")
    def backward(grad, output, x, weight, bias):
        return grad @ weight, grad.t() @ x, None if bias is None else grad.sum(0)

    for shapes in [(3, 4), (5, 4), (5,)], [(3, 4), (5, 4)]:
        with pb.fallback_policy("error"), pb.profile() as profile:
            found = gradients(F.linear, leaves(chip, *shapes))
        assert sum(event.op == "PrimBmm" for event in profile.events) == 2
        torch.testing.assert_close(found, gradients(F.linear, leaves("cpu", *shapes)), check_device=False)


def test_a_call_that_the_kernel_refuses_goes_by_its_parts(chip):
    pb.register("aten::linear", "npusim")(refuse)
    inputs = leaves(chip, (3, 4), (5, 4))
    with pb.fallback_policy("error"):
        found = gradients(F.linear, inputs)
        with torch.no_grad():
            F.linear(*inputs)
    torch.testing.assert_close(found, gradients(F.linear, leaves("cpu", (3, 4), (5, 4))), check_device=False)


def test_with_dropout_only_a_kernel_that_has_a_backward_runs(bare):
    """A second run of the parts would draw another mask."""
    pb.register(ATTENTION, "npusim")(through_the_cpu)
    inputs = leaves(bare, *[(2, 3, 4)] * 3)

    def runs_kernel():
        return (ATTENTION, "kernel") in routes(lambda: F.scaled_dot_product_attention(*inputs, dropout_p=0.5))

    assert not runs_kernel()
    pb.register_backward(ATTENTION)(lambda grad, *rest, **options: (grad, grad, grad, None))
    assert runs_kernel()


def test_the_second_run_is_in_the_dtype_of_the_first(bare):
    pb.register("aten::linear", "npusim")(through_the_cpu)
    found = []
    for place in bare.type, "cpu":
        inputs = leaves(place, (3, 4), (5, 4))
        with torch.autocast(place, torch.bfloat16):
            out = F.linear(*inputs)
        found.append([out, *torch.autograd.grad(out.sum(), inputs)])
    torch.testing.assert_close(*found, check_device=False)


def test_an_op_that_has_torchs_backward_takes_no_other():
    with pytest.raises(ValueError, match=r"aten::mm: .*already has"):
        pb.register_backward("aten::mm")


def test_a_backward_that_reads_the_output_gets_it_or_hears_that_it_changed(bare):
    pb.register("aten::linear", "npusim")(through_the_cpu)
    pb.register_backward("aten::linear")(lambda grad, output, x, weight, bias: (output, None, None))
    x, weight = leaves(bare, (2, 2), (2, 2))
    out = F.linear(x, weight)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        F.linear(x, weight).relu_().sum().backward()
