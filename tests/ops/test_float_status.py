"""What sets npusim's float status register, what does not, and the example that relies on it."""

import re
import runpy
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch
from ops.support import batch, copied, rand
from registry_fixtures import restored_registry  # noqa: F401
from torch import float16, inf

import pyboost as pb
from pyboost.dispatcher import plugins
from pyboost.npusim import NpuSim
from pyboost.testing.samples.blocks import PAIRS
from pyboost.testing.samples.entries import ints

get_status, clear_status = pb.OpRunner("NPUGetFloatStatusV2"), pb.OpRunner("NPUClearFloatStatusV2")


def full(value, *shape, dtype=float16):
    return torch.full(shape, value, dtype=dtype)


def overflows(name, args):
    addr, args = torch.ones(8, dtype=torch.int32, device="npusim"), copied(args, "npusim")
    assert clear_status(addr).tolist() == [0] * 8
    pb.OpRunner(name)(*args)
    return any(get_status(addr).tolist())


# Each call overflows float16 when `big` is 60000, and does not when it is 2.
ARITHMETIC = {
    "Mul": lambda big: (full(big, 3), full(2, 3)),
    "Cast": lambda big: (full(2 * big, 3, dtype=torch.float32), float16),
    "MatMul": lambda big: (full(big, 1, 2), full(1, 2, 1)),
    "MatMulExt": lambda big: (full(big, 3, 1, 2), full(1, 2)),
    "DepthwiseConv2D": lambda big: (full(big, 1, 1, 2, 2), full(1, 1, 1, 2, 2)),
    "BNInferGrad": lambda big: (full(big, 1, 3, 1, 1), rand(3) + 2, torch.ones(3), 0.0),
    "BNTrainingUpdate": lambda big: (*batch(rand(4, 3, 2, 2).half())[:3], rand(3) + big, *rand(3, 3), 0.0),
    "ScatterMul": lambda big: (full(big, 3), ints([1]), full(2, 1)),
    "ScatterNdAdd": lambda big: (full(big, 3), ints([[1]]), full(big, 1)),
    "InplaceIndexAdd": lambda big: (full(big, 3), ints([1]), full(big, 1), 0),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_an_arithmetic_kernel_sets_it_on_overflow_only(name):
    assert overflows(name, ARITHMETIC[name](60000))
    assert not overflows(name, ARITHMETIC[name](2))  # An epsilon of 0 makes NaNs in the padding, which do not count.


@pytest.mark.parametrize("value", [inf, -inf, torch.nan])
@pytest.mark.parametrize("dtype", [float16, torch.bfloat16, torch.float64, torch.complex64], ids=str)
def test_one_bad_element_of_an_operand_counts_wherever_it_is(value, dtype):
    for position in 0, 500, 1000:
        x = torch.ones(7, 143, dtype=dtype)
        x.view(-1)[position] = value
        assert overflows("Mul", (x.t(), 0.5))


def test_an_overflow_of_the_imaginary_part_alone_counts():
    assert overflows("Mul", (torch.tensor([1 + 3e38j]), 2))


def test_the_check_makes_no_tensor_as_large_as_the_result(npu):
    x = torch.ones(512, 512).to(npu).t()
    with torch.profiler.profile(profile_memory=True) as profile:
        x * x
    assert any(event.name == "aten::mul" for event in profile.events())
    assert max(event.cpu_memory_usage for event in profile.events()) < x.numel() // 100


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Pad", (full(inf, 1, 1), PAIRS)),
        ("TransData", (full(inf, 2), "ND", "NC1HWC0")),
        ("GatherNd", (full(inf, 2), ints([0]))),
        ("Mul", (ints([2**30]), ints([4]))),
        ("Mul", (full(inf, 0), 2)),
        ("ScatterMul", (torch.tensor([inf, 1.0]).double(), ints([1]), rand(1).double())),  # It has no row.
        ("ScatterMul", (torch.tensor([inf, 1.0]), ints([1]), rand(1))),
        ("ScatterNdAdd", (torch.tensor([inf, 1.0]), ints([[1]]), rand(1))),
        ("InplaceIndexAdd", (torch.tensor([inf, 1.0]), ints([1]), rand(1), 0)),
    ],
)
def test_moves_integers_and_untouched_elements_leave_it(name, args):
    assert not overflows(name, args)


def sets_it(expression, x):
    addr = torch.zeros(8, dtype=torch.int32, device="npusim")
    names = {
        "torch": torch,
        "pb": pb,
        "F": torch.nn.functional,
        "x": x.to("npusim"),
        "i": ints([0]).long().to("npusim"),
    }
    clear_status(addr)
    eval(expression, names)
    return bool(get_status(addr).any())


