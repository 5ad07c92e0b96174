"""Lets torch.distributed, and so DDP, use gloo on device tensors, by staging them through the host."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...dispatcher import torch_private
from ...dispatcher.errors import Unsupported
from ...dispatcher.tensors import tensors_in
from .host import Stage
from .memory import Memory


def kernels(memory: Memory) -> dict[str, Callable[..., Any]]:
    names = [name for name in torch_private.ops_with_kernel("CPU") if name.startswith("c10d::")]
    return {name: partial(_run, memory, name) for name in names}


def _run(memory: Memory, name: str, /, *args: Any, **kwargs: Any) -> Any:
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
    torch_private.wait_for(work)
    for tensor in tensors_in(args):
        stage.write_back(tensor)
    finished = torch_private.finished_work(tensors_in(args[:1]))
    return (*map(stage.to_device, outputs), finished) if outputs else finished
