"""Programs that know only torch.distributed give the same bits on plain gloo, checked either way, and watched."""

import pytest
import torch
import torch.distributed as dist
from processes import torchrun
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import torch_pyboost
from pyboost.devices.distributed.c10d_private import clear_dtensor_caches
from pyboost.distributed import get_channels

pytestmark = pytest.mark.sweep


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))


def batch(step):
    return torch.randn(4, 8, generator=torch.Generator().manual_seed(100 * step + dist.get_rank()))


def train(model, steps=4, optimizer=None, data=batch):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        optimizer.zero_grad()
        model(data(step)).square().mean().backward()
        optimizer.step()
    return weights(model)


def weights(model):
    return [(p.full_tensor() if hasattr(p, "full_tensor") else p).detach().clone() for p in model.parameters()]


def mesh(*shape, **options):
    return dist.init_device_mesh("cpu", shape or (dist.get_world_size(),), **options)


def ddp(folder):
    model = mlp().append(nn.BatchNorm1d(8))
    return train(DistributedDataParallel(model, bucket_cap_mb=1e-4, gradient_as_bucket_view=True))


def ddp_with_unused_parameters(folder):
    class Branches(nn.ModuleList):
        def forward(self, x):
            return self[dist.get_rank() % 2](x)

    return train(DistributedDataParallel(Branches([mlp(), mlp(), mlp()]), find_unused_parameters=True))


def ddp_with_comm_hooks(folder):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

    power = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=1)
    results = []
    for state, hook in [(None, default_hooks.fp16_compress_hook), (power, powerSGD_hook.powerSGD_hook)]:
        model = DistributedDataParallel(mlp())
        model.register_comm_hook(state, hook)
        results.append(train(model, steps=5))
    return results


def ddp_with_uneven_inputs(folder):
    model = DistributedDataParallel(mlp())
    with model.join():
        train(model, steps=2 + dist.get_rank())
    return weights(model)


def ddp_with_sparse_gradients(folder):
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Sequential(nn.Embedding(20, 8, sparse=True), nn.Linear(8, 2)))
    return train(model, data=lambda step: batch(step).abs().mul(4).long())


def compiled(folder):
    from torch.distributed import _functional_collectives as functional

    def traced(x):
        dist.all_reduce(x := x + 1)
        return functional.all_reduce(x * 2, "max", dist.group.WORLD) + 1

    def broken_up(x):
        dist.all_reduce(x := x + 1, async_op=True).wait()
        dist.broadcast(x := x * 2, 0, async_op=True).get_future().wait()
        return x + 1

    torch.compiler.reset()
    results = [torch.compile(f, backend="aot_eager", fullgraph=f is traced)(batch(0)) for f in (traced, broken_up)]
    return results, train(torch.compile(DistributedDataParallel(mlp()), backend="aot_eager"))


def zero(folder):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(mlp())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    result = train(model, optimizer=optimizer)
    optimizer.consolidate_state_dict()
    return result, optimizer.state_dict()["state"] if dist.get_rank() == 0 else None


def sharded(device_mesh):
    from torch.distributed.fsdp import fully_shard

    model = mlp()
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=device_mesh)
    return model


