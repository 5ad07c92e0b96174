"""One functional kernel serves an op's other forms, on a device with no primitives."""

import pytest
import torch
from plain_kernels import routes, through_the_cpu

import pyboost as pb


@pytest.fixture
def kernels(plugin):
    names = "Mul", "aten::add.Tensor", "aten::gt.Tensor", "aten::pow.Tensor_Tensor", "aten::sin", "aten::max.dim"
    for name in (*names, "aten::mm", "aten::addmv", "aten::masked_fill.Scalar"):
        pb.register(name, "npusim")(through_the_cpu)
    return plugin


def operands(device):
    return torch.tensor([[1.0, -2.0], [3.0, 0.5]], device=device), torch.tensor([2.0, 4.0], device=device)


CALLS = {
    "in place": lambda x, y: x.add_(y, alpha=2),
    "in place, to a YAML op": lambda x, y: x.mul_(y),
    "in place, on itself": lambda x, y: x.mul_(x),
    "in place, on a view": lambda x, y: x.t()[1].sin_(),
    "in place, with a cast": lambda x, y: x.gt_(y),
    "out": lambda x, y: torch.sin(x, out=torch.empty_like(x).t()),
    "out, which is an input": lambda x, y: torch.add(y, x, out=x),
    "out, as in place": lambda x, y: torch.addmv(y, x, x[0], out=y),
    "out, resized": lambda x, y: torch.mm(x, x, out=x.new_empty(0)),
    "out, of another name": lambda x, y: tuple(torch.max(x, 1, out=(y, y.new_empty(2, dtype=torch.int64)))),
    "number": lambda x, y: x > 0.75,
    "number first": lambda x, y: 2**x,
    "number, in place": lambda x, y: x.pow_(2),
    "foreach": lambda x, y: torch._foreach_mul([x, y], 3),
    "foreach, in place": lambda x, y: torch._foreach_add_([x, y], [y, y], alpha=-1),
    "foreach, with numbers": lambda x, y: torch._foreach_mul_([x, y], [2, 0.5]),
}


@pytest.mark.parametrize("form", CALLS)
def test_each_form_reaches_the_kernel(kernels, form):
    ours, theirs = operands(kernels), operands("cpu")
    with pb.fallback_policy("error"), pb.profile() as profile:
        result = CALLS[form](*ours)
    torch.testing.assert_close([result, *ours], [CALLS[form](*theirs), *theirs], check_device=False)
    assert "kernel" in {event.route for event in profile.events}


def test_the_target_itself_is_returned_and_autograd_sees_the_write(kernels):
    x, y = operands(kernels)
    assert x.mul_(y) is x and torch.sin(y, out=y) is y
    saved = x.requires_grad_() * 1
    result = saved.sin()
    saved.mul_(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_number_takes_the_results_dtype(kernels):
    with pb.fallback_policy("error"):
        assert (torch.tensor([-2, -3], device=kernels) > -2.5).tolist() == [True, False]


WRONG = {
    "a cast to integers": lambda x, n: n.mul_(x),
    "a result that is larger": lambda x, n: x[:1].add_(x),
    "an expanded target": lambda x, n: x[:1].expand(3).add_(x),
    "a partial overlap": lambda x, n: x[1:].mul_(x[:-1]),
    "a negative power of integers": lambda x, n: n.pow_(-1),
    "an out of the wrong dtype": lambda x, n: torch.mm(x[None], x[:, None], out=n[:1, None]),
}


@pytest.mark.parametrize("fault", WRONG)
def test_what_torch_refuses_is_refused_before_a_write(kernels, fault):
    for place in "cpu", kernels:
        x, n = torch.tensor([1.0, 2.0, 3.0], device=place), torch.tensor([4, 5, 6], device=place)
        with pytest.raises(RuntimeError):
            WRONG[fault](x, n)
        assert x.tolist() == [1, 2, 3] and n.tolist() == [4, 5, 6]


@pytest.mark.filterwarnings("ignore:Use of masked_fill_ on expanded")
def test_an_expanded_target_that_torch_allows_is_written(kernels):
    x = torch.zeros(2, device=kernels)
    x.expand(3, 2).masked_fill_(torch.tensor([True, False], device=kernels), 7)
    assert x.tolist() == [7, 0]


def test_a_kernel_of_the_form_itself_comes_first(kernels):
    pb.register("aten::sin_", "npusim")(lambda op, x: x)
    assert routes(operands(kernels)[0].sin_) == [("aten::sin_", "kernel")]


def test_a_kernel_may_be_written_with_its_own_in_place_form(plugin):
    pb.register("aten::cos", "npusim")(lambda op, x: x.clone().cos_())
    assert torch.zeros(2, device=plugin).cos().tolist() == [1, 1]


def test_a_form_that_was_falling_back_finds_a_new_kernel(bare):
    """The compiled core serves the second call, and must let go of the third."""
    x = torch.zeros(2, device=bare)
    x.tan_().tan_()
    before = pb.fallback_counts()["aten::tan_"]
    pb.register("aten::tan", "npusim")(lambda op, x: torch.ones(2).to(bare))
    assert x.tan_().tan_().tolist() == [1, 1] and pb.fallback_counts()["aten::tan_"] == before


def test_npusim_gains_the_forms_and_keeps_the_cpus_random_numbers(npu):
    x, y = operands(npu)
    assert routes(lambda: x.mul_(y)) == [("Mul", "kernel")]
    drawn = []
    for place in "cpu", npu:
        torch.manual_seed(0)
        drawn.append(torch.nn.functional.dropout(torch.randn(20, device=place)).tolist())
    assert drawn[0] == drawn[1]
