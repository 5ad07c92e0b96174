"""Ordinary PyTorch on the enabled device. The last test runs all the others again on opaque memory."""

import copy
import gc
import io
import os
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from processes import python
from queued_device import enable
from torch import nn
from torch.utils.checkpoint import checkpoint

import pyboost as pb
from pyboost.dispatcher import torch_private

NAME = os.environ.get("DEVICE_UNDER_TEST", "npusim")
DEVICE = enable(NAME)
MODULE = getattr(torch, NAME)


def same(actual, expected, **tolerances):
    torch.testing.assert_close(actual, expected, check_device=False, **tolerances)


def grid(device):
    return torch.arange(12.0, device=device).reshape(3, 4)


def test_tensors_are_plain_and_in_memory_of_their_own():
    host = torch.ones(3)
    x = host.to(DEVICE)
    host.zero_()
    assert type(x) is torch.Tensor and x.device == DEVICE
    assert repr(x) == f"tensor([1., 1., 1.], device='{NAME}:0')"
    assert f"{x[0]:.1f}" == "1.0"
    x.cpu().zero_()
    assert x.tolist() == [1, 1, 1]


def write_through_views(x):
    x.t()[1].mul_(10)
    x.view(-1)[::5] = -1
    x.diagonal().add_(0.5)
    x[1:, :2] = x[:2, 2:].clone()
    x[x > 20] = 7
    x[torch.tensor([0, 2]), 3] += 1
    return x


def grow_a_viewed_tensor(x):
    view = x[0]
    x.resize_(50)[12:] = 3
    x[0] = 99
    return view, x


def write_to_outs(x):
    base = torch.zeros(3, 8, device=x.device)
    torch.add(x, 1, out=base[:, ::2])
    with pytest.warns(UserWarning, match="resized"):
        too_small = torch.neg(x, out=x.new_zeros(1))
    return base, too_small, tuple(torch.sort(-x, out=(x.new_empty(0), x.new_empty(0, dtype=torch.int64))))


def use_lazy_views(x):
    z = x + 1j * x.flip(0)
    target = torch.zeros_like(z)
    target.conj().copy_(z)
    return z.conj().clone(), z.conj().imag.clone(), z.conj() @ z.t(), target, pb.mul(z.conj(), z), z.conj().cpu()


def use_storages(x):
    storage = x.untyped_storage()
    window = x.new_empty(0).set_(storage[16:32])
    window += 100
    return x, window * window, storage.clone().tolist(), storage.new().nbytes()


def read_between_changes(x):
    before = x.sum(0)
    x[0] = 5
    changed = x.sum(0)
    x.resize_(5, 4)[3:] = 1
    return before, changed, x[:3].sum(0), x.t().sum(0), x.view(torch.int32).amax(0), x.conj_physical(), x.t().sum(0)


def reassign_data(x):
    x.data = x * 2
    return x + 0


