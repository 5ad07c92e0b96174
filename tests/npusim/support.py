"""Inputs, numpy's answers and a checked run, shared by the simulator's tests."""

import json
import linecache
from math import prod
from pathlib import Path

import numpy as np
import pytest
import torch

import pyboost as pb
from pyboost.dispatcher.call.aten import find_op
from pyboost.dispatcher.call.runner import bound_runner
from pyboost.npusim import Chip, SanitizerError, launch, plan_pad, plan_tile, sanitize, use_chip

ROOT = Path(__file__).parents[2]
BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def cann_rows(op):
    """(shape, dtype, paddings or multiples, chip) and the figures that CANN's tiling gave."""
    for line in (ROOT / "tests" / "data" / f"{op}_tiling.jsonl").read_text().splitlines():
        row = json.loads(line)
        amounts = row["paddings" if op == "pad" else "multiples"]
        call = row["shape"], getattr(torch, row["dtype"]), amounts, Chip(row["core_num"], row["ub_size"])
        yield call, (row["tiling_key"], row["block_dim"], row["workspace"])


def runner(npu):
    """What a kernel registered for npusim would be handed. A real op's, so that no op is left behind."""
    return bound_runner(find_op("Tile"), npu)


def report_of(kernel, inputs=(), outputs=(), *args, block_dim=1, sanitized=True, **options):
    """The report that a launch must end with. The guilty line of its kernel ends in `# bug`."""
    with sanitize(sanitized), pytest.raises(SanitizerError) as caught:
        launch(None, kernel, inputs, outputs, *args, block_dim=block_dim, **options)
    assert linecache.getline(caught.value.filename, caught.value.lineno).rstrip().endswith("# bug"), caught.value
    return caught.value


def load(core, view):
    buffer = core.alloc(len(view), view.dtype)
    core.copy(buffer, view)
    return buffer


def random_bits(shape, dtype):
    """Any bit pattern at all, so NaN payloads and negative zeros are among them."""
    raw = np.random.default_rng(0).integers(0, 2 if dtype is torch.bool else 256, prod(shape) * dtype.itemsize, "u1")
    return torch.from_numpy(raw).view(dtype).reshape(shape) if raw.size else torch.empty(shape, dtype=dtype)


def bits(tensor):
    """The elements as numpy sees opaque bytes, which only equal bits compare equal to."""
    tensor = tensor.cpu().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
    size = tensor.dtype.itemsize
    raw = tensor.reshape(-1).view(torch.uint8).numpy() if tensor.numel() else np.empty(0, "u1")
    return raw.view(f"u{size}" if size <= 8 else f"V{size}").reshape(tuple(tensor.shape))


def numpy_pad(x, paddings, value):
    cropped = bits(x)[tuple(slice(max(-b, 0), n + min(a, 0)) for n, (b, a) in zip(x.shape, paddings, strict=True))]
    grown = [(max(before, 0), max(after, 0)) for before, after in paddings]
    result = np.full([n + sum(pair) for n, pair in zip(cropped.shape, grown, strict=True)], 0, cropped.dtype)
    result[...] = bits(torch.tensor([value], dtype=x.dtype))[0]
    result[np.pad(np.ones(cropped.shape, bool), grown)] = cropped.ravel()
    return result


def assert_same_bits(tensor, expected):
    got = bits(tensor)
    assert got.shape == expected.shape
    assert got.tobytes() == expected.tobytes()


def call(op, x, *args):
    """The result of `pb.pad`, `pb.tile` or `pb.mul` under the sanitizer, and that op's event."""
    with sanitize(), pb.profile() as profile:
        result = getattr(pb, op)(x, *args)
    (event,) = [event for event in profile.events if event.op == op.title()]
    return result, event


def run_as_planned(op, shape, dtype, amounts, chip, npu):
    """Runs a call on the AI Core, and holds its result to numpy and its profile to the plan."""
    x, value = random_bits(shape, dtype), True if dtype is torch.bool else 77
    plan = (plan_pad if op == "pad" else plan_tile)(shape, dtype, amounts, chip)
    with use_chip(chip):
        result, event = call(op, x.to(npu), amounts, *[value] * (op == "pad"))
    assert (result.dtype, result.device.type) == (dtype, "npusim")
    assert_same_bits(result, numpy_pad(x, amounts, value) if op == "pad" else np.tile(bits(x), amounts))
    if result.numel():
        details = event.details
        assert (event.route, details["unit"], event.tiling_key) == ("kernel", "aicore", plan.tiling_key)
        assert (details["cores"], details["peak_ub"]) == (plan.block_dim, plan.ub_bytes)
        moved = details["dma_bytes" if plan.ub_buffers else "simt_bytes"]
        assert moved == details["dma_bytes"] + details["simt_bytes"] == plan.bytes_read + plan.bytes_written
    return plan
