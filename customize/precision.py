"""Kernels accumulate in float32 at least, and round once."""

import torch
from torch import Tensor


def widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
