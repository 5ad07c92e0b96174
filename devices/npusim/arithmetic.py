"""What the cube and the atomic copies compute, and the dtypes that they take."""

from collections.abc import Callable

import numpy as np
import torch

from ...dispatcher import ArgumentTypeError, ArgumentValueError
from .chip import FRACTAL
from .elements import Array, as_tensor, bits_of

_ATOMICS: dict[str, Callable[..., torch.Tensor]] = {"add": torch.add, "max": torch.maximum, "min": torch.minimum}
_ATOMIC_DTYPES = (torch.int8, torch.int16, torch.int32, torch.float16, torch.bfloat16, torch.float32)
_SUMMED_IN = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float32,
    torch.int8: torch.int32,
}


def check_atomic(atomic: str, dtype: torch.dtype) -> None:
    if not isinstance(atomic, str) or atomic not in _ATOMICS:
        raise ArgumentValueError(f"copy: atomic must be None, 'add', 'max' or 'min', got {atomic!r}")
    if dtype not in _ATOMIC_DTYPES:
        raise ArgumentTypeError(f"copy: an atomic takes {', '.join(map(str, _ATOMIC_DTYPES))}, got {dtype}")


def update(atomic: str, target: Array, source: Array, dtype: torch.dtype) -> None:
    """An atomic copy. An element that `target` holds several times is updated each time."""
    if _may_repeat(target):
        for position in range(len(target)):
            update(atomic, target[position, ...], source[position, ...], dtype)
    else:
        target[...] = bits_of(_ATOMICS[atomic](as_tensor(target, dtype), as_tensor(source, dtype)))


def _may_repeat(bits: Array) -> bool:
    span = bits.itemsize
    for stride, extent in sorted(zip(bits.strides, bits.shape, strict=True)):
        if extent > 1 and stride < span:
            return True
        span += (extent - 1) * stride
    return False


def check_product_dtypes(dst: torch.dtype, a: torch.dtype, b: torch.dtype) -> None:
    if a is not b or _SUMMED_IN.get(a) is not dst:
        raise ArgumentTypeError(
            "matmul takes two of float16, bfloat16 or float32 into float32, or two of int8 into int32; "
            f"got {a} and {b} into {dst}"
        )


def multiply(target: Array, a: Array, b: Array, dtype: torch.dtype, accumulate: bool) -> None:
    wide = _SUMMED_IN[dtype]
    left, right = (as_tensor(bits, dtype).to(wide).numpy() for bits in (a, b))
    sums = as_tensor(target, wide).numpy()
    with np.errstate(all="ignore"):
        # Not BLAS: it shares even one tile among threads, and on a busy machine they wait milliseconds for each other.
        product = np.einsum("ik,kj->ij", left, right)
        sums[...] = sums + product if accumulate else product


def ends_in_order(rows: int, columns: int) -> bool:
    """Whether a product with a result of this shape ends before the cube's next starts, with no barrier."""
    return (rows // FRACTAL) * (columns // FRACTAL) >= 10
