"""Every error of a checked group says where each rank was, and so does the report of a stall."""

import contextlib
import importlib.util
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as c10d
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import pyboost.distributed as dist
from pyboost.devices.distributed.checks import inquiry, waits

two, four = pytest.mark.ranks(2), pytest.mark.ranks(4)


def error_of(kind, call, *args, **kwargs):
    with pytest.raises(kind) as caught:
        call(*args, **kwargs)
    return str(caught.value)


@two
def test_each_ranks_error_has_every_ranks_line_of_issue(rank, line, flag):
    if rank == 1:
        work = c10d.all_reduce(torch.ones(1), async_op=True)  # early
        flag.sleep()
    with pytest.raises(dist.MismatchError) as caught:
        work.wait() if rank else c10d.barrier()  # barrier
    flag.set()
    assert str(caught.value).splitlines()[1:] == [
        f"  rank 0 issued it at {line('barrier')}",
        f"  rank 1 issued it at {line('early')}",
    ]


@two
@pytest.mark.parametrize("n", [1, 1 << 19], ids=["small", "large"])
def test_a_refused_message_names_its_send(rank, api, line, n):
    if rank == 0:
        api.send(torch.ones(n), 1)  # sent
        return
    with pytest.raises(dist.MismatchError) as caught:
        api.recv(torch.ones(2), 0)  # refused
    assert f"rank 1 issued it at {line('refused')}\n  rank 0 sent the message at {line('sent')}" in str(caught.value)


FRAMEWORK = """
import torch, torch.distributed as dist

def fit(stops_early):
    try:
        teardown() if stops_early else check_progress()
    except RuntimeError as error:
        return str(error)

def teardown():
    dist.barrier()

def check_progress():
    dist.broadcast(torch.ones(1), 0)
"""


@two
def test_a_librarys_functions_are_named_and_the_first_fault_is_printed_once(rank, tmp_path, line, printed):
    (path := tmp_path / "site-packages" / "framework.py").parent.mkdir()
    path.write_text(FRAMEWORK)
    spec = importlib.util.spec_from_file_location("framework", path)
    spec.loader.exec_module(framework := importlib.util.module_from_spec(spec))
    for _ in range(2):
        swallowed = framework.fit(stops_early=rank == 0)  # fit
        assert swallowed.splitlines()[1:] == [
            f"  rank 0 issued it at {line('fit')}",
            "    in teardown (framework.py:11) < fit (framework.py:6)",
            f"  rank 1 issued it at {line('fit')}",
            "    in check_progress (framework.py:14) < fit (framework.py:6)",
        ]
    assert printed() == ("" if rank else f"pyboost: first fault: MismatchError: {swallowed}\n")


@two
@pytest.mark.parametrize("has_buffers", [False, True])
def test_ddps_own_calls_are_named_with_each_ranks_steps(rank, line, has_buffers):
    model = DistributedDataParallel(nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2) if has_buffers else nn.Tanh()))
    with pytest.raises(RuntimeError, match="the ranks disagree") as caught:
        for _ in range(3 + rank):
            model(torch.randn(3, 4)).sum().backward()  # step
        c10d.all_reduce(torch.ones(1))  # metric
    purpose = r"broadcast of buffers \(1.running_mean, 1" if has_buffers else r"gradient bucket 0 \(0.bias, 0.weight\)"
    assert f"rank 0 issued it at {line('metric')} (DDP step 3)\n" in str(caught.value)
    assert re.search(rf"rank 1 issued it at {line('step')} \(DDP step 4\)\n +as DDP's {purpose}", str(caught.value))


def save():
    c10d.barrier()  # save


@two
@pytest.mark.parametrize("rounds", [1, 300])
def test_an_error_shows_where_the_lines_first_parted(rank, line, rounds):
    if rank == 0:  # The root's branch is no fault, and is not blamed.
        c10d.broadcast(torch.ones(1), 0)
        c10d.all_reduce(torch.ones(1))
        save()
    else:
        c10d.broadcast(torch.empty(1), 0)
        c10d.all_reduce(torch.zeros(1))
    with pytest.raises(dist.MismatchError) as caught:
        for _ in range(rounds):
            c10d.barrier()  # innocent
        c10d.all_reduce(torch.ones(1))
    parted = str(caught.value).partition("their lines first parted in call 3 of the group, barrier:\n")[2]
    assert re.fullmatch(f" +rank 0 issued it at {line('save')}, from .*\n +rank 1 .* at {line('innocent')}", parted)


