"""An entry gives what its Python function gives, and runs only while that function is the route."""

import functools
import gc
import sys
from pathlib import Path

import pytest
import torch
from cores import calls, in_python, needs_core
from ops.support import ENTRIES, copied, good_calls
from processes import ROOT
from testing.fixtures import restored_registry  # noqa: F401

import pyboost as pb
from pyboost.customize.cpu import mul
from pyboost.dispatcher.call.op import OPS
from pyboost.dispatcher.tensors import is_inexact, map_tensors, tensors_in

pytestmark = needs_core

COMPILED = [name for name, op in OPS.items() if op.entry]
UNINITIALISED = ("Empty", "EmptyLike", "NewEmpty")
X = torch.arange(6.0).view(2, 3)


def outcome(name, args, prepare=lambda tensor: tensor):
    """All that a caller can see of a call on fresh copies of its tensors."""
    args = map_tensors(prepare, copied(args))
    try:
        result = pb.OpRunner(name)(*args)
    except pb.PyboostError as error:
        return type(error), str(error)
    return type(result), [
        (
            *(out.dtype, out.shape, out.stride(), out.device, out.grad_fn and out.grad_fn.name(), out._version),
            [(out is tensor, out._base is tensor) for tensor in tensors_in(args)],
            name in UNINITIALISED or out.is_meta or str(out.tolist()),
        )
        for out in tensors_in([result])
    ]


def assert_as_python(name, args, **options):
    with in_python():
        expected = outcome(name, args, **options)
    assert outcome(name, args, **options) == expected, args


def stays_in_core(function, *args):
    return set(calls(lambda: function(*args))) <= {"__call__", function.name, OPS[function.name].schema.public}


def test_the_seven_core_ops_and_more_have_entries():
    assert {"Mul", "Pad", "Tile", "Reshape", "Meshgrid", "Empty", "EmptyLike", "SumExt", "MatMul"} <= set(COMPILED)


@pytest.mark.parametrize("name", COMPILED)
def test_the_samples_of_each_op(name):
    for args in [*good_calls(name), *ENTRIES[name].bad.values()]:
        assert_as_python(name, args)
        assert_as_python(name, args, prepare=lambda tensor: tensor.requires_grad_(is_inexact(tensor)))
    assert any(stays_in_core(pb.OpRunner(name), *args) for args in good_calls(name))


ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, 43, 2**62, -(2**63), 2**63, 2**70),
    *(0.5, -0.0, 1e39, float("nan"), 1j, "xy", "cpu", "int8"),
    *((), (0,), [1, 0], (-1, -1), (True,), (2.0,), (2**32, 2**32), (2**63 - 1, 2), ((1, 1),), [[0, 1], [-1, 2]]),
    *(((0, 0), (0, -1)), ((1, 2, 3), (1,)), ((-3, 3), (0, 0)), ((2**62, 2**62), (0, 0)), (X[0], X[1].double())),
    *(torch.Size([6]), torch.half, torch.device("meta"), torch.tensor(2), X.bool(), X[:0], X.t()),
    *(pb.Int64Imm(1), pb.Scalar(2.5), pb.BoolImm(True), pb.FP32Imm(2.0), pb.StringImm("ij"), pb.ValueTuple([3, 2])),
]


@pytest.mark.parametrize("name", COMPILED)
@pytest.mark.filterwarnings("ignore")
def test_odd_values_in_each_place(name):
    op = OPS[name]
    args = op.bind(next(args for args in good_calls(name) if stays_in_core(pb.OpRunner(name), *args)), {})
    for slot in range(len(args)):
        for value in ODD_VALUES:
            assert_as_python(name, (*args[:slot], value, *args[slot + 1 :]))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.half, torch.float32, torch.complex64])
def test_pad_takes_and_refuses_the_values_that_python_does(dtype):
    for value in (-1, 255, 256, 2**31, 2**63 - 1, 0.5, -0.0, 65520.0, 1e39, float("inf"), float("nan"), True):
        for shape, paddings in [((2,), [(1, 0)]), ((2,), [(0, -1)]), ((0,), [(1, 0)]), ((1,), [(1, -1)])]:
            assert_as_python("Pad", (torch.ones(shape, dtype=dtype), paddings, value))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Mul", (X, pb.Scalar(2.0))),
        ("Mul", (X.t(), X.t()[0])),
        ("Mul", (X.to("meta"), X.to("meta"))),
        ("Reshape", (X, pb.ValueTuple((-1, 2)))),
        ("Reshape", (X.clone().requires_grad_(), X.shape)),
        ("Meshgrid", (pb.ValueTuple([X[0], X[1]]), pb.Int64Imm(1))),
        ("Empty", (pb.ValueTuple((2, 2)), pb.Int64Imm(43), pb.Int64Imm(3), pb.BoolImm(False))),
        ("Empty", (3, "int8", torch.device("meta"))),
        ("EmptyLike", (X, "float64", "cpu")),
        ("NewEmpty", (X, (2, 2), None, "cpu")),
        ("NewEmpty", (X.to("meta"), (2, 2), None, pb.Int64Imm(4))),
        ("Pad", (X, pb.ValueTuple([pb.ValueTuple((1, 1)), [0, 2]]), pb.Scalar(1))),
        ("Tile", (X, pb.ValueTuple([2, 2]))),
        ("SumExt", (X, 0, pb.BoolImm(True), pb.Int64Imm(44))),
    ],
)
def test_calls_that_need_no_python(name, args):
    assert stays_in_core(pb.OpRunner(name), *args)
    with in_python():
        expected = tensors_in([pb.OpRunner(name)(*args)])
    found = tensors_in([pb.OpRunner(name)(*args)])
    assert [(t.shape, t.dtype, t.device) for t in found] == [(t.shape, t.dtype, t.device) for t in expected]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_plain_calls_skip_torchs_dispatcher(mode):
    def refuse(*args, **kwargs):
        raise AssertionError("it went through ATen")

    x, row, last = X.clone(), X[0].int(), torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last)
    with torch.library._scoped_library("aten", "IMPL") as library, mode():
        for name in ("_to_copy", "as_strided"):  # ATen's own kernels would call these, and no guard watches them.
            library.impl(name, refuse, "CPU")
        pb.mul(x, row), pb.mul(x, 2), pb.mul(last, 2), pb.tile(x, (2, 2)), pb.pad(last, [(1, 0)] * 4)
        pb.reshape(x, (-1,)), pb.meshgrid(row, row, indexing="xy")
        with pytest.raises(AssertionError, match="through ATen"):
            pb.mul(x, 2j)


