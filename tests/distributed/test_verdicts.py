"""A checked group passes no program that hangs on plain gloo, and ends none that runs there."""

import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as c10d
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import pyboost as pb
import pyboost.distributed as dist
from pyboost.devices.distributed import staging
from pyboost.devices.distributed.collectives import pending_writes

two, four = pytest.mark.ranks(2), pytest.mark.ranks(4)


@two
@pytest.mark.parametrize("n", [0, 100, 1 << 15])
def test_torchs_send_waits_for_its_receive_in_a_group_called_gloo(rank, impatient, n):
    with pytest.raises(dist.DeadlockError, match=r"rank 0 waits for rank 1 in send .*rank 1 waits for rank 0 in send"):
        c10d.send(torch.ones(n), 1 - rank, tag=1)
    with pytest.raises(dist.DeadlockError, match=r"rank 0 waits for rank 1 in send .*rank 0 in barrier"):
        c10d.barrier() if rank else c10d.send(torch.ones(n), 1, tag=2)
    (c10d.recv if rank else c10d.send)(tensor := torch.full((n,), 1.0 - rank), 1 - rank)
    assert tensor.sum() == n


@two
def test_plain_gloo_does_hang_on_a_small_send(rank, plain_gloo, flag):
    group = c10d.new_group()
    if rank == 0:
        with pytest.raises(RuntimeError, match="Timed out"):
            c10d.isend(torch.ones(1), 1, group).wait(timedelta(seconds=0.1))
        flag.set()
    flag.sleep()


@two
def test_pyboosts_own_small_sends_still_end_at_once(rank, impatient):
    named, peer, one = c10d.new_group(backend="pyboost"), 1 - rank, torch.ones(1)
    c10d.send(one, peer, named)
    dist.send(one, peer)
    dist.isend(one, peer).wait()
    dist.batch_isend_irecv([dist.P2POp(dist.isend, one, peer)])[0].wait()
    pb.OpRunner("DistCommIsend")(one, peer, "mccl_world_group", 0, False)
    dist.send_object_list(["last"], peer)
    assert [c10d.recv(one, peer, group) for group in (named, None, None, None, None)] == [peer] * 5
    c10d.recv_object_list(objects := [None], peer)
    assert objects == ["last"]


@four
def test_ranks_that_give_new_group_different_lists_are_told(rank, warned, line):
    pair = [0, 3] if rank in (0, 3) else [1, 2]
    c10d.new_group(pair, use_local_synchronization=True)
    for ranks in ([0, 3], [1, 2]):
        c10d.new_group(ranks)
    c10d.barrier()
    assert warned() == ""
    c10d.new_group(pair)  # own pair
    text = warned("gave new_group different lists")
    assert f"gave [0, 3] at {line('own pair')}" in text and f"gave [1, 2] at {line('own pair')}" in text


@pytest.mark.sweep
@two
def test_a_thread_that_works_for_nine_seconds_may_end_the_wait(rank):
    with ThreadPoolExecutor(1) as pool:
        if rank == 0:
            pool.submit(lambda: (time.sleep(9), c10d.send(torch.ones(1), 1)))
        assert c10d.recv(torch.ones(1), 1 - rank) == 1 - rank
    if rank == 1:
        c10d.send(torch.ones(1), 0)


@two
@pytest.mark.filterwarnings("ignore:pyboost. the ranks pass the same lines")  # Each rank has a timer of its own.
def test_a_timers_handler_may_reduce_while_the_main_thread_does(rank):
    works, total = [], 300

    def post(*_):
        if next(turns, None) is not None:
            works.append(c10d.all_reduce(torch.ones(1), async_op=True))

    turns, before = iter(range(total)), signal.signal(signal.SIGVTALRM, post)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.003)
    try:
        for _ in range(total):
            post()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert [work.result()[0].item() for work in works] == [2] * total


