"""Cycles of waits are named on every rank in them, through both fronts. Nothing else is."""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as c10d
from torch.nn.parallel import DistributedDataParallel

import pyboost.distributed as dist
from pyboost.devices.distributed.checks import deadlock
from pyboost.devices.distributed.checks.wait_graph import Report, deadlocked, explain
from pyboost.devices.distributed.checks.waits import Need

two, four = pytest.mark.ranks(2), pytest.mark.ranks(4)
LARGE = 1 << 15  # float32 elements: more than is sent without waiting
A_WHILE = 0.15  # Many times what an impatient detector needs.

pytestmark = pytest.mark.usefixtures("impatient")


def deadlock_of(call, *args, **kwargs):
    """The first line of the error's account, with this function's line as HERE."""
    with pytest.raises(dist.DeadlockError) as caught:
        call(*args, **kwargs)
    line = f"{__file__}:{sys._getframe().f_lineno - 1}"
    return str(caught.value).partition("deadlock: ")[2].partition("\n")[0].replace(line, "HERE")


@two
@pytest.mark.parametrize("verb", ["recv", "send"])
def test_both_ranks_go_first(rank, api, verb):
    assert deadlock_of(getattr(api, verb), torch.ones(LARGE), 1 - rank, tag=3) == (
        f"rank 0 waits for rank 1 in {verb} (tag 3) at HERE; rank 1 waits for rank 0 in {verb} (tag 3) at HERE"
    )
    api.all_reduce(total := torch.ones(1))
    assert total == 2


@pytest.mark.sweep
@two
@pytest.mark.parametrize("impatient", [None])
@pytest.mark.parametrize("bystanders", [0, 1])
def test_the_real_patience_beats_a_timeout_of_ten_seconds(rank, api, impatient, bystanders):
    group, done = api.new_group(timeout=timedelta(seconds=10)), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        for _ in range(bystanders):
            pool.submit(done.wait)
        try:
            assert "rank 0 waits for rank 1" in deadlock_of(api.recv, torch.ones(1), 1 - rank, group)
        finally:
            done.set()


@four
def test_a_cycle_of_three_beside_a_rank_that_works(rank, api, shared_tmp_path):
    pair = api.new_group([0, 1])
    if rank == 3:
        while len(list(shared_tmp_path.iterdir())) < 3:
            time.sleep(0.01)
        return
    calls = [(api.all_reduce, torch.ones(2), c10d.ReduceOp.SUM, pair), (api.recv, torch.ones(1), 2)]
    first, second, third = deadlock_of(*[*calls, (api.send, torch.ones(LARGE), 0)][rank]).split("; ")
    (shared_tmp_path / str(rank)).touch()
    assert first.startswith("rank 0 waits for rank 1 in all_reduce (sum) of torch.float32 (2,) in group '")
    assert second == "rank 1 waits for rank 2 in recv (tag 0) at HERE"
    assert third == "rank 2 waits for rank 0 in send (tag 0) at HERE"


def waiting(*peers, call="barrier", updates=None):
    return Report([Need(call, peers)], ["job.py:1"], updates or {})


def test_ranks_that_wait_for_a_cycle_are_in_the_verdict_and_share_a_clause():
    reports = {0: waiting(2), 1: waiting(2), 2: waiting(0, call="recv"), 3: waiting(4), 5: waiting(3)}
    assert deadlocked(reports) == {0, 1, 2}
    assert explain({rank: reports[rank] for rank in range(3)}) == (
        "rank 0 and rank 1 wait for rank 2 in barrier at job.py:1; rank 2 waits for rank 0 in recv at job.py:1"
    )


def test_a_frame_on_its_way_rules_out_a_verdict():
    sender = waiting(1, updates={1: (5, 3)})
    assert deadlocked({0: sender, 1: waiting(0, updates={0: (3, 4)})}) == set()
    assert deadlocked({0: sender, 1: waiting(0, updates={0: (3, 5)})}) == {0, 1}


