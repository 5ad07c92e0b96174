"""Peers that are late, absent or gone, and Ctrl-C."""

import os
import signal
import threading
from datetime import timedelta

import pytest
import torch

import pyboost.distributed as dist

LARGE = 1 << 19
BRIEF = timedelta(seconds=0.2)


@pytest.mark.ranks(2)
def test_tags_that_differ_time_out_naming_both(rank):
    group = dist.new_group(timeout=BRIEF)
    if rank == 0:
        dist.send(torch.ones(1), 1, group, tag=3)
    dist.barrier()
    buffer = torch.zeros(1)
    if rank == 1:
        with pytest.raises(dist.CommTimeoutError, match=r"recv on rank 1 .*peer 0, tag 4: timed out.* under tag 3"):
            dist.recv(buffer, 0, group, tag=4)
        dist.recv(torch.empty(1), 0, group, tag=3)
    dist.barrier()
    # The receive that timed out has been called off, and takes no later message.
    if rank == 0:
        dist.send(torch.ones(1), 1, group, tag=4)
    dist.barrier()
    if rank == 1:
        assert buffer == 0
        dist.recv(buffer, 0, group, tag=4)
        assert buffer == 1


@pytest.mark.ranks(2)
def test_both_ranks_sending_large_messages_first_time_out(rank):
    group = dist.new_group(timeout=BRIEF)
    with pytest.raises(TimeoutError, match=f"peer {1 - rank}, tag 0: .*rank {1 - rank} has not received"):
        dist.send(torch.ones(LARGE), 1 - rank, group)
    dist.barrier()
    buffer = torch.zeros(LARGE)
    with pytest.raises(dist.CommError, match="the send failed on the peer: its wait had timed out"):
        dist.irecv(buffer, 1 - rank, group).wait(20)
    assert not buffer.any()
    dist.barrier()


@pytest.mark.ranks(4)
@pytest.mark.parametrize("how", ["barrier", "barrier's timeout", "all_reduce"])
def test_an_absent_rank_is_named_on_every_rank(rank, how):
    group = dist.new_group(timeout=None if "timeout" in how else 3 * BRIEF)
    calls = {
        "barrier": lambda: dist.barrier(group),
        "barrier's timeout": lambda: dist.barrier(group, timeout=3 * BRIEF),
        "all_reduce": lambda: dist.all_reduce(torch.ones(1), group=group),
    }
    dist.barrier()
    if rank != 2:
        with pytest.raises(TimeoutError, match=rf"on rank {rank} .*timed out after 0.6 s: rank 2 did not arrive"):
            calls[how]()
    dist.barrier()
    # The latecomer must not take a later collective for the one that it missed.
    with pytest.raises(dist.PeerError, match=r"collectives are over.*rank 2 did not arrive"):
        calls[how]()


@pytest.mark.ranks(2)
def test_a_peer_that_has_left_is_named_and_its_last_words_arrive(rank):
    if rank == 1:
        dist.send(torch.ones(1), 0, tag=1)
        dist.isend(torch.ones(LARGE), 0, tag=2)
        dist.destroy_process_group()
        return
    with pytest.raises(dist.PeerError, match="peer 1, tag 0: rank 1 has exited"):
        dist.recv(torch.empty(1), 1)
    for tag, n in [(1, 1), (2, LARGE)]:
        buffer = torch.zeros(n)
        dist.recv(buffer, 1, tag=tag)
        assert buffer.all()
    for call in (dist.barrier, lambda: dist.send(torch.ones(1), 1), lambda: dist.send(torch.ones(LARGE), 1)):
        with pytest.raises(ConnectionError, match="rank 1 has exited"):
            call()


@pytest.mark.ranks(2)
def test_destroying_reports_what_is_pending(rank):
    handle = dist.irecv(torch.empty(1), 1 - rank, tag=5) if rank == 0 else None
    if rank == 1:
        dist.send(torch.ones(1), 0, tag=6)
    dist.barrier()
    if rank == 1:
        with pytest.raises(dist.PeerError, match="rank 0"):
            dist.recv(torch.empty(1), 0)
        return
    unclaimed = r".*1 message\(s\) from rank 1, never received \(tag 6\)"
    with pytest.warns(RuntimeWarning, match=f"recv on rank 0, peer 1, tag 5{unclaimed}"):
        dist.destroy_process_group()
    with pytest.raises(dist.PeerError, match="destroyed"):
        handle.wait()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("call", ["recv", "send", "barrier", "all_reduce"])
def test_ctrl_c_interrupts_a_wait_and_the_group_lives(rank, call):
    tensor = torch.ones(LARGE)
    arguments = {"recv": [tensor, 1], "send": [tensor, 1], "barrier": [], "all_reduce": [tensor]}[call]
    if rank == 0:
        alarm = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            alarm.start()
            getattr(dist, call)(*arguments)
        alarm.join()
        dist.send(torch.ones(1), 1, tag=1)
    else:
        dist.recv(torch.ones(1), 0, tag=1)
        if call in ("barrier", "all_reduce"):  # A collective that has been announced still runs.
            getattr(dist, call)(*arguments)
    total = torch.ones(1)
    dist.all_reduce(total)
    assert total == 2
