"""An op that writes in place leaves its tensors as they were when it refuses a call."""

import pytest
import torch
from ops.support import ENTRIES, assert_identical, assert_same, batch, copied, good_calls, rand

import pyboost as pb
from pyboost.dispatcher.tensors import tensors_in
from pyboost.testing.samples.entries import ints

SCATTERS = {
    "ScatterMul": lambda rows: (rows, rand(len(rows), 2)),
    "ScatterNdAdd": lambda rows: (rows[:, None], rand(len(rows), 2)),
    "InplaceIndexAdd": lambda rows: (rows, rand(len(rows), 2), 0),
}
TARGETS = [
    (name, slot)
    for name in ENTRIES
    for slot, argument in enumerate(pb.OpRunner(name).schema.args)
    if argument.written and name != "DynamicAtomicAddrClean"
]


def assert_refused(name, args, words):
    before = copied(args)
    with pytest.raises(pb.PyboostError, match=f"^{name}: .*{words}"):
        pb.OpRunner(name)(*args)
    assert_identical(args, before)


@pytest.mark.parametrize("name", SCATTERS)
@pytest.mark.parametrize("bad", [3, -1])
@pytest.mark.parametrize("count", [2, 100])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_bad_index_after_good_ones(name, bad, count, dtype, device):
    rows = ints([1] * count + [bad], dtype)
    assert_refused(name, copied((rand(3, 2), *SCATTERS[name](rows)), device), rf"holds {bad}, .*\[0, 3\)")


@pytest.mark.parametrize(("index", "negative"), [(-1, False), (3, False), (-4, True), (3, True)])
def test_gather_nd_checks_each_axis(index, negative, device):
    assert_refused("GatherNd", copied((rand(9, 3), ints([[8, index]]), negative), device), f"holds {index}, but axis 1")


@pytest.mark.parametrize("ends", [[3, 2, 4], [-1, 2, 4], [1, 2, 3], [1, 2, 5]])
def test_grouped_matmul_checks_the_ends_of_its_groups(ends):
    args = ((rand(4, 2),), (rand(3, 2, 2),), *[None] * 5, torch.tensor(ends), 3, 0)
    assert_refused("GroupedMatmul", args, "running total")


@pytest.mark.parametrize(("name", "slot"), TARGETS)
def test_an_expanded_target(name, slot, device):
    args = list(copied(good_calls(name)[0], device))
    args[slot] = args[slot][:1].expand_as(args[slot])
    assert_refused(name, args, "(expanded|single memory location)")


@pytest.mark.parametrize(("name", "slot"), TARGETS)
def test_an_inference_tensor_is_written_only_in_inference_mode(name, slot, device):
    args = list(copied(good_calls(name)[0], device))
    with torch.inference_mode():
        args[slot] = args[slot].clone()
    assert_refused(name, args, "inference")
    with torch.inference_mode():
        assert_same(pb.OpRunner(name)(*args), ENTRIES[name].reference(*copied(good_calls(name)[0])))


@pytest.mark.parametrize("name", ["InplaceCopy", *SCATTERS])
def test_a_leaf_that_needs_its_gradient(name, device):
    args = copied(good_calls(name)[0], device)
    args[0].requires_grad_()
    assert_refused(name, args, "leaf")


@pytest.mark.parametrize(("name", "slot"), TARGETS)
def test_autograd_notices_the_write(name, slot, device):
    args = copied(good_calls(name)[0], device)
    loss = (args[slot] * torch.ones((), device=device, requires_grad=True)).sum()
    pb.OpRunner(name)(*args)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_one_tensor_for_two_targets(device):
    var, _, *rest = copied(good_calls("SparseApplyAdagrad")[0], device)
    assert_refused("SparseApplyAdagrad", (var, var.detach(), *rest), "share memory")
    *rest, mean, _ = copied(batch(rand(2, 3, 1, 2)), device)
    assert_refused("BNTrainingUpdate", (*rest, mean, mean), "share memory")


@pytest.mark.parametrize("name", ["ScatterMul", "ScatterNdAdd"])
def test_updates_may_lie_in_the_target(name, device):
    var, rows = rand(3, 2), SCATTERS[name](ints([1, 2, 0]))[0]
    expected = ENTRIES[name].reference(var.clone(), rows, var)
    var, rows = copied((var, rows), device)
    assert_same(pb.OpRunner(name)(var, rows, var), expected)


def test_no_buffer_is_cleaned_if_one_cannot_be(device):
    good, bad = copied((rand(4), rand(2, 2)), device)
    assert_refused("DynamicAtomicAddrClean", ((good, bad.T), (4, 4)), "not contiguous")
    assert_refused("DynamicAtomicAddrClean", ((good, bad[:1].expand(2, 2)),), "expanded")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_adagrad_v2_steps_a_parameter_as_torch_does(dtype, device):
    var, grad = rand(4, 2, dtype=dtype), rand(5, 2, dtype=dtype)
    rows, theirs = torch.tensor([3, 0, 3, 1, 3]), torch.nn.Parameter(var.to(torch.float64, copy=True))
    theirs.grad = torch.zeros_like(theirs).index_add_(0, rows, grad.double())
    torch.optim.Adagrad([theirs], lr=0.5, eps=0.25, initial_accumulator_value=1).step()

    ours, accum, grad, rows = tensors_in(copied((var, torch.ones_like(var), grad, rows), device))
    pb.OpRunner("SparseApplyAdagradV2")(ours.requires_grad_(), accum, grad, rows, 0.5, 0.25)
    assert ours.is_leaf
    assert_same(ours, theirs.to(dtype))


def test_one_element_per_channel_adds_no_variance(device):
    *args, variance = batch(rand(1, 3, 1, 1))
    outputs = pb.OpRunner("BNTrainingUpdate")(*copied((*args, variance), device), 1e-3, 0.25)
    assert_same(outputs[2], 0.75 * variance)
