"""Checks of a Device's memory interface. The body of each is what is printed if it fails, so each stands alone."""

import gc
import weakref

import torch

from ...dispatcher import Device
from ...dispatcher.signals import unless_interrupt


def round_trip(device: Device) -> None:
    for nbytes in 1, 3, 64, 4097, (1 << 22) + 1:
        data, out = (bytearray(range(1, 252)) * (nbytes // 251 + 1))[:nbytes], bytearray(nbytes)
        buffer = device.allocate(nbytes)
        device.write(buffer, 0, memoryview(data))
        device.read(buffer, 0, memoryview(out))
        assert out == data, f"{nbytes} bytes that were written do not read back"


def read_at_offsets(device: Device) -> None:
    data, buffer = bytearray(range(100)), device.allocate(100)
    device.write(buffer, 0, memoryview(data))
    for start, stop in (0, 1), (1, 4), (32, 64), (99, 100), (0, 100):
        out = bytearray(stop - start)
        device.read(buffer, start, memoryview(out))
        assert out == data[start:stop], f"reading at offset {start} gives {list(out[:4])}..."


def write_at_offsets(device: Device) -> None:
    expected, out, buffer = bytearray(100), bytearray(100), device.allocate(100)
    for start, stop in (0, 100), (0, 1), (1, 4), (32, 64), (99, 100):
        expected[start:stop] = bytes([stop]) * (stop - start)
        device.write(buffer, start, memoryview(expected[start:stop]))
        device.read(buffer, 0, memoryview(out))
        assert out == expected, f"writing at offset {start} must change bytes {start} to {stop - 1}, and no others"


def write_copies(device: Device) -> None:
    data, out, buffer = bytearray(b"first"), bytearray(5), device.allocate(5)
    device.write(buffer, 0, memoryview(data))
    data[:] = b"later"
    device.synchronize()
    device.read(buffer, 0, memoryview(out))
    assert out == b"first", "write must be done with its data by the time it returns"


def separate_buffers(device: Device) -> None:
    sizes = [1, 1, 7, 7, 64, 64, 1000, 1000]
    buffers = [device.allocate(nbytes) for nbytes in sizes]
    for mark, nbytes in enumerate(sizes):
        device.write(buffers[mark], 0, memoryview(bytearray([mark]) * nbytes))
    for mark, nbytes in enumerate(sizes):
        out = bytearray(nbytes)
        device.read(buffers[mark], 0, memoryview(out))
        assert set(out) == {mark}, "writing to one buffer changed another"


def host_view(device: Device) -> None:
    buffer, out = device.allocate(4), bytearray(4)
    view = device.host_view(buffer)
    if view is not None:
        assert isinstance(view, memoryview) and not view.readonly, "host_view must give a writable memoryview"
        device.write(buffer, 0, memoryview(bytearray(b"abcd")))
        assert view.tobytes()[:4] == b"abcd", "host_view does not show what write wrote"
        view.cast("B")[:4] = b"wxyz"
        device.read(buffer, 0, memoryview(out))
        assert out == b"wxyz", "read does not see what was written through host_view"


def adopt(device: Device) -> None:
    if type(device).adopt is not Device.adopt:
        tensor, out = torch.zeros(4, dtype=torch.uint8), bytearray(4)
        buffer = device.adopt(tensor.untyped_storage())
        tensor.fill_(7)
        device.read(buffer, 0, memoryview(out))
        assert set(out) == {7}, "adopt must return the storage's own memory, not a copy"


def events(device: Device) -> None:
    if type(device).record_event is not Device.record_event:
        start, end = device.record_event(), device.record_event()
        end.synchronize()
        assert end.query() and start.query(), "after synchronize, an event and those before it must be done"
        assert start.elapsed_time(end) >= 0, "elapsed_time must be the milliseconds from an event to a later one"


def out_of_memory(device: Device) -> None:
    try:
        device.allocate(1 << 60)
    except unless_interrupt(MemoryError, OverflowError):
        device.allocate(1)  # It must stay usable.
    except unless_interrupt(Exception) as error:
        raise AssertionError(f"allocate must raise MemoryError when there is no room, not {error!r}") from error


def freeing(device: Device) -> None:
    buffers = [device.allocate(64) for _ in range(64)]
    if type(buffers[0]).__weakrefoffset__:
        references = [weakref.ref(buffer) for buffer in buffers]
        buffers.clear()
        device.synchronize()
        gc.collect()
        assert not all(ref() is not None for ref in references), "the device keeps buffers that were dropped"


CHECKS = (
    *(round_trip, read_at_offsets, write_at_offsets, write_copies, separate_buffers),
    *(host_view, adopt, events, out_of_memory, freeing),
)
