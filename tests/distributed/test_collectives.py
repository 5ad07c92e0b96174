import contextlib
import functools
import pickle
import time
from fractions import Fraction

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pyboost as pb
import pyboost.distributed as dist
from pyboost.distributed import ReduceOp

two, four = pytest.mark.ranks(2), pytest.mark.ranks(4)

DTYPES = [
    *(torch.bool, torch.uint8, torch.int16, torch.int64, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float8_e4m3fn, torch.float16, torch.bfloat16, torch.float32, torch.complex64),
]
FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def of_rank(rank, shape=(2, 3), dtype=torch.float32):
    values = (torch.arange(torch.Size(shape).numel()) * (rank + 1) + rank) % 4
    return values.reshape(shape).to(dtype)


def same(left, right):
    as_bytes = [tensor.cpu().contiguous().reshape(-1).view(torch.uint8) for tensor in (left, right)]
    return left.shape == right.shape and torch.equal(*as_bytes)


def move_everything(rank, size, value, blank):
    """Each collective that only moves data. `value(rank)` is a rank's input, and `blank()` an output."""
    root = size - 1
    tensor = value(root) if rank == root else blank()
    assert dist.broadcast(tensor, root) is None
    assert same(tensor, value(root))

    tensor = blank()
    dist.scatter(tensor, [value(r) for r in range(size)] if rank == root else None, root)
    assert same(tensor, value(rank))

    gathered = [blank() for _ in range(size)] if rank == root else None
    dist.gather(value(rank), gathered, root)
    assert all(same(tensor, value(r)) for r, tensor in enumerate(gathered or []))

    gathered = [blank() for _ in range(size)]
    dist.all_gather(gathered, value(rank))
    assert all(same(tensor, value(r)) for r, tensor in enumerate(gathered))


@two
def test_every_dtype_and_shape_moves(rank):
    for dtype in DTYPES:
        for shape in [(), (0,), (3, 0), (2, 3), (40000,)]:
            value = functools.partial(of_rank, shape=shape, dtype=dtype)
            move_everything(rank, 2, value, functools.partial(value, 6))


@four
def test_strided_tensors_on_any_device(rank, device):
    frames = []

    def value(r):
        return of_rank(r, (3, 2)).to(device).t()

    def blank():
        frames.append(torch.full((2, 3, 2), -1.0).to(device))
        return frames[-1][..., 0]

    move_everything(rank, 4, value, blank)
    column = blank().copy_(value(rank))
    dist.all_reduce(column)
    assert same(column, sum(value(r).cpu() for r in range(4)))
    assert all((frame[..., 1].cpu() == -1).all() for frame in frames)


@two
def test_layouts_may_differ_between_ranks(rank):
    matrix = torch.arange(9.0).reshape(3, 3) * (1 - rank)
    dist.broadcast(matrix[:, 0], 0)
    assert rank == 0 or matrix.tolist() == [[0, 0, 0], [3, 0, 0], [6, 0, 0]]

    tensor = of_rank(0, (3, 3)) if rank else of_rank(0, (3, 3)).t().contiguous().t()
    dist.all_reduce(tensor)
    assert same(tensor, 2 * of_rank(0, (3, 3)))

    wide = torch.zeros(1 << 20) if rank else torch.tensor([2.0]).expand(1 << 20)
    dist.broadcast(wide, 0)
    assert (wide == 2).all()


@two
def test_outputs_may_alias_inputs_and_interleave(rank):
    matrix = torch.zeros(3, 2)
    matrix[:, rank] = rank + 1
    dist.all_gather(list(matrix.unbind(1)), matrix[:, rank])
    assert matrix.tolist() == [[1, 2]] * 3

    parts = [torch.full((40000,), float(r == rank)) * (r + 1) for r in range(2)]
    dist.all_gather(parts, parts[rank], async_op=True).wait()
    assert [part[-1].item() for part in parts] == [1, 2]

    dist.scatter(parts[1], parts if rank == 0 else None)
    assert (parts[1] == rank + 1).all()


