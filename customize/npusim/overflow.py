"""How a kernel sets the float status register."""

from typing import cast

from torch import Tensor

from ...devices.npusim import NpuSim
from ...dispatcher import OpRunner


def note_overflow(op: OpRunner, *results: Tensor) -> None:
    """Sets the register if these host tensors, which a kernel has computed, hold an infinity or a NaN.

    One that came in with an operand counts too. So an overflow in a fallback is seen by the next kernel it reaches.
    """
    if any((result.is_floating_point() or result.is_complex()) and not result.isfinite().all() for result in results):
        cast(NpuSim, op.device).float_status = 1
