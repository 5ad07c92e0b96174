"""Each kind of bug is caught, and its program is small, fails with the bug, and passes without it."""

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, float16, float32, float64, int32, int64

import pyboost as pb
from pyboost.npusim import launch, sanitize
from pyboost.testing import MismatchError, check_device


def packed(x):
    """What a kernel sees if it takes a tensor to be contiguous."""
    return x.as_strided(x.shape, torch.empty(x.shape).stride(), x.storage_offset())


def pad(x, paddings, value):
    return pb.pad(x, paddings, value)


def ignores_strides(x, y):
    return packed(x) * packed(y)


def ignores_the_second_operands_strides(x, y):
    return x * packed(y)


def ignores_the_offset(x, dims):
    return x.as_strided(x.shape, x.stride(), 0).tile(dims)


def keeps_the_first_dtype(x, y):
    return (x * y).to(x.dtype)


def computes_in_the_first_dtype(x, y):
    return (x * y.to(x.dtype)).to(torch.result_type(x, y)) if x.dtype != y.dtype else x * y


def promotes_by_a_0d_tensor(x, y):
    return (x * y).to(torch.promote_types(x.dtype, y.dtype))


def loses_precision(x, y):
    return (x.float() * y.float()).double()


def broadcasts_by_repeating(x, y):
    shape = torch.broadcast_shapes(x.shape, y.shape)
    cycle = torch.arange(shape.numel())
    return (x.flatten()[cycle % max(x.numel(), 1)] * y.flatten()[cycle % max(y.numel(), 1)]).reshape(shape)


def is_off_by_one_at_the_edge(x, paddings, value):
    out = pad(x, paddings, value)
    if paddings[-1][1] > 0 and x.shape[-1] and out.shape[-1] > paddings[-1][1]:
        out[..., -paddings[-1][1]] = out[..., -paddings[-1][1] - 1]
    return out


