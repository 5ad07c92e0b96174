"""Calls that are far slower than their peers, on npusim and on the device that `pyboost new-device` writes."""

import importlib
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from timing import interleaved, print_table

import pyboost as pb

OP_FILE = "double_it: {args: {x: {dtype: tensor}}, returns: {output: {dtype: tensor}}}"


def row(name, peer, ours, theirs):
    times = interleaved({"ours": ours, "theirs": theirs}, rounds=9)
    return name, f"{times['ours'] * 1e6:,.1f}", peer, f"{times['ours'] / times['theirs']:.1f}"


def beside_the_cpu(device, name, call, *shapes):
    tensors = [torch.randn(shape) for shape in shapes]
    return row(name, "the CPU", partial(call, *[tensor.to(device) for tensor in tensors]), partial(call, *tensors))


def made_on_both(device, name, make):
    return row(name, "the CPU", make(device), make("cpu"))


def profiled(name, call):
    def within(profile):
        with profile():
            for _ in range(2000):
                call()

    return row(
        f"2,000 of {name}, profiled",
        "torch.profiler",
        partial(within, pb.profile),
        partial(within, torch.profiler.profile),
    )


def compiled_ops(folder):
    (path := folder / "double_it.yaml").write_text(OP_FILE)
    pb.load_ops(path)
    pb.register("DoubleIt", "cpu")(lambda op, x: torch.from_numpy(x.numpy() * 2))
    pb.register_infer("DoubleIt")(lambda x: x)
    theirs = torch.library.custom_op(
        "bench::double_it", lambda x: torch.from_numpy(x.numpy() * 2), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    theirs.register_fake(torch.empty_like)

    def eight(op, x):
        for _ in range(8):
            x = op(x)
        return x

    calls = [
        partial(torch.compile(eight, backend="aot_eager"), op, torch.ones(4))
        for op in (pb.OpRunner("DoubleIt"), theirs)
    ]
    return row("eight calls of a YAML op, compiled", "`custom_op`", *calls)


def on_npusim(folder):
    device = pb.enable_device("npusim")
    for call in torch.zeros_like, torch.clone, torch.empty_like, torch.t:
        yield beside_the_cpu(device, f"npusim: `{call.__name__}` of 4x4", call, (4, 4))
    yield beside_the_cpu(device, "npusim: `dot` of 100,000", torch.dot, 100_000, 100_000)
    yield beside_the_cpu(device, "npusim: `bmm` of (2000, 4, 4)", torch.bmm, *[(2000, 4, 4)] * 2)
    yield beside_the_cpu(device, "npusim: (1, 768) by (768, 3072)", torch.mm, (1, 768), (768, 3072))
    x = torch.ones(4, 4)
    yield profiled("`pb.mul`", partial(pb.mul, x, x))
    yield profiled("`add` on npusim", partial(torch.add, *[x.to(device)] * 2))
    yield compiled_ops(folder)


def llama(device):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **sizes)).to(device)


def generating(device):
    return partial(
        llama(device).generate, torch.arange(3, 9)[None].to(device), min_new_tokens=8, max_new_tokens=8, pad_token_id=0
    )


def adamw(device):
    parameters = list(llama(device).parameters())
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    return torch.optim.AdamW(parameters).step


def lstm(device):
    layer, x = torch.nn.LSTM(32, 32).to(device), torch.randn(20, 4, 32).to(device)
    return lambda: layer(x)[0].sum().backward()


def on_the_scaffold(folder):
    command = [sys.executable, "-m", "pyboost", "new-device", "scaffold", "--primitives"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    sys.path.insert(0, str(folder / "scaffold"))
    device = pb.enable_device(importlib.import_module("pyboost_scaffold").ScaffoldDevice)
    at, token, column = torch.tensor([3]).to(device), torch.ones(1, 8, 1, 64).to(device), torch.ones(100)
    touching = {
        "`index_copy_` of a token": (lambda x: x.index_copy_(2, at, token), (1, 8, 10_000, 64), (1, 8, 10, 64)),
        "`.cpu()` of the first and last rows": (lambda x: x[:: len(x) - 1].cpu(), (10_000, 1000), (10, 1000)),
        "writing a column": (lambda x: x[:, 3].copy_(column), (100, 100_000), (100, 100)),
    }
    for name, (call, *shapes) in touching.items():
        calls = [partial(call, torch.zeros(shape, device=device)) for shape in shapes]
        yield row(f"scaffold: {name}", "a tensor 1,000 times smaller", *calls)
    yield made_on_both(device, "scaffold: a small Llama generating", generating)
    yield made_on_both(device, "scaffold: its step of AdamW", adamw)
    yield made_on_both(device, "scaffold: LSTM with backward", lstm)
    sample = partial(F.grid_sample, align_corners=False)
    yield beside_the_cpu(device, "scaffold: `grid_sample` of 64x64", sample, (1, 8, 64, 64), (1, 64, 64, 2))
    yield beside_the_cpu(device, "scaffold: `topk(50)` of (4, 150000)", lambda x: x.topk(50), (4, 150_000))


def main() -> None:
    parts = {part.__name__: part for part in (on_npusim, on_the_scaffold)}
    if len(sys.argv) == 1:  # A process has room for one device.
        sys.exit(max(subprocess.call([sys.executable, __file__, name]) for name in parts))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        print_table(("call", "µs", "peer", "time over the peer's"), parts[sys.argv[1]](Path(folder)))


if __name__ == "__main__":
    main()
