"""Faults that hang nothing: tensors that are mixed up, and replicas that drift apart."""

import gc

import pytest
import torch
import torch.distributed as c10d
from torch import nn
from torch.nn.parallel import DistributedDataParallel

two, four = pytest.mark.ranks(2), pytest.mark.ranks(4)


@pytest.fixture(params=["checked", "watched"], autouse=True)
def mode(request):
    if request.param == "watched":
        request.getfixturevalue("watch")("gloo")
    return request.param


@pytest.fixture
def warnings_of_all(warned, flag, rank, world_size, shared_tmp_path):
    """Ends the world, and returns what all the ranks have warned of."""

    def warnings_of_all():
        c10d.barrier()
        c10d.destroy_process_group()
        (shared_tmp_path / f"warnings {rank}").write_text(warned())
        flag.set(f"wrote {rank}")
        for peer in range(world_size):
            flag.sleep(f"wrote {peer}")
        return "".join(path.read_text() for path in shared_tmp_path.glob("warnings *"))

    return warnings_of_all


def reduce_loss():
    c10d.all_reduce(torch.ones(1))  # loss


def reduce_count():
    c10d.all_reduce(torch.ones(1))


def reduce_accuracy():
    c10d.all_reduce(torch.ones(1))  # accuracy


@two
@pytest.mark.parametrize("other", ["reversed", "rotated"])
def test_the_same_lines_in_another_order(rank, warnings_of_all, line, other):
    calls = [reduce_loss, reduce_count, reduce_accuracy]
    for call in calls if rank == 0 else calls[::-1] if other == "reversed" else calls[2:] + calls[:2]:
        call()
    text = warnings_of_all()
    assert "pass the same lines in different orders" in text
    assert f"rank 0 issued it at {line('loss')}" in text and f"rank 1 issued it at {line('accuracy')}" in text


@two
def test_the_same_statements_in_another_order_through_one_helper(rank, warnings_of_all):
    def log(value):
        c10d.all_reduce(value)

    loss, accuracy = torch.ones(1), torch.zeros(1)
    if rank == 0:
        log(loss)
        log(accuracy)
    else:
        log(accuracy)
        log(loss)
    assert "pass the same lines in different orders" in warnings_of_all()


@two
def test_branches_for_the_root_and_the_rest_are_quiet(rank, warnings_of_all):
    for root in (0, 1, 0, 1):
        if rank == root:
            c10d.broadcast(torch.ones(1), root)
            c10d.reduce(torch.ones(1), root)
        else:
            c10d.broadcast(torch.empty(1), root)
            c10d.reduce(torch.zeros(1), root)
        if rank == 0:
            c10d.all_reduce(torch.ones(1))
        else:
            c10d.all_reduce(torch.zeros(1))
    assert warnings_of_all() == ""


def replica(make_optimizer=torch.optim.SGD):
    model = DistributedDataParallel(nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)))
    return model, make_optimizer(model.parameters(), lr=0.1)


def train(model, optimizer, steps, after_step=lambda: None):
    data = torch.Generator().manual_seed(c10d.get_rank())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(2, 3, generator=data)).square().sum().backward()
        optimizer.step()
        after_step()


@four
def test_a_scheduler_that_steps_on_one_rank(rank, warnings_of_all):
    model, optimizer = replica()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    train(model, optimizer, 5, scheduler.step if rank == 0 else lambda: None)
    text = warnings_of_all()
    assert "after 4 step(s), 0.weight on rank 0 differs from that on rank 1, rank 2 and rank 3 (4 of 4" in text


@two
def test_training_that_passes_ddp_by(warnings_of_all):
    model, optimizer = replica()
    train(model.module, optimizer, 2)
    assert "drifted apart: after 1 step(s), 0.weight on rank 1 differs" in warnings_of_all()


@two
@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_drift_that_no_optimizer_made_is_found_at_the_end(rank, warnings_of_all, is_dropped):
    model, _ = replica()
    model.module[2].bias.data += 1e-6 * rank
    if is_dropped:
        del model
        gc.collect()
    assert "at the end, 2.bias on rank 1 differs from that on rank 0 (1 of 4" in warnings_of_all()


@two
def test_replicas_that_keep_together_or_part_on_purpose_are_quiet(rank, warnings_of_all):
    model, optimizer = replica()
    train(model, optimizer, 5)
    if rank == 0:  # As for an evaluation of the best checkpoint.
        model.load_state_dict({name: value * 2 for name, value in model.state_dict().items()})

    uneven, optimizer = replica()
    for _ in range(2):
        with uneven.join():
            train(uneven, optimizer, 2 + rank)

    local, optimizer = replica()
    with local.no_sync():
        train(local, optimizer, 3)
    assert warnings_of_all() == ""


@pytest.mark.sweep
@two
def test_a_sharded_optimizer_is_quiet(warnings_of_all):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model, optimizer = replica(lambda parameters, lr: ZeroRedundancyOptimizer(parameters, torch.optim.Adam, lr=lr))
    train(model, optimizer, 9)
    assert warnings_of_all() == ""