@two
def test_calls_through_torchs_own_ops_are_checked(rank, line):
    ops, group = torch.ops._c10d_functional, c10d.group.WORLD

    def gather(dtype):
        out = torch.zeros(4, dtype=dtype)
        ops.all_gather_into_tensor_out(torch.ones(2, dtype=dtype), 2, group.group_name, out=out)  # out
        return ops.wait_tensor(out)

    with pytest.raises(dist.MismatchError, match=f"(?s)float32.*int32.*{line('out')}"):
        gather(torch.int32 if rank else torch.float32)
    assert gather(torch.int32).tolist() == [1] * 4

    tensor = torch.full((2,), float(rank))
    torch.ops.c10d.broadcast_([tensor], group.boxed(), 1, 0)[1].wait() if rank else c10d.broadcast(tensor, 1)
    torch.ops.c10d.send([tensor + 1], group.boxed(), 0, 3).wait() if rank else c10d.recv(tensor, 1, tag=3)
    torch.ops.c10d.barrier(tensor, group.boxed(), []).wait() if rank else c10d.barrier()
    assert tensor.tolist() == [2 - rank] * 2


@two
def test_a_groups_own_methods_in_cpp_reach_the_checks_with_their_options(rank):
    """`_reduce_scatter_base` is one that C++ does not hand to Python."""
    options, part = c10d.ReduceScatterOptions(), torch.zeros(1)
    options.reduceOp = c10d.ReduceOp.MAX
    c10d.ProcessGroup._reduce_scatter_base(c10d.group.WORLD, part, torch.tensor([1.0, 5.0]) + rank, options).wait()
    assert part.item() == [2, 6][rank]


@two
def test_a_call_on_a_groups_backend_meets_one_on_the_group(rank):
    backend, tensor = c10d.group.WORLD._get_backend(torch.device("cpu")), torch.full((2,), 1.0 - rank)
    c10d.recv(tensor, 0) if rank else backend.send([tensor], 1, 0).wait()
    c10d.all_reduce(tensor) if rank else backend.allreduce([tensor]).wait()
    assert tensor.tolist() == [2, 2]


@two
def test_to_post_a_collective_does_not_look_at_all_that_are_pending(rank, flag, monkeypatch):
    seen, count = [], 400
    monkeypatch.setattr(pending_writes, "storages", lambda tensors: seen.extend(tensors) or staging.storages(tensors))
    if rank == 1:
        flag.sleep()
    tensors = [torch.ones(1) for _ in range(count)]
    works = [c10d.all_reduce(tensor, async_op=True) for tensor in [*tensors, tensors[0]]]
    flag.set()
    assert all(work.wait() for work in works) and (rank or count <= len(seen) <= 2 * len(works))
    assert torch.cat(tensors).tolist() == [4] + [2] * (count - 1)


@two
def test_a_joined_rank_raises_the_error_of_an_all_reduce_that_it_shadows(rank):
    model = DistributedDataParallel(nn.Linear(2, 1))
    with pytest.raises(RuntimeError, match=r"the ranks disagree: .*float32.*int32"), model.join():
        if rank == 1:
            model(torch.ones(1, 2))
            c10d.all_reduce(torch.ones(3, dtype=torch.int32))


@two
def test_a_deadlock_of_a_joined_rank(rank, impatient):
    model = DistributedDataParallel(nn.Linear(2, 1))
    with pytest.raises(RuntimeError, match="deadlock: rank 0 waits for rank 1 in all_reduce"), model.join():
        if rank == 1:
            model(torch.ones(1, 2))
            c10d.recv(torch.ones(1), 0)


@two
@pytest.mark.parametrize("how", ["wait_all", "then", "wait_all of then"])
def test_a_deadlock_through_futures(rank, impatient, line, how):
    futures = [c10d.irecv(torch.ones(1), 1 - rank, tag=tag).get_future() for tag in (0, 1)[: 1 + ("all" in how)]]
    if "then" in how:
        futures = [future.then(lambda done: done.value()).then(lambda done: done.value()) for future in futures]
    with pytest.raises(dist.DeadlockError, match=rf"rank 1 waits for rank 0 in recv \(tag 0\) at {line('futures')}"):
        torch.futures.wait_all(futures) if "all" in how else futures[0].wait()  # futures


