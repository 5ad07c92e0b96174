"""Each built-in op is a well-formed op of torch's too."""

import pytest
import torch
from ops.support import ENTRIES, assert_same, copied, good_calls, is_ordinary

import pyboost as pb
from pyboost.dispatcher.call.dispatch import convert
from pyboost.dispatcher.call.op import OPS
from pyboost.dispatcher.call.outputs import new_in
from pyboost.dispatcher.tensors import is_inexact, map_tensors, tensors_in

NAMES = [name for name in ENTRIES if name != "SequenceLen"]


def torch_calls(name):
    """For the op's good calls: the overload, and the arguments in their plain form."""
    op = OPS[name]
    for given in filter(is_ordinary, good_calls(name)):
        args = convert(op, op.converters, op.bind(given, {}))[1]
        numbers = tuple(slot for slot in op.tensor_slots if isinstance(args[slot], (int, float, complex)))
        yield op.torch_ops[numbers], copied(args, "cpu" if op.kernels.keys() & {"cpu", "*"} else "npusim")


def test_only_the_ops_that_torch_cannot_express_are_left_out():
    left_out = {name for name, op in OPS.items() if not hasattr(torch.ops.pyboost, name)}
    assert left_out == {"SequenceLen", *(name for name, op in OPS.items() if op.schema.is_comm_op)}


@pytest.mark.parametrize("name", [name for name in NAMES if ENTRIES[name].reference])
def test_it_gives_the_eager_result(name):
    for torch_op, args in torch_calls(name):
        ours, theirs = copied(args), copied(args)
        assert_same((torch_op(*theirs), theirs), (new_in(OPS[name], pb.OpRunner(name)(*ours)), ours))


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_opcheck(name):
    op, calls = OPS[name], list(torch_calls(name))
    for index, (torch_op, args) in enumerate(calls[:: max(1, len(calls) // 3)]):
        results = tensors_in([torch_op(*map_tensors(torch.clone, args))])
        if ENTRIES[name].reference and any(result.isnan().any() for result in results):
            args = map_tensors(torch.abs, args)  # opcheck takes NaN for a difference.
        if index % 2 == 0 and op.schema.differentiable and not op.written_slots:
            args = map_tensors(lambda tensor: tensor.requires_grad_(is_inexact(tensor)), args)
        # The last check compares values, of which an op that only allocates has none.
        checks = ["test_schema", "test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
        torch.library.opcheck(torch_op, args, test_utils=checks if ENTRIES[name].reference else checks[:-1])
