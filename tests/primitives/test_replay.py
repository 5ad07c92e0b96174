"""A rule runs once for each kind of call. Its record must be right for every other call of that kind."""

import math
from unittest import mock

import primitive_kernels
import pytest
import torch
import torch.nn.functional as F
from cores import calls
from plain_kernels import routes
from processes import run_source

import pyboost as pb
from pyboost.dispatcher import plugins
from pyboost.dispatcher.decompose import aten_infer, records
from pyboost.dispatcher.decompose.decomposition import RULES, Rule
from pyboost.testing import MismatchError, shadow


@pytest.fixture
def runs(chip, monkeypatch):
    """The shape of each call for which the rule of `special_i0e` has run. It is made to double its argument."""
    shapes = []
    monkeypatch.setitem(RULES, "aten::special_i0e", Rule(lambda x: shapes.append(x.shape) or x + x))
    return shapes


def test_a_rule_runs_once_for_all_values_and_offsets(chip, runs):
    rows = torch.randn(5, 3)
    for found, row in zip(rows.to(chip), rows, strict=True):
        assert torch.equal(torch.special.i0e(found).cpu(), row * 2)
    torch.special.i0e(rows.to(chip))
    assert runs == [(3,), (5, 3)]


def test_records_go_with_the_routes(chip, runs):
    torch.special.i0e(x := torch.ones(2).to(chip))
    pb.register("aten::add.Tensor", "npusim")(lambda op, x, y, alpha: x * 5)
    assert torch.special.i0e(x).tolist() == [5, 5] and len(runs) == 2


def test_records_are_bounded_and_serve_a_growing_sequence(chip, runs, monkeypatch):
    monkeypatch.setattr(records, "_MOST_KINDS", 4)
    x = torch.ones(20).to(chip)
    for length in *range(1, 20), 1:
        for _ in range(3):
            torch.special.i0e(x[:length])
    assert len(runs) == 20


def test_a_record_keeps_no_tensor_of_the_callers(chip):
    torch.accelerator.empty_cache()
    before = torch.accelerator.memory_allocated(), torch.accelerator.memory_reserved()
    F.max_pool2d(torch.ones(1, 4, 4).to(chip) * 3, 2)
    assert torch.accelerator.memory_allocated() == before[0]
    torch.accelerator.empty_cache()
    assert torch.accelerator.memory_reserved() == before[1]


def test_a_replay_frees_each_part_after_its_last_use(chip):
    x = torch.ones(4, 1024).to(chip)
    torch.accelerator.reset_peak_memory_stats()
    before = torch.accelerator.memory_allocated()
    F.layer_norm(x, [1024])
    assert torch.accelerator.max_memory_allocated() - before < 4 * x.nbytes


def test_numbers_that_are_equal_but_not_the_same_have_their_own_records(chip):
    n, x = torch.tensor([1, 2]), torch.tensor([1.0, -1.0])
    for tensor, number in (n, 1), (n, 1.0), (n > 1, True), (n > 1, 1), (x, 0.0), (x, -0.0), (x, math.nan):
        found, expected = (tensor.to(chip) * number).cpu(), tensor * number
        assert (found.dtype, repr(found.tolist())) == (expected.dtype, repr(expected.tolist()))


def test_the_value_of_a_cpu_tensor_is_never_recorded(chip):
    x = torch.arange(3.0).to(chip)
    assert [(x * torch.tensor(n))[2].item() for n in (1.0, 2.0)] == [2, 4]
    assert [x[torch.tensor([n])].item() for n in (1, 2)] == [1, 2]


def test_arguments_that_overlap_are_not_taken_for_those_that_were_recorded(chip):
    x, y = torch.arange(4.0).to(chip), torch.arange(4.0).to(chip)
    x[:3].add_(y[1:])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:3].add_(x[1:])
    assert x[:3].add_(x[:3]).tolist() == [2, 6, 10]


def test_an_out_is_resized_and_warned_of_each_time(chip):
    x = torch.ones(3).to(chip)
    for _ in range(2):
        assert torch.exp(x, out=x.new_empty(0)).shape == (3,)
        with pytest.warns(UserWarning, match="resized") as caught:
            assert torch.exp(x, out=x.new_empty(2)).shape == (3,)
        assert len(caught) == 1


def test_a_replayed_result_is_the_callers_own(chip):
    first = torch.full((), 2.0, device=chip).add_(1)
    assert (first.item(), torch.full((), 2.0, device=chip).item()) == (3, 2)


def test_each_generator_is_drawn_from(chip):
    def draw(generator):
        return torch.rand(4, device=chip, generator=generator).tolist()

    state = torch.get_rng_state()
    assert draw(torch.Generator().manual_seed(1)) == draw(torch.Generator().manual_seed(1))
    assert torch.equal(torch.get_rng_state(), state) and draw(None) != draw(None)


def test_a_primitive_may_refuse_a_replay(chip):
    def picky(op, x):
        if x.cpu().min() < -50:
            raise pb.Unsupported("too small")
        return primitive_kernels.kernel(op, x)

    pb.register("PrimExp", "npusim")(picky)
    for row, route in ([0.0, 1], "decomposed"), ([0.0, 99], "fallback"), ([1.0, 0], "decomposed"):
        x = torch.tensor(row).to(chip)
        assert routes(lambda x=x: x.softmax(0))[-1] == ("aten::_softmax", route)
        torch.testing.assert_close(x.softmax(0).cpu(), x.cpu().softmax(0))


