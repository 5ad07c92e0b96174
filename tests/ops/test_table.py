"""Holds every compute op to the same promises, on the calls of its entry in pyboost/testing/samples."""

import re

import pytest
import torch
from ops.support import (
    ENTRIES,
    as_specs,
    assert_identical,
    assert_same,
    copied,
    describes,
    good_calls,
    is_ordinary,
    outputs_of,
)
from processes import ROOT

import pyboost as pb
from pyboost.dispatcher.call.op import OPS
from pyboost.dispatcher.errors import describe
from pyboost.dispatcher.schema.loader import read_schemas
from pyboost.dispatcher.tensors import map_tensors, tensors_in
from pyboost.testing import TensorMaker

ON_CPU = [name for name in ENTRIES if OPS[name].kernels.keys() & {"cpu", "*"}]
DIFFERENTIABLE = [name for name in ON_CPU if pb.OpRunner(name).schema.differentiable]
BAD = [pytest.param(name, *case, id=f"{name}-{case[0]}") for name in ENTRIES for case in ENTRIES[name].bad.items()]


@pytest.fixture
def calls(name):
    """The op's good calls. One test takes them all, so a failure's captured output ends with the call at fault."""

    def announced(keep=lambda args: True):
        for args in filter(keep, good_calls(name)):
            print(f"{name}{describe(args)}")
            yield args

    return announced


def device_for(name, device):
    return device if name in ON_CPU else "npusim"


def test_every_compute_op_has_an_entry():
    assert set(ENTRIES) == {schema.name for schema in read_schemas(ROOT / "ops_yaml") if not schema.is_comm_op}
    assert [name for name, entry in ENTRIES.items() if not (good_calls(name) and entry.bad)] == []


@pytest.mark.parametrize("name", ENTRIES)
def test_infer_gives_the_real_shape_and_dtype(name, calls, device):
    op = pb.OpRunner(name)
    for args in calls():
        args = copied(args, device_for(name, device))
        for spec, output in zip(outputs_of(op.infer(*args)), outputs_of(op(*args)), strict=True):
            assert describes(spec, output)
            assert spec.shape == output.shape or ENTRIES[name].sized_by_data


@pytest.mark.parametrize("name", ENTRIES)
def test_infer_claims_nothing_false_of_unknown_shapes(name, calls):
    op = pb.OpRunner(name)
    blurs = [lambda shape: (-2,), lambda shape: (-1,) * len(shape), lambda shape: (-1, *shape[1:])[: len(shape)]]
    for args in calls():
        outputs = outputs_of(op(*copied(args, device_for(name, "cpu"))))
        for blur in blurs:
            for only in [None, *tensors_in(args)]:
                specs = as_specs(args, lambda t: blur(t.shape) if only is None or t is only else t.shape)  # noqa: B023
                for spec, output in zip(outputs_of(op.infer(*specs)), outputs, strict=True):
                    assert describes(spec, output), specs


def strided(tensor):
    """The same values, with gaps between them and the axes in reverse order in memory."""
    reverse = list(reversed(range(tensor.dim())))
    return torch.stack([tensor.permute(reverse)] * 2, -1)[..., 1].permute(reverse)


@pytest.mark.filterwarnings("ignore:torch.searchsorted", "ignore:Casting complex")
@pytest.mark.parametrize("arrange", [torch.clone, strided])
@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.reference])
def test_values_match_the_reference(name, calls, device, arrange):
    op = pb.OpRunner(name)
    for args in calls():
        theirs, ours = copied(args), copied(args, device)
        if name != "DynamicAtomicAddrClean" or len(args) == 1:  # Only contiguous buffers have leading bytes.
            ours = map_tensors(arrange, ours)
        outputs = outputs_of(op(*ours))
        assert_same(outputs, outputs_of(ENTRIES[name].reference(*theirs)))
        assert_same(ours, theirs)  # It wrote to what the reference did, and to nothing else.

        given = dict(zip((argument.name for argument in op.schema.args), ours, strict=False))
        for result, output in zip(op.schema.returns, outputs, strict=False):
            if result.inplace:
                assert output is tensors_in([given[result.inplace]])[0]
            elif output.numel() and not (op.schema.view or (name == "Cast" and output.dtype == ours[0].dtype)):
                assert memory_of(output) not in map(memory_of, tensors_in(ours))


