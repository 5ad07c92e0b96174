import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import shapes, tensors

import pyboost as pb

CASES = [
    (lambda x: pb.mul(x, "2"), TypeError, r"Mul: other must be a tensor or a number, but got '2'"),
    (lambda x: pb.mul(x, x.t()), ValueError, r"Mul: input \(shape \(2, 3\)\) and other \(shape \(3, 2\)\) do not"),
    (lambda x: pb.mul(x[:1], x[:1, :2]), ValueError, "do not broadcast: 3 against 2"),
    (lambda x: pb.mul(x, 2**70), OverflowError, "Mul: other is 1180591620717411303424"),
    (lambda x: pb.mul(x.int(), x.to(torch.uint32)), TypeError, r"input \(int32\) and other \(uint32\) have no common"),
    (lambda x: pb.mul(x, x.to("meta")), ValueError, "Mul: other .* is on meta, but input is on"),
    (lambda x: pb.reshape([1], (1,)), TypeError, r"Reshape: input must be a tensor, but got \[1\]"),
    (lambda x: pb.reshape(x, (4, 2)), ValueError, r"Reshape: shape is \(4, 2\), but input has 6 elements"),
    (lambda x: pb.reshape(x, (-1, -1)), ValueError, r"Reshape: shape is \(-1, -1\)"),
    (lambda x: pb.reshape(x, (6, True)), TypeError, r"Reshape: shape\[1\] must be an int, but got True"),
    (lambda x: pb.reshape(x, (2.0, 3)), TypeError, r"Reshape: shape\[0\] must be an int, but got 2.0"),
    (lambda x: pb.reshape(x[:0], (0, -1)), ValueError, "Reshape: .* could be anything"),
    (lambda x: pb.meshgrid(x), ValueError, r"Meshgrid: inputs\[0\] must have rank 0 or 1, but has shape \(2, 3\)"),
    (lambda x: pb.meshgrid(), ValueError, "Meshgrid: inputs is empty"),
    (lambda x: pb.meshgrid(x[0], x[0].int()), TypeError, r"Meshgrid: inputs\[1\] is int32"),
    (lambda x: pb.meshgrid(x[0], indexing="yx"), ValueError, "indexing must be one of 'ij', 'xy', but got 'yx'"),
    (lambda x: pb.meshgrid(x[0], indexing=-1), ValueError, "Meshgrid: indexing .* got -1"),
    (lambda x: pb.empty((2, -3), device=x.device), ValueError, r"Empty: size is \(2, -3\), but size\[1\] = -3"),
    (lambda x: pb.empty(2, "flaot32"), ValueError, "Empty: dtype is 'flaot32'.* did you mean 'float32'"),
    (lambda x: pb.empty(2, pb.Int64Imm(41)), ValueError, "Empty: dtype is 41"),
    (lambda x: pb.empty_like(x, device="npusm"), ValueError, "EmptyLike: device is 'npusm'.* did you mean 'npusim'"),
    (lambda x: pb.empty_like(x, device=5), ValueError, "EmptyLike: device is 5"),
    (lambda x: pb.empty(2, device="hpu"), RuntimeError, "Empty: .*device='hpu'"),
    (lambda x: pb.empty((1 << 55,), device=x.device), MemoryError, r"Empty: .* bytes.*size=\(36028797018963968,\)"),
    (lambda x: pb.empty((1 << 40, 1 << 40), device=x.device), torch.OutOfMemoryError, "Empty: .*too large"),
    (lambda x: pb.pad(x, [(1, 1)] * 3), ValueError, r"^Pad: paddings has 3 pairs, but input has rank 2 \(shape \(2, 3"),
    (lambda x: pb.pad(x, (1, 2, 3, 4)), ValueError, r"Pad: .*flat.*\[\(1, 2\), \(3, 4\)\].*\[\(3, 4\), \(1, 2\)\]"),
    (lambda x: pb.pad(x, [1, 2]), ValueError, r"Pad: .*\[\(0, 0\), \(1, 2\)\] for what F.pad would do"),
    (lambda x: pb.pad(x, [(1, 2, 3), (1,)]), ValueError, r"Pad: paddings\[0\] is \(1, 2, 3\)"),
    (lambda x: pb.pad(x, [(0, 0), (1, 0.5)]), TypeError, r"Pad: paddings\[1\]\[1\] must be an int"),
    (lambda x: pb.pad(x.char(), [(1, 1)] * 2, 300), OverflowError, "Pad: value is 300, which int8 cannot hold"),
    (lambda x: pb.pad(x, [(1, 1)] * 2, 1j), ValueError, "Pad: value is 1j"),
    (lambda x: pb.pad(x, [(1 << 28, 0)] * 2), MemoryError, "Pad: .* bytes.*paddings="),
    (lambda x: pb.pad(x, [(2**63 - 1, 2**63 - 1), (0, 0)]), MemoryError, "Pad: .*too large"),
    (lambda x: pb.tile(x, (2, -1)), ValueError, r"Tile: dims is \(2, -1\)"),
    (lambda x: pb.tile(x, (-2, -1)), ValueError, r"Tile: dims is \(-2, -1\)"),
    (lambda x: pb.tile(x, None), TypeError, "Tile: dims must be a tuple or list of ints, but got None"),
    (lambda x: pb.tile(x[0, :2].repeat(2), (1 << 62,)), MemoryError, "Tile: .*too large"),
    (lambda x: pb.OpRunner("Mull"), LookupError, "no op named 'Mull'; did you mean 'Mul'"),
    (lambda x: pb.OpRunner("Mul")(x), TypeError, "Mul: the argument other is missing"),
    (lambda x: pb.OpRunner("Mul")(x, x, x), TypeError, "Mul: got 3 arguments"),
    (lambda x: pb.OpRunner("Tile")(x, dim=2), TypeError, "Tile: there is no argument 'dim'; did you mean 'dims'"),
    (lambda x: pb.OpRunner("Reshape")(x, pb.FP32Imm(6.0)), TypeError, r"Reshape: shape\[0\] must be an int"),
    (lambda x: pb.Int64Imm(1 << 63), OverflowError, "does not fit in 64 bits"),
    (lambda x: pb.ValueTuple(3), TypeError, "ValueTuple must be a tuple or list"),
    (lambda x: pb.TensorSpec((3, -2), x.dtype), ValueError, r"\(3, -2\) is no shape"),
]


