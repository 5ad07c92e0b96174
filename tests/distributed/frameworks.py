"""Real training frameworks on two ranks: plain, checked and watched. `.ci/frameworks` installs them and runs this.

They take long to import, and keep their groups in globals. So this process imports them, and forks each job.
"""

import json
import logging
import multiprocessing
import os
import re
import sys
import warnings

import deepspeed
import ignite.distributed
import lightning
import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer, TrainingArguments

import torch_pyboost
from pyboost.devices.distributed.transport import loopback

MODES = {"plain": {}, "checked": {"PYBOOST_CHECK_GLOO": "1"}, "watched": {"PYBOOST_WATCH": "1"}}


@pytest.fixture
def run(tmp_path_factory):
    def run(program, mode, backend="gloo"):
        """Returns each rank's result, and all that they printed."""
        folder = tmp_path_factory.mktemp(mode)
        context = multiprocessing.get_context("fork")
        ranks = [context.Process(target=serve, args=(program, mode, backend, rank, folder)) for rank in (0, 1)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(100)
            process.kill()
        results = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
        return results, "".join(path.read_text() for path in sorted(folder.glob("*.log")))

    return run


def serve(program, mode, backend, rank, folder):
    os.chdir(folder)
    sys.stdout = sys.stderr = open(f"{rank}.log", "w", buffering=1)  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(sys.stderr.fileno(), descriptor)
    warnings.showwarning = lambda message, *_: print(message)
    logging.disable(logging.WARNING)
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 0}
    launcher = {"MASTER_ADDR": loopback.ADDRESS, "MASTER_PORT": 1, "TORCHELASTIC_RUN_ID": "test"}
    os.environ.update(
        {name: str(value) for name, value in (place | launcher | loopback.VARIABLES).items()}, **MODES[mode]
    )
    torch_pyboost.register()
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    result = program()
    if dist.is_initialized():
        dist.destroy_process_group()
    (folder / f"{rank}.json").write_text(json.dumps(result))


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))


def weights(model):
    return [parameter.tolist() for parameter in model.parameters()]


class Batches(IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(torch.randn(self.count, 3, 4, generator=torch.Generator().manual_seed(dist.get_rank())))


class Module(lightning.LightningModule):
    def __init__(self, names=("loss", "size")):
        super().__init__()
        self.network, self.names = network(), names

    def training_step(self, batch, index):
        loss = self.network(batch).square().mean()
        for name in self.names:
            if name == "loss":
                self.log("loss", loss, sync_dist=True)
            else:
                self.log("size", batch.abs().mean(), sync_dist=True)
        return loss

    def validation_step(self, batch, index):
        self.log("error", self.network(batch).abs().mean(), sync_dist=True, batch_size=3)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(module=None, batches=5, callbacks=(), validate=False):
    options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "max_epochs": 2}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", callbacks=list(callbacks), **options)
    loaders = [DataLoader(Batches(count), batch_size=None) for count in (batches, 2)[: 1 + validate]]
    trainer.fit(module or Module(), *loaders)
    return trainer


def with_lightning():
    trainer = fit(validate=True)
    trainer.save_checkpoint("last.ckpt")
    return weights(trainer.model), trainer.callback_metrics["error"].item()


def with_accelerate():
    accelerator, model, losses = Accelerator(cpu=True), network(), []
    data = DataLoader(torch.randn(32, 4), 4, shuffle=True)
    model, optimizer, data = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), data)
    for batch in data:
        accelerator.backward(loss := model(batch).square().mean())
        optimizer.step()
        losses += accelerator.gather(loss.detach()).tolist()
    with accelerator.main_process_first():
        return losses, weights(model)


def with_trainer():
    class Model(nn.Sequential):
        def forward(self, x, labels):
            return {"loss": (super().forward(x) - labels).square().mean()}

    data = [{"x": torch.randn(4), "labels": torch.randn(1)} for _ in range(32)]
    options = {"per_device_train_batch_size": 4, "save_steps": 3, "eval_strategy": "epoch", "num_train_epochs": 2}
    arguments = TrainingArguments("out", use_cpu=True, ddp_backend="gloo", report_to=[], disable_tqdm=True, **options)
    Trainer(model := Model(*network()), arguments, train_dataset=data, eval_dataset=data).train()
    return weights(model)


def with_ignite():
    model = ignite.distributed.auto_model(network())
    return type(model).__name__, ignite.distributed.all_reduce(1.0 + dist.get_rank())


def with_deepspeed(stage):
    def program():
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would be compiled, and take gloo's place.
        sizes = {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
        config = {"train_micro_batch_size_per_gpu": 3, "zero_optimization": {"stage": stage, **sizes}}
        optimizer = torch.optim.Adam((model := network()).parameters(), lr=0.01)
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        losses = []
        for batch in Batches(5):
            engine.backward(loss := engine(batch).square().mean())
            engine.step()
            losses.append(loss.item())
        return losses

    return pytest.param(program, id=f"with_deepspeed_{stage}")


@pytest.mark.parametrize(
    "program", [with_lightning, with_accelerate, with_trainer, with_ignite, *map(with_deepspeed, (1, 2, 3))]
)
def test_it_gives_plain_gloos_numbers_and_nothing_is_said(run, program):
    expected, output = run(program, "plain")
    assert len(expected) == 2, output
    for mode in ("checked", "watched"):
        results, output = run(program, mode)
        assert results == expected and "pyboost: " not in output, output


class LogOnRankZero(lightning.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        if trainer.is_global_zero:
            module.log("mine", 1.0, sync_dist=True)


def first_report(output):
    return re.search(r"^pyboost: .*(\n .*)*", output, re.MULTILINE)[0]


def test_lightning_with_uneven_batches(run):
    report = first_report(run(lambda: fit(batches=3 + dist.get_rank()).global_step, "checked")[1])
    ended, going_on = re.split(r"\n  rank \d issued it ", report)[1:]
    assert "first fault: MismatchError" in report and "training_epoch_loop.py" in going_on
    assert "model_checkpoint.py" in ended and "training_epoch_loop.py" not in ended


def test_lightning_with_a_log_on_rank_zero_alone(run):
    report = first_report(run(lambda: fit(callbacks=[LogOnRankZero()]).global_step, "checked")[1])
    line = LogOnRankZero.on_train_batch_end.__code__.co_firstlineno + 2
    assert re.search(rf"rank 0 issued it at {__file__}:{line} .*\n +in _sync_ddp ", report)


@pytest.mark.parametrize("mode", ["checked", "watched"])
def test_lightning_with_a_checkpoint_on_rank_zero_alone(run, mode):
    def program():
        trainer = fit()
        if trainer.is_global_zero:
            trainer.save_checkpoint("last.ckpt")
        trainer.strategy.barrier()

    report = first_report(run(program, mode)[1])
    assert re.search(r"lines first parted .*\n +rank 0 issued it .*\n +in barrier .* < save_checkpoint", report)


@pytest.mark.parametrize("mode", ["checked", "watched"])
def test_lightning_with_logs_in_another_order(run, mode):
    _, output = run(lambda: fit(Module(("loss", "size")[:: 1 - 2 * dist.get_rank()])).global_step, mode)
    assert "the ranks pass the same lines in different orders" in output


def test_frameworks_that_look_for_the_name_gloo_need_the_variable(run):
    """As the manual warns."""
    assert "use PYBOOST_CHECK_GLOO=1" in run(with_lightning, "plain", backend="pyboost")[1]
    assert [name for name, _ in run(with_ignite, "plain", backend="pyboost")[0]] == ["Sequential"] * 2
