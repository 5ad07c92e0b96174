"""Lets torch.distributed, and so DDP, use gloo on device tensors, by staging them through the host.

A group that has another backend for the device, such as its vendor's, gets the tensors as they are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...dispatcher import indices, torch_private
from ...dispatcher.errors import Unsupported
from ...dispatcher.tensors import tensors_in
from ..distributed import c10d_private
from .host import Stage
from .memory import memory_at


def kernels() -> dict[str, Callable[..., Any]]:
    names = [name for name in torch_private.ops_with_kernel("CPU") if name.startswith("c10d::")]
    return {name: _kernel(name) for name in names}


def _kernel(name: str) -> Callable[..., Any]:
    op = torch_private.overload_named(name)
    names = [argument.name for argument in torch_private.schema_of(op).arguments]
    if "process_group" not in names or not torch_private.has_kernel(name, "PrivateUse1"):
        return partial(_run, name)
    position, unstaged = names.index("process_group"), torch_private.present_kernel(op, "PrivateUse1")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if c10d_private.has_backend_but_gloo(args[position], indices.common_place(args)):
            return unstaged(*args, **kwargs)
        return _run(name, *args, **kwargs)

    return kernel


def _run(name: str, /, *args: Any, **kwargs: Any) -> Any:
    memory = memory_at(indices.common_place(args))
    memory.wait()
    stage = Stage(memory)
    on_host = stage.to_host(args)
    if stage.copies and name.startswith("c10d::recv"):
        raise Unsupported(
            f"torch.distributed cannot receive into the opaque memory of {memory.device.name}; "
            "use pyboost.distributed, or a CPU tensor"
        )
    result = torch_private.overload_named(name)(*on_host, **kwargs)
    *outputs, work = result if isinstance(result, tuple) else (result,)
    if name in ("c10d::send", "c10d::recv_", "c10d::recv_any_source_") or work is None:
        return result

    # Whoever waits on the Work would be handed CPU tensors, or read the device's before they are written back.
    c10d_private.wait_for(work)
    for tensor in tensors_in(args):
        stage.write_back(tensor)
    finished = c10d_private.finished_work(tensors_in(args[:1]))
    return (*map(stage.to_device, outputs), finished) if outputs else finished
