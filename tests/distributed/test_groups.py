"""Starting, splitting and ending a world, alone and beside plain torch.distributed."""

import inspect
import os
import threading
import time
from datetime import timedelta
from functools import partial
from types import FunctionType

import pytest
import torch
import torch.distributed as plain

import pyboost.distributed as dist


@pytest.fixture
def alone(monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    yield
    dist.destroy_process_group()


@pytest.fixture(params=["0", "1"], ids=["plain gloo", "checked gloo"])
def either_gloo(request, monkeypatch):
    monkeypatch.setenv("PYBOOST_CHECK_GLOO", request.param)


@pytest.mark.parametrize("mode", [True, False], ids=["checked", "unchecked"])
def test_without_torchrun_there_is_a_world_of_one(alone, mode):
    assert not dist.is_initialized()
    with pytest.raises(RuntimeError, match="not initialized"):
        dist.barrier()
    dist.init_process_group(checked=mode)
    assert (dist.is_initialized(), dist.get_rank(), dist.get_world_size(dist.group.WORLD)) == (True, 0, 1)
    tensor, gathered = torch.arange(3.0), [torch.empty(3)]
    dist.barrier()
    dist.all_reduce(tensor, dist.ReduceOp.AVG)
    dist.all_gather(gathered, tensor, dist.new_group([0]))
    assert gathered[0].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="already initialized"):
        dist.init_process_group()
    dist.destroy_process_group()
    assert not dist.is_initialized() and not plain.is_initialized()


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"backend": "nccl"}, ValueError, "backend must be 'gloo'"),
        ({"timeout": "1m"}, TypeError, "timeout must be"),
        ({"timeout": timedelta(seconds=-1)}, ValueError, "negative"),
        ({"rank": 2, "world_size": 2}, ValueError, "no rank 2 in a world of size 2"),
        ({"rank": 0, "world_size": 2}, ValueError, "MASTER_ADDR"),
        ({"rank": "0"}, TypeError, "rank"),
        ({"init_method": "smoke://signals"}, RuntimeError, "smoke"),
        ({"checked": "no"}, TypeError, "checked"),
    ],
)
def test_a_bad_start_leaves_nothing_behind(alone, arguments, kind, words):
    with pytest.raises(kind, match=words):
        dist.init_process_group(**arguments)
    assert not dist.is_initialized() and not plain.is_initialized()


def test_no_function_of_torchs_is_missing_but_those_that_the_docs_list():
    theirs = {name for name in plain.distributed_c10d.__all__ if type(getattr(plain, name)) is FunctionType}
    left_out = {"split_group", "shrink_group", "get_pg_count", "get_backend_impl", "record_comm"}
    assert theirs - set(dist.__all__) == left_out & theirs


@pytest.mark.ranks(2)
def test_a_group_can_be_given_another_timeout(rank):
    group = dist.new_group()
    assert dist.get_backend_config(group) == plain.get_backend_config() and dist.get_backend(group) == "gloo"
    with pytest.raises(ValueError, match=r"set_timeout on rank . in group .*: timeout must not be negative"):
        dist.set_timeout(timedelta(seconds=-1), group)
    dist.set_timeout(timedelta(seconds=0.05), group)
    if rank == 0:
        start = time.monotonic()
        with pytest.raises(dist.CommTimeoutError):
            dist.all_reduce(torch.ones(1), group=group)
        assert time.monotonic() - start < 15  # It had 30 s.
    dist.barrier()


def test_init_takes_all_of_torchs_arguments(alone):
    theirs = inspect.signature(plain.init_process_group).parameters
    public = [name for name in theirs if not name.startswith("_")]
    assert list(inspect.signature(dist.init_process_group).parameters)[: len(public)] == public
    dist.init_process_group(group_name="any", pg_options=None, device_id=torch.device("cpu"))
    assert dist.get_world_size() == 1


