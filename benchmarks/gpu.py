"""On a GPU: the Triton kernels beside torch, torch.compile and a copy, and small calls beside torch's."""

import os

os.environ.setdefault("PYBOOST_TRITON", "1")

import subprocess
import sys
from collections.abc import Callable
from statistics import geometric_mean

import torch
import torch.nn.functional as F
from dispatch import CALLS
from timing import interleaved, machine, print_table
from torch import bfloat16, float16, float32, int8, uint8

import pyboost as pb

DEVICE = "cuda"
BATCH = 10  # calls between two waits for the GPU

# The op, each tensor's dtype and shape, and any other argument.
LARGE = [
    ("pad", [(float32, 64, 256, 112, 112)], ((0, 0), (0, 0), (1, 1), (1, 1))),
    ("pad", [(float16, 64, 256, 112, 112)], ((0, 0), (0, 0), (3, 3), (3, 3))),
    ("pad", [(bfloat16, 32, 2000, 4096)], ((0, 0), (0, 48), (0, 0))),
    ("pad", [(bfloat16, 4096, 50257)], ((0, 0), (0, 47))),
    ("pad", [(int8, 1090, 7078, 4)], ((15, 22), (11, 1), (22, 5))),
    ("pad", [(float16, 280, 73, 74, 69)], ((5, 3), (4, 4), (4, 4), (5, 4))),
    ("tile", [(float32, 2048, 2048)], (6, 6)),
    ("tile", [(bfloat16, 1024, 1, 512, 128)], (1, 4, 1, 1)),
    ("tile", [(float32, 10000, 3)], (256, 16)),
    ("tile", [(uint8, 4_000_001, 5)], (4, 3)),
    ("mul", [(uint8, 512, 3, 448, 448), (float32, 3, 1, 1)]),
    ("mul", [(bfloat16, 32, 2048, 4096), (bfloat16, 4096)]),
    ("mul", [(bfloat16, 32, 2048, 4096), (float32, 32, 2048, 1)]),
    ("mul", [(float16, 12000, 12000), (float32, 12000, 12000)]),
    ("mul", [(float32, 12000, 1), (float32, 1, 12000)]),
]
NATIVE = {
    "pad": lambda x, paddings: F.pad(x, [amount for pair in reversed(paddings) for amount in pair]),
    "tile": lambda x, dims: torch.tile(x, dims),
    "mul": lambda x, y: torch.mul(x, y),
}


def batched(function: Callable[..., object], *args: object) -> Callable[[], None]:
    def run() -> None:
        for _ in range(BATCH):
            function(*args)
        torch.cuda.synchronize()

    return run


def speedups(name: str, specs: list[tuple], *others: object) -> tuple[str, list[float]]:
    """Which kernel serves the call, and its speed over that of each peer."""
    tensors = [torch.randint(1, 99, shape, dtype=int8, device=DEVICE).to(dtype) for dtype, *shape in specs]
    args, ours, native = (*tensors, *others), getattr(pb, name), NATIVE[name]
    with pb.profile() as profile:
        result = ours(*args)
    assert torch.equal(result, native(*args))
    half = sum(tensor.nbytes for tensor in (result, *tensors)) // 2  # A copy reads and writes each byte.
    source, target = (torch.empty(half, dtype=uint8, device=DEVICE) for _ in range(2))
    torch.compiler.reset()
    calls = {
        "pyboost": batched(ours, *args),
        "torch": batched(native, *args),
        "compiled": batched(torch.compile(native, dynamic=False), *args),
        "copy": batched(target.copy_, source),
    }
    seconds, *peers = interleaved(calls, rounds=11).values()
    return profile.events[-1].details.get("kernel", "torch"), [peer / seconds for peer in peers]


def large_calls() -> None:
    rows, ratios = [], []
    for name, specs, *others in LARGE:
        kernel, speeds = speedups(name, specs, *others)
        operands = [f"{str(dtype).removeprefix('torch.')} {tuple(shape)}" for dtype, *shape in specs]
        ratios.append(speeds)
        rows.append((" ".join([name, *operands, *map(str, others)]), kernel, *(f"{each:.2f}" for each in speeds)))
    for label, summary in ("geometric mean", geometric_mean), ("lowest", min):
        rows.append((f"**{label}**", "", *(f"**{summary(column):.2f}**" for column in zip(*ratios, strict=True))))
    print_table(("speed over that of", "kernel", "torch", "`torch.compile`", "a copy"), rows)


def small_calls() -> None:
    x, y, v = (torch.ones(shape, device=DEVICE) for shape in ((4, 4), (4, 4), (4,)))
    scope = {"pb": pb, "torch": torch, "F": F, "x": x, "y": y, "v": v}
    rows, ratios = [], []
    for name, (function, _, native) in CALLS.items():
        statements = [each.replace("empty((4, 4)", f"empty((4, 4), device={DEVICE!r}") for each in (function, native)]
        ours, theirs = interleaved({each: each for each in statements}, scope, rounds=61).values()
        ratios.append(ours / theirs)
        rows.append((name, f"{theirs * 1e6:.2f}", f"{ratios[-1]:.2f}"))
    print(machine(), "\n")
    print_table(
        ("call", "torch, µs", "`pb.`"), [*rows, ("**geometric mean**", "", f"**{geometric_mean(ratios):.2f}**")]
    )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA GPU.\n")
    elif sys.argv[1:] == ["--small"]:
        small_calls()
    else:
        print(torch.cuda.get_device_name(), "\n")
        large_calls()
        small_calls()
        subprocess.run([sys.executable, __file__, "--small"], env=os.environ | {"PYBOOST_CORE": "python"}, check=True)
