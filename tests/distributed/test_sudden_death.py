"""Killed and frozen peers. These use up their ranks, so the file sorts last."""

import os
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch

import pyboost.distributed as dist
from pyboost.devices.distributed.transport import gloo, outbox, wire

LARGE = 1 << 19
BRIEF = timedelta(seconds=0.2)


@pytest.mark.ranks(4, may_die=[3])
def test_a_killed_peer_is_named_and_the_others_go_on(rank):
    survivors = dist.new_group([0, 1, 2])
    pending = [] if rank == 3 else [dist.irecv(torch.empty(1), 3, tag=8), dist.isend(torch.ones(LARGE), 3, tag=8)]
    dist.barrier()
    if rank == 3:
        for peer in range(3):  # Everyone is past the barrier.
            dist.recv(torch.empty(1), peer)
        os.kill(os.getpid(), signal.SIGKILL)
    dist.send(torch.empty(1), 3)

    for handle in pending:
        with pytest.raises(dist.PeerError, match=f"on rank {rank}, peer 3, tag 8: the connection to rank 3 was lost"):
            handle.wait()
    tensor = torch.ones(1)
    for call in (
        dist.barrier,
        lambda: dist.all_reduce(tensor),
        lambda: dist.send(tensor, 3),
        lambda: dist.recv(tensor, 3),
    ):
        with pytest.raises(dist.PeerError, match="rank 3 was lost"):
            call()
    dist.all_reduce(tensor, group=survivors)
    assert tensor == 3


@pytest.mark.sweep
@pytest.mark.ranks(4, may_die=[1])
@pytest.mark.parametrize("collective", [dist.all_reduce, lambda x: dist.broadcast(x, 1)], ids=["ring", "tree"])
def test_a_peer_killed_in_the_middle_of_a_collective_is_named(rank, collective):
    tensor = torch.zeros(1 << 23)
    dist.all_reduce(tensor)
    if rank == 1:
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGKILL]).start()
    with pytest.raises(dist.PeerError, match="rank 1 was lost"):
        while True:
            collective(tensor)


@pytest.mark.sweep
@pytest.mark.ranks(2, may_die=[1])
@pytest.mark.parametrize("victim_sends", [True, False])
def test_a_peer_killed_in_the_middle_of_a_transfer_is_named(rank, victim_sends):
    tensor = torch.zeros(1 << 24)
    dist.barrier()
    if rank == 1:
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGKILL]).start()
    with pytest.raises(dist.PeerError, match=r"peer 1, tag 0: .*rank 1 was lost"):
        while True:
            (dist.send if rank == victim_sends else dist.recv)(tensor, 1 - rank)


@pytest.mark.ranks(2, may_die=[1], timeout=20)
def test_a_send_that_gloo_never_ends_names_the_dead_peer(rank, monkeypatch):
    # Gloo does this only now and then, so the payload's send is made to hang.
    monkeypatch.setattr(outbox.Outbox, "_send_payload", lambda *_: threading.Event().wait())
    tensor = torch.zeros(1 << 20)
    dist.barrier()
    if rank == 1:
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGKILL]).start()
    with pytest.raises(dist.PeerError, match=r"peer 1, tag 0: .*rank 1 was lost"):
        (dist.recv if rank else dist.send)(tensor, 1 - rank)


@pytest.mark.sweep
@pytest.mark.ranks(2, may_die=[1], timeout=20)
def test_a_peer_killed_in_the_middle_of_a_frame_is_named(rank, monkeypatch):
    monkeypatch.setattr(wire, "LARGEST_FRAME", 1 << 27)  # A frame this long is sure to be cut short.
    monkeypatch.setattr(gloo, "SLOTS", 4)
    monkeypatch.setenv("PYBOOST_SHARED_MEMORY", "0")  # There, a piece is seen only once it is whole.
    dist.init_process_group()
    dist.barrier()
    if rank == 1:
        frame = torch.zeros(wire.LARGEST_FRAME, dtype=torch.uint8)
        threading.Timer(0.005, os.kill, [os.getpid(), signal.SIGKILL]).start()
        dist.group.WORLD.checked.transport.links[0].wire.channel.send_bulk(frame, gloo.FRAME_TAG)
        time.sleep(20)
    with pytest.raises(dist.PeerError, match="rank 1 was lost"):
        dist.recv(torch.empty(1), 1)


@pytest.mark.sweep
@pytest.mark.ranks(2, fresh=True)
def test_a_frozen_peer_blocks_neither_sends_nor_the_end(rank):
    pid = torch.tensor([os.getpid()])
    dist.broadcast(pid, 1)
    group = dist.new_group([0, 1], timeout=BRIEF)
    if rank == 1:
        with pytest.raises(dist.PeerError):
            dist.recv(torch.empty(1), 0, tag=1)
        return
    time.sleep(0.2)
    os.kill(pid.item(), signal.SIGSTOP)
    try:
        assert all(dist.isend(torch.ones(16384), 1).is_completed() for _ in range(500))
        with pytest.raises(TimeoutError, match="rank 1 did not arrive"):
            dist.barrier(group)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            dist.destroy_process_group()
        assert not any(thread.name in ("pyboost reader", "pyboost poller") for thread in threading.enumerate())
    finally:
        os.kill(pid.item(), signal.SIGCONT)


@pytest.mark.sweep
@pytest.mark.ranks(4)
def test_a_peer_that_stops_after_joining_a_collective_is_named(rank, api):
    pid, tensor = torch.tensor([os.getpid()]), torch.ones(LARGE)
    api.broadcast(pid, 2)
    group, others = api.new_group([0, 1, 2], timeout=timedelta(seconds=3)), api.new_group([0, 1])
    if rank == 2:
        handle = api.all_reduce(tensor, group=group, async_op=True)
        api.barrier(async_op=True)  # Its frames follow the collective's.
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGSTOP)
        with pytest.raises(dist.CommError):
            handle.wait()
        return
    api.barrier()
    if rank < 2:
        while Path(f"/proc/{pid.item()}/stat").read_text().rpartition(")")[2].split()[0] != "T":
            time.sleep(0.01)
        try:
            with pytest.raises(dist.CommTimeoutError, match="rank 2 joined it, but has stopped answering"):
                api.all_reduce(tensor, group=group)
            api.barrier(others)
        finally:
            os.kill(pid.item(), signal.SIGCONT)
