"""Python numbers as 0-d tensors on the device. The same few recur in every step, so they are kept."""

import torch
from torch import Tensor

from ...dispatcher.caches import remember
from ...dispatcher.call.op import CPU
from ...dispatcher.schema.values import Number
from .memory import Memory


def constant(memory: Memory, value: Number, dtype: torch.dtype) -> Tensor:
    """It must only be read."""
    key = repr(value), dtype  # The text keeps -0.0 from 0.0, and finds NaN.
    if (tensor := memory.constants.get(key)) is None:
        tensor = remember(memory.constants, key, _upload(memory, value, dtype), most=256)
    return tensor


def _upload(memory: Memory, value: Number, dtype: torch.dtype) -> Tensor:
    exact = {float: torch.float64, complex: torch.complex128}.get(type(value))
    with torch.inference_mode(False):
        tensor = torch.tensor(value, dtype=exact, device=CPU).to(dtype).to(memory.place)
    # It is no tensor of the user's, so it counts as reserved rather than as allocated.
    counts = memory.in_use.add(-tensor.nbytes), memory.cache.spare.add(tensor.nbytes)
    vars(tensor.untyped_storage())["pyboost_counts"] = counts
    return tensor
