"""A kernel for a YAML op serves ATen's op too, and the other way round."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from ops.support import ENTRIES, assert_same, copied, good_calls, is_ordinary
from plain_kernels import refuse, routes, through_the_cpu

import pyboost as pb
from pyboost.dispatcher.call.op import OPS

X = torch.arange(1.0, 7).reshape(2, 3)


def run(name):
    return pb.OpRunner(name)


# The two ops, a call of the first, and a call of the second that gives the same.
PAIRS = [
    ("Mul", "aten::mul.Tensor", lambda t: pb.mul(t, t[0]), lambda t: t * t[0]),
    ("Mul", "aten::mul.Tensor", lambda t: pb.mul(2.5, t), lambda t: t * 2.5),
    (
        "Pad",
        "aten::constant_pad_nd",
        lambda t: pb.pad(t, [(0, 1), (2, -1)], 7),
        lambda t: F.pad(t, (2, -1, 0, 1), value=7),
    ),
    ("Tile", "aten::repeat", lambda t: pb.tile(t, 2), lambda t: t.repeat(1, 2)),
    ("Tile", "aten::repeat", lambda t: pb.tile(t, (2, 1, 3)), lambda t: t.repeat(2, 1, 3)),
    ("DivMod", "aten::div.Tensor", lambda t: pb.div(t, 4), lambda t: t / 4),
    ("DivMod", "aten::div.Tensor_mode", lambda t: pb.div(t, -4, "floor"), lambda t: t.div(-4, rounding_mode="floor")),
    ("SumExt", "aten::sum.dim_IntList", pb.sum, torch.sum),
    (
        "SumExt",
        "aten::sum.dim_IntList",
        lambda t: pb.sum(t, 1, True, torch.float64),
        lambda t: t.sum(1, True, dtype=float),
    ),
    ("MeanExt", "aten::mean.dim", lambda t: pb.mean(t, 0), lambda t: t.mean(0)),
    ("ProdExt", "aten::prod", pb.prod, torch.prod),
    ("ProdExt", "aten::prod.dim_int", lambda t: pb.prod(t, 1, True), lambda t: t.prod(1, True)),
    ("Round", "aten::round", pb.round, torch.round),
    ("Round", "aten::round.decimals", lambda t: pb.round(t, -1), lambda t: t.round(decimals=-1)),
    ("MatMul", "aten::mm", lambda t: run("MatMul")(t, t, True), lambda t: t.t().mm(t)),
    ("MatMulExt", "aten::mm", lambda t: pb.matmul(t, t.t()), lambda t: t @ t.t()),
    ("MatMulExt", "aten::bmm", lambda t: pb.matmul(t[None], t.t()[None]), lambda t: t[None].bmm(t.t()[None])),
    ("MatMulExt", "aten::mv", lambda t: pb.matmul(t, t[0]), lambda t: t @ t[0]),
    ("MatMulExt", "aten::dot", lambda t: pb.matmul(t[1], t[0]), lambda t: t[1] @ t[0]),
    *[
        (op, aten, lambda t, f=ours, given=given: f(*given(t)), lambda t, f=theirs, given=given: f(*given(t)))
        for op, aten, ours, theirs, given in [
            ("Max", "aten::max", pb.max, torch.max, lambda t: [t]),
            ("Min", "aten::min", pb.min, torch.min, lambda t: [t]),
            ("NonZero", "aten::nonzero", pb.nonzero, torch.nonzero, lambda t: [t]),
            ("SiLU", "aten::silu", pb.silu, F.silu, lambda t: [t]),
            ("PowScalarTensor", "aten::pow.Scalar", pb.pow, torch.pow, lambda t: [2, t]),
            ("PowTensorScalar", "aten::pow.Tensor_Scalar", pb.pow, torch.pow, lambda t: [t, 2]),
            ("LayerNormExt", "aten::native_layer_norm", pb.layer_norm, F.layer_norm, lambda t: [t, (3,), t[0]]),
            (
                "PixelShuffle",
                "aten::pixel_shuffle",
                pb.pixel_shuffle,
                F.pixel_shuffle,
                lambda t: [t.expand(4, 2, 3), 2],
            ),
            (
                *("MaskedSelect", "aten::masked_select", pb.masked_select, torch.masked_select),
                lambda t: [t, (X > 2).to(t.device)],
            ),
        ]
    ],
]
each_pair = pytest.mark.parametrize(("op", "aten", "ours", "theirs"), PAIRS, ids=[pair[1] for pair in PAIRS])


@pytest.mark.parametrize("name", [name for name in ENTRIES if any(mapping for _, mapping in OPS[name].equivalents)])
def test_every_ops_samples_pass_through_its_mappings(name, bare):
    op, reached = OPS[name], set()
    for other, _ in op.equivalents:
        pb.register(other.name, "npusim")(through_the_cpu)
    for args in filter(is_ordinary, good_calls(name)):
        on_device = copied(args, bare)
        reached.update(routes(lambda on_device=on_device: run(name)(*on_device)))
        assert_same(run(name)(*on_device), run(name)(*args))
    assert reached >= {(other.name, "kernel") for other, _ in op.equivalents[:1]}


@each_pair
@pytest.mark.parametrize("for_aten", [False, True])
def test_either_kernel_serves_both_calls(op, aten, ours, theirs, for_aten, opaque):
    name, x = aten if for_aten else op, X.to(opaque)
    pb.register(name, "npusim")(through_the_cpu)
    for call in ours, theirs:
        assert routes(lambda call=call: call(x)) == [(name, "kernel")]
        torch.testing.assert_close(call(x).cpu(), theirs(X))


@each_pair
@pytest.mark.parametrize("unable", [{"dtypes": [torch.int8]}, {}], ids=["dtypes", "refusal"])
def test_the_other_kernel_takes_what_the_first_does_not(op, aten, ours, theirs, unable, bare):
    x = X.to(bare)
    for first, second, call in (op, aten, ours), (aten, op, theirs):
        pb.register(second, "npusim")(through_the_cpu)
        pb.register(first, "npusim")(refuse)
        pb.register(first, "npusim", **unable)(through_the_cpu if unable else refuse)
        assert routes(lambda call=call: call(x)) == [(second, "kernel")]
        pb.register(second, "npusim")(refuse)
        assert routes(lambda call=call: call(x)) == [(first, "fallback")]
        torch.testing.assert_close(call(x).cpu(), theirs(X))


def test_a_second_kernel_takes_no_dtype_from_the_first(bare):
    x = torch.ones(2, dtype=torch.int32, device=bare)
    pb.register("Mul", "npusim", [torch.float32, torch.int32])(through_the_cpu)
    pb.register("aten::mul.Tensor", "npusim", [torch.float32])(through_the_cpu)
    assert routes(lambda: x * x) == [("Mul", "kernel")]


def test_a_call_that_only_one_of_them_takes_stays_wrong_for_the_other(bare):
    x = X.to(bare)
    for name in "MatMulExt", "aten::constant_pad_nd", "Tile":
        pb.register(name, "npusim")(through_the_cpu)
    for call in lambda: x[None].mm(x.t()), lambda: x[None].bmm(x.t().expand(2, 3, 2)), lambda: x.repeat(2):
        with pytest.raises(RuntimeError) as caught:
            call()
        assert not isinstance(caught.value, pb.PyboostError)
    with pytest.raises(pb.ArgumentValueError, match=r"^Pad: paddings has 1 pair"):
        pb.pad(x, [(1, 1)])


@pytest.mark.parametrize(("name", "other"), [("SiLU", F.silu), ("aten::silu", pb.silu)])
def test_a_kernel_may_call_the_equivalent_op(name, other, bare):
    pb.register(name, "npusim")(lambda op, x: other(x))
    torch.testing.assert_close(pb.silu(X.to(bare)).cpu(), F.silu(X))


SHRINK = """
    shrink:
      aten: {}
      args: {{input: {{dtype: tensor}}, lambd: {{dtype: number, default: 0.5}}}}
      returns: {{output: {{dtype: tensor}}}}