@two
def test_a_callback_may_deal_with_an_error_or_raise_its_own():
    future = c10d.all_reduce(torch.ones(c10d.get_rank() + 1), async_op=True).get_future()
    assert future.then(lambda _: "dealt with").wait() == "dealt with"
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        future.then(lambda _: 1 / 0).wait()


@pytest.mark.sweep
@two
def test_150_groups_fit_the_usual_limit_of_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        groups, total = [c10d.new_group() for _ in range(150)], torch.ones(1 << 17)
        for group in groups:
            c10d.all_reduce(total, c10d.ReduceOp.MAX, group)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (total == 1).all()


class SmallStore(c10d.Store):
    """Has only what gloo needs."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def set(self, key, value):
        self.inner.set(key, value)

    def get(self, key):
        return self.inner.get(key)

    def add(self, key, value):
        return self.inner.add(key, value)

    def wait(self, keys, *timeout):
        self.inner.wait(keys, *timeout)

    def clone(self):
        return self


@pytest.mark.ranks(2, init=False)
@pytest.mark.parametrize("switch", ["0", "1"])
def test_a_store_in_python_that_serves_gloo_will_do(rank, monkeypatch, shared_tmp_path, switch):
    monkeypatch.setenv("PYBOOST_CHECK_GLOO", switch)
    store = SmallStore(c10d.FileStore(str(shared_tmp_path / "store")))
    c10d.init_process_group("gloo", store=store, rank=rank, world_size=2)
    c10d.all_reduce(total := torch.ones(1), group=c10d.new_group())
    c10d.barrier()
    c10d.destroy_process_group()
    assert total == 2


@two
def test_a_framework_that_averages_integers_is_told_of_the_variable(backend):
    with pytest.raises(TypeError, match=r"avg is not defined for torch.int64.*use PYBOOST_CHECK_GLOO=1"):
        c10d.all_reduce(torch.ones(1, dtype=torch.int64), c10d.ReduceOp.AVG)


def backward_on_autograds_thread(loss, depth=61):
    """Autograd runs a GPU's pass on a lasting thread of its own, and so it does any that is nested this deep."""
    if not depth:
        return loss.backward()
    with torch.enable_grad():
        outer = torch.ones((), requires_grad=True) * 2
    outer.register_hook(lambda _: backward_on_autograds_thread(loss, depth - 1))
    return outer.backward()


@pytest.mark.sweep
@pytest.mark.ranks(2, fresh=True)
def test_deadlocks_are_seen_in_and_after_a_backward_pass_on_a_thread_of_autograds(rank, impatient):
    threads = []

    def backward(hook):
        (doubled := torch.ones((), requires_grad=True) * 2).register_hook(hook)
        backward_on_autograds_thread(doubled)

    def receive(_=None):
        with pytest.raises(dist.DeadlockError):
            c10d.recv(torch.ones(1), 1 - rank)

    backward(lambda _: threads.append(threading.current_thread()) or c10d.barrier())
    assert threads != [threading.current_thread()]
    receive()
    backward(receive)

    loss = (model := DistributedDataParallel(nn.Linear(2, 1)))(torch.ones(1, 2)).sum()
    with pytest.raises(RuntimeError, match=rf"(?s)deadlock: .*all_reduce .* at {__file__}.*gradient bucket 0"):
        backward_on_autograds_thread(loss) if rank else c10d.recv(torch.ones(1), 1)
    del model


@pytest.mark.ranks(2, init=False)
def test_ranks_meet_after_a_restart_that_only_one_has_counted(rank, monkeypatch, shared_tmp_path, flag):
    store = c10d.FileStore(str(shared_tmp_path / "store"))
    if rank == 0:
        with pytest.raises(dist.CommTimeoutError, match="rank 1 did not start"):
            dist.init_process_group(store=store, rank=0, world_size=2, timeout=timedelta(seconds=0.01))
        c10d.distributed_c10d._world.group_count = 0  # As in a new process.
        flag.set()
    flag.sleep()
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", str(rank))
    dist.init_process_group(store=store, rank=rank, world_size=2)
    dist.all_reduce(total := torch.ones(1))
    assert total == 2