@pytest.mark.parametrize(
    "program",
    [
        write_through_views,
        grow_a_viewed_tensor,
        write_to_outs,
        use_lazy_views,
        use_storages,
        read_between_changes,
        reassign_data,
        lambda x: (x % 5, 2**x, 7 // (x + 1), x.int() & 3, x * torch.tensor(2.0)),
        lambda x: (x.new_full((2,), 3), torch.eye(2, device=x.device), torch.tensor([[1, 2]], device=x.device)),
        lambda x: x.to(torch.int8).to("cpu", non_blocking=True),
        lambda x: (x[None, None].contiguous(memory_format=torch.channels_last).stride(), x.t().clone().stride()),
        lambda x: torch.vmap(lambda row: pb.tile(pb.mul(row, row), 2))(x),
        lambda x: torch.func.jvp(lambda v: pb.pad(pb.mul(v, v), [(1, 0), (0, 1)], 5), (x,), (x + 1,)),
        lambda x: torch.mul(65536, (x / 100).half())[1:],
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_programs_give_the_cpus_results(program, mode):
    with mode():
        same(program(grid(DEVICE)), program(grid("cpu")))


def test_growing_on_a_torch_that_cannot_repoint_a_storage(monkeypatch):
    monkeypatch.setattr(torch_private, "CAN_REPOINT", False)
    same(grow_a_viewed_tensor(grid(DEVICE)), grow_a_viewed_tensor(grid("cpu")))


@pytest.mark.skipif(not torch_private.CAN_REPOINT, reason="this torch cannot resize a device storage")
def test_a_shrunken_storage_keeps_its_bytes_and_is_not_overrun():
    x = grid(DEVICE)
    x.untyped_storage().resize_(8)
    assert x.new_empty(0).set_(x.untyped_storage()).tolist() == [0, 1]
    with pytest.raises(RuntimeError, match="storage"):
        x + 1
    with pytest.raises(RuntimeError, match="storage"):
        x.copy_(grid("cpu"))


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_optimisers_over_lists_of_tensors(options):
    def step(x):
        x.grad = x.sin()
        torch.optim.Adam([x.requires_grad_()], lr=0.5, **options).step()
        return x

    same(step(grid(DEVICE)), step(grid("cpu")))


def test_inference_mode():
    with torch.inference_mode():
        same(write_through_views(grid(DEVICE)), write_through_views(grid("cpu")))


def test_overlapping_writes_are_refused_as_on_the_cpu():
    x = torch.arange(4.0, device=DEVICE)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].copy_(x[:-1])
    assert x.tolist() == [0, 1, 2, 3]


def test_mixed_devices_are_refused():
    x = grid(DEVICE)
    for mix in (torch.add, torch.mul, pb.mul, lambda a, b: torch.cat([a, b])):
        with pytest.raises(RuntimeError, match=rf"cpu.*{NAME}|{NAME}.*cpu"):
            mix(x, x.cpu())
    with pytest.raises(pb.PyboostError, match=f"no {NAME}:1"):
        torch.zeros(1, device=f"{NAME}:1")


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    file.seek(0)
    return torch.load(file, weights_only=not options)


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, saved_and_loaded, lambda value: saved_and_loaded(value, _use_new_zipfile_serialization=False)],
)
def test_copies_keep_values_device_and_sharing(duplicate):
    x = grid(DEVICE)
    whole, column = duplicate([x, x[:, 1]])
    column.zero_()
    assert whole.device == DEVICE and whole[2].tolist() == [8, 0, 10, 11]
    same(x, grid("cpu"))


def test_pickle():
    restored = pickle.loads(pickle.dumps(grid(DEVICE).t()))
    assert restored.device == DEVICE
    same(restored, grid("cpu").t())


def test_seeding():
    torch.manual_seed(3)
    expected = torch.randn(5)
    MODULE.manual_seed(3)
    same(torch.randn(5, device=DEVICE), expected)
    same(torch.randn(5, device=DEVICE, generator=torch.Generator().manual_seed(3)), expected)


def test_tied_weights_stay_tied():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    weight = model[1].weight = model[0].weight
    model.to(DEVICE)
    assert model[0].weight is model[1].weight is weight and weight.device == DEVICE
    assert model.cpu()[1].weight is weight and weight.is_cpu


def test_a_conv_net_trains_to_the_cpus_losses_in_flat_memory():
    def train(device):
        torch.manual_seed(0)
        layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.2), nn.Flatten()]
        model = nn.Sequential(nn.ZeroPad2d(1), *layers, nn.Linear(64, 3)).to(device)
        images, labels = torch.randn(16, 1, 8, 8).to(device), torch.randint(3, (16,)).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        losses, in_use = [], []
        for _ in range(12):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            in_use.append(MODULE.memory_allocated())
        return losses, model[2].running_var.cpu(), in_use

    expected = train("cpu")
    gc.collect()
    before = MODULE.memory_allocated()
    gc.disable()  # Memory must come back without the collector's help.
    try:
        losses, running_var, in_use = train(DEVICE)
    finally:
        gc.enable()
    same((losses, running_var), expected[:2], rtol=1e-3, atol=1e-4)
    assert losses[-1] < losses[0] and len(set(in_use[1:])) == 1
    gc.collect()
    assert MODULE.memory_allocated() == before


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTM(4, 3, num_layers=2, bidirectional=True),
        lambda: nn.LSTM(4, 3, bias=False, proj_size=2),
        lambda: nn.GRU(4, 3, num_layers=2),
        lambda: nn.GRUCell(4, 3, bias=False),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0),
    ],
)
def test_modules_and_their_gradients(build):
    def run(module, x):
        output = module(x / 10)
        output = output[0] if isinstance(output, tuple) else output
        output.sin().sum().backward()
        with torch.inference_mode():
            again = module.eval()(x / 10)
        return output, again, [parameter.grad for parameter in module.parameters()]

    module = build()
    same(run(copy.deepcopy(module).to(DEVICE), grid(DEVICE)), run(module, grid("cpu")), rtol=1e-4, atol=1e-5)