def test_a_storage_that_is_too_small_is_refused_where_torch_would_crash():
    x = X.clone()
    columns = x.t()
    x.untyped_storage().resize_(0)
    taken = [(pb.mul, x, 2), (pb.mul, X, x), (pb.reshape, columns, -1), (pb.sum, x), (pb.div, X, x, "floor")]
    declined = [(pb.mul, x, 2j), (pb.div, X, x, "FLOOR"), (pb.OpRunner("DynamicBroadcastTo"), x, (-1, 3))]
    for function, *args in taken + declined:
        with pytest.raises(pb.ArgumentValueError, match="needs 24 bytes, but its storage has been resized to 0"):
            function(*args)
    assert pb.reshape(x, (6,)).shape == pb.new_ones(x, 6).shape and pb.empty_like(x).shape == X.shape


@pytest.mark.usefixtures("restored_registry")
class TestTheRouteDecides:
    def test_a_users_kernel_wins_even_if_it_wraps_the_built_in_one(self):
        pb.register("Mul", "cpu")(functools.wraps(mul.mul)(lambda op, input, other: input + other))
        assert torch.equal(pb.mul(X, X), X + X)
        pb.register("Mul", "cpu")(mul.mul)
        assert stays_in_core(pb.OpRunner("Mul"), X, X)

    def test_a_users_boxed_overload_wins(self):
        @pb.register("Tile", "cpu")
        def boxed(op, input, dims: pb.ValueTuple):
            return input

        assert pb.tile(X, pb.ValueTuple((2, 2))) is X and pb.tile(X, (2, 2)).shape == (4, 6)

    @pytest.mark.parametrize("device", ["meta", "*"])
    def test_a_kernel_for_another_device_wins_there(self, device):
        pb.register("Tile", device)(lambda op, input, dims: input.new_empty(4, 6, dtype=torch.int8))
        with in_python():
            expected = pb.tile(X.to("meta"), (2, 2)).dtype
        assert not stays_in_core(pb.OpRunner("Tile"), X.to("meta"), (2, 2))
        assert pb.tile(X.to("meta"), (2, 2)).dtype == expected and stays_in_core(pb.OpRunner("Tile"), X, (2, 2))

    def test_a_backward_wins(self):
        pb.register_backward("Tile")(lambda grad, output, input, dims: torch.full_like(input, 7))
        x = X.clone().requires_grad_()
        assert torch.autograd.grad(pb.tile(x, (2, 2)).sum(), x)[0].eq(7).all()

    def test_a_profile_sees_the_call_and_then_lets_go(self):
        with pb.profile() as profile:
            pb.mul(X, X)
        assert [event.op for event in profile.events] == ["Mul"] and stays_in_core(pb.OpRunner("Mul"), X, X)

    def test_an_op_that_is_declared_otherwise_has_no_entry(self, tmp_path):
        text = (ROOT / "ops_yaml" / "tile.yaml").read_text()
        (tmp_path / "tile.yaml").write_text(text.replace("int, list[int], tensor", "list[int]"))
        pb.load_ops(tmp_path, replace=True)
        with pytest.raises(pb.ArgumentTypeError):
            pb.OpRunner("Tile")(X, 2)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.mark.sweep
def test_memory_is_flat_over_a_million_calls(npu):
    x, row, on_device, shape = X.clone(), X[0].clone(), X.to(npu), (3, 2)
    tracked, total = X.clone().requires_grad_(), pb.OpRunner("SumExt")

    def rounds(count):
        for index in range(count):
            pb.mul(x, x), pb.mul(tracked, 2), pb.reshape(x, shape), pb.meshgrid(row, row), pb.empty(shape)
            pb.empty_like(x), pb.pad(x, [(1, 1), (0, 1)]), pb.tile(x, shape), total(x, 0), torch.neg(on_device)
            if index % 100 == 0:
                with pytest.raises(pb.ArgumentValueError):
                    pb.reshape(x, (5,))

    rounds(5_000)
    before = resident_bytes(), sys.getrefcount(x), sys.getrefcount(shape), torch.npusim.memory_allocated()
    rounds(100_000)
    after = resident_bytes(), sys.getrefcount(x), sys.getrefcount(shape), torch.npusim.memory_allocated()
    assert after[0] - before[0] < 1 << 20 and after[1:] == before[1:]
