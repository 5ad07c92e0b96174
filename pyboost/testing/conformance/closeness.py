"""Decides whether a device's values are the CPU's, but for rounding."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ...dispatcher.call.op import Args
from ...dispatcher.errors import describe
from ...dispatcher.signals import unless_interrupt
from ...dispatcher.tensors import is_inexact, tensors_in
from .calls import Labelled, map_inexact
from .declarations import Tolerance
from .faults import Fault
from .layouts import element_bytes, storage_bytes

_RTOL = {torch.float64: 1e-9, torch.float32: 5e-5}  # Narrower floats get two units in the last place.


def compare_forms(actual: Labelled, expected: Labelled) -> Fault | None:
    """Compares all but the values inside tensors."""
    if len(actual) != len(expected):
        return Fault("form", f"it returns {len(actual)} values, but the CPU returns {len(expected)}")
    for (label, got), (_, want) in zip(actual, expected, strict=True):
        if want is None:
            continue  # An output that was not asked for, which a kernel is free to compute.
        if isinstance(got, Tensor) and isinstance(want, Tensor):
            same = (got.shape, got.dtype) == (want.shape, want.dtype)
        else:
            same = not isinstance(got, Tensor) and not isinstance(want, Tensor) and _same_plain(got, want)
        if not same:
            return Fault("form", f"{label} is {describe(got)}, but on the CPU it is {describe(want)}")
    return None


def compare_values(
    actual: Labelled,
    expected: Labelled,
    args: Args,
    on_cpu: Callable[[Args], Labelled],
    tolerance: Tolerance | None,
    is_relative: bool = False,
) -> Fault | None:
    """`expected` is `on_cpu(args)`, which is run again only to tell a doubtful difference from a real one."""
    for index, ((label, got), (_, want)) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(want, Tensor):
            continue
        got, want = got.resolve_conj().resolve_neg(), want.resolve_conj().resolve_neg()
        if torch.equal(element_bytes(got), element_bytes(want)):
            continue
        again = functools.partial(_evaluate, on_cpu, index, want)
        error = _error(got, want)
        allowed: Tensor | float = 0.0
        if is_inexact(want) and tolerance:
            allowed = tolerance.atol + tolerance.rtol * _magnitude(want)
        elif is_inexact(want):
            allowed = _rounding(want, args, is_relative)
            if (error > allowed).any():
                allowed = allowed + _cancellation(want, args, again) + _sensitivity(args, again)
        wrong = error > allowed
        if wrong.any() and (wrong := wrong & ~_never_set(want, args, again)).any():
            return Fault("values", _account(label, got, want, error, wrong))
    return None


def _same_plain(got: object, want: object) -> bool:
    if isinstance(got, float) and isinstance(want, float):
        return math.isclose(got, want, rel_tol=_RTOL[torch.float32]) or (math.isnan(got) and math.isnan(want))
    return got == want


def as_double(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _magnitude(tensor: Tensor) -> Tensor:
    return as_double(tensor).abs().nan_to_num(0, 0)


def _error(got: Tensor, want: Tensor) -> Tensor:
    """Each element's absolute error: none where both are NaN, and infinite where only one is."""
    if want.dtype == torch.bool:
        return (got.view(torch.uint8).ne(0) != want.view(torch.uint8).ne(0)).double()
    a, b = as_double(got), as_double(want)
    error = (a - b).abs()
    if not is_inexact(want):  # A double cannot tell large integers apart.
        return error.clamp(min=1) * (element_bytes(got) != element_bytes(want)).any(-1)
    alike = ~a.isfinite() & ~b.isfinite() if want.is_complex() else (a == b) | (a.isnan() & b.isnan())
    return error.nan_to_num(math.inf, math.inf).masked_fill(alike, 0)


def _rounding(want: Tensor, args: Args, is_relative: bool) -> Tensor:
    """The default tolerance. Its absolute part follows the data's scale, so that small gradients are checked too."""
    limits = torch.finfo(want.dtype)
    rtol = _RTOL.get(want.dtype.to_real(), 2 * limits.eps)
    operands = [scale for tensor in tensors_in(args) if is_inexact(tensor) and (scale := _scale(tensor))]
    scale = 0.0 if is_relative else max(_scale(want), min([1.0, *operands]))
    return rtol * (_magnitude(want) + scale) + limits.tiny


