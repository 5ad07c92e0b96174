"""A graph follows the sizes and the tensors that an op is given for numbers."""

import pytest
import torch
from ops.support import ENTRIES, copied, good_calls, is_ordinary
from torch.fx.experimental.proxy_tensor import make_fx

import pyboost as pb
from pyboost.dispatcher.call.op import OPS
from pyboost.dispatcher.schema.model import Kind
from pyboost.dispatcher.tensors import tensors_in

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")

CALLS = {
    "reshape": lambda x: pb.reshape(x, (x.shape[0], -1)),
    "boxed": lambda x: pb.reshape(x, pb.ValueTuple([-1, pb.Int64Imm(x.size(0))])),
    "pad": lambda x: pb.pad(x, [(0, 5 - x.shape[0]), (0, 0)]),
    "flat pad": lambda x: pb.pad(x[:, 0], (0, 5 - x.shape[0])),
    "a number": lambda x: pb.pad(x, [(1, 1), (0, 0)], x.shape[0] / 2),
    "tile": lambda x: pb.tile(x, (x.shape[0], 1)),
    "zeros": lambda x: pb.new_zeros(x, x.shape),
    "one size": lambda x: pb.new_ones(x, x.shape[0]),
    "layer_norm": lambda x: pb.layer_norm(x.t(), x.shape[:1]),
    "a node": lambda x: pb.OpRunner("DynamicBroadcastTo")(x[0], (x.shape[0], 2)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_jit_trace_follows_sizes(call, device):
    graph, x = torch.jit.trace(call, torch.rand(2, 2, device=device), check_trace=False), torch.rand(4, 2)
    torch.testing.assert_close(graph(x.to(device)).cpu(), call(x))


def test_jit_trace_passes_sizes_to_a_node(declare):
    arguments = "x: {dtype: tensor}, n: {dtype: int}, f: {dtype: float}, s: {dtype: number}, t: {dtype: 'tuple[int]'}"
    declare(f"sized: {{args: {{{arguments}}}, returns: {{y: {{dtype: tensor}}}}}}")
    pb.register("Sized", "cpu")(lambda op, x, n, f, s, t: torch.tensor([n, f, s, *t]))
    pb.register_infer("Sized")(lambda x, n, f, s, t: pb.TensorSpec((3 + len(t),), torch.float32))

    def call(x):
        return pb.OpRunner("Sized")(x, n := x.shape[0], n, n / 2, (7, n + 1))

    assert torch.jit.trace(call, torch.ones(2))(torch.ones(5)).tolist() == [5, 5, 2.5, 7, 6]


def test_a_tensor_for_a_shape_is_followed_or_refused():
    x, two, three = torch.ones(1), torch.tensor([2]), torch.tensor([3])
    assert torch.jit.trace(lambda x, n: pb.tile(x, n), (x, two))(x, three).shape == (3,)
    for call in lambda x, n: pb.tile(x, n), lambda x, n: pb.tile(x, n + 1), lambda x, n: pb.tile(x, n[0]):
        with pytest.raises(pb.Unsupported, match=r"^Tile: dims is a tensor that make_fx is tracing"):
            make_fx(call)(x, two)
    assert make_fx(lambda x: pb.tile(pb.tile(x, two), torch.tensor([1, 3])))(x)(x).shape == (1, 6)


@pytest.mark.parametrize("name", [name for name in ENTRIES if ENTRIES[name].reference and "cpu" in OPS[name].kernels])
def test_every_op_takes_traced_sizes_for_its_ints(name):
    op = OPS[name]

    def traced(value, zero):
        if isinstance(value, (tuple, list)):
            return [traced(item, zero) for item in value]
        return zero + value if type(value) is int else value

    for args in list(filter(is_ordinary, good_calls(name)))[:3]:

        def call(empty, args=args):
            given = zip(op.schema.args, copied(args), strict=False)
            ints = [traced(value, empty.size(0)) if each.type.kind is Kind.INT else value for each, value in given]
            return (empty, *tensors_in([pb.OpRunner(name)(*ints)]))

        if name != "DynamicAtomicAddrClean":  # jit.trace refuses its view of bytes.
            graph = torch.jit.trace(call, torch.ones(0), check_trace=False)
            torch.testing.assert_close(graph(torch.ones(0)), call(torch.ones(0)), equal_nan=True)
