"""Chooses some of OpInfo's samples, and makes them longer."""

import itertools
import os
from functools import partial

import torch
from device.opinfo_sweep import call, tensors

CPU = torch.device("cpu")
SAMPLES, LONG = int(os.environ.get("SWEEP_SAMPLES", 8)), 2**17


def spread(samples, count=SAMPLES):
    samples = list(itertools.islice(samples, 40 * count))
    return samples[: count // 2] + samples[count // 2 :: max(1, 2 * len(samples) // count)]


def is_elementwise(info):
    return type(info).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo")


def rank(sample):
    return max([sum(size > 1 for size in t.shape) for t in tensors(sample.input) if t.numel()], default=0)


def fullest(samples, count):
    """Some of those whose input has the most axes."""
    return sorted(spread(samples, 16), key=rank, reverse=True)[: 2 * count : 2]


def thinnest(samples, count):
    """Some of those whose input has the fewest, but is no single element."""
    return sorted(filter(rank, spread(samples, 16)), key=rank)[: 2 * count : 2]


def outer_sizes(sample):
    """Those of the input's first and last axes."""
    return {n for t in tensors(sample.input)[:1] if t.numel() for n in t.shape[:1] + t.shape[-1:]}


def on_floats(change, x):
    return change(x) if torch.is_tensor(x) and x.is_floating_point() else x


def stretched(size, times, x):
    """Its floats also become alike, which is when their sum drifts."""
    if not torch.is_tensor(x) or size not in x.shape:
        return x
    return on_floats(lambda x: x.abs() / 1000 + 0.1, x).repeat_interleave(times, x.shape.index(size))


def room_to_stretch(info, sample, size, most=None):
    """How many times the axis may be repeated. 0 if that makes the call wrong, or its results grow faster."""
    try:
        small, large = (
            tensors(call(info, each, CPU)[1]) for each in (sample, sample.transform(partial(stretched, size, 8)))
        )
    except Exception:
        return 0
    if len(small) != len(large) or any(b.numel() > 9 * a.numel() for a, b in zip(small, large, strict=True)):
        return 0
    largest = max(t.numel() for t in tensors([sample.input, sample.args, sample.kwargs, small]))
    return most // largest if most else min(LONG // size, 4 * LONG // largest)
