"""The watcher on real processes: on gloo under another name, and on a backend whose waits return at once."""

import re
import threading
import time
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as c10d
from processes import run_source, torchrun_command
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.nn.parallel import DistributedDataParallel

import torch_pyboost
from pyboost.devices.distributed import c10d_ops
from pyboost.devices.distributed.account import stalls
from pyboost.devices.distributed.watch import hangs, watcher

two, four = pytest.mark.ranks(2, init=False), pytest.mark.ranks(4, init=False)
both = pytest.mark.parametrize("kind", ["renamed", "instant"])


def report(rank, flag, source, words):
    """What rank 0 has printed or warned of, once it has the words. The other ranks sleep until then."""
    if rank:
        return flag.sleep()
    try:
        return source(words)
    finally:
        flag.set()


def every_call(rank):
    """Each of the ops, in a program that is right. Returns what they gave."""
    x, peer = torch.arange(4.0) + rank, 1 - rank
    results = [x.clone() for _ in range(6)] + [torch.zeros(size) for size in (8, 2, 4, 4, 4, 2 + 2 * rank)]
    parts, rows = [torch.zeros(4) for _ in range(2)], [torch.zeros(4) for _ in range(2)]
    c10d.all_reduce(results[0], c10d.ReduceOp.MAX)
    c10d.broadcast(results[1], 1)
    c10d.reduce(results[2], 0)
    c10d.scatter(results[3], [x, x + 1] if rank == 0 else None, 0)
    c10d.gather(x, rows if rank else None, 1)
    c10d.all_gather(parts, x)
    c10d.all_gather_single(results[6], x)
    c10d.reduce_scatter_single(results[7], x)
    c10d.reduce_scatter(results[8], [x, x * 2])
    c10d.all_to_all_single(results[9], x)
    c10d.all_to_all_single(results[11], x[:3], [rank + 1] * 2, [1, 2])
    (c10d.recv if rank else c10d.send)(results[4], peer, tag=5)
    c10d.send(x, 0) if rank else c10d.recv(results[10])
    for work in c10d.batch_isend_irecv([c10d.P2POp(c10d.isend, x, peer), c10d.P2POp(c10d.irecv, results[5], peer)]):
        work.wait()
    c10d.all_gather_object(objects := [None, None], "long" * rank)
    c10d.barrier()
    with torch.inference_mode():
        results.append(functional.all_reduce(x, "sum", c10d.group.WORLD) + 0)
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Linear(4, 1))
    for _ in range(3):
        model(x).backward()
    return [tensor.tolist() for tensor in [*results, *parts, *rows, model.module.weight.grad]], objects


@two
def test_a_right_program_gets_plain_gloos_results_and_nothing_is_said(
    rank, watch, plain_gloo, printed, warned, shared_tmp_path
):
    c10d.init_process_group("gloo", f"file://{shared_tmp_path}/store", rank=rank, world_size=2)
    expected = every_call(rank)
    c10d.destroy_process_group()
    watch("renamed")
    assert type(c10d.group.WORLD) is c10d.ProcessGroup and c10d_ops.tap and every_call(rank) == expected
    c10d.destroy_process_group()
    assert "pyboost" not in printed() + warned() and c10d_ops.tap is None
    assert [thread for thread in threading.enumerate() if "pyboost" in thread.name] == []


OPS = [c10d.ReduceOp.SUM, c10d.ReduceOp.MAX]
MISMATCHES = [  # What rank r calls in group g, and the words.
    (lambda x, r, g: c10d.barrier(g) if r else c10d.all_reduce(x, group=g), r"\(4,\); rank 1 called barrier"),
    (lambda x, r, g: c10d.all_reduce(x.int() if r else x, group=g), "float32.*int32"),
    (lambda x, r, g: c10d.broadcast(x[r:], 0, g), r"\(4,\) from rank 0; .*\(3,\) from rank 0"),
    (lambda x, r, g: c10d.all_reduce(x, OPS[r], g), "sum.*max"),
    (lambda x, r, g: c10d.reduce(x, r, group=g), "to rank 0; .*to rank 1"),
    (lambda x, r, g: c10d.all_to_all_single(x + 1, x, [2, 2], [1, 3], g), r"rank 0 sends \(1,\) to rank 0"),
    (lambda x, r, g: c10d.recv(x[1:], 0, g) if r else c10d.send(x, 1, g), r"send .*\(4,\).*recv .*\(3,\)"),
]


