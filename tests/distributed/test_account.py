"""The record of a call, and what is worked out from the records of all the ranks."""

import sys

import pytest
import torch
import torch.distributed as c10d

from pyboost.devices.distributed.account import calls
from pyboost.devices.distributed.account.calls import Issued
from pyboost.devices.distributed.account.order import opposite_orders
from pyboost.devices.distributed.account.sites import Line, Site
from pyboost.devices.distributed.checks.signature import Signature
from pyboost.devices.distributed.errors import name_ranks


def at(number):
    return Site((Line("job.py", number, "main", ""),))


def barrier(group, *ranks, line=1, **fields):
    return Issued(Signature("barrier"), group, ranks, at(line), **fields)


def send(target, blocking=True):
    return Issued(Signature("send", target=target), "0", (0, 1), at(1), tag=0, blocking=blocking)


def recv(source, blocking=True):
    return Issued(Signature("recv", source=source), "0", (0, 1), at(2), tag=0, blocking=blocking)


@pytest.mark.ranks(2)
def test_an_observer_hears_of_each_call_with_its_line(rank, monkeypatch):
    group = c10d.new_group([0, 1])
    monkeypatch.setattr(calls, "observers", [(heard := []).append])
    first = sys._getframe().f_lineno + 1
    c10d.all_reduce(torch.ones(2, 3), group=group)
    (c10d.recv if rank else c10d.send)(torch.ones(1, dtype=torch.int32), 1 - rank, tag=4)
    message = "recv of torch.int32 (1,) from rank 0" if rank else "send of torch.int32 (1,) to rank 1"
    assert [(str(call.signature), call.group, call.tag, str(call.site)) for call in heard] == [
        ("all_reduce (sum) of torch.float32 (2, 3)", group.group_name, None, f"{__file__}:{first}"),
        (message, c10d.group.WORLD.group_name, 4, f"{__file__}:{first + 1}"),
    ]


def test_two_groups_in_opposite_orders_are_reported_once_however_often():
    one, other = barrier("1", 0, 1, line=5), barrier("2", 0, 1, line=6)
    assert opposite_orders({0: [one, other] * 3000, 1: [one, other] * 3000}) == []
    assert opposite_orders({0: [one, other] * 300, 1: [other, one] * 300}) == [
        "the ranks use their groups in opposite orders, on which NCCL can deadlock:\n"
        "  rank 0 issued barrier in group '1' at job.py:5\n    and then barrier in group '2' at job.py:6\n"
        "  rank 1 issued barrier in group '2' at job.py:6\n    and then barrier in group '1' at job.py:5"
    ]


def test_a_cycle_in_which_no_two_ranks_share_two_groups():
    pairs = [barrier(str(rank + 1), *sorted([rank, (rank + 1) % 3])) for rank in range(3)]
    (report,) = opposite_orders({rank: [pairs[rank], pairs[rank - 1]] for rank in range(3)})
    assert report.count("and then") == 3
    assert opposite_orders({0: [pairs[0], pairs[2]], 1: pairs[:2], 2: pairs[1:]}) == []


def test_the_calls_of_another_thread_are_in_no_order():
    one, other = barrier("1", 0, 1), barrier("2", 0, 1, is_aside=True)
    assert opposite_orders({0: [one, other], 1: [other, one]}) == []


def test_only_a_blocking_send_or_receive_holds_its_rank():
    (report,) = opposite_orders({rank: [send(1 - rank), recv(1 - rank)] for rank in (0, 1)})
    assert "opposite orders, a deadlock" in report
    assert opposite_orders({rank: [send(1 - rank, False), recv(1 - rank)] for rank in (0, 1)}) == []
    assert opposite_orders({0: [send(1), barrier("0", 0, 1)], 1: [barrier("0", 0, 1), recv(0)]})
    assert opposite_orders({0: [recv(1, False), barrier("0", 0, 1)], 1: [barrier("0", 0, 1), send(0)]}) == []


def test_many_ranks_are_named_in_runs():
    assert name_ranks([0, 2, 3]) == "rank 0, rank 2 and rank 3"
    assert name_ranks([*range(7), *range(8, 64), 70]) == "ranks 0-6, 8-63, 70"
    assert name_ranks(range(0, 1000, 2)) == "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 492 more"