def test_signatures_are_torchs():
    for name in set(dist.__all__) & set(dir(plain)) - {"init_process_group"}:
        if inspect.isfunction(ours := getattr(dist, name)):
            theirs = inspect.signature(getattr(plain, name)).parameters.values()
            expected = [(parameter.name, parameter.default) for parameter in theirs]
            if name in ("gather_single", "gather_into_tensor"):  # Ours lacks what only other backends read.
                expected = [each for each in expected if each[0] != "config"]
            actual = [(parameter.name, parameter.default) for parameter in inspect.signature(ours).parameters.values()]
            assert actual[: len(expected)] == expected, name


@pytest.mark.ranks(4)
def test_subgroups_take_global_ranks(rank):
    odd, even = dist.new_group([3, 1]), dist.new_group(range(0, 4, 2))
    mine, other = (odd, even) if rank % 2 else (even, odd)
    assert mine.ranks == (rank % 2, rank % 2 + 2)
    assert (dist.get_rank(mine), dist.get_world_size(mine)) == (rank // 2, 2)
    assert (dist.get_rank(other), dist.get_world_size(other)) == (-1, -1)

    tensor = torch.tensor([rank])
    dist.broadcast(tensor, mine.ranks[1], mine)
    assert tensor.item() == mine.ranks[1]
    # One tag in two groups is two channels.
    if rank < 2:
        handles = [dist.isend(tensor * 10, rank + 2), dist.isend(tensor * 100, group=mine, group_dst=1)]
        assert all(handle.wait() for handle in handles)
    else:
        assert dist.recv(tensor, rank - 2, mine.name) == rank - 2 and tensor.item() == rank * 100
        assert dist.recv(tensor, rank - 2) == rank - 2 and tensor.item() == rank * 10

    with pytest.raises(ValueError, match=f"rank {1 - rank % 2} is not part of group"):
        dist.isend(tensor, 1 - rank % 2, mine)

    dist.barrier()
    dist.destroy_process_group(mine)
    with pytest.raises(ValueError, match="destroyed"):
        dist.barrier(mine.name)
    dist.barrier()


@pytest.mark.ranks(4)
def test_new_group_options(rank):
    assert dist.new_group().name != dist.new_group().name
    if "sort_ranks" in inspect.signature(plain.new_group).parameters:
        assert dist.get_rank(dist.new_group([3, 2, 1, 0], sort_ranks=False)) == 3 - rank
    if rank > 0:
        tensor = torch.tensor([rank])
        dist.all_reduce(tensor, group=dist.new_group([1, 2, 3], use_local_synchronization=True))
        assert tensor.item() == 6


@pytest.mark.ranks(2, init=False)
def test_worlds_can_follow_one_another_and_leave_no_threads(rank, shared_tmp_path, either_gloo):
    def native_threads():
        return len(os.listdir("/proc/self/task"))

    threads, counts = threading.active_count(), []
    by_file = {"init_method": f"file://{shared_tmp_path}/store", "rank": rank, "world_size": 2}
    for options in [{}, {}, by_file, {}]:
        dist.init_process_group(**options)
        tensor = torch.ones(40000)
        (dist.recv if rank else dist.send)(tensor, 1 - rank)
        dist.all_reduce(tensor)
        assert (tensor == 2).all()
        dist.destroy_process_group()
        counts.append(native_threads())
    assert threading.active_count() == threads and counts[-1] <= counts[0]


@pytest.mark.ranks(2, init=False)
def test_there_is_one_world_and_torch_takes_its_groups(rank, plain_gloo):
    dist.init_process_group(timeout=timedelta(seconds=20))
    ours, theirs = dist.new_group([0, 1]), plain.new_group([0, 1])
    assert all(isinstance(group, dist.Group) for group in (ours, theirs, plain.group.WORLD))
    api = dist if rank else plain
    for group in (None, ours, theirs):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False), process_group=group)
        model(torch.tensor([[2.0 * rank]])).backward()
        (api.recv if rank else api.send)(total := model.module.weight.grad + rank, 1 - rank, group)
        assert total == 1
        with pytest.raises(dist.MismatchError, match="the ranks disagree"):
            api.all_reduce(torch.ones(rank + 1), group=group)
    assert isinstance(handle := dist.barrier(ours.name, async_op=True), dist.Handle) and handle.wait(10)