@two
def test_a_peer_that_has_left_is_shown_with_its_last_call_and_where_the_lines_parted(rank, line):
    if rank == 1:
        c10d.barrier()  # last
        c10d.destroy_process_group()
        return
    save()
    text = error_of(dist.PeerError, c10d.barrier)
    assert f"rank 1 left after its last call, barrier at {line('last')}\n" in text
    assert f"first parted in call 1 of the group, barrier:\n    rank 0 issued it at {line('save')}" in text


@two
@pytest.mark.parametrize("call", [c10d.barrier, lambda: c10d.recv(torch.ones(1), 1)], ids=["barrier", "recv"])
def test_the_exception_of_a_peer_that_failed_is_shown_as_text(rank, line, call):
    if rank == 0:
        assert f"rank 1 raised OSError: \\x1b[2Jlabel at {line('raise')}" in error_of(dist.PeerError, call)
        return
    with contextlib.suppress(OSError):
        try:
            raise OSError("\x1b[2Jlabel")  # raise
        finally:
            c10d.destroy_process_group()


@pytest.mark.sweep
@pytest.mark.ranks(2, may_die=[1])
def test_a_peer_that_was_killed_is_shown_with_its_last_call(rank, line, flag):
    c10d.barrier()  # before the kill
    if rank == 1:
        flag.sleep()
        os.kill(os.getpid(), signal.SIGKILL)
    flag.set()
    assert f"rank 1 was last heard from at {line('before the kill')}" in error_of(dist.PeerError, c10d.barrier)


class Stuck(torch.utils.data.Dataset):
    def __init__(self, flag):
        self.flag = flag

    def __len__(self):
        return 1

    def __getitem__(self, index):
        self.flag.set("stuck"), self.flag.sleep()  # stuck
        return index


@four
@pytest.mark.parametrize("slow", [None, 0, 3], ids="slow rank {}".format)
def test_a_stall_is_printed_once_with_the_absent_ranks_stack(rank, impatient, monkeypatch, flag, line, slow):
    """A `slow` rank is the first to see the stall, and the others ask it before its own question has gone out."""
    seen, assign_reporter = [], inquiry._assign_reporter

    class Stream:
        def write(self, text):
            seen.append(text)
            if rank == 0 or slow != 0:
                flag.set()

        def flush(self):
            pass

    def hesitate(reporter):
        if reporter == rank == slow:
            flag.set("hesitates"), time.sleep(0.2)
        assign_reporter(reporter)

    def lose_patience_once_all_wait():
        while not waits.lasting():
            time.sleep(0.01)
        flag.set(f"{rank} waits")
        for name in ("0 waits", "2 waits", "3 waits", "stuck", *["hesitates"] * (slow not in (None, rank))):
            flag.sleep(name)
        os.environ["PYBOOST_STALL_SECONDS"] = "0.001"

    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr("sys.stderr", Stream())
        patch.setattr(inquiry, "_assign_reporter", hesitate)
        list(torch.utils.data.DataLoader(Stuck(flag))) if rank == 1 else pool.submit(lose_patience_once_all_wait)
        c10d.all_reduce(total := torch.ones(1))  # stalled
    os.environ["PYBOOST_STALL_SECONDS"] = "0"
    c10d.all_gather_object(reports := [None] * 4, seen)
    (report,) = [text for texts in reports for text in texts]
    who = "rank 0, rank 2 and rank 3 wait for rank 1 in all_reduce (sum) of torch.float32 (1,)"
    assert report.startswith(f"pyboost: stall after 0.001 s: {who} at {line('stalled')}\n")
    assert "rank 1 is at (most recent call last):" in report and f"{line('stuck')} in __getitem__" in report
    assert total == 4


@two
@pytest.mark.parametrize("verb", ["barrier", "recv"])
def test_the_error_of_a_timeout_has_the_absent_ranks_stack(rank, flag, line, verb):
    group = c10d.new_group()
    if rank == 1:
        Stuck(flag)[0]
        return
    flag.sleep("stuck")
    group.set_timeout(timedelta(seconds=0.1))
    text = error_of(dist.CommTimeoutError, getattr(c10d, verb), *[torch.ones(1), 1] * (verb == "recv"), group=group)
    flag.set()
    assert "rank 0 issued it at" in text and f"{line('stuck')} in __getitem__: self.flag.set(" in text


@two
def test_a_wait_with_a_timeout_of_its_own_may_stall_too(rank, impatient, monkeypatch, printed, flag):
    if rank == 1:
        flag.sleep()
        c10d.send(torch.ones(1), 0)
        return
    monkeypatch.setenv("PYBOOST_STALL_SECONDS", "0.05")
    work = c10d.irecv(torch.ones(1), 1)
    while "stall after 0.05 s: rank 0 waits for rank 1 in recv" not in printed():
        with contextlib.suppress(dist.CommTimeoutError):
            work.wait(timedelta(seconds=0.3))
    flag.set()
    work.wait()
