"""Each fault in a device's memory interface is caught, with a program that shows it."""

import pytest
from opaque_device import Opaque

from pyboost.dispatcher import plugins
from pyboost.testing import check_device


class ReadsFromTheStart(Opaque):
    def read(self, buffer, offset, out):
        super().read(buffer, 0, out)


class WritesToTheStart(Opaque):
    def write(self, buffer, offset, data):
        super().write(buffer, 0, data)


class WritesLater(Opaque):
    pending = ()

    def write(self, *args):
        self.pending += (args,)

    def read(self, *args):
        for write in vars(self).pop("pending", ()):
            super().write(*write)
        super().read(*args)


class SharesBuffers(Opaque):
    def __init__(self):
        self.by_size = {}

    def allocate(self, nbytes):
        return self.by_size.setdefault(nbytes, super().allocate(nbytes))


class ViewsACopy(Opaque):
    def host_view(self, buffer):
        return memoryview(bytearray(buffer))


class AdoptsACopy(Opaque):
    def adopt(self, storage):
        return bytearray(storage.tolist())


class Panics(Opaque):
    def allocate(self, nbytes):
        if nbytes > 1 << 32:
            raise OSError("driver error 4")
        return super().allocate(nbytes)


class Leaks(Opaque):
    kept = ()

    def allocate(self, nbytes):
        self.kept += (memoryview(super().allocate(nbytes)),)
        return self.kept[-1]


@pytest.mark.parametrize(
    ("kind", "says"),
    [
        (ReadsFromTheStart, "reading at offset 1"),
        (WritesToTheStart, "writing at offset 1"),
        (WritesLater, "must be done with its data"),
        (SharesBuffers, "changed another"),
        (ViewsACopy, "host_view does not show"),
        (AdoptsACopy, "not a copy"),
        (Panics, "must raise MemoryError"),
        (Leaks, "keeps buffers"),
    ],
)
def test_a_fault_in_memory(monkeypatch, kind, says):
    monkeypatch.setitem(plugins.enabled, "npusim", kind())
    memory, mul = check_device("npusim", "Mul")
    assert (memory.status, mul.status) == ("failed", "unchecked") and says in memory.detail
    with pytest.raises(AssertionError, match=says):
        exec(memory.reproducer, {})
    exec(memory.reproducer.replace(kind.__name__, "Opaque"), {})