@two
def test_collectives_of_two_groups_in_opposite_orders(rank, api):
    groups = [api.new_group([0, 1]) for _ in range(2)]
    account = deadlock_of(api.barrier, groups[rank])
    assert account.count("in barrier in group") == 2
    with pytest.raises(dist.PeerError, match="collectives are over: deadlock"):
        api.barrier(groups[rank])
    api.barrier()


@two
def test_a_late_copy_of_a_verdict_spares_the_next_wait(rank, monkeypatch):
    verdicts, act = [], deadlock.Detector.on_verdict
    monkeypatch.setattr(deadlock.Detector, "on_verdict", lambda *args: (verdicts.append(args), act(*args)))
    deadlock_of(dist.recv, torch.ones(1), 1 - rank)
    if rank:
        time.sleep(2 * A_WHILE)
    else:
        threading.Timer(A_WHILE, act, verdicts[0]).start()
    dist.barrier()


@four
def test_groups_made_in_different_orders(rank, backend):
    if rank < 2:
        members = [0, 1] if rank else [0, 1, 2]
        account = deadlock_of(c10d.new_group, members, use_local_synchronization=True)
        assert "in new_group([0, 1, 2])" in account and "rank 2" in account


@two
def test_tags_that_differ_are_both_named(rank, api):
    if rank == 0:
        api.send(torch.ones(1), 1, tag=1)
        return
    assert deadlock_of(api.recv, torch.ones(1), 0, tag=2) == (
        "rank 1 waits for rank 0 in recv (tag 2, but messages from rank 0 are waiting under tag 1) at HERE; "
        "rank 0 has finished"
    )


@two
def test_a_wait_for_a_future(rank, backend):
    future = c10d.irecv(torch.ones(1), 1 - rank).get_future()
    assert "rank 1 waits for rank 0 in recv (tag 0) at HERE" in deadlock_of(future.wait)


@two
def test_a_cycle_through_the_backward_pass_of_ddp(rank, backend):
    model = DistributedDataParallel(torch.nn.Linear(2, 1))
    loss = model(torch.ones(1, 2)).sum()
    with pytest.raises(RuntimeError, match="deadlock: rank 0 waits for rank 1 in recv") as caught:
        loss.backward() if rank else c10d.recv(torch.ones(1), 1)
    line = f"{__file__}:{sys._getframe().f_lineno - 1}"
    assert f"rank 1 waits for rank 0 in all_reduce (sum) of torch.float32 (3,) at {line}" in str(caught.value)


@four
def test_a_receive_from_anyone_is_stuck_only_if_everyone_is(rank, backend):
    if rank == 3:
        time.sleep(A_WHILE)
        c10d.send(torch.ones(1), 0)
    if rank == 0:
        assert c10d.recv(torch.ones(1)) == 3
        for peer in (1, 2, 3):
            c10d.send(torch.ones(1), peer)
    else:
        c10d.recv(torch.ones(1), 0)
    account = deadlock_of(c10d.recv, torch.ones(1), 0 if rank else None)
    assert "rank 0 waits for any of rank 1, rank 2 and rank 3 in recv" in account


@two
def test_threads_that_all_wait(rank, api):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(api.barrier).result()  # From now on it counts as a thread that communicates.
        other = pool.submit(deadlock_of, api.recv, torch.ones(1), 1 - rank, tag=1)
        accounts = [deadlock_of(api.recv, torch.ones(1), 1 - rank, tag=2), other.result()]
    assert all(account.count("(tag 1)") == account.count("(tag 2)") == 2 for account in accounts)


def exchange_late(rank, api):
    """Rank 1 waits for rank 0, which must get through something else first."""
    (api.recv if rank else api.send)(total := torch.tensor(1.0 - rank), 1 - rank, tag=9)
    assert total == 1


@two
def test_a_slow_rank_with_pending_calls_is_no_deadlock(rank, api):
    if rank == 0:
        pending = [api.irecv(torch.ones(1), 1), api.barrier(async_op=True)]
        time.sleep(A_WHILE)
    exchange_late(rank, api)
    if rank == 1:
        pending = [api.isend(torch.ones(1), 0), api.barrier(async_op=True)]
    assert all(handle.wait() for handle in pending)