def test_a_fused_kernel_in_a_rule_may_refuse_or_choose_its_strides(chip):
    def exp(op, x):
        if x.cpu().min() < -50:
            raise pb.Unsupported("too small")
        return x.cpu().exp().t().contiguous().to(chip).t()

    pb.register("aten::exp", "npusim")(exp)
    for scale in 1, 99, 2:
        x = torch.arange(6.0).view(2, 3) * scale
        with pb.fallback_policy("error"):
            torch.testing.assert_close(x.to(chip).softmax(1).cpu(), x.softmax(1))


def test_a_primitive_that_returns_another_shape_is_named(chip):
    pb.register("PrimSum", "npusim")(lambda op, x: x.cpu().sum(-1, True).to(chip))
    with pytest.raises(pb.PyboostError, match=r"^PrimSum: .*shape \(2, 1\)"):
        torch.ones(2, 3).to(chip).softmax(1)


def test_the_profile_and_shadow_mode_see_a_replay(chip):
    x = torch.randn(2, 3).to(chip)
    with pb.profile() as profile, shadow() as tally:
        x.softmax(1), x.softmax(1)
    assert [event.launches for event in profile.events if event.route == "decomposed"] == [5, 5]
    assert tally.compared["PrimExp"] == 2
    pb.register("PrimExp", "npusim")(lambda op, x: x.cpu().exp().clamp(min=0.01).to(chip))
    with pytest.raises(MismatchError, match="PrimExp"), shadow():
        x.zero_().softmax(1), torch.arange(6.0).view(2, 3).mul(9).to(chip).softmax(1)


def test_a_replay_runs_little_python(chip, monkeypatch):
    monkeypatch.setattr(plugins.enabled["npusim"], "float_status", None)
    for name in pb.PRIMITIVES:
        pb.register(name, "npusim")(lambda op, *args: op.empty(op.infer(*args)))
    x = torch.empty(4, 4, device=chip)
    assert len(calls(lambda: x.softmax(-1))) <= 5 * 25


def test_infer_remembers_its_answers(chip):
    x, addmm = torch.ones(7, 7), pb.OpRunner("aten::addmm")
    with mock.patch.object(aten_infer, "infer", wraps=aten_infer.infer) as infer:
        specs = [addmm.infer(bias, x, x, beta=beta) for bias, beta in [(x, 1), (x + 1, 1), (x[0], 1), (x, 1.5)]]
    assert infer.call_count == 3 and set(specs) == {pb.TensorSpec((7, 7), torch.float32)}
    for _ in range(2):
        with pytest.raises(RuntimeError):
            addmm.infer(x, x, x.double())


def test_infer_follows_values_that_stand_for_sizes_and_a_new_rule(declare):
    reshape, x = pb.OpRunner("Reshape"), torch.ones(6)
    assert [reshape.infer(x, torch.tensor(shape)).shape for shape in ([2, 3], [3, 2])] == [(2, 3), (3, 2)]
    declare("mine: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}")
    for size in 1, 2:
        pb.register_infer("Mine")(lambda x, size=size: pb.TensorSpec((size,), x.dtype))
        assert pb.OpRunner("Mine").infer(x).shape == (size,)


def test_a_fused_kernel_runs_less_python_than_its_rule(chip):
    x = torch.ones(4, 4).to(chip)
    for name in pb.PRIMITIVES:
        pb.register(name, "npusim")(lambda op, *args: op.empty(op.infer(*args)))
    by_rule = len(calls(lambda: x.addmm(x, x)))
    pb.register("aten::addmm", "npusim")(lambda op, *args, **options: op.empty(op.infer(*args, **options)))
    assert len(calls(lambda: x.addmm(x, x))) < by_rule


@pytest.mark.sweep
def test_a_queued_device_is_not_waited_for_and_hears_of_a_bad_index_at_the_next_wait():
    run_source("""
        import primitive_kernels, pytest, queued_device, torch, torch.nn.functional as F
        from unittest import mock
        from pyboost.devices.torch_bridge import queue

        device = queued_device.enable("queued")
        primitive_kernels.register("queued")  # They raise if they are given an index that is out of range.
        x, good, bad = (t.to(device) for t in (torch.ones(3, 2), torch.tensor([0, 2]), torch.tensor([0, 3])))
        calls = {
            "index_select": lambda i: F.embedding(i, x),
            "index": lambda i: x[i],
            "gather": lambda i: x.gather(0, i[None]),
            "_index_put_impl_": lambda i: x.clone().index_put_((i,), x[0]),
            "nll_loss_forward": lambda i: F.nll_loss(x.t(), i),
        }
        for name, call in calls.items():
            for wait in torch.accelerator.synchronize, x.cpu, x.sum().item:
                with mock.patch.object(queued_device.Queued, "read", side_effect=AssertionError):
                    call(good), call(bad), F.layer_norm(x, [2]), good // bad.clamp(min=1)
                with pytest.raises(IndexError, match=f"^aten::{name}.*indices from -?. to 2"):
                    wait()
                wait()
        queue._MOST_UNREAD = 4
        for index in bad, *[good] * 20:
            x.index_select(0, index)
        with pytest.raises(IndexError):
            torch.accelerator.synchronize()
        """)


@pytest.mark.parametrize("lacks", [None, "PrimExp"])
def test_attention_without_gradients_is_one_record(opaque, lacks):
    primitive_kernels.register("npusim", set(pb.PRIMITIVES) - {lacks})
    for _ in range(2):
        x = torch.randn(1, 3, 2, 4).transpose(1, 2)
        with pb.profile() as profile:
            found = F.scaled_dot_product_attention(*[x.to(opaque)] * 3, is_causal=True)
        torch.testing.assert_close(
            found.cpu(), F.scaled_dot_product_attention(x, x, x, is_causal=True), check_stride=True
        )
    assert [event.op for event in profile.events if event.route == "fallback"] == ["aten::_softmax"] * bool(lacks)
    assert any("attention" in event.op for event in profile.events) != bool(lacks)
