"""Takes back what a test declares or registers."""

from pyboost.devices.torch_bridge import install
from pyboost.dispatcher import torch_private
from pyboost.dispatcher.call.aten import ATEN_OPS
from pyboost.dispatcher.call.op import OPS, declared
from pyboost.dispatcher.call.route import invalidate
from pyboost.dispatcher.tracing import library


class Snapshot:
    def __init__(self):
        self.ops = dict(OPS)
        self.states = {op: {**vars(op), "kernels": dict(op.kernels)} for op in (*declared, *ATEN_OPS.values())}
        # A kernel makes the bridge claim its op from torch, for good. From here on, it does so in libraries that go.
        self.libraries, self.claims = install._libraries, install._registered
        install._libraries, install._registered = {}, set(self.claims)

    def restore_kernels(self):
        for op in (*declared, *ATEN_OPS.values()):
            of_torch = {"cpu": op.kernels["cpu"]} if op.overload else {}
            op.kernels = dict(self.states[op]["kernels"]) if op in self.states else of_torch
        invalidate(declared)

    def restore(self):
        for claims in install._libraries.values():
            torch_private.destroy(claims)
        install._libraries, install._registered = self.libraries, self.claims
        for op in declared:
            op.is_in_a_jit_graph = False  # The test's graphs are gone, and the next may use its ops' names.
        declared[:] = [op for op in declared if op in self.states]
        redefined = [op for op in self.ops.values() if op.torch_ops is not self.states[op]["torch_ops"]]
        for op in [op for op in self.ops.values() if op.is_overridden]:
            library._defined[op.name].schemas.clear()  # Under a mode, torch goes on calling a kernel that was removed.
            redefined.append(op)
        OPS.clear()
        OPS.update(self.ops)
        for op in ATEN_OPS.values():
            op.equivalents = ()
        for op, state in self.states.items():
            vars(op).update(state)
        for op in redefined:
            library.define(op)
        self.restore_kernels()