@two
def test_outputs_that_overlap_are_refused(rank):
    with pytest.raises(ValueError, match="overlap"):
        dist.all_reduce(torch.ones(1).expand(1 << 24))
    with pytest.raises(ValueError, match="gather_list overlap"):
        dist.all_gather([torch.empty(2)] * 2, torch.ones(2))
    with pytest.raises(ValueError, match="gather_list overlap"):
        dist.all_gather(list(torch.empty(3).unfold(0, 2, 1)), torch.ones(2))
    dist.barrier()


@four
def test_reductions_match_torch(rank):
    for dtype in (torch.bool, torch.int8, torch.int64, torch.bfloat16, torch.float64):
        for op, fold in FOLDS.items():
            if dtype.is_floating_point and "bitwise" in fold.__name__:
                continue
            tensor = of_rank(rank, (7,), dtype)
            dist.all_reduce(tensor, op)
            assert same(tensor, functools.reduce(fold, [of_rank(r, (7,), dtype) for r in range(4)])), (dtype, op)
    for shape in [(), (0,), (100000,)]:
        tensor = of_rank(rank, shape)
        dist.all_reduce(tensor, ReduceOp(ReduceOp.AVG))
        assert same(tensor, sum(of_rank(r, shape) for r in range(4)) / 4)


@two
def test_reductions_that_gloo_lacks_or_gets_wrong(rank):
    for dtype in (torch.float16, torch.bfloat16):
        tensor = torch.tensor([60000.0], dtype=dtype)
        dist.all_reduce(tensor, ReduceOp.AVG)
        assert tensor == torch.tensor(60000.0, dtype=dtype)
    for dtype, value, total in [(torch.int16, 20000, -25536), (torch.uint16, 40000, 14464), (torch.uint32, 5, 10)]:
        tensor = torch.tensor([value], dtype=dtype)
        dist.all_reduce(tensor)
        assert tensor.item() == total
    tensor = torch.tensor([1 + 2j]) * (rank + 1)
    dist.all_reduce(tensor, ReduceOp.AVG)
    assert tensor.item() == 1.5 + 3j


@two
def test_undefined_reductions_are_refused_beforehand(rank):
    for dtype, op, words in [
        (torch.int32, ReduceOp.AVG, "avg is not defined for torch.int32"),
        (torch.float32, ReduceOp.BXOR, "bxor is not defined"),
        (torch.float8_e5m2, ReduceOp.SUM, "cannot reduce torch.float8_e5m2"),
        (torch.uint64, ReduceOp.SUM, "cannot reduce torch.uint64"),
    ]:
        tensor = of_rank(rank, dtype=dtype)
        with pytest.raises(pb.PyboostError, match=words):
            dist.all_reduce(tensor, op)
        assert same(tensor, of_rank(rank, dtype=dtype))
    dist.barrier()


