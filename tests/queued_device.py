"""Devices with opaque memory, whose Mul runs on a thread.

The thread takes up work only when someone waits for it. So a wait that is missing always shows as a wrong value, and
one that is needless as an empty `jobs`. `DEVICE_UNDER_TEST` names the device that the tests in device/ run on.
"""

import os
import queue
import threading

import torch
from opaque_device import Opaque
from torch import Tensor

import pyboost as pb

KERNEL_SECONDS = 0.25


class Queued(Opaque):
    """It has `synchronize`, and no other optional method."""

    name = "queued"

    def __init__(self):
        self.jobs = []
        self.seconds = 0  # its own clock
        self._started = queue.SimpleQueue()  # Unlike a Queue, it survives an interrupt at any moment.
        threading.Thread(target=self._work, daemon=True).start()

    def synchronize(self):
        self.run_until(lambda: False)

    def run_until(self, is_done):
        while self.jobs and not is_done():
            self._started.put((self.jobs.pop(0), finished := queue.SimpleQueue()))
            finished.get()

    def _work(self):
        while True:
            job, finished = self._started.get()
            job()
            finished.put(None)


class WithEvents(Queued):
    name = "with_events"
    queues_copies = caches_memory = True

    def write(self, buffer, offset, data):
        self.jobs.append(lambda kept=bytes(data): Opaque.write(self, buffer, offset, kept))

    def read(self, buffer, offset, out):
        self.synchronize()
        super().read(buffer, offset, out)

    def record_event(self):
        return Event(self)


class Event:
    def __init__(self, device):
        self.device, self.seconds = device, None
        device.jobs.append(lambda: setattr(self, "seconds", device.seconds))

    def query(self):
        return self.seconds is not None

    def synchronize(self):
        self.device.run_until(self.query)

    def elapsed_time(self, end):
        return (end.seconds - self.seconds) * 1000


def mul(op: pb.OpRunner, x: Tensor, y: Tensor) -> Tensor:
    device, out = op.device, op.empty(op.infer(x, y))
    if not out.numel():
        return out
    layouts = [(device.buffer(t), t.shape, t.stride(), t.storage_offset()) for t in (x, y, out)]

    def job():
        a, b, result = (torch.frombuffer(data, dtype=torch.float32).as_strided(*rest) for data, *rest in layouts)
        torch.mul(a, b, out=result)
        device.seconds += KERNEL_SECONDS

    device.jobs.append(job)
    return out


def enable(name=None):
    name = name or os.environ.get("DEVICE_UNDER_TEST", "npusim")
    kind = {each.name: each for each in (Opaque, Queued, WithEvents)}.get(name, name)
    if kind in (Queued, WithEvents) and not hasattr(torch, name):
        pb.register("Mul", device=name, dtypes=[torch.float32])(mul)
    return pb.enable_device(kind)
