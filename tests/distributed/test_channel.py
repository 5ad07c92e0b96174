"""What every channel must do, with both of its ends in this process."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as c10d

from pyboost.devices.distributed.transport import gloo, loopback

LARGEST = 1 << 16


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture
def ends(threads):
    store = c10d.HashStore()
    with loopback.by_default():
        backends = list(threads.map(lambda rank: c10d.ProcessGroupGloo(store, rank, 2), range(2)))
    ends = [gloo.GlooChannel(backend, 1 - rank, LARGEST) for rank, backend in enumerate(backends)]
    yield ends
    for end in ends:
        end.close()


@pytest.mark.parametrize("bulk_is_due", [False, True])
def test_frames_are_copied_and_arrive_in_order_however_many_are_sent_first(ends, bulk_is_due):
    frames = [bytes([index]) * size for index, size in enumerate([1, 255, 256, 257, LARGEST] * 10)]
    for frame in frames:
        ends[0].send([frame[:1], memoryview(rest := bytearray(frame[1:]))])
        rest[:] = bytes(len(rest))
    for count, frame in enumerate(frames, 1):
        assert ends[1].receive(bulk_is_due)[: len(frame)] == frame
        ends[0].acknowledge(count)


def test_bulk_lands_by_its_serial_and_may_be_empty(ends):
    first, second = torch.zeros(LARGEST), torch.zeros(LARGEST)
    waits = [ends[1].receive_bulk(first, 1), ends[1].receive_bulk(second, 2)]
    ends[0].send_bulk(torch.ones(LARGEST), 2)
    ends[0].send_bulk(torch.empty(0), 1)
    for wait in waits:
        wait()
    assert not first.any() and second.all()


def test_closing_wakes_the_peer_after_its_last_frame(ends, threads):
    disconnection = threads.submit(ends[1].await_disconnection)
    ends[0].send([b"last"])
    ends[0].drain()
    ends[0].close()
    disconnection.result(10)
    assert ends[1].receive(False)[:4] == b"last"
    for call in (lambda: ends[1].receive(False), lambda: ends[1].send([b"late"])):
        with pytest.raises(ConnectionError):
            call()