@pytest.mark.ranks(2, init=False)
def test_unchecked_is_plain_gloo(rank, plain_gloo):
    dist.init_process_group(checked=False)
    group = dist.new_group([0, 1])
    assert type(group) is type(plain.group.WORLD) is plain.ProcessGroup
    assert not any("pyboost reader" in thread.name for thread in threading.enumerate())
    dist.gather_single(torch.tensor([rank]), whole := torch.zeros(2, dtype=torch.int64), 1, group)
    assert whole.tolist() == [0, rank]
    dist.send(whole, 0) if rank else dist.recv(whole)
    assert whole.tolist() == [0, 1]


@pytest.mark.ranks(2, init=False)
def test_a_checked_default_group_of_torchs_is_shared_and_left_running(rank, backend):
    dist.init_process_group(timeout=timedelta(seconds=0.05))
    with pytest.raises(dist.CommTimeoutError, match=r"after 0\.05 s"):
        dist.recv(torch.ones(1), 1 - rank)
    dist.set_timeout(timedelta(seconds=30))
    (dist if rank else plain).barrier()
    dist.destroy_process_group()
    plain.all_reduce(total := torch.ones(1))
    assert total == 2


@pytest.mark.ranks(2, init=False)
def test_checked_traffic_stays_apart_from_a_plain_group(rank, plain_gloo):
    plain.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    assert not dist.is_initialized()
    with pytest.raises(ValueError, match=f"already initialized with rank {rank}"):
        dist.init_process_group(rank=1 - rank, world_size=2)
    dist.init_process_group()
    assert (dist.get_rank(), dist.get_world_size()) == (rank, 2)

    ours, theirs = torch.zeros(1), torch.zeros(1)
    handles = [plain.irecv(theirs, 1 - rank), dist.irecv(ours, 1 - rank)]
    dist.send(torch.tensor([1.0]), 1 - rank)
    plain.send(torch.tensor([2.0]), 1 - rank)
    assert all(handle.wait() for handle in handles)
    assert (ours.item(), theirs.item()) == (1, 2)

    # The two ranks even order the two libraries' collectives differently.
    pending = dist.all_reduce(ours, async_op=True) if rank else None
    model(torch.tensor([[2.0 * rank]])).backward()
    (pending or dist.all_reduce(ours, async_op=True)).wait()
    assert (ours.item(), model.module.weight.grad.item()) == (2, 1)

    only_one = plain.new_group([1])
    assert dist.get_rank(only_one) == rank - 1
    dist.all_reduce(ours, group=plain.new_group([0, 1]))
    for group in (dist.group.WORLD, dist.new_group([0, 1])):
        with pytest.raises(dist.MismatchError):
            dist.all_reduce(torch.ones(rank + 1), group=group)
    dist.destroy_process_group()
    plain.all_reduce(ours)
    assert ours.item() == 8


@pytest.mark.ranks(2, init=False)
@pytest.mark.parametrize("plain_rank", [0, 1])
def test_unchecked_talks_to_plain_torch_distributed(rank, plain_rank, either_gloo):
    api = plain if rank == plain_rank else dist
    api.init_process_group("gloo", **({} if api is plain else {"checked": False}))
    for group in (None, api.new_group([0, 1])):
        for n in (3, 100000):
            mine, peers = torch.arange(n) + rank, torch.arange(n) + 1 - rank
            buffer = torch.zeros(n, dtype=torch.int64)
            handle = api.irecv(buffer, 1 - rank, group, tag=2**30)
            api.isend(mine, 1 - rank, group, tag=2**30).wait()
            handle.wait()
            assert torch.equal(buffer, peers)

            both = [torch.empty_like(mine) for _ in range(2)]
            api.all_gather(both, mine, group)
            assert torch.equal(both[1 - rank], peers)
            api.scatter(buffer, both if rank == 0 else None, 0, group)
            assert torch.equal(buffer, mine)
            api.gather(-mine, both if rank == 1 else None, 1, group)
            assert rank == 0 or torch.equal(both[0], -peers)
            api.broadcast(buffer, 1, group)
            api.all_reduce(buffer, group=group)
            assert torch.equal(buffer, 2 * torch.arange(n) + 2)
            api.barrier(group)


