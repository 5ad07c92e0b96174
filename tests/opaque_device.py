"""The least that a device can be: memory that the host cannot address, and no kernels."""

import pyboost as pb


class Opaque(pb.Device):
    name = "opaque"

    def allocate(self, nbytes):
        if nbytes > 1 << 32:
            raise MemoryError
        return bytearray(b"\xab") * nbytes

    def write(self, buffer, offset, data):
        memoryview(buffer)[offset : offset + len(data)] = data

    def read(self, buffer, offset, out):
        out[:] = memoryview(buffer)[offset : offset + len(out)]


def enable(name):
    return pb.enable_device(Opaque if name == "opaque" else name)