"""


def test_an_op_file_names_its_own_equivalent(declare, bare):
    declare(SHRINK.format("aten::softshrink"))
    pb.register("Shrink", "cpu")(lambda op, x, lambd: F.softshrink(x, lambd))
    pb.register("Shrink", "npusim")(through_the_cpu)
    x = X.to(bare).requires_grad_()
    assert routes(lambda: (F.softshrink(x, 2), run("Shrink")(x))) == [("Shrink", "kernel")] * 2


@pytest.mark.parametrize("change", [("", ""), ("number", "float")], ids=["same types", "other types"])
def test_an_op_that_is_replaced_loses_the_equivalent_that_its_file_drops(declare, bare, change):
    declare(SHRINK.format("aten::softshrink"))
    pb.register("Shrink", "npusim")(lambda op, x, lambd: x)
    declare(SHRINK.format("[]").replace(*change), replace=True)
    assert torch.equal(F.softshrink(X.to(bare)).cpu(), F.softshrink(X))


def test_an_equivalents_kernel_gets_a_tensor_where_aten_has_a_number(declare, bare):
    arguments = "{a: {dtype: tensor}, b: {dtype: tensor}, alpha: {dtype: number, default: 1}}"
    declare(f"plus: {{aten: 'aten::add.Tensor', args: {arguments}, returns: {{y: {{dtype: tensor}}}}}}")
    pb.register("Plus", "npusim")(lambda op, a, b, alpha: torch.add(a.cpu(), b.cpu(), alpha=alpha).to(bare))
    x = X.to(bare)
    assert routes(lambda: x + 1) == [("Plus", "kernel")] and torch.equal((x + 1).cpu(), X + 1)


@pytest.mark.parametrize("name", ["aten::softshrnk", "aten::silu", "aten::select.int", "SiLU"])
def test_an_equivalent_that_does_not_fit_is_refused(declare, name):
    with pytest.raises(ValueError, match=r"ops\.yaml:1: aten"):
        declare(SHRINK.format(name))
    assert "Shrink" not in OPS


WIDER = """
    shrink:
      aten: {}
      args: {{shift: {{dtype: int, default: 0}}, lambd: {{dtype: number}}, input: {{dtype: tensor}}}}
      returns: {{output: {{dtype: tensor}}}}
