"""The watcher's logic on simulated ranks, whose batches go through the same encoding as real ones."""

import random
import tracemalloc

import pytest

from pyboost.devices.distributed.account import ledger
from pyboost.devices.distributed.account.calls import Issued
from pyboost.devices.distributed.account.drift import Checksums
from pyboost.devices.distributed.account.sites import Line, Site
from pyboost.devices.distributed.checks.signature import Signature, TensorType
from pyboost.devices.distributed.watch.batch import Batch, Decoder, Encoder, State
from pyboost.devices.distributed.watch.judge import Judge

SITES = [Site((Line("job.py", number, "main", f"statement {number}"),)) for number in range(10)]
WAITING, WORKING = State("is in wait()", is_waiting=True), State("is in __getitem__")


class Job:
    def __init__(self, size):
        self.size, self.world, self.now, self.traffic = size, tuple(range(size)), 0.0, 0
        self.judge, self.decoder, self.encoders = Judge(size), Decoder(), [Encoder() for _ in range(size)]

    def tick(self, calls=lambda rank: [], state=lambda rank: None, seconds=1.0, checksums=lambda rank: []):
        self.now += seconds
        for rank in random.Random(self.now).sample(self.world, self.size):
            data = self.encoders[rank].encode(Batch(rank, calls(rank), checksums(rank), state(rank)))
            self.traffic += len(data)
            self.judge.add(self.decoder.decode(data), self.now)
        findings = self.judge.review(self.now)
        assert all(len(each.report) < 2000 and each.report.count("\n") < 24 for each in findings)  # One screen.
        return findings

    def reduce(self, n=4, line=1, group="0", ranks=None, blocking=True):
        signature = Signature("all_reduce", (TensorType("torch.float32", (n,)),), "sum")
        return Issued(signature, group, ranks or self.world, SITES[line], blocking=blocking)

    def message(self, verb, peer, tag=0, blocking=True):
        ends = {"target" if verb == "send" else "source": None if peer is None else peer % self.size}
        return Issued(Signature(verb, **ends), "0", self.world, SITES[2], tag=tag, blocking=blocking)


@pytest.fixture
def job():
    return Job(1000)