def drops_the_tail_of_a_vector(x, y):
    out = (x * y).contiguous()
    if out.numel() > 64:
        out.view(-1)[out.numel() // 64 * 64 :] = 0
    return out


def mutates_its_input(x, y):
    out = x * y
    if x.is_contiguous():
        x.zero_()
    return out


def returns_its_input(x, dims):
    return x if len(dims) <= x.dim() and set(dims) <= {1} else x.tile(dims)


def trips_on_empty_tensors(x, dims):
    return x.tile(dims) + 0 * x.flatten()[0].nan_to_num(0, 0, 0)


def makes_0d_results_1d(x, y):
    return torch.atleast_1d(x * y)


def skips_nan(x):
    return x.nan_to_num(-torch.inf, torch.inf, -torch.inf).max()


def rounds_ties_up(x, decimals):
    return (x + 0.5).floor() if decimals == 0 else x.round(decimals=decimals)


def sums_in_the_narrow_dtype(x, dim, keepdim, dtype):
    return x.sum(dim, keepdim, dtype=dtype or x.dtype).to(dtype or int64)


def loses_repeated_indices(var, indices, updates, use_locking):
    var[indices.long()] = var[indices.long()] * updates
    return var


def is_not_in_place(x, source, non_blocking):
    return x.clone().copy_(source)


def writes_between_strides(x, source, non_blocking):
    values = source.clone()
    packed(x).zero_()
    return x.copy_(values)


def fails_on_one_tensor_twice(x, y):
    return x * y + (x.data_ptr() == y.data_ptr())


BUGS = [
    ("Mul", ignores_strides, [float32], "the output differs"),
    ("Mul", ignores_the_second_operands_strides, [float32], "the output differs"),
    ("Tile", ignores_the_offset, [int32], "the output differs"),
    ("Mul", keeps_the_first_dtype, [float16, float32], "but on the CPU it is a float"),
    ("Mul", computes_in_the_first_dtype, [int32, float32], "the output differs"),
    ("Mul", promotes_by_a_0d_tensor, [float32, float64], "is a float64 tensor"),
    ("Mul", loses_precision, [float64], "the output differs"),
    ("Mul", broadcasts_by_repeating, [float32], "the output differs"),
    ("Pad", is_off_by_one_at_the_edge, [float32], "the output differs in 1 of 2"),
    ("Mul", drops_the_tail_of_a_vector, [float32], "differs in 1 of 65 elements"),
    ("Mul", mutates_its_input, [float32], "it changed its input input"),
    ("Tile", returns_its_input, [float32], "shares memory with input"),
    ("Tile", trips_on_empty_tensors, [float32], "it raised ArgumentIndexError"),
    ("Mul", makes_0d_results_1d, [float32], "of shape (1,), but on the CPU"),
    ("Max", skips_nan, [float32], "where the CPU has nan"),
    ("Round", rounds_ties_up, [float32], "the largest error is 1,"),
    ("SumExt", sums_in_the_narrow_dtype, [torch.int8], "the output differs"),
    ("ScatterMul", loses_repeated_indices, [float32], "the output differs"),
    ("InplaceCopy", is_not_in_place, [float32], "is a new tensor, but it must be input"),
    ("InplaceCopy", writes_between_strides, [float32], "it wrote outside input"),
    ("Mul", fails_on_one_tensor_twice, [float32], "the output differs"),
]


def assert_caught(name, says):
    memory, result = check_device("npusim", name)
    assert (memory.status, result.status) == ("passed", "failed")
    assert says in result.detail
    assert len(result.reproducer) < 500, result.reproducer
    with pytest.raises(MismatchError) as raised:
        exec(result.reproducer, {})
    assert result.detail in str(raised.value)
    return result.reproducer


@pytest.mark.parametrize(("name", "bug", "dtypes", "says"), BUGS, ids=[bug[1].__name__ for bug in BUGS])
def test_a_planted_bug(plant, name, bug, dtypes, says):
    plant(name, bug, dtypes)
    program = assert_caught(name, says)
    plant(name, pb.OpRunner(name), dtypes)
    exec(program, {})


def test_the_case_is_the_smallest(plant):
    plant("Tile", ignores_the_offset, [int32])
    scope = {}
    with pytest.raises(MismatchError):
        exec(assert_caught("Tile", "differs in 1 of 1"), scope)
    assert (scope["input"].shape, scope["input"].storage_offset()) == ((1,), 1)


def test_an_element_that_is_never_written(restored_registry):
    @pb.register("NewZeros", "npusim", [float32])
    def trusts_new_memory(op, x, size, dtype):
        return op.empty(op.infer(x, size, dtype))

    assert_caught("NewZeros", "nan, where the CPU has 0")


def test_an_output_that_is_kept_for_the_next_call(restored_registry):
    pool = {}

    @pb.register("SiLU", "npusim", [float32])
    def reuses_its_output(op, x):
        spec = op.infer(x)
        return pool.setdefault(spec, op.empty(spec)).copy_(F.silu(x.cpu()))

    assert_caught("SiLU", "shares memory with that of the call before")


def test_an_output_whose_elements_overlap(restored_registry):
    @pb.register("DynamicBroadcastTo", "npusim", [float32])
    def expands(op, x, shape):
        return x.clone().expand(shape)

    assert_caught("DynamicBroadcastTo", "so its elements share memory")


def test_a_bool_that_is_not_0_or_1(restored_registry):
    @pb.register("Identity", "npusim", [torch.bool])
    def doubles(op, x):
        return (x.to(torch.uint8) * 2).view(torch.bool)

    assert_caught("Identity", "bytes other than 0 and 1")


def test_an_error_is_traced_to_the_kernels_line(restored_registry):
    @pb.register("SiLU", "npusim", [float32])
    def divides(op, x):
        return 1 / 0

    assert_caught("SiLU", f"(at {__file__}:{divides.__code__.co_firstlineno + 2})")


def test_a_write_before_falling_back(restored_registry):
    @pb.register("SiLU", "npusim", [float32])
    def gives_up_late(op, x):
        x.neg_()
        raise pb.Unsupported("too late")

    assert_caught("SiLU", "it changed its input")


def test_a_bug_in_the_boxed_overload_alone(plant):
    plant("Tile", torch.tile, [float32])

    @pb.register("Tile", "npusim", [float32])
    def boxed(op, x: Tensor, dims: pb.ValueTuple):
        return -x.cpu().tile(tuple(dims.value)).to(x.device)

    assert "pb.ValueTuple(" in assert_caught("Tile", "the output differs")


def test_a_bug_that_only_the_backward_pass_meets(plant):
    plant("Pad", lambda x, paddings, value: pad(x, paddings, value) * (1 if paddings != ((-1, -2),) else 2), [float32])
    assert ".requires_grad_()" in assert_caught("Pad", "the gradient of input differs")


def test_a_sanitizer_report(restored_registry):
    @pb.register("Identity", "npusim", [float32])
    def writes_nothing(op, x):
        out = op.empty(op.infer(x))
        launch(op, lambda core, out: None, [], [out], block_dim=1, tiling_key=0)
        return out

    with sanitize(False):
        assert_caught("Identity", "SanitizerError")