@pytest.mark.parametrize(("call", "builtin", "message"), CASES, ids=[case[2] for case in CASES])
def test_the_error_names_op_argument_and_value(call, builtin, message, device):
    x = torch.ones(2, 3, device=device)
    with pytest.raises(builtin, match=message) as caught:
        call(x)
    assert isinstance(caught.value, pb.PyboostError)
    assert x.tolist() == [[1] * 3] * 2


small = st.integers(-3, 4)
anything = st.recursive(
    small | st.sampled_from([None, True, 1.5, 300, "xy", "cpu", torch.int8, 2**64]) | tensors(shapes(max_rank=2)),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=4,
)
plausible = {
    "Mul": (tensors(), tensors() | small),
    "Reshape": (tensors(shapes(max_rank=2, max_extent=2)), st.lists(small, max_size=3)),
    "Meshgrid": (st.lists(tensors(shapes(max_rank=2), [torch.int8, torch.bool]), max_size=2), small),
    "Empty": (st.lists(small), st.integers(29, 46), st.integers(1, 4)),
    "EmptyLike": (tensors(), st.integers(29, 46), st.none()),
    "Pad": (tensors(shapes(max_rank=2)), st.lists(st.tuples(small, small), max_size=2), st.sampled_from([0, -1, 1e9])),
    "Tile": (tensors(), st.lists(small, max_size=3)),
}


@pytest.mark.parametrize("name", plausible)
@settings(max_examples=150)
@given(data=st.data())
def test_a_call_is_refused_exactly_when_inference_refuses_it(name, data):
    op = pb.OpRunner(name)
    args = [data.draw(anything if data.draw(st.integers(0, 5)) == 5 else usual) for usual in plausible[name]]
    try:
        expected = op.infer(*args)
    except pb.PyboostError as refusal:
        with pytest.raises(type(refusal), match=f"^{name}: "):
            op(*args)
    else:
        result = op(*args)
        pairs = zip(result, expected, strict=True) if name == "Meshgrid" else [(result, expected)]
        assert all(pb.TensorSpec(tensor.shape, tensor.dtype) == spec for tensor, spec in pairs)
