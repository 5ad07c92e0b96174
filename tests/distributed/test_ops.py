"""The ops through OpRunner: arguments in MindSpore's order, groups by name, ranks within the group."""

import pytest
import torch

import pyboost as pb
import pyboost.distributed as dist

WORLD = "mccl_world_group"


def run(name, *args):
    output, handle = pb.OpRunner(name)(*args)
    assert handle.wait()
    return output


@pytest.mark.ranks(4)
@pytest.mark.parametrize(("device", "checked"), [("cpu", True), ("npusim", True), ("cpu", False)])
def test_ops_take_group_ranks(rank, device, checked, plain_gloo):
    dist.init_process_group(checked=checked)
    group = dist.new_group([1, 3])
    if rank in (1, 3):
        me, name = rank // 2, group.name if checked else group.group_name

        def filled(value):
            return torch.full((2,), float(value)).to(device)

        def firsts(tensors):
            return [tensor.cpu()[0].item() for tensor in tensors]

        assert run("DistCommBarrier", pb.StringImm(name)).numel() == 0
        if me == 0:
            run("DistCommIsend", filled(5), pb.Int64Imm(1), pb.StringImm(name), pb.Int64Imm(9))
        else:
            buffer = filled(0)
            assert run("DistCommIrecv", buffer, 9, 0, name) is buffer
            assert firsts([buffer]) == [5]

        assert firsts([run("DistCommBroadcast", filled(rank), 1, me, name)]) == [3]
        gathered = run("DistCommGather", filled(rank), [filled(0), filled(0)], 2, 1, me, name)
        assert firsts(gathered) == ([1, 3] if me else [0, 0])
        parts = pb.ValueTuple((filled(10), filled(11)))
        assert firsts([run("DistCommScatter", filled(0), parts, 2, 0, me, name)]) == [10 + me]
        assert firsts(run("DistCommAllGather", (filled(0), filled(0)), filled(rank), 2, name)) == [1, 3]

        mine = filled(rank)
        total = run("InnerCommAllReduce", mine, "sum", name)
        assert firsts([mine, total]) == [rank, 4] and total.device == mine.device
        assert run("DistCommAllReduce", mine, "prod", name) is mine
        assert firsts([mine]) == [3]

        def joined(*values):
            return torch.cat([filled(value).cpu() for value in values]).to(device)

        assert firsts([run("DistCommReduce", filled(rank), "sum", 1, name)]) == [4] or not me
        assert run("DistCommAllGatherIntoTensor", joined(0, 0), filled(rank), 2, name).tolist() == [1, 1, 3, 3]
        parts, whole = [filled(rank), filled(10 * rank)], joined(rank, 10 * rank)
        assert firsts([run("DistCommReduceScatter", filled(0), parts, 2, "sum", name)]) == [4 * 10**me]
        assert firsts([run("DistCommReduceScatterTensor", filled(0), whole, 2, "max", name)]) == [3 * 10**me]
        if checked:  # Not every release of plain gloo has it.
            assert firsts(run("DistCommAllToAll", [filled(0), filled(0)], parts, name)) == [10**me, 3 * 10**me]
        assert run("DistCommAllToAllSingle", joined(0, 0), whole, (), (), name)[::2].tolist() == [10**me, 3 * 10**me]
    assert pb.OpRunner("DistCommBarrier")(WORLD, False)[1] is None


@pytest.mark.ranks(2)
def test_ops_check_what_the_caller_claims(rank):
    x = torch.ones(2)
    for name, args, words in [
        ("DistCommBarrier", ["mccl_world"], "no group 'mccl_world'.*did you mean 'mccl_world_group'"),
        ("DistCommIsend", [x, 2, WORLD, 0], "peer 2, tag 0: the peer is out of range"),
        ("DistCommIrecv", [x, 0, -1, WORLD], "peer -1, tag 0: the peer is out of range"),
        ("DistCommBroadcast", [x, 2, rank, WORLD], "src is 2"),
        ("DistCommBroadcast", [x, 0, 1 - rank, WORLD], f"rank_id is {1 - rank}"),
        ("DistCommAllGather", [(x, x), x, 3, WORLD], "rank_size is 3"),
        ("InnerCommAllReduce", [x, "mean", WORLD], "op_type is 'mean'"),
        ("InnerCommAllReduce", [x.clone().requires_grad_(), "sum", WORLD], "requires grad"),
    ]:
        with pytest.raises(ValueError, match=f"^{name}: .*{words}"):
            pb.OpRunner(name)(*args)
    run("DistCommBarrier", WORLD)


@pytest.mark.ranks(2)
def test_an_op_that_makes_its_output_sees_the_results_of_earlier_ones(rank):
    if rank == 1:  # Nothing can end until rank 0 has started both.
        dist.recv(torch.empty(1), 0)
    once, _ = pb.OpRunner("InnerCommAllReduce")(torch.ones(2), "sum", WORLD)
    twice, handle = pb.OpRunner("InnerCommAllReduce")(once, "sum", WORLD)
    if rank == 0:
        dist.send(torch.empty(1), 1)
    assert handle.wait() and (once.tolist(), twice.tolist()) == ([2, 2], [4, 4])


@pytest.mark.ranks(2)
def test_a_profile_shows_each_call_once_under_the_name_of_its_op(rank, api, device):
    x, whole = torch.ones(1).to(device), torch.ones(2).to(device)
    with pb.profile() as profile:
        api.all_reduce(x)
        (api.recv if rank else api.send)(x, 1 - rank)
        api.all_gather_single(whole, x)
        api.barrier()
        run("InnerCommAllReduce", x, "sum", WORLD)
        run("DistCommBroadcast", x, 0, rank, WORLD)
    assert [(event.op, event.device) for event in profile.events if "Comm" in event.op] == [
        ("DistCommAllReduce", device),
        ("DistCommIrecv" if rank else "DistCommIsend", device),
        ("DistCommAllGatherIntoTensor", device),
        ("DistCommBarrier", "cpu"),
        ("InnerCommAllReduce", device),
        ("DistCommBroadcast", device),
    ]
