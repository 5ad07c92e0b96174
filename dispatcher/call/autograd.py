"""Gives gradients to kernels that autograd cannot see into."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import ExecutionError, describe
from ..tensors import map_tensors, tensors_in
from .diagnose import named
from .op import Op

Backward = Callable[[Any, Any, tuple[Any, ...]], Sequence[Tensor | None]]
"""From the gradient of the result, the result and the arguments, to a gradient for each tensor among them."""


def with_backward(op: Op, forward: Callable[..., Any], backward: Backward, args: tuple[Any, ...]) -> Any:
    """Calls `forward(args)` as one node of the autograd graph."""
    call = _Call(op, forward, backward, args)
    outputs = _Node.apply(call, *tensors_in(args))  # type: ignore[no-untyped-call]
    return _fill(call.result, outputs)


def registered_backward(op: Op) -> Backward:
    """Adapts the function from `register_backward`, which returns one gradient per tensor argument."""

    def backward(grad: Any, result: Any, args: tuple[Any, ...]) -> list[Tensor | None]:
        assert op.backward is not None
        given = op.backward(grad, result, *args)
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


def derived_backward(op: Op, differentiable: Callable[[tuple[Any, ...]], Any]) -> Backward:
    """Finds gradients by running the op again through `differentiable`, which autograd can follow."""

    def backward(grad: Any, result: Any, args: tuple[Any, ...]) -> list[Tensor | None]:
        higher_order = torch.is_grad_enabled()
        with torch.enable_grad():
            # A view for each use keeps the gradients apart when one tensor is passed twice.
            args = map_tensors(lambda tensor: tensor.view_as(tensor), args)
            pairs = zip(tensors_in([differentiable(args)]), tensors_in([grad]), strict=True)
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


class _Hole:
    """Marks a tensor's place. Only `save_for_backward` may keep tensors, or they would outlive the graph."""


def _fill(outline: Any, tensors: Sequence[Tensor]) -> Any:
    return _fill_from(outline, list(tensors[::-1]))


def _fill_from(outline: Any, stack: list[Tensor]) -> Any:
    if isinstance(outline, (tuple, list)):
        return tuple(_fill_from(item, stack) for item in outline)
    return stack.pop() if outline is _Hole else outline


class _Call:
    def __init__(self, op: Op, forward: Callable[..., Any], backward: Backward, args: tuple[Any, ...]) -> None:
        self.op, self.forward, self.backward = op, forward, backward
        self.args = map_tensors(lambda _: _Hole, args)
        self.result: Any = None


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        args = _fill(call.args, inputs)
        result = call.forward(args)
        outputs = tensors_in([result])
        call.result = map_tensors(lambda _: _Hole, result)
        ctx.call, ctx.input_count = call, len(inputs)
        ctx.mark_dirty(*tensors_in(args[slot] for slot in call.op.written_slots))
        # Only a registered backward reads the outputs, and saving them forbids changing them in place.
        ctx.save_for_backward(*inputs, *(outputs if call.op.backward else [None] * len(outputs)))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        call, saved = ctx.call, ctx.saved_tensors
        inputs, outputs = saved[: ctx.input_count], saved[ctx.input_count :]
        found = call.backward(_fill(call.result, grads), _fill(call.result, outputs), _fill(call.args, inputs))
        return None, *(grad if grad is None else grad.to(x.device) for grad, x in zip(found, inputs, strict=True))
