"""`python benchmark.py [MODEL]` times a compiled forward pass on the JAX device beside eager torch on the CPU."""

import copy
import statistics
import sys
import time

import torch
import transformers
from pyboost_jax import Jax

import pyboost as pb


@torch.no_grad()
def main(name="sentence-transformers/all-MiniLM-L6-v2", tokens=16):
    device = pb.enable_device(Jax)
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    model.config.use_cache = False
    compiled, ids = torch.compile(copy.deepcopy(model).to(device)), torch.arange(1000, 1000 + int(tokens))[None]
    calls = {"torch on the CPU": lambda: model(ids)[0], "compiled on JAX": lambda: compiled(ids.to(device))[0].cpu()}
    with pb.fallback_policy("error"):
        torch.testing.assert_close(*[call() for call in calls.values()], rtol=1e-3, atol=1e-3)
        times = {label: [] for label in calls}
        for _ in range(15):
            for label, call in calls.items():
                start = time.perf_counter(), time.process_time()
                call()
                times[label].append((time.perf_counter() - start[0], time.process_time() - start[1]))
    for label, samples in times.items():
        elapsed, busy = (statistics.median(each) * 1e3 for each in zip(*samples, strict=True))
        print(f"{label}: {elapsed:.1f} ms, with {busy:.1f} ms of processor time")


if __name__ == "__main__":
    main(*sys.argv[1:])
