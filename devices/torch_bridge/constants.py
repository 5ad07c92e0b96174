"""Python numbers as 0-d tensors on the device, and a record's tables. The same few recur in every step."""

import torch
from torch import Tensor

from ...dispatcher.caches import remember
from ...dispatcher.call.op import CPU
from ...dispatcher.call.steps import thread
from ...dispatcher.schema.values import Number
from .memory import Memory


def constant(memory: Memory, value: Number, dtype: torch.dtype) -> Tensor:
    """It must only be read."""
    key = repr(value), dtype  # The text keeps -0.0 from 0.0, and finds NaN.
    if (tensor := memory.constants.get(key)) is None:
        exact = {float: torch.float64, complex: torch.complex128}.get(type(value))
        tensor = table(memory, torch.tensor(value, dtype=exact, device=CPU).to(dtype))
        if not thread.is_traced:
            remember(memory.constants, key, tensor, most=256)
    elif thread.recorder is not None:
        thread.recorder.constant(tensor)
    return tensor


def table(memory: Memory, values: Tensor) -> Tensor:
    """A CPU tensor's values in real memory, even while a thread records. It must only be read."""
    recorder = thread.recorder
    try:
        thread.recorder = None
        with torch.inference_mode(False):
            tensor = memory.empty(values.shape, values.dtype).copy_(values)
    finally:
        thread.recorder = recorder
    # It is no tensor of the user's, so it counts as reserved rather than as allocated.
    counts = memory.in_use.add(-tensor.nbytes), memory.cache.spare.add(tensor.nbytes)
    vars(tensor.untyped_storage())["pyboost_counts"] = counts
    if recorder is not None:
        recorder.constant(tensor)
    return tensor
