"""Decomposition as a step of the route: when it is taken, what the profile says, and what happens when it cannot be."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import primitive_kernels
import pytest
import torch
from plain_kernels import routes, through_the_cpu
from processes import ROOT

import pyboost as pb
from pyboost.dispatcher.decompose.decomposition import RULES, Rule


def counted(function):
    before = pb.fallback_counts()
    function()
    return {op: count - before.get(op, 0) for op, count in pb.fallback_counts().items() if count != before.get(op)}


def test_the_primitives_are_few_and_leave_plain_names_to_users(chip, declare):
    assert isinstance(pb.PRIMITIVES, tuple) and len(set(pb.PRIMITIVES)) == len(pb.PRIMITIVES) <= 40
    declare("add: {args: {x: {dtype: tensor}, y: {dtype: tensor}}, returns: {z: {dtype: tensor}}}")
    pb.register("Add", "npusim")(lambda op, x, y: x)
    x = torch.ones(2).to(chip)
    assert (x + x).tolist() == [2, 2] and pb.OpRunner("Add")(x, x).tolist() == [1, 1]


def test_the_table_of_contracts_has_each_primitive_with_its_arguments():
    page = (ROOT / "docs/primitives.md").read_text()
    rows = re.findall(r"^\| (Prim[A-Z].*?) \| `(.*?)` \|", page, re.MULTILINE)
    listed = {name: arguments for names, arguments in rows for name in names.split(", ")}
    assert listed == {name: ", ".join(a.name for a in pb.OpRunner(name).schema.args) for name in pb.PRIMITIVES}


def test_the_profile_shows_each_decomposed_op_with_its_launches(chip):
    x = torch.randn(2, 3).to(chip)
    with pb.profile() as profile:
        x.softmax(-1)
    *kernels, whole = profile.events
    assert [event.op for event in kernels] == ["PrimAmax", "PrimSub", "PrimExp", "PrimSum", "PrimDiv"]
    assert (whole.op, whole.route, whole.launches) == ("aten::_softmax", "decomposed", 5)
    assert str(profile).splitlines()[1].split()[:5] == ["aten::_softmax", "npusim", "decomposed", "1", "5"]


def test_a_kernels_own_calls_on_the_cpu_are_no_launches(chip):
    pb.register("PrimExp", "npusim")(lambda op, x: op(x.cpu()).to(chip))
    with pb.profile() as profile:
        torch.ones(2).to(chip).exp()
    assert profile.events[-1].launches == 1


def test_each_further_kernel_replaces_a_rule(chip):
    x = torch.randn(2, 3).to(chip)
    pb.register("aten::_softmax", "npusim", [torch.float32])(through_the_cpu)
    pb.register("aten::exp", "npusim")(through_the_cpu)
    assert routes(lambda: x.softmax(-1)) == [("aten::_softmax", "kernel")]
    within_a_rule = routes(lambda: x.double().softmax(-1))
    assert ("aten::exp", "kernel") in within_a_rule and ("PrimExp", "kernel") not in within_a_rule


def test_an_op_that_lacks_a_primitive_falls_back_whole_and_launches_nothing(plugin):
    primitive_kernels.register("npusim", set(pb.PRIMITIVES) - {"PrimExp"})
    x = torch.randn(2, 3).to(plugin)
    for _ in range(3):
        assert counted(lambda: x.softmax(-1)) == {"aten::_softmax": 1}
    assert routes(lambda: x.softmax(-1)) == [("aten::_softmax", "fallback")]
    with pb.fallback_policy("error"):
        assert torch.equal((x + x).cpu(), x.cpu() * 2)
        with pytest.raises(NotImplementedError, match=r"^aten::_softmax: .*PrimExp"):
            x.softmax(-1)


def test_the_compiled_core_lets_no_part_of_a_rule_fall_back(bare, monkeypatch):
    monkeypatch.setitem(RULES, "aten::special_bessel_j1", Rule(lambda x: torch.special.airy_ai(x)))
    primitive_kernels.register("npusim")
    x = torch.rand(3).to(bare)
    torch.special.airy_ai(x)  # It has no rule, and now a known route.
    assert counted(lambda: torch.special.bessel_j1(x)) == {"aten::special_bessel_j1": 1}


def test_a_dtype_that_the_kernels_lack_falls_back_and_the_others_do_not(opaque):
    primitive_kernels.register("npusim", dtypes=[torch.float32, torch.int64, torch.bool])
    x = torch.randn(3)
    assert counted(lambda: x.double().to(opaque).sigmoid()) == {"aten::sigmoid": 1}
    assert counted(lambda: x.to(opaque).sigmoid()) == {}


def test_a_rule_that_gives_up_has_written_nothing(opaque):
    primitive_kernels.register("npusim", set(pb.PRIMITIVES) - {"PrimSqrt"})
    found = []
    for place in opaque, "cpu":
        norm = torch.nn.BatchNorm1d(2).to(place)
        found.append([norm(torch.arange(6.0).view(3, 2).to(place)), norm.running_mean, norm.running_var])
    torch.testing.assert_close(*found, check_device=False)


def test_the_force_policy_passes_over_a_rule(chip):
    x = torch.ones(2).to(chip)
    with pb.fallback_policy("force", "aten::add"):
        assert routes(lambda: x + x) == [("aten::add.Tensor", "fallback")]


def test_a_kernels_own_error_is_not_hidden_by_a_fallback(chip):
    pb.register("PrimExp", "npusim")(lambda op, x: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        torch.ones(2).to(chip).softmax(-1)


def test_pyboosts_own_ops_are_decomposed_too(chip):
    def calls(x):
        results = [pb.mul(x, 2), pb.pad(x, [(1, 2), (0, -1)], 3), pb.tile(x, (2, 1)), pb.silu(x)]
        return results, torch.autograd.grad(sum(result.sum() for result in results), x)

    x = torch.randn(2, 3, requires_grad=True)
    with pb.fallback_policy("error"):
        torch.testing.assert_close(calls(x.to(chip)), calls(x), check_device=False)


def test_a_device_with_some_primitives_uses_those(opaque):
    primitive_kernels.register("npusim", set(pb.PRIMITIVES) - {"PrimErf"})

    def calls(x):
        y = x.clone().mul_(x).index_put_((x[0].argmax(0, True) // 2,), x[1], accumulate=True)
        return y, torch.add(y, x.softmax(0), out=x.new_empty(0)), x.nonzero()

    x = torch.randn(2, 3)
    with pb.fallback_policy("error"):
        torch.testing.assert_close(calls(x.to(opaque)), calls(x), check_device=False)


@pytest.mark.parametrize("lacks", ["PrimUniform", "PrimCos", "float64"])
def test_a_draw_that_falls_back_gives_the_cpus_numbers(opaque, lacks):
    primitive_kernels.register("npusim", set(pb.PRIMITIVES) - {lacks}, [torch.float32, torch.int64, torch.bool])
    drawn = []
    for place in opaque, "cpu":
        torch.manual_seed(0)
        drawn.append(torch.randn(5, device=place, dtype=getattr(torch, lacks, None)))
    torch.testing.assert_close(*drawn, check_device=False)


def test_a_draw_that_reads_values_and_falls_back_gives_the_cpus_numbers(opaque):
    primitive_kernels.register("npusim", set(pb.PRIMITIVES) - {"PrimUniform"})
    drawn = []
    for place in opaque, "cpu":
        torch.manual_seed(0)
        drawn.append(torch.ones(50).to(place).multinomial(9).tolist())
    assert drawn[0] == drawn[1]


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: torch.nn.functional.dropout(x, 0.37),
        lambda x: torch.randn(5, device=x.device, dtype=torch.float64),
        lambda x: x.bernoulli_(1.5),
        lambda x: torch.native_dropout(x, 1.5, True),
    ],
)
def test_no_draw_of_another_thread_is_taken_back(opaque, draw):
    primitive_kernels.register("npusim", dtypes=[torch.float32, torch.int64, torch.bool])
    x, drawn = torch.ones(7).to(opaque), []

    def meanwhile(frame, event, argument):
        if event == "call" and frame.f_globals["__name__"].startswith("pyboost.dispatcher.call"):
            drawn.append(other_thread.submit(lambda: torch.rand(1, dtype=torch.float64).item()).result())

    with ThreadPoolExecutor(1) as other_thread:
        sys.setprofile(meanwhile)
        try:
            draw(x)
        except RuntimeError as error:
            assert "p to be in" in str(error)
        finally:
            sys.setprofile(None)
    assert len(set(drawn)) == len(drawn) > 10
