"""Holds every compute op to the same promises, on the calls in table.py."""

import re
from pathlib import Path

import pytest
import torch
from ops.support import as_specs, assert_identical, assert_same, copied, describes, outputs_of
from ops.table import TABLE

import pyboost as pb
from pyboost.dispatcher.schema.loader import read_schemas
from pyboost.dispatcher.tensors import map_tensors, tensors_in

NPUSIM_ONLY = {"NPUGetFloatStatusV2", "NPUClearFloatStatusV2"}
SIZED_BY_DATA = {"MaskedSelect", "NonZero", "UniqueConsecutive"}

GOOD = [pytest.param(name, args, id=f"{name}-{n}") for name in TABLE for n, args in enumerate(TABLE[name].good)]
ON_CPU = [case for case in GOOD if case.values[0] not in NPUSIM_ONLY]
DIFFERENTIABLE = [
    case
    for case in ON_CPU
    if pb.OpRunner(case.values[0]).schema.differentiable
    and any(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors_in(case.values[1]))
]
BAD = [pytest.param(name, *case, id=f"{name}-{case[0]}") for name in TABLE for case in TABLE[name].bad.items()]


def device_for(name, device):
    return "npusim" if name in NPUSIM_ONLY else device


def test_the_table_has_every_compute_op():
    schemas = read_schemas(Path(pb.__file__).parent / "ops_yaml")
    assert set(TABLE) == {schema.name for schema in schemas if not schema.is_comm_op}
    assert all(entry.good and entry.bad for entry in TABLE.values())


@pytest.mark.parametrize(("name", "args"), GOOD)
def test_infer_gives_the_real_shape_and_dtype(name, args, device):
    op, args = pb.OpRunner(name), copied(args, device_for(name, device))
    for spec, output in zip(outputs_of(op.infer(*args)), outputs_of(op(*args)), strict=True):
        assert describes(spec, output)
        assert spec.shape == output.shape or name in SIZED_BY_DATA


@pytest.mark.parametrize(("name", "args"), GOOD)
def test_infer_claims_nothing_false_of_unknown_shapes(name, args):
    op = pb.OpRunner(name)
    outputs = outputs_of(op(*copied(args, device_for(name, "cpu"))))
    blurs = [lambda shape: (-2,), lambda shape: (-1,) * len(shape), lambda shape: (-1, *shape[1:])[: len(shape)]]
    for blur in blurs:
        for only in [None, *tensors_in(args)]:
            specs = as_specs(args, lambda t: blur(t.shape) if only is None or t is only else t.shape)  # noqa: B023
            for spec, output in zip(outputs_of(op.infer(*specs)), outputs, strict=True):
                assert describes(spec, output), specs


def strided(tensor):
    """The same values, with gaps between them and the axes in reverse order in memory."""
    reverse = list(reversed(range(tensor.dim())))
    return torch.stack([tensor.permute(reverse)] * 2, -1)[..., 1].permute(reverse)


@pytest.mark.filterwarnings("ignore:torch.searchsorted")
@pytest.mark.parametrize("arrange", [torch.clone, strided])
@pytest.mark.parametrize(("name", "args"), [case for case in GOOD if TABLE[case.values[0]].reference])
def test_values_match_the_reference(name, args, device, arrange):
    op, theirs, ours = pb.OpRunner(name), copied(args), copied(args, device)
    if name != "DynamicAtomicAddrClean" or len(args) == 1:  # Only contiguous buffers have leading bytes.
        ours = map_tensors(arrange, ours)
    outputs = outputs_of(op(*ours))
    assert_same(outputs, outputs_of(TABLE[name].reference(*theirs)))
    assert_same(ours, theirs)  # It wrote to what the reference did, and to nothing else.

    given = dict(zip((argument.name for argument in op.schema.args), ours, strict=False))
    for result, output in zip(op.schema.returns, outputs, strict=False):
        if result.inplace:
            assert output is tensors_in([given[result.inplace]])[0]
        elif not (op.schema.view or (name == "Cast" and output.dtype == ours[0].dtype)):
            output.zero_()
            assert_same(ours, theirs)  # The output is no view of an input.


def flat_call(name, args):
    """The op as a function of its inexact tensors, and those tensors."""
    op = pb.OpRunner(name)
    inexact = [tensor for tensor in tensors_in(args) if tensor.is_floating_point() or tensor.is_complex()]
    hidden = {"GroupNorm": (1, 2), "LayerNormExt": (1, 2), "BNTrainingUpdate": (1, 2)}.get(name, ())

    def call(*tensors):
        by_id = {id(old): new for old, new in zip(inexact, tensors, strict=True)}
        fresh = map_tensors(lambda tensor: by_id.get(id(tensor), tensor).to(tensors[0].device, copy=True), args)
        return tuple(output for n, output in enumerate(outputs_of(op(*fresh))) if n not in hidden)

    return call, inexact


@pytest.mark.parametrize(("name", "args"), DIFFERENTIABLE)
def test_gradcheck(name, args):
    call, tensors = flat_call(name, tuple(torch.float64 if arg is torch.float32 else arg for arg in args))
    doubles = [tensor.to(torch.promote_types(tensor.dtype, torch.float64), copy=True) for tensor in tensors]
    assert torch.autograd.gradcheck(call, [tensor.requires_grad_() for tensor in doubles], fast_mode=True)


@pytest.mark.parametrize(("name", "args"), DIFFERENTIABLE)
def test_gradients_on_npusim_match_the_cpu(name, args):
    call, tensors = flat_call(name, args)

    def gradients(device):
        leaves = [tensor.requires_grad_() for tensor in copied(tensors, device)]
        tracked = [output for output in call(*leaves) if output.requires_grad]
        weights = [torch.arange(o.numel()).reshape(o.shape).remainder(5).to(device, o.dtype) for o in tracked]
        return tracked and torch.autograd.grad(tracked, leaves, weights, materialize_grads=True)

    assert_same(gradients("npusim"), gradients("cpu"))


@pytest.mark.parametrize(("name", "args"), DIFFERENTIABLE)
def test_needing_a_gradient_changes_no_value(name, args):
    call, tensors = flat_call(name, args)
    assert_same(call(*(tensor.requires_grad_() for tensor in copied(tensors))), call(*tensors))


@pytest.mark.parametrize(("name", "args"), [case for case in ON_CPU if case.values[0] not in SIZED_BY_DATA])
def test_it_runs_on_meta(name, args):
    op = pb.OpRunner(name)
    on_meta = (args[0].to("meta"), args[1]) if name == "DynamicBroadcastTo" else copied(args, "meta")
    for spec, output in zip(outputs_of(op.infer(*args)), outputs_of(op(*on_meta)), strict=True):
        assert describes(spec, output)
        assert output.is_meta or not tensors_in(args)


@pytest.mark.parametrize(("name", "words", "args"), BAD)
def test_a_wrong_call_is_refused_by_name_and_changes_nothing(name, words, args, device):
    op, given = pb.OpRunner(name), copied(args, device_for(name, device))
    for attempt in (op, op.infer):
        with pytest.raises(pb.PyboostError, match=f"^{name}: .*{re.escape(words)}"):
            attempt(*given)
    assert_identical(given, args)


@pytest.mark.parametrize("name", TABLE)
def test_an_argument_of_the_wrong_type_is_named(name):
    op, args = pb.OpRunner(name), TABLE[name].good[0]
    given = dict(zip((argument.name for argument in op.schema.args), copied(args), strict=False))
    for argument in op.schema.args:
        with pytest.raises(pb.ArgumentTypeError, match=f"^{name}: {argument.name}"):
            op(**given | {argument.name: object()})