def fsdp2(folder):
    hybrid = mesh(2, dist.get_world_size() // 2, mesh_dim_names=("replicas", "shards"))
    return [train(sharded(device_mesh)) for device_mesh in (mesh(), hybrid)]


def tensor_parallel(folder):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    model = parallelize_module(mlp(), mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return train(model, data=lambda step: torch.full((4, 8), step + 1.0))


def pipelining(folder):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

    rank, size, results = dist.get_rank(), dist.get_world_size(), []
    for kind in (ScheduleGPipe, Schedule1F1B):
        stage = PipelineStage(model := mlp(), rank, size, torch.device("cpu"))
        schedule = kind(stage, 4, loss_fn=nn.functional.mse_loss)
        for step in range(2):
            schedule.step(*[batch(step)] * (rank == 0), target=batch(step) if rank == size - 1 else None)
        results.append([parameter.grad for parameter in model.parameters()])
    return results


def checkpoints(folder):
    from torch.distributed import checkpoint

    train(model := sharded(mesh()))
    # With the default, torch asks the accelerator for streams, and these tests have a plugin device enabled.
    first, second = (
        checkpoint.FileSystemWriter(folder / name, per_thread_copy_ahead=0) for name in ("blocking", "async")
    )
    checkpoint.save(model.state_dict(), storage_writer=first)
    train(model)
    checkpoint.async_save(model.state_dict(), storage_writer=second).result()
    results = []
    for name in ("blocking", "async"):
        checkpoint.load(state := mlp().state_dict(), checkpoint_id=folder / name)
        results.append(state)
    return results


def experts(folder):
    from torch.distributed._functional_collectives import all_to_all_single_autograd

    size, model, tokens = dist.get_world_size(), mlp(), batch(0).requires_grad_()
    sent = torch.bincount(tokens.argmax(1) % size, minlength=size)
    dist.all_to_all_single(expected := torch.empty_like(sent), sent)
    mine = all_to_all_single_autograd(tokens, expected.tolist(), sent.tolist(), dist.group.WORLD)
    back = all_to_all_single_autograd(model(mine), sent.tolist(), expected.tolist(), dist.group.WORLD)
    back.square().sum().backward()
    return back.detach() + 0, tokens.grad + 0


DDP = [ddp, ddp_with_unused_parameters, ddp_with_comm_hooks, ddp_with_uneven_inputs, ddp_with_sparse_gradients]


@pytest.mark.parametrize("program", [*DDP, compiled, zero, fsdp2, tensor_parallel, pipelining, checkpoints, experts])
@pytest.mark.parametrize("size", [pytest.param(size, marks=pytest.mark.ranks(size, timeout=150)) for size in (2, 4)])
def test_the_results_are_plain_gloos(rank, size, program, monkeypatch, shared_tmp_path, printed, warned):
    results = []
    for backend, check, watch in [("gloo", "0", "0"), ("pyboost", "0", "0"), ("gloo", "1", "0"), ("gloo", "0", "1")]:
        monkeypatch.setenv("PYBOOST_CHECK_GLOO", check)
        monkeypatch.setenv("PYBOOST_WATCH", watch)
        torch_pyboost.register_backend()
        # Each has a store of its own, since plain gloo would read the addresses of an earlier world.
        url = f"file://{shared_tmp_path}/store-{len(results)}"
        dist.init_process_group(backend, url, rank=rank, world_size=size)
        is_plain = backend == "gloo" and check == "0"
        assert (type(dist.group.WORLD) is dist.ProcessGroup) == is_plain
        results.append(program(shared_tmp_path / str(len(results))))
        # Through shared memory, more than two ranks are added in another order.
        error = 1e-3 if size > 2 and not is_plain and get_channels()["collectives"] == "shared memory" else 0
        dist.barrier()
        dist.destroy_process_group()
        clear_dtensor_caches()
        torch.testing.assert_close(results[-1], results[0], rtol=error, atol=error / 10)
    assert "pyboost: " not in printed() + warned()


@pytest.mark.ranks(2)
def test_ddp_on_a_plugin_device(backend):
    on_device = train(DistributedDataParallel(mlp().to("npusim")), data=lambda step: batch(step).to("npusim"))
    torch.testing.assert_close(on_device, train(DistributedDataParallel(mlp())), check_device=False)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("earlier_groups", [1, 3, 0])
def test_dtensor_does_not_remember_the_groups_of_an_earlier_test(earlier_groups):
    from torch.distributed.tensor import Partial, Shard, distribute_tensor

    groups = [dist.new_group([0, 1]) for _ in range(earlier_groups + 1)]
    sharded = distribute_tensor(torch.arange(4.0), dist.DeviceMesh.from_group(groups[-1], "cpu"), [Shard(0)])
    total = (sharded * 2).sum()
    assert total.placements == (Partial(),) and total.full_tensor() == 12


ACCELERATE = """
    from accelerate import Accelerator

    for os.environ["PYBOOST_CHECK_GLOO"] in "01":  # Plain gloo can abort an exit that follows a collective.
        accelerator = Accelerator(cpu=True)
        torch.manual_seed(0)
        model, data = torch.nn.Linear(4, 1), torch.utils.data.DataLoader(torch.randn(32, 4), 4, shuffle=True)
        model, optimizer, data = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), data)
        losses = []
        for batch in data:
            accelerator.backward(loss := model(batch).square().mean())
            optimizer.step()
            losses += accelerator.gather(loss.detach()).tolist()
        accelerator.print(type(torch.distributed.group.WORLD).__name__, len(losses), losses)
        accelerator.end_training()
        accelerator.state._reset_state(reset_partial_state=True)
"""


@pytest.mark.parametrize("size", [2, 4])
def test_accelerate_under_the_switch(script, size):
    plain, checked = torchrun(script(ACCELERATE), ranks=size, PYBOOST_CHECK_GLOO="1").splitlines()
    assert plain.startswith("ProcessGroup 8 [") and checked == f"Checked{plain}"
