"""The parts of torch that people train with. test_queue.py runs these on other devices."""

import copy
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch
from processes import run_source, torchrun
from queued_device import enable
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import pyboost as pb

DEVICE = enable()


def same(actual, expected):
    torch.testing.assert_close(actual, expected, check_device=False)


def step(model, x):
    output = model(x)
    output.square().sum().backward()
    return output, [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("inputs_on", ["cpu", DEVICE])
def test_data_parallel(inputs_on):
    model, x = nn.Linear(2, 2), torch.rand(3, 2)
    on_cpu, wrapped_first, moved_first = (copy.deepcopy(model) for _ in range(3))
    expected = step(model, x)
    torch.testing.assert_close(step(nn.DataParallel(on_cpu), x), expected)
    same(step(nn.DataParallel(wrapped_first).to(DEVICE), x.to(inputs_on)), expected)
    same(step(nn.DataParallel(moved_first.to(DEVICE), device_ids=[0]), x.to(inputs_on)), expected)


@pytest.mark.parametrize("target", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16])
def test_autocast_promotes_as_on_the_cpu(target, source):
    def run(device):
        x, rows = torch.zeros(3, dtype=target, device=device), torch.ones(1, dtype=source, device=device)
        with torch.autocast(x.device.type, dtype=torch.bfloat16):
            return x.index_copy(0, torch.tensor([1], device=device), rows), torch.cat([x, rows])

    same(run(DEVICE), run("cpu"))


def test_a_grad_scaler_skips_a_step_that_overflows():
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([x], lr=1), torch.amp.GradScaler(DEVICE.type, init_scale=4)
    for factor in torch.inf, 3:
        optimizer.zero_grad()
        scaler.scale((x * factor).sum()).backward()
        scaler.step(optimizer), scaler.update()
    assert x.tolist() == [-2, -2] and scaler.get_scale() == 2


@pytest.mark.parametrize(
    "attempt",
    [
        lambda ids: nn.Embedding(5, 2, sparse=True).to(DEVICE)(ids).sum().backward(),
        lambda ids: nn.EmbeddingBag(5, 2, sparse=True).to(DEVICE)(ids).sum().backward(),
        lambda ids: nn.EmbeddingBag(5, 2, sparse=True, mode="sum").to(DEVICE)(ids).sum().backward(),
        lambda ids: torch.sparse_coo_tensor(ids, ids[0], (3,), check_invariants=False),
        lambda ids: ids.to_sparse(),
        lambda ids: ids.cpu().to_sparse().to(DEVICE),
        lambda ids: ids.cpu().to_sparse_csr().to(DEVICE).to_dense(),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors_are_refused_in_few_words(attempt):
    with pytest.raises(pb.Unsupported, match=f"{DEVICE.type} holds no sparse") as caught:
        attempt(torch.tensor([[1, 2]], device=DEVICE))
    assert len(str(caught.value)) < 200


@pytest.mark.sweep
@pytest.mark.skipif(DEVICE.type != "npusim", reason="this names its own device")
def test_a_dtensor_says_why_it_cannot_draw():
    run_source(
        """
        import pytest, torch, pyboost as pb
        from torch.distributed import device_mesh, tensor

        pb.enable_device("npusim")
        torch.distributed.init_process_group(store=torch.distributed.HashStore(), rank=0, world_size=1)
        mesh = device_mesh.init_device_mesh("npusim", (1,))
        x = tensor.distribute_tensor(torch.ones(4), mesh, [tensor.Shard(0)])
        for draw in x.normal_, x.uniform_, lambda: torch.rand_like(x), lambda: tensor.randn(4, device_mesh=mesh):
            with pytest.raises(pb.Unsupported, match="Draw the whole tensor"):
                draw()
        assert x.full_tensor().tolist() == [1] * 4
        torch.distributed.destroy_process_group()
        """,
        GLOO_SOCKET_IFNAME="lo",
    )


def test_memory_cannot_be_shared_with_a_child_whose_writes_would_be_lost():
    with pytest.raises(pb.Unsupported, match="another process"):
        nn.Linear(1, 1).to(DEVICE).share_memory()
    assert torch.ones(1).share_memory_().is_shared()


def test_safetensors_takes_the_index_but_not_the_name(tmp_path):
    safetensors.torch.save_file({"x": torch.ones(2, device=DEVICE)}, path := tmp_path / "x.safetensors")
    torch.testing.assert_close(safetensors.torch.load_file(path, device=0), {"x": torch.ones(2, device=DEVICE)})
    with pytest.raises(safetensors.SafetensorError, match=DEVICE.type):
        safetensors.torch.load_file(path, device=DEVICE.type)


@pytest.mark.parametrize("batch_size", [2, None])
def test_a_loaders_workers_give_batches_or_an_error(batch_size):
    x = torch.arange(4.0, device=DEVICE)
    loader = DataLoader(TensorDataset(x), batch_size, num_workers=1, multiprocessing_context="fork", timeout=100)
    if DEVICE.type == "npusim":
        same(torch.hstack([batch for (batch,) in loader]), x)
        assert next(iter(loader))[0].device == DEVICE
    else:
        with pytest.raises(pb.PyboostError, match=f"{DEVICE.type} cannot be used after a fork"):
            list(loader)


@pytest.mark.sweep
@pytest.mark.filterwarnings("error:Dynamo does not know.*set_")  # It must not trace the device's own code.
def test_torch_compile_with_its_default_backend():
    def function(x, weight):
        y = pb.mul(x.sin() + 1, x) @ weight
        return y * 2 if y.sum().item() > 0 else y  # a break in the graph

    def run(function, device):
        x = torch.arange(1.0, 4, device=device, requires_grad=True)
        y = function(x, torch.eye(3, device=device))
        return y, torch.autograd.grad(y.sum(), x)

    same(run(torch.compile(function), DEVICE), run(function, "cpu"))
    from_the_host = torch.compile(lambda x: x.to(DEVICE).cos() + torch.ones(3, device=DEVICE), fullgraph=True)
    same(from_the_host(torch.zeros(3)), torch.full((3,), 2.0))
    model, x = nn.Sequential(nn.Linear(2, 4), nn.LayerNorm(4)), torch.rand(3, 2)
    same(step(torch.compile(copy.deepcopy(model).to(DEVICE), mode="reduce-overhead"), x.to(DEVICE)), step(model, x))


@pytest.mark.sweep
def test_a_graph_on_the_cpu_still_goes_to_inductor():
    with mock.patch("torch._inductor.compile_fx.compile_fx", side_effect=lambda graph, *_, **__: graph) as inductor:
        assert torch.compile(lambda x: x + 1)(torch.ones(1)).item() == 2
    assert inductor.call_count == 1


@pytest.mark.sweep
@pytest.mark.skipif(DEVICE.type != "npusim", reason="this names its own devices")
@pytest.mark.parametrize("name", ["npusim", "queued"])
def test_sharded_training_and_checkpoints(name, tmp_path):
    assert torchrun(Path(__file__).with_name("sharding_worker.py"), name, tmp_path).count("agreed") == 2