@two
def test_mismatches_are_reported_with_their_lines(rank, watch, printed, flag):
    watch("instant")
    for call, _ in MISMATCHES:
        call(torch.ones(4), rank, c10d.new_group())
    if text := report(rank, flag, printed, "mismatch in a message"):
        reports = text.split("pyboost: ")[1:]
        for each, (call, words) in zip(reports, MISMATCHES, strict=True):
            assert re.search(f"the ranks disagree: .*{words}", each)
            assert f"rank 1 issued it at {__file__}:{call.__code__.co_firstlineno}" in each


@two
@both
def test_a_call_returns_while_its_peer_is_absent_and_the_stall_has_that_ones_stack(
    rank, watch, printed, flag, line, monkeypatch, kind
):
    watch(kind)
    if rank == 1:
        flag.set("loading"), flag.sleep()  # loading
    else:
        flag.sleep("loading")
        monkeypatch.setattr(hangs, "PATIENCE", 20)  # For the other rank's stack.
        monkeypatch.setenv("PYBOOST_STALL_SECONDS", "0.5")
    work = c10d.all_reduce(total := torch.ones(1), async_op=True)  # stalled
    if text := report(rank, flag, printed, "stall"):
        assert text.startswith(
            "pyboost: stall after 0.5 s: rank 0 waits for rank 1 in all_reduce (sum) of torch.float32"
        )
        assert f"at {line('stalled')}\n  rank 1 is at" in text and f"{line('loading')} in test_a_call" in text
    work.wait()
    c10d.destroy_process_group()
    assert total == (2 if kind == "renamed" else 1) and printed().count("pyboost: ") == 1 - rank


@two
@both
def test_a_deadlock_through_a_message_and_a_collective(rank, watch, printed, flag, line, kind):
    watch(kind)
    calls = [
        lambda: c10d.irecv(torch.ones(1), 1) if rank == 0 else c10d.isend(torch.ones(1), 0),  # message
        lambda: c10d.all_reduce(torch.ones(1), async_op=True),  # collective
    ]
    first, texts, busy = calls[rank](), [], threading.Lock()
    busy.acquire()
    device = SimpleNamespace(synchronize=busy.acquire)  # The host blocks in C, and in no call of torch.distributed.
    helper = threading.Thread(target=lambda: (texts.append(report(rank, flag, printed, "deadlock")), busy.release()))
    helper.start()
    device.synchronize()
    helper.join()
    if rank == 0:
        assert texts[0].startswith(
            f"pyboost: likely deadlock: rank 0 waits for rank 1 in recv of torch.float32 (1,) from rank 1 at "
            f"{line('message')}; rank 1 waits for rank 0 in all_reduce (sum) of torch.float32 (1,) at "
            f"{line('collective')}"
        )
    assert calls[1 - rank]().wait() and first.wait()


@two
@both
def test_groups_in_opposite_orders(rank, watch, warned, flag, line, kind):
    watch(kind)
    groups = [c10d.new_group(), c10d.new_group()][:: -1 if rank else 1]
    works = [c10d.all_reduce(torch.ones(1), group=group, async_op=True) for group in groups]  # opposite
    assert all(work.wait() for work in works)
    if text := report(rank, flag, warned, "use their groups in opposite orders"):
        assert f"rank 1 issued all_reduce (sum) of torch.float32 (1,) in group '2' at {line('opposite')}" in text


@two
def test_sends_that_both_come_first_are_reported_though_the_host_runs_on(rank, watch, warned, flag):
    watch("instant")
    c10d.send(torch.ones(1), 1 - rank)
    c10d.recv(torch.ones(1), 1 - rank)
    if text := report(rank, flag, warned, "opposite orders, a deadlock"):
        assert "rank 0 issued send of torch.float32 (1,) to rank 1" in text


@two
def test_ddps_calls_are_named(rank, watch, printed, monkeypatch):
    watch("renamed")
    model = DistributedDataParallel(nn.Linear(2, 1), init_sync=False)
    if rank == 0:
        monkeypatch.setenv("PYBOOST_STALL_SECONDS", "0.1")
        assert "(DDP step 1)\n    as DDP's gradient bucket 0 (weight, bias)" in printed("stall")
    model(torch.ones(2)).backward()
    model.module.load_state_dict({"weight": torch.ones(1, 2), "bias": torch.ones(1)})