def test_a_transformer_encoder_with_padding_in_inference():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    x, padding = grid("cpu")[None] / 10, torch.tensor([[False, False, True]])
    with torch.no_grad():
        expected = encoder(x[:, :2])
        same(encoder.to(DEVICE)(x.to(DEVICE), src_key_padding_mask=padding.to(DEVICE))[:, :2], expected)


def test_checkpointing_replays_dropout():
    x = torch.ones(64, device=DEVICE, requires_grad=True)
    y = checkpoint(lambda v: nn.functional.dropout(v) * v, x, use_reentrant=False)
    y.sum().backward()
    same(x.grad, 2 * y.detach())


def test_a_hook_that_raises_gives_its_own_exception():
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    y = x * 2
    y.register_hook(lambda grad: {}["missing"])
    with pytest.raises(KeyError, match="missing"):
        y.sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_autocast_casts_as_on_the_cpu():
    def run(x):
        with torch.autocast(x.device.type, dtype=torch.bfloat16):
            y = nn.functional.linear(x, x)
            return (
                y,
                nn.functional.mse_loss(y, y + 1),
                x + 1,
                pb.mm(x, x.t()),
                pb.matmul(x, x.t()),
                pb.tile(x.half(), 2),
            )

    same(run(grid(DEVICE)), run(grid("cpu")))


def test_the_cpus_autocast_leaves_the_device_alone():
    def run(x):
        square = x @ x.t()
        return (
            torch.addmm(square, square, square),
            torch.baddbmm(square[None], square[None], square[None]),
            x.bfloat16().prod(),  # This one it would widen.
            pb.matmul(x, x.t()),
            pb.prod(x.bfloat16()),
        )

    x = grid("cpu") / 7 + 0.5
    on_device = x.to(DEVICE)
    run(on_device)  # The core sees a call only once its route is known.
    with torch.autocast("cpu"):
        results = run(on_device)
    same(results, run(x))


def test_data_loader_with_pinned_memory():
    loader = torch.utils.data.DataLoader(grid("cpu"), batch_size=2, pin_memory=True, num_workers=1)
    same(torch.cat([batch.to(DEVICE, non_blocking=True) for batch in loader]), grid("cpu"))


def test_memory_comes_back_with_the_last_view():
    gc.collect()
    before = torch.accelerator.memory_allocated()
    view = torch.zeros(1000, device=DEVICE)[3:]
    assert torch.accelerator.memory_allocated() == before + 4000
    del view
    torch.accelerator.synchronize()
    assert torch.accelerator.memory_allocated() == before


def test_running_out_of_memory_leaves_the_device_usable():
    x = grid(DEVICE)
    for allocate in (lambda: torch.empty(1 << 40, device=DEVICE), lambda: x.resize_(1 << 40)):
        with pytest.raises(torch.OutOfMemoryError, match=r"4,398,046,511,104 bytes, with [\d,]+ bytes in use"):
            allocate()
    same(x + 1, grid("cpu") + 1)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda x: x.to_sparse(),
        lambda x: x.cpu().to_sparse().to(DEVICE),
        lambda x: x.numpy(),
        lambda x: torch.from_dlpack(x),
        lambda x: ForkingPickler.dumps(x),
    ],
)
def test_what_cannot_work_raises(attempt):
    x = grid(DEVICE)
    with pytest.raises((RuntimeError, TypeError, ValueError)):
        attempt(x)
    same(x, grid("cpu"))


@pytest.mark.skipif(NAME != "npusim", reason="this is that run")
@pytest.mark.sweep
def test_all_of_this_on_opaque_memory():
    report = python(
        "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", __file__, DEVICE_UNDER_TEST="opaque"
    )
    assert " passed" in report