def step_of_a_mesh(job, rank):
    row, column = job.world[rank // 10 * 10 :][:10], job.world[rank % 10 :: 10]
    ring = [job.message("recv", rank - 1, blocking=False), job.message("send", rank + 1)]
    return [job.reduce(group=f"row {row[0]}", ranks=row), job.reduce(group=f"column {column[0]}", ranks=column), *ring]


def test_a_right_job_is_quiet_and_its_traffic_is_linear():
    traffic = []
    for job in (Job(100), Job(1000)):
        programs = [[*step_of_a_mesh(job, rank), job.reduce()] * 2 for rank in job.world]
        cuts = [random.Random(rank).randrange(10) for rank in job.world]
        assert job.tick(lambda rank: programs[rank][: cuts[rank]], lambda rank: WAITING) == []  # noqa: B023
        assert job.tick(lambda rank: programs[rank][cuts[rank] :], lambda rank: WAITING) == []  # noqa: B023
        assert job.tick(state=lambda rank: WAITING, seconds=100) == []
        traffic.append(job.traffic / job.size)
    assert traffic[1] < 1.1 * traffic[0]


def test_one_rank_of_a_thousand_that_is_out_of_step(job):
    (found,) = job.tick(lambda rank: [job.reduce(line=5)] * (rank == 617) + [job.reduce(), job.reduce(9, line=3)])
    assert found.is_fatal and found.report.splitlines() == [
        "mismatch in call 2 of group '0': the ranks disagree: ranks 0-616, 618-999 called all_reduce (sum) of "
        "torch.float32 (9,); rank 617 called all_reduce (sum) of torch.float32 (4,)",
        "  ranks 0-616, 618-999 issued it at job.py:3",
        "  rank 617 issued it at job.py:1",
        "  their lines first parted in call 1 of the group, all_reduce (sum) of torch.float32 (4,):",
        "    ranks 0-616, 618-999 issued it at job.py:1",
        "    rank 617 issued it at job.py:5",
    ]
    assert job.tick(state=lambda rank: WAITING, seconds=100) == []


def test_a_thousand_different_calls_fit_a_screen(job):
    (found,) = job.tick(lambda rank: [job.reduce(rank)])
    assert "rank 0 called" in found.report and "ranks 5-998: left out" in found.report


def test_a_stall_is_told_once_after_thirty_seconds(job):
    def state(rank):
        return WORKING if rank == 3 else WAITING

    assert job.tick(lambda rank: [job.reduce()] * (rank != 3), state) + job.tick(state=state, seconds=29) == []
    (found,) = job.tick(state=state)
    assert not found.is_fatal and found.report == (
        "stall after 30 s: ranks 0-2, 4-999 wait for rank 3 in all_reduce (sum) of torch.float32 (4,) at job.py:1\n"
        "  rank 3 is in __getitem__"
    )
    assert job.tick(state=state, seconds=100) == []


def test_a_rank_that_has_gone_silent_is_named_as_such():
    job = Job(2)
    job.tick(lambda rank: [job.reduce()] * (1 - rank), lambda rank: WORKING)
    (found,) = job.tick(state=lambda rank: None if rank else WAITING, seconds=33)
    assert "rank 1 does not answer" in found.report


def test_a_ring_in_which_all_receive_first(job):
    assert job.tick(lambda rank: [job.message("recv", rank - 1)], lambda rank: WAITING) == []
    (found,) = job.tick(state=lambda rank: WAITING, seconds=3)
    assert found.is_fatal and found.report.startswith("deadlock: rank")
    assert job.tick(state=lambda rank: WAITING, seconds=100) == []


@pytest.mark.parametrize(
    ("blocking", "state", "seconds", "verdict"),
    [
        (False, WORKING, 29, None),
        (False, WORKING, 31, "likely deadlock"),
        (False, WAITING, 4, "likely deadlock"),
        (True, WORKING, 4, "likely deadlock"),
        (True, WAITING._replace(has_busy_thread=True), 100, "likely deadlock"),
        (True, WAITING, 4, "deadlock"),
        (False, WAITING, 31, "deadlock"),
    ],
)
def test_a_cycle_is_fatal_only_if_nothing_could_end_it(blocking, state, seconds, verdict):
    job = Job(2)
    job.tick(lambda rank: [job.message("recv", 1 - rank, blocking=blocking)], lambda rank: state)
    findings = job.tick(state=lambda rank: state, seconds=seconds)
    expected = [(verdict, verdict == "deadlock")] if verdict else []
    assert [(found.report.partition(":")[0], found.is_fatal) for found in findings] == expected


def test_a_rank_that_works_with_a_receive_posted_is_still_found_absent():
    job = Job(2)
    job.tick(lambda rank: [job.message("recv", 1 - rank, blocking=rank == 0)])
    states = [lambda rank, at=at: State(f"is at line {at}") if rank else WAITING for at in range(40)]
    (found,) = [found for state in states for found in job.tick(state=state)]
    assert found.report.startswith("stall") and "rank 1 is at line" in found.report


def test_one_pair_of_a_thousand_that_takes_its_groups_in_opposite_orders(job):
    def calls(rank):
        pair = job.world[rank // 2 * 2 :][:2]
        both = [job.reduce(group=f"pair {pair[0]}", ranks=pair, blocking=False), job.reduce(line=3, blocking=False)]
        return both[::-1] if rank == 501 else both

    (found,) = job.tick(calls)
    assert "rank 500 issued all_reduce (sum) of torch.float32 (4,) in group 'pair 500'" in found.report
    assert "rank 501 issued" in found.report and not found.is_fatal
    assert job.tick(calls) == []


def test_one_replica_of_a_thousand_that_has_drifted(job):
    def checksums(rank):
        return [Checksums("0", 0, 1000, 1, 8, ["weight", "bias"], [5, int(rank == 70)], SITES[0].encoded)]

    (found,) = job.tick(checksums=checksums)
    assert "after 8 step(s), bias on rank 70 differs from that on ranks 0-69, 71-999 (1 of 2" in found.report


def test_receives_from_anyone_may_be_mixed_with_others():
    job = Job(3)
    receives = [job.message("recv", None), job.message("recv", 1), job.message("recv", None)]
    job.tick(lambda rank: [job.message("send", 0)] * (rank == 1))
    job.tick(lambda rank: [job.message("send", 0)] * (rank == 2) if rank else receives[:2])
    assert job.tick(state=lambda rank: WAITING, seconds=100) == []
    job.tick(lambda rank: [] if rank else receives[2:])
    (found,) = job.tick(state=lambda rank: WAITING, seconds=100)
    assert "rank 0 waits for any of rank 1 and rank 2 in recv" in found.report


@pytest.mark.parametrize("ranks", [(0, 1, 2, 3), (3, 1), (0, 2, 4, 5, 6, 9), (5, 4, 3, 0, 8)])
def test_a_groups_members_survive_the_encoding(ranks):
    call = Job(10).reduce(ranks=ranks)
    assert Decoder().decode(Encoder().encode(Batch(0, [call]))).calls[0].ranks == ranks


@pytest.mark.parametrize("is_behind", [False, True])
def test_histories_are_bounded(is_behind, monkeypatch):
    monkeypatch.setattr(ledger, "AHEAD", 64)
    monkeypatch.setattr("pyboost.devices.distributed.account.order.AHEAD", 64)
    job, sizes = Job(2), []

    def steps(rank):
        return [job.reduce(line=rank), job.message("recv" if rank else "send", 1 - rank)] * 200

    tracemalloc.start()
    try:
        for _ in range(6):
            assert job.tick(lambda rank: [] if rank and is_behind else steps(rank)) == []
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 100_000  # To keep them all would take ten times that.
    # What was only counted still counts, once the other rank catches up.
    assert job.tick(lambda rank: steps(rank) * 6 if rank and is_behind else []) == []
    assert job.tick(state=lambda rank: WAITING, seconds=100) == []
    assert "mismatch in call 1201" in job.tick(lambda rank: [job.reduce(rank)])[0].report