@two
@pytest.mark.parametrize("leaver", [pytest.param(0, marks=pytest.mark.sweep), 1])
def test_a_collective_that_needs_a_rank_which_has_left(rank, watch, printed, flag, line, leaver, monkeypatch):
    watch("instant")
    if rank == 0:
        monkeypatch.setattr(watcher, "GRACE", 1)  # It would wait that long for the other to leave too.
    if rank == leaver:
        with pytest.raises(KeyError):
            try:
                raise KeyError("label")  # raise
            finally:
                c10d.destroy_process_group()
        flag.set()
    else:
        flag.sleep()
        c10d.barrier()  # too late
        text = printed(f"rank {leaver} raised KeyError: 'label' at {line('raise')}")
        assert f"deadlock: rank {rank} waits for rank {leaver} in barrier at {line('too late')}" in text


@four
def test_different_lists_for_new_group(rank, watch, warned, flag):
    watch("instant")
    c10d.new_group([0, 3] if rank in (0, 3) else [1, 2])
    if text := report(rank, flag, warned, "gave new_group different lists"):
        assert "new_group([0, 3])" in text and "new_group([1, 2])" in text


@two
def test_a_checked_world_has_its_other_groups_watched(rank, watch, printed, flag, monkeypatch):
    watch("gloo", checked=True)
    group = c10d.new_group(backend="instant")
    c10d.all_reduce(total := torch.ones(1))
    c10d.all_reduce(torch.ones(1 + rank), group=group)
    if text := report(rank, flag, printed, "mismatch"):
        assert "mismatch in call 1 of group '1'" in text and total == 2


@two
def test_a_mixed_group_is_watched(rank, watch, printed, flag):
    watch("cpu:instant,cuda:renamed")
    c10d.all_reduce(torch.ones(1 + rank))
    if text := report(rank, flag, printed, "mismatch"):
        assert "rank 1 called all_reduce (sum) of cpu torch.float32 (2,)" in text


@two
def test_torchs_fake_backend_is_left_alone(watch):
    from torch.testing._internal.distributed import fake_pg  # noqa: F401

    watch("fake", store=c10d.HashStore(), rank=0, world_size=8)
    assert c10d_ops.tap is None


def test_a_backend_that_is_neither_checked_nor_watched_gets_a_warning(monkeypatch):
    monkeypatch.setenv("PYBOOST_CHECK_GLOO", "1")
    with pytest.warns(UserWarning, match="unchecked, as it is not gloo's: cuda:nccl. PYBOOST_WATCH=1 watches"):
        torch_pyboost._new_group(lambda *args: args, 2, 0, [], "nccl")


@pytest.mark.parametrize(
    ("variable", "words"), [("PYBOOST_WATCH", "0, 1 or abort"), ("PYBOOST_STALL_SECONDS", "seconds")]
)
def test_a_bad_setting_is_named(monkeypatch, capsys, variable, words):
    monkeypatch.setenv(variable, "soon")
    torch_pyboost.register_backend()
    assert stalls.patience() == 30
    assert re.fullmatch(f"pyboost: {variable} must be .*{words}.*'soon'.*\n", capsys.readouterr().err)


@pytest.mark.sweep
def test_a_deadlock_ends_the_job_only_if_asked(start, script):
    path = script("""
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.recv(torch.ones(1), 1 - dist.get_rank())
    """)
    jobs = [start(*torchrun_command(path), variables={"PYBOOST_WATCH": setting}) for setting in ("1", "abort")]
    expected = f"pyboost: deadlock: rank 0 waits for rank 1 in recv of torch.float32 (1,) from rank 1 at {path}:5;"
    assert any(expected in text for text in jobs[0].stdout)
    output = jobs[1].communicate(timeout=120)[0]
    assert expected in output and "ending the job" in output and jobs[1].returncode == 1
    time.sleep(1)
    assert jobs[0].poll() is None


@pytest.mark.sweep
def test_a_running_threads_stack_is_read_safely():
    """At each chance, a collection lets the main thread leave its frames and put other things in their place."""
    run_source("""
        import gc, threading, time
        from concurrent.futures import ThreadPoolExecutor
        from pyboost.devices.distributed.account import sites

        def descend(depth, *rest):
            return descend(depth - 1) if depth else time.sleep(0)

        def overwrite(depth, a=int, b=int, c=int, d=int, e=int, f=int, g=int, h=int, i=int, j=int, k=int):
            return overwrite(depth - 1) if depth else time.sleep(0)

        gc.freeze()
        gc.callbacks.append(lambda *_: threading.current_thread() is threading.main_thread() or time.sleep(1e-5))
        with ThreadPoolExecutor(1) as pool:
            looks = pool.submit(lambda: [gc.set_threshold(10 + turn % 20) or sites.stack() for turn in range(500)])
            while not looks.done():
                descend(30), overwrite(30)
        gc.callbacks.clear()
        assert all(looks.result())
    """)