def memory_of(tensor):
    return tensor.untyped_storage().data_ptr()


def inexact(args):
    return [tensor for tensor in tensors_in(args) if tensor.is_floating_point() or tensor.is_complex()]


def has_gradient(args):
    return is_ordinary(args) and any(tensor.numel() for tensor in inexact(args))


def flat_call(name, args):
    """The op as a function from its inexact tensors to its inexact results."""
    op = pb.OpRunner(name)

    def call(*tensors):
        by_id = {id(old): new for old, new in zip(inexact(args), tensors, strict=True)}
        fresh = map_tensors(lambda tensor: by_id.get(id(tensor), tensor).to(tensors[0].device, copy=True), args)
        return tuple(
            inexact(output for n, output in enumerate(outputs_of(op(*fresh))) if n not in ENTRIES[name].detached)
        )

    return call


def in_double(value):
    if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
        return torch.promote_types(value, torch.float64)
    return value


def off_the_edges(tensor, nudge):
    """In double precision, and moved a little: a tie or a step has no derivative."""
    return (tensor.to(in_double(tensor.dtype)) + nudge(*tensor.shape, low=1e-3, high=2e-3)).requires_grad_()


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_some_call_suits_the_tests_of_gradients(name):
    assert any(map(has_gradient, good_calls(name))) or not inexact(good_calls(name))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck(name, calls):
    nudge = TensorMaker(torch.float64)
    for args in calls(has_gradient):
        call = flat_call(name, tuple(map(in_double, args)))
        assert torch.autograd.gradcheck(call, [off_the_edges(each, nudge) for each in inexact(args)], fast_mode=True)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_on_npusim_match_the_cpu(name, calls):
    def gradients(args, device):
        leaves = [tensor.requires_grad_() for tensor in copied(inexact(args), device)]
        tracked = [output for output in flat_call(name, args)(*leaves) if output.requires_grad]
        weights = [torch.arange(o.numel()).reshape(o.shape).remainder(5).to(device, o.dtype) for o in tracked]
        return tracked and torch.autograd.grad(tracked, leaves, weights, materialize_grads=True)

    for args in calls(has_gradient):
        assert_same(gradients(args, "npusim"), gradients(args, "cpu"))


@pytest.mark.parametrize("name", [name for name in ENTRIES if ENTRIES[name].reference])
def test_the_cpus_autocast_changes_nothing_on_npusim(name, calls):
    op = pb.OpRunner(name)
    for args in calls():
        expected = op(*copied(args, "npusim"))
        with torch.autocast("cpu"):
            assert_identical(outputs_of(op(*copied(args, "npusim"))), outputs_of(expected))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_needing_a_gradient_changes_no_value(name, calls):
    for args in calls(has_gradient):
        call, tensors = flat_call(name, args), inexact(args)
        assert_same(call(*(tensor.requires_grad_() for tensor in copied(tensors))), call(*tensors))


@pytest.mark.parametrize("name", [name for name in ON_CPU if not ENTRIES[name].sized_by_data])
def test_it_runs_on_meta(name, calls):
    op = pb.OpRunner(name)
    for args in calls():
        on_meta = (args[0].to("meta"), args[1]) if name == "DynamicBroadcastTo" else copied(args, "meta")
        for spec, output in zip(outputs_of(op.infer(*args)), outputs_of(op(*on_meta)), strict=True):
            assert describes(spec, output)
            assert output.is_meta or not tensors_in(args) or name == "SequenceLen"


@pytest.mark.parametrize(("name", "words", "args"), BAD)
def test_a_wrong_call_is_refused_by_name_and_changes_nothing(name, words, args, device):
    op, given = pb.OpRunner(name), copied(args, device_for(name, device))
    for attempt in (op, op.infer):
        with pytest.raises(pb.PyboostError, match=f"^{name}: .*{re.escape(words)}"):
            attempt(*given)
    assert_identical(given, args)


@pytest.mark.parametrize("name", ENTRIES)
def test_an_argument_of_the_wrong_type_is_named(name):
    op = pb.OpRunner(name)
    given = dict(zip((argument.name for argument in op.schema.args), good_calls(name)[0], strict=False))
    for argument in op.schema.args:
        with pytest.raises(pb.ArgumentTypeError, match=f"^{name}: {argument.name}"):
            op(**given | {argument.name: object()})