def _scale(tensor: Tensor) -> float:
    """A typical magnitude: the lower quartile, which neither zeros nor a mask's huge values sway."""
    magnitudes = _magnitude(tensor).flatten()
    magnitudes = magnitudes[magnitudes > 0]
    return magnitudes.kthvalue(len(magnitudes) // 4 + 1).values.item() if len(magnitudes) else 0.0


def _cancellation(want: Tensor, args: Args, again: Callable[[Args], Tensor | None]) -> Tensor | float:
    """A sum's error grows with its terms, not its result. The op on the operands' magnitudes adds those up."""
    terms = again(map_inexact(args, lambda tensor: _magnitude(tensor).to(tensor.dtype)))
    if terms is None:
        return 0.0
    # No sum of products exceeds this, but an op such as exp would.
    most = math.prod(1 + _magnitude(tensor).sum().item() for tensor in tensors_in(args) if is_inexact(tensor))
    return 2 * torch.finfo(want.dtype).eps * _magnitude(terms).clamp(max=most)


def _sensitivity(args: Args, again: Callable[[Args], Tensor | None]) -> Tensor | float:
    """How far the result moves when the operands move by a few roundings, as a norm of near-equal values does."""
    largest = torch.zeros(())
    for seed in range(4):
        # Both runs are off the given point, so that a jump there, such as a tie in rounding, excuses nothing.
        near, far = (again(_nudged(args, seed, steps)) for steps in (1, 2))
        if near is None or far is None:
            return 0.0
        largest = torch.maximum(largest, _magnitude(as_double(far) - as_double(near)))
    return largest


def _nudged(args: Args, seed: int, steps: int) -> Args:
    generator = torch.Generator().manual_seed(seed)

    def nudge(tensor: Tensor) -> Tensor:
        step = torch.finfo(tensor.dtype).eps * (4 if tensor.dtype.to_real() in _RTOL else 1)
        noise = torch.randn(tensor.shape, dtype=torch.float64, generator=generator)
        return (as_double(tensor) * (1 + steps * step * noise)).to(tensor.dtype)

    return map_inexact(args, nudge)


def _never_set(want: Tensor, args: Args, again: Callable[[Args], Tensor | None]) -> Tensor:
    """The elements that the CPU leaves uninitialised, so that any value is right."""
    with _marking_new_memory():
        marked = again(args)
    if marked is None or want.dtype == torch.bool:
        return torch.zeros_like(want, dtype=torch.bool)
    values = as_double(marked)
    has_mark = values.isnan() if is_inexact(want) else values == float(torch.iinfo(want.dtype).max)
    unset = has_mark & (element_bytes(marked) != element_bytes(want)).any(-1)
    storage_bytes(marked).zero_()  # Or a later result might find the marks in recycled memory.
    return unset


@contextlib.contextmanager
def _marking_new_memory() -> Iterator[None]:
    """In deterministic mode, torch fills new tensors with NaN or the largest integer."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)


def _evaluate(on_cpu: Callable[[Args], Labelled], index: int, like: Tensor, args: Args) -> Tensor | None:
    try:
        value = on_cpu(args)[index][1]
    except unless_interrupt(Exception):
        return None
    fits = isinstance(value, Tensor) and (value.shape, value.dtype) == (like.shape, like.dtype)
    return value.resolve_conj().resolve_neg() if fits else None


def _account(label: str, got: Tensor, want: Tensor, error: Tensor, wrong: Tensor) -> str:
    at = tuple(map(int, np.unravel_index(int(error.masked_fill(~wrong, -1).argmax()), want.shape)))
    return (
        f"{label} differs in {int(wrong.sum()):,} of {want.numel():,} elements; the largest error is "
        f"{error[at].item():.3g}, at {list(at)}: {_number(got[at])}, where the CPU has {_number(want[at])}"
    )


def _number(element: Tensor) -> str:
    digits = 12 if element.dtype.to_real() == torch.float64 else 6
    return f"{element.item():.{digits}g}" if is_inexact(element) else str(element.item())