@pytest.mark.ranks(2, init=False)
def test_a_checked_rank_names_a_peer_that_is_plain(rank, plain_gloo):
    plain.init_process_group("gloo")
    if rank == 0:
        with pytest.raises(TimeoutError, match=r"rank 1 did not start a checked group.*checked=False"):
            dist.init_process_group(timeout=timedelta(seconds=0.1))
    plain.barrier()


@pytest.mark.ranks(2, init=False)
def test_a_group_of_torchs_keeps_its_timeout(rank, either_gloo):
    dist.init_process_group(timeout=timedelta(seconds=8))
    dist.barrier()
    group = plain.new_group(timeout=timedelta(seconds=1))
    if rank == 0:
        with pytest.raises(dist.CommTimeoutError, match="timed out after 1 s: rank 1 did not arrive"):
            dist.barrier(group)
    dist.barrier()


@pytest.mark.ranks(2, init=False)
@pytest.mark.parametrize("destroyer", [dist, plain], ids=["pyboost", "torch"])
def test_a_destroyed_group_of_torchs_says_so(rank, either_gloo, destroyer):
    dist.init_process_group()
    group, tensor = plain.new_group(), torch.ones(1)
    dist.all_reduce(tensor, group=group)
    destroyer.destroy_process_group(group)
    for call in (dist.barrier, partial(dist.all_reduce, tensor), partial(dist.isend, tensor, 1 - rank)):
        with pytest.raises(ValueError, match=r"was destroyed|is not (initialized|registered)"):
            call(group=group)
    dist.all_reduce(tensor)
    assert tensor == 4


@pytest.mark.ranks(2)
def test_a_peer_that_has_destroyed_a_group_is_named(rank, api):
    group = api.new_group([0, 1])
    if rank == 1:
        api.destroy_process_group(group)
    else:
        for call in (api.barrier, partial(api.recv, torch.ones(1), 1), partial(api.send, torch.ones(1), 1)):
            with pytest.raises(dist.PeerError, match="rank 1 has exited, or destroyed"):
                call(group=group)
    api.barrier()


@pytest.mark.ranks(2)
def test_destroying_groups_frees_their_threads_and_files(api):
    def usage():
        api.barrier()
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]

    api.all_reduce(torch.ones(1 << 17))
    before = usage()
    for _ in range(20):
        api.all_reduce(torch.ones(1 << 17), group=(group := api.new_group([0, 1])))
        api.destroy_process_group(group)
    del group
    assert all(now <= then + 1 for now, then in zip(usage(), before, strict=True))  # A thread may still be ending.


@pytest.mark.ranks(4)
def test_subgroups_by_size_and_by_enumeration(rank, api):
    mine, groups = api.new_subgroups(2)
    assert len(groups) == 2 and api.get_process_group_ranks(mine) == [rank // 2 * 2, rank // 2 * 2 + 1]
    mine, _ = api.new_subgroups_by_enumeration([[0, 3], [1]])
    assert (mine is None) == (rank == 2)
    if rank in (0, 3):
        assert (api.get_global_rank(mine, 1), api.get_group_rank(mine, 3)) == (3, 1)
        api.all_reduce(total := torch.tensor(rank + 1), group=mine)
        assert total == 5
        for call in (partial(api.get_global_rank, mine, 2), partial(api.get_group_rank, mine, 1)):
            with pytest.raises(ValueError, match="rank"):
                call()
    with pytest.raises(ValueError, match="group_size"):
        api.new_subgroups(3)


@pytest.mark.ranks(2, init=False)
def test_a_forked_child_cannot_use_or_harm_the_world(rank):
    dist.init_process_group()
    if (child := os.fork()) == 0:
        os._exit(int(dist.is_initialized()))
    assert os.waitpid(child, 0)[1] == 0
    dist.barrier()
