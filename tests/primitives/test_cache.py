"""The caching allocator."""

import gc

import pytest
import torch

from pyboost.devices.torch_bridge.cache import rounded
from pyboost.dispatcher import plugins

MIB = 1 << 20


@pytest.fixture
def pool(plugin, monkeypatch):
    """npusim's own count of its memory, with the cache on and 4 MiB to spare."""
    device = plugins.enabled["npusim"]
    monkeypatch.setattr(device, "caches_memory", True)
    monkeypatch.setattr(device.memory, "capacity", device.memory.used + 4 * MIB)
    gc.disable()  # Other tests' garbage must not move the counts.
    yield device.memory
    gc.enable()


def block(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="npusim")


def test_a_freed_buffer_serves_the_next_tensor_and_a_live_one_does_not(pool):
    buffer = plugins.enabled["npusim"].buffer
    view = (x := block(5000))[10:]
    first = buffer(x)
    del x
    assert buffer(other := block(5000)) is not first
    del view
    assert buffer(block(4999)) is first and buffer(other) is not first


def test_empty_cache_gives_the_memory_back(pool):
    stats = torch.accelerator
    used, allocated, reserved = pool.used, stats.memory_allocated(), stats.memory_reserved()
    block(MIB)
    assert (pool.used, stats.memory_allocated(), stats.memory_reserved()) == (used + MIB, allocated, reserved + MIB)
    stats.empty_cache()
    assert (pool.used, stats.memory_allocated(), stats.memory_reserved()) == (used, allocated, reserved)


def test_a_full_device_empties_the_cache_before_it_gives_up(pool):
    block(3 * MIB)
    assert len(block(2 * MIB)) == 2 * MIB
    with pytest.raises(torch.OutOfMemoryError):
        block(1 << 40)


def test_rounding_never_makes_a_request_fail(pool):
    pool.capacity = pool.used + MIB + 1
    assert len(block(MIB + 1)) == MIB + 1


def test_rounding_wastes_little():
    assert all(size <= rounded(size) <= max(size + 511, size * 1.125) for size in range(1, 10**7, 9973))


def test_a_device_that_does_not_ask_has_no_cache(npu):
    memory = plugins.enabled["npusim"].memory
    x = block(MIB)
    used = memory.used
    del x
    assert memory.used <= used - MIB
