"""What the tests of the Triton kernels share. They run without conftest.py, whose npusim would take over autograd."""

import math
import os

import pytest
import torch
from hypothesis import HealthCheck, Phase, assume, settings
from hypothesis import strategies as st
from strategies import DTYPES, broadcasting_pairs, shapes, tensors

import pyboost as pb

HAS_GPU = os.environ.get("PYBOOST_TRITON") == "1" and torch.cuda.is_available()
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="it needs a GPU, and `make test-gpu`")]
FACTORS = [
    dtype for dtype in DTYPES if not dtype.is_complex and dtype not in (torch.uint16, torch.uint32, torch.uint64)
]
MOVED = [*DTYPES, torch.float8_e4m3fn]
MOST_ELEMENTS = 10_000  # The interpreter takes 30 ms for a block.


def examples(count):
    return settings(
        max_examples=count,
        phases=[Phase.generate],
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def some_shape(draw, max_rank):
    """One axis may be long enough for a row to hold whole groups, and for the output to have several blocks."""
    shape = list(draw(shapes(1, max_rank, min_extent=1, max_extent=4)))
    shape[draw(st.sampled_from([-1, -1, min(1, len(shape) - 1)]))] = draw(st.integers(1, 70))
    return tuple(shape)


@st.composite
def pads(draw):
    x, paddings = draw(tensors(some_shape(5), MOVED)), []
    for extent in x.shape:
        before = draw(st.just(0) | st.integers(max(1 - extent, -3), 5))
        paddings.append((before, draw(st.just(0) | st.integers(max(1 - extent - min(before, 0), -3), 5))))
    if max(map(max, paddings)) <= 0:
        paddings[-1] = (paddings[-1][0], 1)
    assume(math.prod(extent + sum(pair) for extent, pair in zip(x.shape, paddings, strict=True)) <= MOST_ELEMENTS)
    return x, tuple(paddings), draw(st.sampled_from([0, 1, 7, -0.0, 2.5]))


def tiles():
    cases = st.tuples(tensors(some_shape(3), MOVED), st.lists(st.integers(1, 4), max_size=3).map(tuple))
    return cases.filter(lambda case: case[0].numel() * math.prod(case[1]) <= MOST_ELEMENTS)


def products(dtypes=FACTORS):
    return broadcasting_pairs(dtypes).filter(lambda pair: all(x.numel() and x.dim() for x in pair))


def torch_pad(x, paddings, value=0):
    return torch.constant_pad_nd(x, [amount for pair in reversed(paddings) for amount in pair], value)


TORCH = {pb.mul: torch.mul, pb.pad: torch_pad, pb.tile: torch.tile}


def served(function, *args):
    """The result, and what the profile says of it."""
    with pb.profile() as profile:
        result = function(*args)
    (event,) = profile.events
    return result, event.details
