"""The `pb.` functions take torch's arguments and give torch's results."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from ops.support import assert_identical, assert_same, copied, rand

import pyboost as pb
from pyboost._functions import WRITTEN
from pyboost.testing.samples.entries import ints

METHODS = ("copy_", "index_add_", "new_empty", "new_ones", "new_zeros")
LAYERS = ("group_norm", "layer_norm", "pixel_shuffle", "silu")
NAN = torch.tensor([1.0, torch.nan, torch.nan, 2.0])
RUNS = ints([[1, 1, 2], [1, 1, 2]])


def call(name, *args, **kwargs):
    return pytest.param(name, args, kwargs, id=name)


CALLS = [
    call("clone", rand(2, 3).T),
    call("clone", rand(2, 3, 2, 2), memory_format=torch.channels_last),
    call("copy_", rand(2, 3), ints([1, 2, 3]), non_blocking=True),
    call("div", ints([7, -7]), 2),
    call("div", rand(3), other=rand(3), rounding_mode="trunc"),
    call("group_norm", rand(2, 4, 3), 2, rand(4), bias=rand(4), eps=0.1),
    call("group_norm", rand(2, 4, 3, 2).contiguous(memory_format=torch.channels_last), 2),
    call("index_add_", rand(3, 2), 0, ints([2, 2]), rand(2, 2), alpha=-2),
    call("layer_norm", rand(2, 3), [3], weight=rand(3)),
    call("masked_select", rand(2, 3), mask=rand(3) > 1),
    call("matmul", rand(2, 0), rand(0, 3)),
    call("max", NAN),
    call("max", rand(2, 3), dim=1, keepdim=True),
    call("max", rand(3), rand(3)),
    call("mean", rand(0)),
    call("mean", rand(2, 3), dim=[0], keepdim=True, dtype=torch.float64),
    call("meshgrid", rand(2), rand(3), indexing="xy"),
    call("min", NAN),
    call("min", rand(2, 3), 0),
    call("mm", (rand(2, 3) * 8).round(), mat2=(rand(3, 2) * 8).round()),  # Whole numbers sum alike in any order.
    call("new_empty", rand(1), (2, 0), dtype=torch.float64, requires_grad=True),
    call("new_ones", rand(1), [2], device="cpu", requires_grad=True),
    call("new_zeros", rand(1), size=(2, 1), dtype=torch.int8, device="cpu"),
    call("nonzero", RUNS - 1),
    call("nonzero", RUNS - 1, as_tuple=True),
    call("nonzero", rand(), as_tuple=True),
    call("pixel_shuffle", rand(4, 1, 2), upscale_factor=2),
    call("pow", rand(2), 1j),
    call("pow", 2, exponent=rand(2)),
    call("pow", rand(2), rand(2)),
    call("prod", rand(0)),
    call("prod", RUNS, 1, keepdim=True),
    call("round", rand(3) * 100, decimals=-1),
    call("searchsorted", RUNS, RUNS, side="right", out_int32=True),
    call("searchsorted", ints([3, 1, 2]), 2, right=True, sorter=torch.tensor([1, 2, 0])),
    call("silu", rand(3)),
    call("silu", rand(3), inplace=True),
    call("sum", RUNS, (0, 1)),
    call("unique_consecutive", NAN),
    call("unique_consecutive", RUNS, return_counts=True),
    call("unique_consecutive", RUNS, return_inverse=True, dim=0),
    call("unique_consecutive", RUNS, True, True),
]


def from_torch(name):
    return getattr(torch.Tensor if name in METHODS else F if name in LAYERS else torch, name)


def test_every_written_function_is_public_and_is_called_here():
    assert set(WRITTEN) <= set(pb.__all__) & {case.values[0] for case in CALLS}


@pytest.mark.parametrize(("name", "args", "kwargs"), CALLS)
def test_it_does_what_torch_does(name, args, kwargs, device):
    ours, theirs = copied(args, device), copied(args)
    result = getattr(pb, name)(*ours, **{key: copied(value, device) for key, value in kwargs.items()})
    expected = from_torch(name)(*theirs, **kwargs)
    assert type(result) is type(expected)
    assert_identical((result, ours), (expected, theirs))
    if isinstance(result, torch.Tensor):
        assert (result.stride(), result.requires_grad) == (expected.stride(), expected.requires_grad)
        assert result.device.type == kwargs.get("device", device)
        assert (result is ours[0]) == (expected is theirs[0])


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: pb.div(ints([1]), ints([0]), "floor"), "DivMod: .*ZeroDivision"),
        (lambda: pb.max(rand(2), 3), "max: .*out of range"),
        (lambda: pb.min(rand(2), keepdim=True), "min: "),
        (lambda: pb.pow(rand(2), rand(3)), "pow: "),
        (lambda: pb.pow(2, 3), "PowTensorScalar: input must be a tensor"),
        (lambda: pb.searchsorted(rand(2), rand(2), side="up"), "SearchSorted: side"),
        (lambda: pb.searchsorted(rand(2), rand(2), side="left", right=True), "SearchSorted: side"),
        (lambda: pb.new_ones(ints([1]), 2, requires_grad=True), "NewOnes: .*floating"),
        (lambda: pb.copy_(rand(2), [1, 2]), "InplaceCopy: src must be a tensor"),
        (lambda: pb.nonzero([1], as_tuple=True), "NonZero: input must be a tensor"),
    ],
)
def test_a_refusal_is_a_pyboost_error(attempt, words):
    with pytest.raises(pb.PyboostError, match=f"^{words}"):
        attempt()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_truncating_division_survives_the_smallest_integer(dtype):
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    pairs = list(itertools.product([least, least + 1, -7, -1, 0, 6, most], [least, -3, -1, 1, 2, most]))
    exact = [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in pairs]
    assert pb.div(*ints(pairs, dtype).T, "trunc").tolist() == [least if q > most else q for q in exact]
    for minus_one in -1, ints([-1], dtype), ints([-1], torch.int8), torch.tensor(2 * most + 1 if most < 2**31 else -1):
        assert pb.div(ints([least], dtype), minus_one, "trunc").tolist() == [least]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
@pytest.mark.parametrize("number", [3, -3, 300, -300, 2**32 + 7, torch.tensor(-300)])
def test_truncating_division_wraps_a_number_as_torch_does(dtype, number):
    x = ints([-100, -44, -7, -2, 1, 2, 44, 100]).to(dtype)
    for operands in ((x, number), (number, x)):
        assert_identical(pb.div(*operands, "trunc"), torch.div(*operands, rounding_mode="trunc"))


def test_copy_moves_between_devices(npu):
    x = rand(3)
    assert_identical(pb.copy_(torch.empty(3), pb.copy_(torch.empty(3, device=npu), x)), x)


def test_silu_in_place_has_its_gradient():
    assert torch.autograd.gradcheck(lambda x: pb.silu(x * 1, inplace=True), rand(3).double().requires_grad_())


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [case for case in CALLS if case.id not in ("masked_select", "nonzero", "unique_consecutive", "index_add_")],
)
def test_it_compiles_into_one_graph(name, args, kwargs):
    function, kwargs = getattr(pb, name), {key: value for key, value in kwargs.items() if key != "requires_grad"}
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: function(*args, **kwargs), backend="eager", fullgraph=True)
    assert_same(compiled(*copied(args)), function(*copied(args), **kwargs))


@pytest.mark.parametrize("name", ["new_empty", "new_ones", "new_zeros"])
@pytest.mark.parametrize("source", ["cpu", "meta"])
@pytest.mark.parametrize("device", ["cpu", "meta", torch.device("cpu"), torch.device("meta")], ids=repr)
def test_a_new_tensor_is_on_the_device_that_was_asked_for(name, source, device):
    made = getattr(pb, name)(torch.ones(1, dtype=torch.int8, device=source), (2,), device=device)
    assert (made.device, made.dtype, made.shape) == (torch.device(device), torch.int8, (2,))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int32", "int64"])
@pytest.mark.parametrize("shape", [(), (37,), (3, 37)])
def test_index_add_scales_by_alpha_as_torch_converts_it(dtype, shape):
    dtype = getattr(torch, dtype)
    source = (rand(*shape) * 9 if shape else torch.tensor(7.3)).to(dtype)
    index, one = torch.arange(shape[0] if shape else 1), torch.ones((1,) * len(shape), dtype=dtype)
    for alpha in 0.1, -1 / 3, 2.5, 0, -0.0, 1e-6, 1e-29, 1 + 2**-11 + 2**-40, -3, 2049, 2**24 + 1, 2**31 - 1, 1e14:
        try:
            factor = torch.zeros_like(one).index_add_(0, index[:1], one, alpha=alpha).reshape(())
        except RuntimeError:
            with pytest.raises(pb.PyboostError):
                pb.index_add_(source.clone(), 0, index, source, alpha=alpha)
        else:
            found = pb.index_add_(source.clone(), 0, index, source, alpha=alpha)
            expected = source.clone().index_add_(0, index, source * factor)
            torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("other", [1, 3, 127, 255, -1, -3])
def test_div_truncates_every_int8(other):
    x = torch.arange(-128, 128, dtype=torch.int8)
    expected = torch.div(x.long(), (other + 128) % 256 - 128, rounding_mode="trunc").to(torch.int8)
    assert torch.equal(pb.div(x, other, "trunc"), expected)