@pytest.mark.parametrize("route", ["plain", "profiled", "forced"])  # A profile keeps fallbacks out of the core.
@pytest.mark.parametrize(
    "expression",
    [
        *("x @ x", "x + x", "x.t()[:, :1] + x[:, :1]", "x.exp()", "x.sum()", "x.cumsum(0)", "F.linear(x, x, x[0])"),
        *("x.mul_(x)", "x.add_(x)", "x[:, 1].add_(x[:, 0].clone())", "x.addmm_(x.clone(), x.clone())"),
        *(
            "torch.add(x, x, out=x.new_empty(2, 2))",
            "torch.add(x, x, out=x.new_empty(0))",
            "torch._foreach_add_([x], [x])",
        ),
        *(
            "(x.float() * 2).half()",
            "(x.double() * 2).half()",
            "x.copy_(x.float() * 2)",
            "x.copy_(x.cpu().float() * 2)",
        ),
        *("x.index_add_(0, i, x[1:].clone())", "x.index_put_((i,), x[1].clone(), accumulate=True)"),
        *("x.scatter_add_(0, i[None], x.clone())", "x.put_(i, x[0, :1].clone(), accumulate=True)"),
        *("pb.pow(x, 2)", "pb.sum(x.requires_grad_())", "pb.index_add_(x, 0, i, x[1:].clone())"),
        "(x.requires_grad_().float() * x.detach() * 2).sum().backward()",
    ],
)
def test_an_overflow_sets_it_on_every_route(expression, route, npu):
    with {"plain": nullcontext, "profiled": pb.profile, "forced": partial(pb.fallback_policy, "force")}[route]():
        assert sets_it(expression, full(60000, 2, 2))
        assert not sets_it(expression, full(2, 2, 2))


@pytest.mark.parametrize("within", [nullcontext, pb.profile])
@pytest.mark.parametrize("dtype", [float16, torch.bfloat16, torch.float32, torch.float64, torch.complex128], ids=str)
def test_a_fallback_sees_one_bad_element_anywhere_and_takes_the_largest_number_for_good(dtype, within, npu):
    with within():
        for position, value in (0, inf), (70_000, -inf), (99_998, torch.nan):
            x = full(torch.finfo(dtype).max, 99_999, dtype=dtype)
            assert not sets_it("-x", x)
            x[position] = value
            assert sets_it("-x", x)


@pytest.mark.parametrize(
    "expression",
    [
        *("x.clone()", "torch.cat([x, x])", "x.t().contiguous()", "x[i + 1]", "x.masked_fill(x > 0, -torch.inf)"),
        *("torch.full_like(x, torch.inf)", "x.cpu().float()", "x[0].add_(1)", "x.index_add_(0, i, x[:1].clone())"),
        "x.index_put_((i,), x[1].clone())",
    ],
)
def test_torchs_moves_and_what_an_op_does_not_write_leave_it(expression, npu):
    assert not sets_it(expression, torch.tensor([[1, 2], [inf, torch.nan]]))


@pytest.mark.parametrize("mask", ["is_causal=True", "attn_mask=x[0, 0].tril() > 0"])
def test_attention_sets_it_for_an_overflow_but_not_for_its_mask(mask, npu):
    expression = f"F.scaled_dot_product_attention(x.requires_grad_(), x, x, {mask}).sum().backward()"
    assert not sets_it(expression, torch.ones(1, 1, 2, 2))
    assert sets_it(expression, torch.full((1, 1, 2, 2), 1e30))


def test_a_users_kernel_sets_it(npu):
    def sinh(op, x):
        return x.cpu().sinh().to(npu)

    pb.register("aten::sinh", device="npusim")(sinh)
    assert sets_it("x.sinh()", full(100, 2)) and not sets_it("x.sinh()", full(1, 2))


@pytest.mark.parametrize("dtype", [float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("size", [3, 5000, 200_000])
@pytest.mark.parametrize("call", ["x + x", "x.add_(x)", "-x - x", "1 / (x - x.max())", "x.exp()", "(-x).log()"])
def test_an_overflow_sets_it_though_it_was_never_cleared(call, size, dtype, npu, monkeypatch):
    device, addr = plugins.enabled["npusim"], torch.zeros(8, dtype=torch.int32, device=npu)
    monkeypatch.setattr(device, "exact_float_status", NpuSim().exact_float_status)
    for position in 0, 0, -1:  # The first call finds the route. The last element is another thread's.
        x = torch.ones(size, dtype=dtype)
        x[position] = torch.finfo(dtype).max
        x = x.to(npu)
        device.float_status = 0
        x - x
        assert not get_status(addr).any()
        eval(call)
        assert get_status(addr).any()


def test_it_stays_set_until_it_is_cleared(npu):
    addr, x = torch.zeros(8, dtype=torch.int32, device=npu), full(300, 2).to(npu)
    clear_status(addr)
    assert (x * x).isinf().all() and (x * 2).isfinite().all()
    assert get_status(addr).any() and get_status(addr).any()
    clear_status(addr)
    assert not get_status(addr).any()


def test_the_cpu_has_no_register():
    with pytest.raises(pb.Unsupported, match=r"^NPUGetFloatStatusV2: .*npusim"):
        get_status(torch.zeros(8, dtype=torch.int32))


def test_the_example_skips_the_steps_that_overflow_and_converges(capsys):
    with torch.random.fork_rng(devices=[]):
        example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "loss_scaling.py"))
    steps = re.findall(r"scale +(\d+) +loss (\S+)(.*)", capsys.readouterr().out)
    skipped = [index for index, (_, _, note) in enumerate(steps) if "skipped" in note]
    assert 0 < len(skipped) < len(steps) / 2
    for index in skipped:
        (scale, loss, _), (next_scale, next_loss, _) = steps[index : index + 2]
        assert (int(next_scale), next_loss) == (int(scale) // 2, loss)
    torch.testing.assert_close(example["weight"].cpu(), example["solution"], rtol=0, atol=2e-3)