"""


@pytest.mark.parametrize("name", ["Shrink", "aten::softshrink"])
def test_an_equivalent_may_take_some_arguments_in_another_order(declare, bare, name):
    declare(WIDER.format("aten::softshrink(input, lambd)"))
    pb.register("Shrink", "cpu")(lambda op, shift, lambd, x: F.softshrink(x, lambd) + shift)
    pb.register(name, "npusim")(through_the_cpu)
    x = X.to(bare)
    for call in lambda: F.softshrink(x, 2), lambda: run("Shrink")(0, 2, x):
        assert routes(call) == [(name, "kernel")] and torch.equal(call().cpu(), F.softshrink(X, 2))
    assert torch.equal(run("Shrink")(1, 2, x).cpu(), F.softshrink(X, 2) + 1)


@pytest.mark.parametrize(
    "call", ["softshrink(input, lamda)", "softshrink(lambd, input)", "softshrink(input, lambd", "silu(input)", "silu()"]
)
def test_a_list_of_arguments_that_does_not_fit_is_refused(declare, call):
    with pytest.raises(ValueError, match=r"ops\.yaml:\d: aten"):
        declare(WIDER.format(f"aten::{call}"))


def test_an_unshared_call_pairs_nothing(declare):
    declare(SHRINK.format("aten::softshrink unshared"))
    assert not OPS["Shrink"].equivalents and not OPS["Identity"].equivalents


def test_a_built_in_op_keeps_its_mappings_however_often_it_is_replaced(declare):
    before = OPS["Pad"].equivalents
    for _ in range(2):
        declare(Path(OPS["Pad"].schema.file).read_text(), replace=True)
    assert OPS["Pad"].equivalents == before != ()
