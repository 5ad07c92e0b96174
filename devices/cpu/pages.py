"""Allocates large CPU tensors on huge pages.

The C library maps a large block afresh each time, so an op that writes one spends most of its time in page
faults. One fault per 2 MiB instead of per 4 KiB removes that. The tensors are ordinary ones, and none is cached.
"""

import ctypes
import mmap
import sys
from collections.abc import Callable, Sequence

import torch

from ...dispatcher.tensors import is_bare

HUGE_FROM_BYTES = 20 << 20
"""Smaller blocks are mostly reused from the heap, already faulted in, and the advice only costs."""


def _find_madvise() -> Callable[[int, int], object] | None:
    if sys.platform != "linux" or not hasattr(mmap, "MADV_HUGEPAGE"):
        return None
    try:
        madvise = ctypes.CDLL(None).madvise
    except (OSError, AttributeError):
        return None
    madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return lambda address, nbytes: madvise(address, nbytes, mmap.MADV_HUGEPAGE)


advise_huge = _find_madvise()


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """An uninitialised dense tensor that is about to be written whole."""
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    nbytes = tensor.numel() * dtype.itemsize
    if nbytes >= HUGE_FROM_BYTES and advise_huge is not None and is_bare(tensor):
        lead = -tensor.data_ptr() % mmap.PAGESIZE
        if nbytes > lead:
            advise_huge(tensor.data_ptr() + lead, nbytes - lead)  # It is only advice: a refusal changes nothing.
    return tensor
