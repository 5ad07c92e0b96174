"""Compares an op's gradients on a device with the CPU's."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError

from ...dispatcher.call.op import CPU, Args, Op
from ...dispatcher.signals import unless_interrupt
from ...dispatcher.tensors import map_tensors, tensors_in
from .calls import Labelled, call, map_inexact, tensor_arguments, transform
from .closeness import as_double, compare_forms, compare_values
from .declarations import Tolerance
from .faults import Fault, summarise
from .layouts import copy_arguments

_MOST_TO_DIFFERENCE = 64  # elements; each costs two calls


def compare_gradients(op: Op, place: torch.device, args: Args, tolerance: Tolerance | None) -> Fault | None:
    """Compares the gradients of the arguments that require one."""
    has_own_backward = op.overload is None and op.backward is not None
    try:
        expected, tracked = _gradients(op, CPU, args)
    except unless_interrupt(Exception) as error:
        if has_own_backward and not op.written_slots and not isinstance(error, NotImplementedError):
            return Fault("gradient", f"its registered backward raised {summarise(error)}")
        return None  # The CPU has no gradient for this call either.
    try:
        actual, _ = _gradients(op, place, args, tracked)
    except unless_interrupt(Exception) as error:
        return Fault("gradient", f"finding its gradients raised {summarise(error)}")
    fault = compare_forms(actual, expected) or compare_values(
        actual, expected, args, lambda given: _gradients(op, CPU, given)[0], tolerance
    )
    if fault is not None:
        return Fault("gradient", fault.text)
    # A registered backward serves the CPU too, so a wrong one agrees with itself.
    return _compare_with_differences(op, args) if has_own_backward else None


def _gradients(op: Op, place: torch.device, args: Args, tracked: list[int] | None = None) -> tuple[Labelled, list[int]]:
    """The gradients of a weighted sum of the outputs at the positions `tracked`; by default, of all that have one."""
    copies = copy_arguments(args, place)
    pairs = zip(tensor_arguments(op, copies), tensors_in(args), strict=True)
    leaves = {label: copy.requires_grad_() for (label, copy), given in pairs if given.requires_grad}
    with torch.enable_grad():
        outputs = tensors_in([call(op, *_writable(op, copies))])
        if tracked is None:
            tracked = [index for index, output in enumerate(outputs) if output.requires_grad]
        if not tracked:
            return [], []
        losses = [_weighted_sum(outputs[index].cpu()) for index in tracked]
    found = torch.autograd.grad(losses, list(leaves.values()), allow_unused=True)
    return [
        (f"the gradient of {label}", torch.zeros_like(leaf, device=CPU) if grad is None else grad.cpu())
        for (label, leaf), grad in zip(leaves.items(), found, strict=True)
    ], tracked


def _writable(op: Op, args: Args) -> list[Any]:
    """autograd forbids writing to a leaf."""
    return [map_tensors(torch.clone, value) if slot in op.written_slots else value for slot, value in enumerate(args)]


def _weighted_sum(output: Tensor) -> Tensor:
    """The weights are unequal, so that a gradient that lands on the wrong element shows."""
    parts = torch.view_as_real(output.resolve_conj()) if output.is_complex() else output
    weights = (torch.arange(parts.numel()) * 5 % 11 + 2) / 8
    return (parts.double() * weights.reshape(parts.shape)).sum()


def _compare_with_differences(op: Op, args: Args) -> Fault | None:
    doubles = map_inexact(args, lambda tensor: as_double(tensor).clone(memory_format=torch.contiguous_format))
    leaves = [tensor for tensor in tensors_in(doubles) if tensor.requires_grad]
    if sum(leaf.numel() for leaf in leaves) > _MOST_TO_DIFFERENCE:
        return None

    def run(*given: Tensor) -> tuple[Tensor, ...]:
        stand_ins = dict(zip(leaves, given, strict=True))
        outputs = call(op, *_writable(op, transform(doubles, stand_ins.__getitem__, leaves)))
        return tuple(output for output in tensors_in([outputs]) if output.dtype.to_real() == torch.float64)

    try:
        torch.autograd.gradcheck(run, leaves, check_undefined_grad=False)
    except GradcheckError as error:
        if "Jacobian mismatch" in str(error):
            return Fault("gradient", "its registered backward disagrees with finite differences of its CPU function")
    except unless_interrupt(Exception):
        pass  # The CPU function takes no doubles.
    return None