@two
def test_autograd_notices_a_collective(rank):
    weight = torch.ones(2, requires_grad=True)
    for write in (dist.all_reduce, lambda tensor: dist.scatter(tensor, None if rank else [torch.ones(2)] * 2)):
        saved = torch.full((2,), 3.0)
        loss = (weight * saved).sum()
        write(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.no_grad():
        dist.all_reduce(weight, ReduceOp.AVG)
        dist.broadcast(weight, 0)
    assert weight.tolist() == [1, 1]


@two
def test_inference_tensors(rank):
    with torch.inference_mode():
        move_everything(rank, 2, of_rank, lambda: torch.empty(2, 3))
        for dtype in (torch.float32, torch.float16):
            tensor = torch.full((3,), 2.0 * rank, dtype=dtype)
            dist.all_reduce(tensor, ReduceOp.AVG)
            assert (tensor == 1).all()


@two
def test_async_collectives_do_not_wait_for_the_peer(rank):
    tensors = [torch.full((3,), float(rank + index)) for index in range(20)]
    if rank == 1:
        dist.recv(torch.empty(1), 0)
    handles = [dist.all_reduce(tensor, async_op=True) for tensor in tensors] + [dist.barrier(async_op=True)]
    if rank == 0:
        assert not handles[0].is_completed()
        with pytest.raises(TimeoutError, match="rank 1 did not arrive"):
            handles[0].wait(0.02)
        dist.send(torch.empty(1), 1)
    assert all(handle.wait() and handle.wait() and handle.is_completed() for handle in reversed(handles))
    assert [tensor[0].item() for tensor in tensors] == [2 * index + 1 for index in range(20)]


@pytest.mark.ranks(2, shake=False)  # It writes before its wait on purpose.
def test_an_async_collective_takes_a_snapshot_of_its_input(rank):
    small, large = torch.zeros(2), torch.zeros(40000)
    if rank == 1:
        dist.recv(torch.empty(1), 0)
    handles = [dist.broadcast(tensor, 0, async_op=True) for tensor in (small, large)]
    if rank == 0:
        small += 1
        large += 1
        dist.send(torch.empty(1), 1)
    assert all(handle.wait() for handle in handles)
    assert rank == 0 or not (small.any() or large.any())


DISAGREEMENTS = {
    "collective": (lambda x: dist.barrier(), dist.all_reduce, "barrier", "all_reduce"),
    "root": (lambda x: dist.broadcast(x, 1), lambda x: dist.broadcast(x, 0), "from rank 1", "from rank 0"),
    "shape": (lambda x: dist.all_reduce(x[:2]), dist.all_reduce, "(2,)", "(4,)"),
    "dtype": (lambda x: dist.all_reduce(x.view(torch.int32)), dist.all_reduce, "torch.int32", "torch.float32"),
    "op": (lambda x: dist.all_reduce(x, ReduceOp.MAX), dist.all_reduce, "(max)", "(sum)"),
}


@four
def test_a_disagreement_raises_on_every_rank_and_harms_nothing(rank):
    for odd, usual, odd_words, usual_words in DISAGREEMENTS.values():
        tensor = torch.full((4,), float(rank))
        with pytest.raises(dist.MismatchError, match=f"on rank {rank}: the ranks disagree") as caught:
            (odd if rank == 2 else usual)(tensor)
        majority, minority = str(caught.value).split("; ")
        assert "rank 0, rank 1 and rank 3 called" in majority and usual_words in majority
        assert minority.startswith("rank 2 called") and odd_words in minority
        assert (tensor == rank).all()
        dist.all_reduce(tensor)
        assert (tensor == 6).all()


@two
@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (lambda x: dist.scatter(x, [x], 0), r"scatter_list has 1 tensor\(s\)"),
        (lambda x: dist.scatter(x, [x, x[:1]], 0), r"scatter_list\[1\] is torch.float32 \(1,\)"),
        (lambda x: dist.scatter(x, None, 5), "src is 5"),
        (lambda x: dist.scatter(x, None, group_src=5), "src is 5"),
        (lambda x: dist.scatter(x.to("meta"), None, 1), "meta"),
    ],
)
def test_bad_arguments_on_one_rank_raise_on_all(rank, bad, words):
    tensor = torch.ones(2)
    with pytest.raises(pb.PyboostError, match=words if rank == 0 else f"rank 0 refused .*{words}"):
        bad(tensor) if rank == 0 else dist.scatter(tensor, None, 0)
    dist.all_reduce(tensor)
    assert tensor.tolist() == [2, 2]


STAGED = {
    "dense": lambda shape: torch.ones(shape),
    "transposed": lambda shape: torch.ones(shape[::-1]).t(),
    "int16": lambda shape: torch.ones(shape, dtype=torch.int16),
}


