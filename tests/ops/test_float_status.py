"""What sets npusim's float status register, what does not, and the example that relies on it."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from ops.support import batch, copied, rand
from torch import float16, inf

import pyboost as pb
from pyboost.testing.samples.blocks import PAIRS
from pyboost.testing.samples.inputs import ints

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
        ("PowTensorScalar", (full(60000, 2), 2)),  # It has no kernel.
        ("MatMul", (full(1e200, 1, 1, dtype=torch.float64),) * 2),  # It has no row.
        ("ScatterMul", (torch.tensor([inf, 1.0]), ints([1]), rand(1))),
        ("ScatterNdAdd", (torch.tensor([inf, 1.0]), ints([[1]]), rand(1))),
        ("InplaceIndexAdd", (torch.tensor([inf, 1.0]), ints([1]), rand(1), 0)),
    ],
)
def test_moves_integers_fallbacks_and_untouched_elements_leave_it(name, args):
    assert not overflows(name, args)


@pytest.mark.parametrize(
    ("expression", "sets_it"),
    [
        ("x @ x", True),
        ("(x.float() * 2).half()", True),
        ("x + x", False),
        ("x.mul_(x)", True),
        ("linear(x, x, x[0])", False),
    ],
)
def test_torchs_own_calls_set_it_only_through_a_kernel(expression, sets_it, npu):
    addr, x = torch.zeros(8, dtype=torch.int32, device=npu), full(60000, 2, 2).to(npu)
    clear_status(addr)
    assert eval(expression, {"x": x, "linear": torch.nn.functional.linear}).isinf().all()
    assert bool(get_status(addr).any()) == sets_it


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
