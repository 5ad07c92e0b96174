"""The functions that hand raw memory to a kernel give torch's values and strides, whatever their input's strides."""

import random

import pytest
import torch
import torch.nn.functional as F

import pyboost as pb


def inputs(count):
    """Permuted, with gaps, expanded, and with any stride at all on an axis of one element."""
    rng = random.Random(0)
    yield (2, 6, 33, 1), (198, 1, 6, 1)
    for _ in range(count):
        shape = [rng.choice([1, 1, 2, 3, 4]) for _ in range(rng.choice([2, 3, 4, 4, 5]))]
        axes = range(len(shape))
        strides, step = [0] * len(shape), rng.choice([1, 1, 2])
        for axis in reversed(rng.choice([rng.sample(axes, len(shape)), [0, *axes[2:], 1]])):
            strides[axis] = rng.choice([step, 1, 999] if shape[axis] == 1 else [step] * 12 + [0])
            step *= shape[axis] + (rng.random() < 0.2)
        yield shape, strides


def spaced(x, count):
    return torch.arange(2.0 * count).to(x.device)[::2]


def pad(x, before, after):
    return pb.pad(x, [(0, 0)] * (x.dim() - 1) + [(before, after)])


CALLS = {
    "group_norm": (pb.group_norm, F.group_norm, lambda x: (1, spaced(x, x.shape[1]), spaced(x, x.shape[1]))),
    "layer_norm": (pb.layer_norm, F.layer_norm, lambda x: (x.shape[1:], x[0], x[-1])),
    "mul": (pb.mul, torch.mul, lambda x: (x.contiguous(),)),
    "mul by a slice": (pb.mul, torch.mul, lambda x: (x[:1],)),
    "pad": (pad, lambda x, *pair: F.pad(x, pair), lambda x: (1, 2)),
    "crop": (pad, lambda x, *pair: F.pad(x, pair), lambda x: (0, -(x.shape[-1] > 1))),
    "tile": (pb.tile, torch.tile, lambda x: ((2, 1),)),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_strides(name, device):
    ours, theirs, others = CALLS[name]
    memory = torch.randn(8000, generator=torch.Generator().manual_seed(0))
    for shape, strides in inputs(60):
        x, y = (memory.to(place).as_strided(shape, strides, 3) for place in (device, "cpu"))
        if y.numel() > 1:  # F.group_norm refuses a single value.
            result, expected = ours(x, *others(x)), theirs(y, *others(y))
            torch.testing.assert_close(result.cpu(), expected)
            assert result.squeeze().stride() == expected.squeeze().stride(), (shape, strides)
