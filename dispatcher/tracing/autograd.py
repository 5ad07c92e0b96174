"""Gives gradients to kernels that autograd cannot see into, and refuses those that it would get wrong."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import plugins, torch_private
from ..call.op import Args, Boxed, Op
from ..errors import ExecutionError, describe, named
from ..signals import unless_interrupt
from ..tensors import has_tangent, is_inexact, map_tensors, needs_grad, tensors_in, version
from .watch import OUTSIDE, Watch

Backward = Callable[[Any, Any, Args], Sequence[Tensor | None]]
"""From the gradient of the result, the result and the arguments, to a gradient for each tensor among them."""

# Asked here, since torch 2.10 cannot compile the question.
_AUTOCASTING = tuple(filter(torch.amp.is_autocast_available, ("cpu", "cuda", "xpu", "mps", "hpu", "mtia", "xla")))


def is_autocasting(device: str) -> bool:
    return (device in _AUTOCASTING or device in plugins.enabled) and torch.is_autocast_enabled(device)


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
    return derived_backward(op, rerun) if op.backward is None else registered_backward(op)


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


def derived_backward(op: Op, rerun: Callable[[Args], Any]) -> Backward:
    """Finds gradients by running the op again through `rerun`, which autograd can follow."""

    def backward(grad: Any, result: Any, args: Args) -> list[Tensor | None]:
        higher_order = torch.is_grad_enabled()
        with torch.enable_grad():
            # A view for each use keeps the gradients apart when one tensor is passed twice.
            args = map_tensors(lambda tensor: tensor.view_as(tensor), args)
            pairs = zip(tensors_in([rerun(args)]), tensors_in([grad]), strict=True)
        tracked = [(output, gradient) for output, gradient in pairs if output.requires_grad]
        if not tracked:
            no_gradient(op)
        inputs = tensors_in(args)
        outputs, grads = zip(*tracked, strict=True)
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(torch.autograd.grad(outputs, wanted, grads, create_graph=higher_order, allow_unused=True))
        return [next(found) if tensor.requires_grad else None for tensor in inputs]

    return backward


def no_gradient(op: Op, cause: str = "") -> NoReturn:
    message = f"it has no gradient{cause}; add one with @pb.register_backward({op.name!r})"
    raise named(ExecutionError(message), op.name)


def follow(op: Op, function: Callable[[Args], Any], args: Args) -> Any:
    """Lets autograd follow a user's function. An output that it computed outside torch gets a backward that raises."""
    tensors = tensors_in(args)
    sources = [tensor for tensor in tensors if _is_followed(tensor)]
    if not sources:
        return function(args)
    histories = {id(tensor): tensor.grad_fn for tensor in op.written(args)}
    with Watch(tensors, sources) as watch:
        result = function(args)

    def is_lost(output: Tensor) -> bool:
        if not is_inexact(output) or not (op.schema.differentiable or _is_among(output, sources)):
            return False
        if not watch.has_leaked:
            return not (watch.knows(output) or _is_followed(output))  # An extension made it.
        if id(output) in histories and output.grad_fn is histories[id(output)] and output.requires_grad:
            return True
        return not _is_followed(output) or bool(watch.flags_of(output) & OUTSIDE)

    def guarded(output: Tensor) -> Any:
        if not (op.schema.differentiable or _is_followed(output) or _is_among(output, tensors)):
            return output.detach()  # An op that called this one is to take it for a constant.
        if not is_lost(output):
            return output
        if any(map(has_tangent, sources)):
            no_gradient(op, _LEAVES_TORCH)
        return _Lost.apply(op, id(output) in histories, output, *sources)  # type: ignore[no-untyped-call]

    # What it writes without returning, such as a running mean, is let off unless it had a gradient.
    for tensor in op.written(args):
        if tensor.requires_grad and not _is_among(tensor, tensors_in([result])):
            guarded(tensor)
    is_sound = op.schema.differentiable and not any(map(is_lost, tensors_in([result])))
    return result if is_sound else map_tensors(guarded, result)


_LEAVES_TORCH = ", since its function computes outside torch"


def _is_followed(tensor: Tensor) -> bool:
    return (tensor.requires_grad and torch.is_grad_enabled()) or has_tangent(tensor)


