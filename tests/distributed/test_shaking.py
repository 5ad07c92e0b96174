"""Shaking fails the tests that are wrong, under a seed that repeats it, and passes those that are right."""

import itertools
import re
import time

import pytest
import torch
import torch.distributed as c10d
from processes import ROOT
from rank_projects import outcomes

import pyboost.distributed
from pyboost.testing.ranks import seeds
from pyboost.testing.ranks.holding import Hold, elements_of
from pyboost.testing.ranks.mark import Mark


@pytest.mark.parametrize("size", [2, 3, 5, 8, 32])
def test_the_usual_seeds_put_each_rank_behind_each_other(size):
    late = [{rank for rank in range(size) if seeds.is_late(seed, rank, size)} for seed in seeds.usual_seeds(size)]
    for slow, quick in itertools.permutations(range(size), 2):
        assert any(slow in ranks and quick not in ranks for ranks in late)


@pytest.mark.parametrize("shake", [0, -1, 1.5, "3", [], [-1], [True], {1}])
def test_bad_seeds_are_refused(shake):
    with pytest.raises(TypeError, match="shake must be"):
        Mark(2, shake=shake)


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float32, torch.complex128])
def test_a_hold_moves_only_its_own_elements(dtype):
    whole = torch.zeros(3, 4, dtype=dtype)
    hold = Hold(elements_of([whole[1:, 1]]), [])
    whole[1:, 1] = whole[0] = 1
    expected = whole.clone()
    hold.put_aside()
    assert whole[0].all() and not whole[1:].any() and not hold.was_touched()
    hold.release()
    assert torch.equal(whole, expected)


def test_a_hold_writes_to_no_memory_that_was_freed():
    hold = Hold(elements_of([tensor := torch.zeros(1 << 20)]), [])
    tensor.fill_(1)
    hold.put_aside()
    tensor.untyped_storage().resize_(0)
    assert hold.was_touched()
    hold.release()


@pytest.mark.ranks(2, shake=[1])
def test_each_way_of_waiting_brings_the_result_out():
    def poll():
        while not work.is_completed():
            time.sleep(0.001)

    ways = [
        lambda: work.wait(),
        poll,
        lambda: work.result(),
        lambda: work.get_future().wait(),
        c10d.barrier,
        lambda: c10d.all_reduce(tensor[:1], c10d.ReduceOp.MAX),
        c10d.destroy_process_group,
    ]
    for way in ways:
        work = c10d.all_reduce(tensor := torch.ones(4)[::2], async_op=True)
        c10d.broadcast(torch.ones(1), 0)  # By the time this one has ended, so has the first.
        assert tensor.tolist() == [1, 1]
        way()
        assert tensor.tolist() == [2, 2]


@pytest.mark.ranks(2)
def test_the_calls_of_a_rank_are_listed(rank, comm_calls):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2))
    pair = c10d.new_group([0, 1])
    comm_calls.clear()
    with model.no_sync():
        model(torch.ones(3)).sum().backward()
    assert comm_calls == []
    model(torch.ones(3)).sum().backward()
    c10d.all_to_all_single(torch.empty(2 + 2 * rank), torch.ones(3), [1 + rank] * 2, [1, 2], group=pair)
    (c10d.recv if rank else c10d.send)(torch.ones(2, 2, dtype=torch.int32), 1 - rank, tag=7)
    world = c10d.group.WORLD.group_name
    assert [call[:-1] for call in comm_calls] == [
        ("all_reduce", [(8,)], [torch.float32], world, [0, 1], None, None, None),
        ("all_to_all", [(1,), (2,)], [torch.float32] * 2, pair.group_name, [0, 1], None, None, None),
        ("recv" if rank else "send", [(2, 2)], [torch.int32], world, [0, 1], *((0, None) if rank else (None, 1)), 7),
    ]
    assert all(call.line.startswith(f"{__file__}:") for call in comm_calls)


@pytest.mark.ranks(2)
def test_the_calls_on_plain_gloo_are_listed_too(plain_gloo, comm_calls):
    group = c10d.new_group()
    assert not isinstance(group, pyboost.distributed.Group)
    c10d.broadcast(torch.ones(5), 1, group)
    assert comm_calls[-1][:6] == ("broadcast", [(5,)], [torch.float32], group.group_name, [0, 1], 1)