@two
def test_a_wait_with_a_timeout_of_its_own_is_no_deadlock(rank, api):
    limit = timedelta(seconds=A_WHILE)
    brief, other = api.new_group(timeout=limit), api.new_group()
    if rank == 0:
        for wait in (
            lambda: api.irecv(torch.ones(1), 1).wait(limit),
            lambda: api.recv(torch.ones(1), 1, brief),
            lambda: api.monitored_barrier(other, limit),
        ):
            with pytest.raises(dist.CommTimeoutError, match="timed out after"):
                wait()
    exchange_late(rank, api)


@two
@pytest.mark.parametrize("has_communicated", [True, False])
def test_a_thread_that_may_yet_call_is_no_deadlock(rank, api, has_communicated, monkeypatch):
    monkeypatch.setattr(deadlock, "PATIENCE_WITH_BYSTANDERS", 0.002 if has_communicated else 20)
    with ThreadPoolExecutor(1) as pool:
        if has_communicated:
            pool.submit(api.barrier).result()
        pool.submit(time.sleep, A_WHILE)
        pool.submit(api.send, torch.ones(1), 1 - rank)
        assert api.recv(torch.empty(1), 1 - rank) == 1 - rank


@two
def test_a_thread_at_work_that_has_never_communicated_is_waited_for(rank, api, capfd):
    printed = ""

    def send_once_the_cycle_is_printed():
        nonlocal printed
        while "likely deadlock" not in printed:
            time.sleep(0.01)
            printed += capfd.readouterr().err
        api.send(torch.ones(1), 1)

    with ThreadPoolExecutor(1) as pool:
        if rank == 0:
            pool.submit(send_once_the_cycle_is_printed)
        api.recv(torch.ones(1), 1 - rank)
    if rank == 1:
        api.send(torch.ones(1), 0)
    else:
        assert "rank 1 waits for rank 0 in recv (tag 0) at" in printed and "another thread on rank 0 could" in printed


@four
def test_a_future_whose_callback_will_call_is_no_deadlock(rank, backend):
    if rank == 0:
        relay = c10d.irecv(torch.ones(1), 2).get_future().then(lambda _: c10d.send(torch.ones(1), 1))
        assert c10d.recv(torch.ones(1), 1) == 1
        relay.wait()
    elif rank == 1:
        c10d.recv(torch.ones(1), 0)
        c10d.send(torch.ones(1), 0)
    elif rank == 2:
        time.sleep(A_WHILE)
        c10d.send(torch.ones(1), 0)


@four
@pytest.mark.parametrize("steps", [20, pytest.param(1000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("way", ["torch", "pyboost", "gloo", "watched"])
def test_right_but_jittery_steps_raise_and_print_nothing(rank, way, steps, request, watch, printed, warned):
    api = dist if way == "pyboost" else c10d
    if way == "torch":
        request.getfixturevalue("backend")
    elif way == "watched":
        watch("renamed")
    shared, own = random.Random(0), random.Random(rank)
    pairs = [api.new_group([0, 2]), api.new_group([1, 3])]
    for step in range(steps):
        time.sleep(own.choice([0, 0, 0, 0.003, 0.015]))
        tensor, kind = torch.full((shared.choice([1, LARGE]),), float(step)), shared.randrange(4)
        if kind == 0:  # A token goes round the ring, so three ranks wait in a chain.
            calls = [(api.recv, (rank - 1) % 4), (api.send, (rank + 1) % 4)]
            for call, peer in calls if rank else reversed(calls):
                call(tensor, peer)
        elif kind == 1:
            handle = api.irecv(tensor, (rank - 1) % 4)
            api.send(torch.full_like(tensor, step), (rank + 1) % 4)
            handle.wait()
        else:
            api.all_reduce(tensor, c10d.ReduceOp.MAX, pairs[rank % 2] if kind == 2 else None)
        assert (tensor == step).all()
    api.barrier()
    c10d.destroy_process_group()
    assert "pyboost: " not in printed() + warned()