@two
@pytest.mark.parametrize("shape", [(2, 3), (2, 70000)], ids=["small", "large"])
def test_an_async_collective_sees_the_results_of_earlier_ones(rank, api, shape):
    for make in STAGED.values():
        x = make(shape)
        parts, rows, swapped = [make(shape), make(shape)], make((1, shape[1])), make(shape)
        if rank == 1:  # Nothing can end until rank 0 has started everything.
            api.recv(torch.empty(1), 0)
        handles = [
            api.all_reduce(x, async_op=True),
            api.all_reduce(x, async_op=True),
            api.reduce(x, 0, async_op=True),
            api.broadcast(x, 0, async_op=True),
            api.all_gather(parts, x, async_op=True),
            api.scatter(x, None if rank else parts, 0, async_op=True),
            api.all_to_all_single(swapped, x, async_op=True),
            api.reduce_scatter_single(rows, swapped, async_op=True),
        ]
        if rank == 0:
            api.send(torch.empty(1), 1)
        assert all(handle.wait() for handle in handles)
        assert all((tensor == 8).all() for tensor in (x, *parts, swapped)) and (rows == 16).all()


@two
@pytest.mark.parametrize("n", [2, 140000], ids=["small", "large"])
def test_a_nan_on_any_rank_survives_min_and_max(rank, api, n):
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        inputs = [torch.full((n,), r + 1.0, dtype=dtype) for r in range(2)]
        inputs[0][0] = inputs[1][-1] = torch.nan
        for op in (ReduceOp.MIN, ReduceOp.MAX):
            expected = FOLDS[op](*inputs)
            everywhere, at_root, part = inputs[rank].clone(), inputs[rank].clone(), torch.empty(n // 2, dtype=dtype)
            api.all_reduce(everywhere, op)
            api.reduce(at_root, 1, op)
            api.reduce_scatter_single(part, inputs[rank], op)
            wanted = [expected, expected if rank else inputs[0], expected.chunk(2)[rank]]
            torch.testing.assert_close([everywhere, at_root, part], wanted, rtol=0, atol=0, equal_nan=True)


@two
def test_bad_shapes_and_splits_are_refused_on_all_ranks(rank, api):
    x, y = torch.ones(4), torch.ones(4)
    for bad, words in [
        (lambda: api.all_gather_single(torch.ones(7), x), r"the output is .*\(7,\), but must hold 2 times"),
        (lambda: api.reduce_scatter_single(x, y), r"the input is .*\(4,\), but must hold 2 times"),
        (lambda: api.reduce_scatter(x[:3], [y, y]), "is not this rank's part"),
        (lambda: api.all_to_all_single(x[:3], y), "do not split evenly"),
        (lambda: api.all_to_all_single(x, y, [1, 2]), r"output_split_sizes is \[1, 2\]"),
        (lambda: api.all_to_all_single(x, y, None, [5, -1]), r"input_split_sizes is \[5, -1\]"),
        (lambda: api.all_to_all([x], [y, y]), r"output_tensor_list has 1 tensor"),
        (lambda: api.all_to_all([x, x], [y, y]), "overlap"),
        (lambda: api.reduce(x, group_dst=2), "dst is 2"),
    ]:
        with pytest.raises(pb.PyboostError, match=words if rank == 0 else f"rank 0 refused .*{words}"):
            bad() if rank == 0 else api.barrier()
    api.all_reduce(x)
    assert (x == 2).all()


@two
def test_signatures_too_long_for_a_frame_are_still_told_apart(rank):
    tensors = [torch.ones(2) for _ in range(1000)]
    dist.group.WORLD.allreduce_coalesced(tensors).wait()
    assert all((tensor == 2).all() for tensor in tensors)
    tensors[-1] = torch.ones(2 + rank)
    with pytest.raises(
        dist.MismatchError, match=r"rank 1 called all_reduce \(sum\) of torch.float32 \(2,\), .*\.\.\. "
    ):
        dist.group.WORLD.allreduce_coalesced(tensors).wait()


@two
def test_a_gather_into_one_tensor(rank):
    part = torch.arange(2.0) + 2 * rank
    dist.gather_single(part, stacked := torch.zeros(2, 2).t())
    dist.gather_into_tensor(part, flat := torch.zeros(4) if rank else None, dst=1, async_op=True).wait()
    assert stacked.tolist() == ([[0, 0], [0, 0]] if rank else [[0, 1], [2, 3]])
    assert not rank or flat.tolist() == [0, 1, 2, 3]
    for whole in (None, torch.zeros(3)):
        with pytest.raises(pb.PyboostError, match="must hold 2 times"):
            dist.gather_single(part, whole)


def exchanges_of_objects(rank, value, weights_only):
    """For each function, a call that returns the list in which rank 1 gets the value."""

    def call(function, *before, got, after=()):
        function(*before, got, *after, weights_only=weights_only)
        return got or [None]

    return [
        lambda: call(dist.all_gather_object, got=[None] * 2, after=[value]),
        lambda: call(dist.gather_object, value, got=[None] * 2 if rank else None, after=[1]),
        lambda: call(dist.broadcast_object_list, got=[None if rank else value]),
        lambda: call(dist.scatter_object_list, got=[None], after=[[value] * 2]),
        lambda: call(
            dist.recv_object_list if rank else dist.send_object_list, got=[None if rank else value], after=[1 - rank]
        ),
    ]


@two
def test_weights_only_passes_tensors_and_refuses_other_classes(rank):
    for exchange in exchanges_of_objects(rank, {"step": 3, "weight": torch.arange(3)}, weights_only=True):
        got = exchange()[0]
        assert not rank or (got["step"], got["weight"].tolist()) == (3, [0, 1, 2])
    for exchange in exchanges_of_objects(rank, Fraction(1, 2), weights_only=True):
        with (
            pytest.raises(pickle.UnpicklingError, match="Fraction") if rank else contextlib.suppress(pickle.PickleError)
        ):
            exchange()


@two
def test_weights_only_holds_for_one_call_and_whatever_the_sender_does(rank):
    dist.broadcast_object_list([1], 0, weights_only=True)
    dist.broadcast_object_list(got := [Fraction(1, 2 + rank)], 0)
    assert got == [Fraction(1, 2)]
    with pytest.raises((pickle.UnpicklingError, RuntimeError)) if rank else contextlib.nullcontext():
        dist.broadcast_object_list(got, 0, weights_only=rank == 1)


@two
def test_lists_of_objects_that_differ_in_length_are_a_mismatch(rank, api):
    with pytest.raises(dist.MismatchError, match=r"rank 0 called broadcast of torch.int64 \(2,\)"):
        api.broadcast_object_list([None] * (2 - rank), 0)


@pytest.mark.ranks(2)
@pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")
def test_bad_lists_for_coalesced_calls_are_refused_on_all_ranks(rank):
    x, y, shared = torch.ones(2), torch.ones(2), [torch.empty(2), torch.empty(2)]
    for call, words in [
        (lambda: dist.group.WORLD.allreduce_coalesced([x, y.int()]), "one dtype"),
        (lambda: dist.group.WORLD.allgather_coalesced([], []), r"0 input\(s\)"),
        (lambda: dist.all_gather_coalesced([shared], [x, y]), "the group's size is 2"),
        (lambda: dist.all_gather_coalesced([shared, shared[::-1]], [x, y]), "overlap"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            call() if rank else dist.barrier()


@pytest.mark.ranks(2)
def test_a_dispatch_mode_sees_the_same_ops_however_prompt_the_peer_is(rank):
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            logs[-1].append(func)
            return func(*args, **kwargs or {})

    logs, total = [], torch.ones(1)
    for late in range(2):
        logs.append([])
        time.sleep(0.05 * (rank == late))
        with Log():
            dist.all_reduce(total)
    assert logs[0] == logs[1] and total == 4
