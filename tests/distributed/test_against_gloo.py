"""Every function of torch.distributed gives plain gloo's bits: on the backend, and in pyboost.distributed."""

import pytest
import torch
import torch.distributed as c10d
from torch.distributed import ReduceOp

import pyboost.distributed as dist
from pyboost.devices.distributed.collectives import moving, reducing

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")


def call_everything(api, group, n, dtype, device="cpu"):
    rank, size = api.get_rank(), api.get_world_size()
    source, last = torch.Generator().manual_seed(rank), size - 1
    results = {}

    def new(*shape):
        return (torch.randn(shape, generator=source) * 3).to(dtype).to(device)

    def news(count=size):
        return [new(n) for _ in range(count)]

    def run(name, output, *args, **kwargs):
        getattr(api, name)(output, *args, group=group, **kwargs)
        results[name, len(results)] = output

    for op in (ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MAX):
        run("all_reduce", new(n), op)
        run("reduce_scatter", new(n), news(), op)
        run("reduce_scatter_tensor", new(n, 2), new(size * n, 2), op)
        api.reduce(total := new(n), last, op, group)
        results["reduce", op.name] = total if rank == last else None
    run("broadcast", new(n), last)
    run("scatter", new(n), news() if rank == last else None, last)
    run("all_gather", news(), new(n))
    run("all_gather_into_tensor", new(size * n, 2), new(n, 2))
    run("all_to_all_single", new(size * n), new(size * n))
    sent, expected = [rank * peer for peer in range(size)], [peer * rank for peer in range(size)]
    run("all_to_all_single", new(sum(expected), n), new(sum(sent), n), expected, sent)
    run("all_reduce_coalesced", [new(n), new(2, n)], ReduceOp.SUM)
    run("all_gather_coalesced", [[new(n), new(2, n)] for _ in range(size)], [new(n), new(2, n)])
    api.gather(new(n), gathered := news() if rank == last else None, last, group)

    ring = [
        api.P2POp(api.isend, new(n), (rank + 1) % size, group),
        api.P2POp(api.irecv, new(n), (rank - 1) % size, group),
    ]
    assert all(handle.wait() for handle in api.batch_isend_irecv(ring))
    api.monitored_barrier(group)
    return results | {"gather": gathered, "ring": ring[1].tensor}


def call_with_objects(api, group):
    rank, size = api.get_rank(), api.get_world_size()
    mine = {"rank": rank, "text": "x" * 40000 * rank}
    everyone, at_root, shared, part, message = [None] * size, [None] * size, [mine, None], [None], [mine]
    api.all_gather_object(everyone, mine, group)
    api.gather_object(mine, at_root if rank == 1 else None, 1, group)
    api.broadcast_object_list(shared, 1, group)
    api.scatter_object_list(part, everyone[::-1] if rank == 1 else None, 1, group)
    sender = api.send_object_list(message, 0, group) if rank == 1 else rank or api.recv_object_list(message, 1, group)
    return everyone, at_root, shared, part, message, sender


def assert_same(actual, expected, dtype=torch.float32):
    """Through shared memory, more than two ranks are reduced in another order. test_shared_memory.py has the bits."""
    is_reordered = c10d.get_world_size() > 2 and dist.get_channels()["collectives"] == "shared memory"
    error = 4 * torch.finfo(dtype).eps if is_reordered and dtype.is_floating_point else 0
    torch.testing.assert_close(actual, expected, rtol=error, atol=8 * error, check_device=False)


@pytest.fixture
def gloo(backend):
    group = c10d.new_group(backend="gloo")
    assert type(group) is c10d.ProcessGroup
    return group


@pytest.mark.parametrize(
    "size",
    [pytest.param(2, marks=pytest.mark.ranks(2)), pytest.param(4, marks=[pytest.mark.ranks(4), pytest.mark.sweep])],
)
def test_tensors(size, gloo):
    floats = [(n, torch.float32) for n in (3, 20001, 70001)]
    for n, dtype in [*floats, (3, torch.bfloat16), (3, torch.int64)]:
        expected = call_everything(c10d, gloo, n, dtype)
        for api in (c10d, dist):
            assert_same(call_everything(api, None, n, dtype), expected, dtype)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("shared_memory", ["0", "1"])
def test_small_tensors_when_one_rank_sends_no_data_with_its_signature(rank, shared_memory, plain_gloo, monkeypatch):
    monkeypatch.setenv("PYBOOST_SHARED_MEMORY", shared_memory)
    c10d.init_process_group("pyboost")
    for module in (moving, reducing) * (rank == 1):
        monkeypatch.setattr(module, "INLINE", -1)
    expected = call_everything(c10d, c10d.new_group(backend="gloo"), 3, torch.int64)
    assert_same(call_everything(c10d, None, 3, torch.int64), expected, torch.int64)


@pytest.mark.ranks(2)
def test_tensors_on_a_plugin_device(gloo):
    assert_same(call_everything(c10d, None, 3, torch.float32, "npusim"), call_everything(c10d, gloo, 3, torch.float32))


@pytest.mark.ranks(2, init=False)
def test_an_unchecked_rank_beside_a_plain_one(rank, plain_gloo):
    c10d.init_process_group("gloo")
    expected = call_everything(c10d, None, 3, torch.float32)
    if rank == 0:
        dist.init_process_group(checked=False)
    assert_same(call_everything(c10d if rank else dist, None, 3, torch.float32), expected)


@pytest.mark.ranks(4)
def test_objects(gloo):
    expected = call_with_objects(c10d, gloo)
    assert call_with_objects(c10d, None) == expected
    assert call_with_objects(dist, None) == call_with_objects(dist, gloo) == expected


@pytest.mark.ranks(4)
def test_coalesced_sparse_and_short_forms(rank, gloo):
    def call(group):
        torch.manual_seed(rank)
        wholes, parts = [torch.empty(8), torch.empty(4)], [torch.empty(2), torch.empty(1)]
        group.allgather_into_tensor_coalesced(wholes, [torch.randn(2), torch.randn(1)]).wait()
        group.reduce_scatter_tensor_coalesced(parts, [torch.randn(8), torch.randn(4)]).wait()
        sparse = (torch.randn(5, 2) * (torch.arange(5) <= rank)[:, None]).to_sparse(1)
        c10d.all_reduce(sparse, group=group)

        short = [torch.randn(2) for _ in range(8)]
        group.allreduce(short[0]).wait()
        group.allreduce(tensor=short[1], op=ReduceOp.MIN).wait()
        group.broadcast(short[2], 3).wait()
        group.allgather(short[3:7], short[2] + rank).wait()
        group.scatter(short[7], short[3:7] if rank == 2 else [], root=2).wait()
        group._allgather_base(base := torch.empty(8), short[7]).wait()
        group.barrier().wait()
        return wholes, parts, sparse.to_dense(), short, base

    assert_same(call(c10d.group.WORLD), call(gloo))


@pytest.mark.ranks(4)
def test_all_to_all_on_lists_of_uneven_shapes(rank, api):
    def part(source, target):
        return torch.full((source, target + 1), 10.0 * source + target)

    outputs = [torch.empty_like(part(peer, rank)) for peer in range(4)]
    api.all_to_all(outputs, [part(rank, peer) for peer in range(4)])
    assert_same(outputs, [part(peer, rank) for peer in range(4)])
