"""The bound on a rule's memory, scaled down, and a way to measure against it."""

from unittest import mock

import torch

from pyboost.dispatcher.decompose import pieces
from pyboost.dispatcher.tensors import map_tensors

SCALE = 64
"""Tensors, pieces and the allowance of 64 MiB are all so many times smaller than they would be."""


def cramped(room=pieces.ROOM // SCALE):
    return mock.patch.object(pieces, "ROOM", room)


def most_for(data, scale=SCALE):
    """The peak that inputs and results of so many bytes allow."""
    return max(4 * data, data + (64 << 20) // scale)


def on(place, args):
    return map_tensors(lambda x: x.to(place), args)


def measured(function, *args, **options):
    """The result, and how far the device's memory rose for it."""
    before = torch.accelerator.memory_allocated()
    torch.accelerator.reset_peak_memory_stats()
    return function(*args, **options), torch.accelerator.max_memory_allocated() - before
