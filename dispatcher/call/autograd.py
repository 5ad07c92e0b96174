"""Gives gradients to kernels that autograd cannot see into."""

import dis
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import ExecutionError, describe, named
from ..tensors import map_tensors, needs_grad, tensors_in
from .op import Args, Boxed, Op

Backward = Callable[[Any, Any, Args], Sequence[Tensor | None]]
"""From the gradient of the result, the result and the arguments, to a gradient for each tensor among them."""


def track(op: Op, backward: Backward, run: Callable[[Args, Boxed], Any], args: Args, boxed: Boxed) -> Any:
    if needs_grad(args):
        return with_backward(op, lambda args: run(args, boxed), backward, args)
    return run(args, boxed)


def with_backward(op: Op, forward: Callable[[Args], Any], backward: Backward, args: Args) -> Any:
    """Calls `forward(args)` as one node of the autograd graph."""
    call = Call(op, forward, backward, args)
    outputs = Node.apply(call, *tensors_in(args))  # type: ignore[no-untyped-call]
    return fill(call.result, outputs)


def backward_of(op: Op, rerun: Callable[[Args], Any]) -> Backward:
    return _derived_backward(op, rerun) if op.backward is None else registered_backward(op)


def registered_backward(op: Op) -> Backward:
    """Adapts the function from `register_backward`, which returns one gradient per tensor argument."""

    def backward(grad: Any, result: Any, args: Args) -> list[Tensor | None]:
        assert op.backward is not None
        given = op.apply(op.backward, grad, result, *args)
        grads = given if len(op.tensor_slots) > 1 else (given,)
        if not isinstance(grads, (tuple, list)) or len(grads) != len(op.tensor_slots):
            names = ", ".join(op.names[slot] for slot in op.tensor_slots)
            message = f"its backward must return a gradient or None for each of {names}, not {describe(given)}"
            raise named(ExecutionError(message), op.name)
        flat: list[Tensor | None] = []
        for slot, gradient in zip(op.tensor_slots, grads, strict=True):
            if count := len(tensors_in([args[slot]])):
                flat += gradient if isinstance(gradient, (tuple, list)) else [gradient] * count
        return flat

    return backward


def _derived_backward(op: Op, rerun: Callable[[Args], Any]) -> Backward:
    """Finds gradients by running the op again through `rerun`, which autograd can follow."""

    def backward(grad: Any, result: Any, args: Args) -> list[Tensor | None]:
        higher_order = torch.is_grad_enabled()
        with torch.enable_grad():
            # A view for each use keeps the gradients apart when one tensor is passed twice.
            args = map_tensors(lambda tensor: tensor.view_as(tensor), args)
            pairs = zip(tensors_in([rerun(args)]), tensors_in([grad]), strict=True)
        tracked = [(output, gradient) for output, gradient in pairs if output.requires_grad]
        if not tracked:
            message = f"it has no gradient; add one with @pb.register_backward({op.name!r})"
            raise named(ExecutionError(message), op.name)
        inputs = tensors_in(args)
        outputs, grads = zip(*tracked, strict=True)
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(torch.autograd.grad(outputs, wanted, grads, create_graph=higher_order, allow_unused=True))
        return [next(found) if tensor.requires_grad else None for tensor in inputs]

    return backward


def _reads_output(op: Op) -> bool:
    """The kernel of `linear` is often followed by `relu_`, so a backward that ignores its output must not hold it."""
    if op.overload is None or op.backward is None:
        return op.backward is not None
    return _names_second_parameter(op.backward)


@functools.cache
def _names_second_parameter(function: Callable[..., Any]) -> bool:
    if not inspect.isfunction(function) or (code := function.__code__).co_argcount < 2:
        return True
    named = [instruction.argval for instruction in dis.get_instructions(code)]
    words = {*code.co_cellvars, *(word for each in named for word in (each if type(each) is tuple else [each]))}
    return not words.isdisjoint([code.co_varnames[1], "locals", "vars"])


class _Hole:
    """Marks a tensor's place. Only `save_for_backward` may keep tensors, or they would outlive the graph."""


def fill(outline: Any, tensors: Sequence[Tensor]) -> Any:
    return _fill_from(outline, list(tensors[::-1]))


def _fill_from(outline: Any, stack: list[Tensor]) -> Any:
    if isinstance(outline, (tuple, list)):
        return tuple(_fill_from(item, stack) for item in outline)
    return stack.pop() if outline is _Hole else outline


class Call:
    """A call without its tensors, which an autograd.Function must be given one by one."""

    def __init__(self, op: Op, forward: Callable[[Args], Any], backward: Backward, args: Args) -> None:
        self.op, self.forward, self.backward = op, forward, backward
        self.args = map_tensors(lambda _: _Hole, args)
        self.result: Any = None

    def run(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        result = self.forward(fill(self.args, inputs))
        self.result = map_tensors(lambda _: _Hole, result)
        return tuple(tensors_in([result]))

    def save(self, ctx: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        ctx.call, ctx.input_count = self, len(inputs)
        # Only a registered backward reads the outputs, and saving them forbids changing them in place.
        ctx.save_for_backward(*inputs, *(outputs if _reads_output(self.op) else [None] * len(outputs)))

    def gradients(self, grads: Sequence[Tensor], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Any]:
        found = self.backward(fill(self.result, grads), fill(self.result, outputs), fill(self.args, inputs))
        return [grad if grad is None else grad.to(x.device) for grad, x in zip(found, inputs, strict=True)]


class Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = call.run(inputs)
        if call.op.written_slots:
            args = fill(call.args, inputs)
            _mark_written(ctx, tensors_in([args[slot] for slot in call.op.written_slots]), outputs)
        call.save(ctx, inputs, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        return None, *ctx.call.gradients(grads, saved[: ctx.input_count], saved[ctx.input_count :])


def _mark_written(ctx: Any, written: list[Tensor], outputs: Sequence[Tensor]) -> None:
    """torch wants each dirty tensor returned. One that needs no gradient, such as a running mean, is let off."""
    dirty = [tensor for tensor in written if tensor.requires_grad or any(tensor is output for output in outputs)]
    ctx.mark_dirty(*dirty)
    if len(dirty) < len(written):
        torch.autograd.graph.increment_version([tensor for tensor in written if not tensor.is_inference()])