PROGRAMS = """
    import sys, torch, torch.distributed as dist, pyboost.distributed
    pytestmark = pytest.mark.ranks(3)

    def test_wrong_read_before_wait():
        dist.all_reduce(x := torch.ones(2), async_op=True)
        dist.broadcast(torch.ones(1), 0)
        assert x[0] == 3

    def test_wrong_receive_read_before_wait(rank):
        work = dist.irecv(x := torch.zeros(2), (rank - 1) % 3)
        dist.send(torch.ones(2), (rank + 1) % 3)
        dist.all_reduce(torch.ones(1))
        seen = x[-1].item()
        work.wait()
        assert seen == 1

    @pytest.mark.parametrize("waits", [True, False])
    def test_wrong_send_buffer_reused(rank, waits):
        x = torch.ones(2)
        if rank == 0:
            work = pyboost.distributed.isend(x, 1)
            x.numpy()[:] = 0
            if waits:
                work.wait()
        elif rank == 1:
            dist.recv(x, 0)
            assert x[0] == 1

    def test_wrong_input_reused():
        work = dist.all_gather(parts := list(torch.empty(3, 1)), x := torch.ones(1), async_op=True)
        x.zero_()
        work.wait()
        assert parts == [1, 1, 1]

    def test_wrong_output_reused():
        work = dist.all_reduce(x := torch.ones(1), async_op=True)
        x.zero_()
        work.wait()

    @pytest.mark.parametrize("how", ["any", "polled"])
    def test_wrong_first_sender(rank, how, shared_tmp_path):
        dist.barrier()
        if rank:
            # Unshaken, the order is made certain, so that a busy machine cannot fail this project's plain run.
            while rank == 2 and "--ranks-shake" not in sys.argv and not (shared_tmp_path / "first").exists():
                time.sleep(0.01)
            time.sleep(0.05 * rank)
            dist.send(torch.ones(1) * rank, 0)
            return
        buffers = torch.zeros(2, 1)
        works = [dist.irecv(buffers[index], None if how == "any" else index + 1) for index in (0, 1)]
        while not (arrived := [int(x) for x, work in zip(buffers, works) if work.is_completed()]):
            time.sleep(0.001)
        (shared_tmp_path / "first").touch()
        assert all(work.wait() for work in works) and arrived[0] == 1

    def test_wrong_order_of_groups(rank):
        groups = [dist.new_group(), dist.new_group()]
        for work in [dist.barrier(group, async_op=True) for group in groups[:: 1 if rank else -1]]:
            work.wait()

    @pytest.mark.parametrize("x", [torch.ones(1)])
    def test_right_but_spoils_its_parameter(x):
        dist.all_reduce(x)
        assert x == 3

    def test_right_order_of_senders(rank):
        for sender in (1, 2):
            if rank == sender:
                work = dist.isend(torch.ones(1), 0)
            dist.all_reduce(torch.ones(1))
        if rank:
            work.wait()
        else:
            assert [dist.recv(torch.ones(1)) for _ in "12"] == [1, 2]

    def test_right_chain_and_shared_source(rank):
        x, y = torch.ones(4), torch.ones(1)
        works = [dist.all_reduce(part, async_op=True) for part in (x, x[1:], x[2:], x[3:])]
        works += [dist.broadcast(y, 0, async_op=True)] + [dist.isend(y, peer) for peer in (1, 2) if rank == 0]
        if rank:
            dist.recv(torch.ones(1), 0)
        for work in reversed(works):
            work.wait()
        assert x.tolist() == [3, 9, 27, 81]

    def test_right_to_give_up_after_an_error(rank):
        later = torch.ones(1)
        works = [dist.all_reduce(x, async_op=True) for x in (torch.ones(1 + rank), later)]
        with pytest.raises(pyboost.distributed.MismatchError):
            works[0].wait()
        later.zero_()

    @pytest.mark.ranks(3, shake=False)
    def test_right_as_it_is_left_alone():
        test_wrong_read_before_wait()
"""


@pytest.mark.sweep
def test_wrong_programs_pass_until_they_are_shaken(project):
    plain = project.run(PROGRAMS)
    assert set(outcomes(plain).values()) == {"passed"}, project.output
    results = project.run(PROGRAMS, "--ranks-shake")
    assert outcomes(results) == {name: "failure" if "wrong" in name else "passed" for name in plain}, project.output
    changed = "a tensor was changed before the wait() for the "
    causes = {
        "test_wrong_read_before_wait": "the result of the all_reduce at",
        "test_wrong_receive_read_before_wait": "assert seen ==",
        "test_wrong_send_buffer_reused[True]": changed + "send at",
        "test_wrong_send_buffer_reused[False]": changed + "send at",
        "test_wrong_input_reused": changed + "all_gather at",
        "test_wrong_output_reused": changed + "all_reduce at",
        "test_wrong_first_sender[any]": "2 == 1",
        "test_wrong_first_sender[polled]": "2 == 1",
        "test_wrong_order_of_groups": "the ranks use their groups in opposite orders",
    }
    for name, cause in causes.items():
        assert cause in results[name][1] and re.search(r"add --ranks-seed=\d+$", results[name][1]), project.output
    option = results["test_wrong_first_sender[any]"][1].rpartition(" ")[2]
    again = project.run(PROGRAMS, "--ranks-shake", option, "-kany or order_of_groups", "-Wdefault")
    assert outcomes(again) == {"test_wrong_first_sender[any]": "failure", "test_wrong_order_of_groups": "passed"}
    assert "RuntimeWarning: the ranks use their groups in opposite orders" in project.output


@pytest.mark.sweep
def test_a_bad_seed_is_refused(project):
    job = project.start("", "--ranks-seed=5-2")
    assert "expected a seed such as 3" in job.communicate(timeout=60)[0] and job.returncode == 4


@pytest.mark.sweep
def test_the_manual(project):
    page = (ROOT / "docs" / "distributed-testing.md").read_text()
    results = project.run("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), "-Wignore")
    assert [name for name, outcome in outcomes(results).items() if outcome != "passed"] == ["test_forgets_to_wait"]
    printed = project.output.replace(f"{project.folder}/", "")
    for line in re.search(r"```text\n(.*?)```", page, re.S)[1].splitlines():
        assert re.sub(r"\.py:\d+", "", line) in re.sub(r"\.py:\d+", "", printed), printed
