"""What every channel must do, with both of its ends in this process."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as c10d

from pyboost.devices.distributed.transport import gloo, loopback, poller, regions, shared

LARGEST = 2 * regions.PIECE + 1


class Reader:
    def __init__(self):
        self.frames, self.ends, self.may_read = queue.SimpleQueue(), queue.SimpleQueue(), threading.Event()
        self.may_read.set()

    def on_frame(self, memory):
        self.may_read.wait(30)
        self.frames.put(bytes(memory))
        assert memory[:3] != b"bad"
        return True

    def on_end(self, error):
        self.ends.put(error)


@pytest.fixture
def reader():
    return Reader()


@pytest.fixture(params=["gloo", "shared memory"])
def ends(request, reader, monkeypatch):
    def connect(rank):
        backend = c10d.ProcessGroupGloo(store, rank, 2)
        if request.param == "gloo":
            return gloo.GlooChannel(backend, 1 - rank, LARGEST)
        pair = regions.share(store, [0, 1], rank, False)[1 - rank]
        pollers.append(own := poller.Poller(pair.own))
        return shared.SharedChannel(pair, own, backend, 1 - rank, LARGEST)

    monkeypatch.delenv(regions.VARIABLE, raising=False)
    store, pollers = c10d.HashStore(), []
    with loopback.by_default(), ThreadPoolExecutor(2) as threads:
        ends = list(threads.map(connect, range(2)))
    ends[0].start(Reader())
    ends[1].start(reader)
    for each in pollers:
        each.start()
    yield ends
    for end in ends:
        end.close()
    for each in pollers:
        each.stop(10)
    for end in ends:
        end.join(10)


@pytest.mark.parametrize("bulk_is_due", [False, True])
def test_frames_are_copied_and_arrive_in_order_however_many_are_sent_first(ends, reader, bulk_is_due):
    sizes = [1, 255, 256, 257, regions.PIECE, regions.PIECE + 1, LARGEST]
    frames = [bytes([index]) * size for index, size in enumerate(sizes * 7)]
    reader.may_read.clear()
    ends[1].acknowledge(0, bulk_is_due)
    for frame in frames:
        ends[0].send([frame[:1], memoryview(rest := bytearray(frame[1:]))])
        rest[:] = bytes(len(rest))
    reader.may_read.set()
    for count, frame in enumerate(frames, 1):
        assert reader.frames.get(timeout=10)[: len(frame)] == frame
        ends[0].acknowledge(count, False)


def test_bulk_lands_by_its_serial_and_may_be_empty(ends):
    first, second = torch.zeros(4 * LARGEST), torch.zeros(4 * LARGEST)
    waits = [ends[1].receive_bulk(first, 1), ends[1].receive_bulk(second, 2)]
    ends[0].send_bulk(sent := torch.rand(4 * LARGEST), 2)
    ends[0].send_bulk(torch.empty(0), 1)
    for wait in waits:
        wait()
    assert not first.any() and torch.equal(second, sent)


def test_closing_ends_the_peer_after_its_last_frame(ends, reader):
    wait = ends[1].receive_bulk(torch.zeros(1), 1)
    ends[0].send([b"last"])
    assert reader.frames.get(timeout=10)[:4] == b"last"
    ends[0].close()
    assert reader.ends.get(timeout=10) is None
    for call in (wait, lambda: ends[1].send([b"late"])):
        with pytest.raises(ConnectionError):
            call()


def test_a_reader_that_fails_is_told_that_no_frame_will_follow(ends, reader):
    ends[0].send([b"bad"])
    assert isinstance(reader.ends.get(timeout=10), AssertionError)


@pytest.mark.parametrize("ends", ["shared memory"], indirect=True)
def test_bulk_that_is_longer_than_its_tensor_is_not_written(ends, reader):
    wait = ends[1].receive_bulk((whole := torch.zeros(8))[:4], 1)
    ends[0].send_bulk(torch.ones(8), 1)
    with pytest.raises(ConnectionError):
        wait()
    assert isinstance(reader.ends.get(timeout=10), ValueError) and not whole.any()