def _is_among(tensor: Tensor, others: Sequence[Tensor]) -> bool:
    return any(tensor is other for other in others)


class _Lost(torch.autograd.Function):
    """Stands in the graph where a function left torch."""

    @staticmethod
    def forward(op: Op, is_written: bool, output: Tensor, *sources: Tensor) -> Tensor:
        return output if is_written else output.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.op = inputs[0]
        if inputs[1]:
            ctx.mark_dirty(output)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        no_gradient(ctx.op, _LEAVES_TORCH)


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
        self.autocast: tuple[str, torch.dtype] | None = None

    def run(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        result = self.forward(fill(self.args, inputs))
        self.result = map_tensors(lambda _: _Hole, result)
        return tuple([_unviewed(y, inputs) for y in tensors_in([result])])

    def save(self, ctx: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], dirty: Sequence[Tensor] = ()) -> None:
        ctx.call, ctx.input_count = self, len(inputs)
        if is_dynamo_compiling():  # It would hand the backward a changed output without a word.
            outputs = [output.clone() for output in outputs]
        # Only a registered backward can read the outputs.
        saved = [*inputs, *(outputs if self.op.backward is not None else [None] * len(outputs))]
        ctx.save_for_backward(*saved)
        if not is_dynamo_compiling():
            # torch has yet to count the write to a dirty tensor.
            ctx.versions = [x if x is None else (version(x) or 0) + _is_among(x, dirty) for x in saved]
        if self.op.overload is None and outputs and is_autocasting(device := outputs[0].device.type):
            dtype = torch.get_autocast_dtype(device)
            if any(tensor.dtype == dtype for tensor in (*inputs, *outputs)):
                self.autocast = device, dtype  # The backward meets the same mix of dtypes, so it needs the same casts.

    def gradients(self, grads: Sequence[Tensor], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Any]:
        given = fill(self.result, grads), fill(self.result, outputs), fill(self.args, inputs)
        if self.autocast is None:
            found = self.backward(*given)
        else:
            with torch.autocast(*self.autocast):
                found = self.backward(*given)
        return [grad if grad is None else grad.to(x.device) for grad, x in zip(found, inputs, strict=True)]


def _unviewed(output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """torch forbids writes to a view that a node returns. That protects nothing if it is a view of a temporary."""
    base = torch_private.base_of(output)
    if base is output or any(base is torch_private.base_of(tensor) for tensor in inputs):
        return output
    return output.detach()


class Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, dirty = call.run(inputs), []
        if call.op.written_slots:
            # torch wants each dirty tensor returned. One that needs no gradient, such as a running mean, is let off.
            written = call.op.written(fill(call.args, inputs))
            ctx.mark_dirty(*(dirty := [x for x in written if x.requires_grad or _is_among(x, outputs)]))
        call.save(ctx, inputs, outputs, dirty)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors if is_dynamo_compiling() else _saved_tensors(ctx)
        return None, *ctx.call.gradients(grads, saved[: ctx.input_count], saved[ctx.input_count :])


def _saved_tensors(ctx: Any) -> Any:
    """Nobody declares which tensors a backward reads, so all are saved. A changed one is an error only if used."""
    try:
        return ctx.saved_tensors
    except unless_interrupt(RuntimeError) as error:
        if "modified by an inplace operation" not in str(error):
            raise
        saved = torch_private.saved_despite_writes(ctx, ctx.versions)
        return [_Changed(tensor, ctx.call.op.name) if has_changed else tensor for tensor, has_changed in saved]


class _Changed(Tensor):
    """Takes the place of a saved tensor that has been written to since. It has the shape, but no values."""

    op: str
    __torch_function__ = torch_private.no_torch_function

    def __new__(cls, tensor: Tensor, op: str) -> "_Changed":
        self: _Changed = torch_private.without_values(cls, tensor)
        self.op = op
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:  # type: ignore[override]
        next(x for x in tensors_in([args, *(kwargs or {}).values()]) if isinstance(x, cls)).refuse()

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        message = f"its backward reads {describe(self)} that has been modified by an inplace operation"
        raise named(ExecutionError(message), self.op)

    numpy = tolist = data_ptr = to = refuse  # These would not reach the dispatcher.
