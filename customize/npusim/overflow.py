"""How a kernel sets the float status register."""

import math
from typing import cast

import torch
from torch import Tensor

from ...devices.npusim import NpuSim
from ...dispatcher import OpRunner


def note_overflow(op: OpRunner, *results: Tensor) -> None:
    """Sets the register if these host tensors, which a kernel has computed, hold an infinity or a NaN.

    One that came in with an operand counts too. So an overflow in a fallback is seen by the next kernel it reaches.
    """
    if not all(map(_is_finite, results)):
        cast(NpuSim, op.device).float_status = 1


def _is_finite(values: Tensor) -> bool:
    if values.is_complex():
        values = torch.view_as_real(values)
    if not values.is_floating_point() or not values.numel():
        return True
    # An infinity or a NaN shows in an extreme, and unlike isfinite() these make no tensor as large as the values.
    return math.isfinite(values.amax().item()) and math.isfinite(values.amin().item())
