"""Gives a kernel's result the gradient that torch's op has. Like torch's nodes, these keep no needless tensor."""

from typing import Any

import torch
from torch import Tensor

from ...dispatcher.infer.shapes import Shape, left_pad
from ...dispatcher.tensors import needs_grad


def attach(node: type[torch.autograd.Function], result: Tensor, *args: object) -> Tensor:
    """The result goes in a list, so that autograd does not take it for an input."""
    output: Tensor = node.apply([result], *args) if needs_grad(args) else result
    return output


class Mul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: list[Tensor], input: Tensor, other: Tensor) -> Tensor:
        ctx.save_for_backward(other if input.requires_grad else None, input if other.requires_grad else None)
        return result.pop()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Autograd itself sums each to its operand's shape, and casts it.
        return None, *(None if factor is None else grad * factor for factor in ctx.saved_tensors)


class Pad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: list[Tensor], input: Tensor, paddings: tuple[tuple[int, int], ...]) -> Tensor:
        ctx.amounts = [-amount for pair in reversed(paddings) for amount in pair]
        return result.pop()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, torch.constant_pad_nd(grad, ctx.amounts), None


class Tile(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: list[Tensor], input: Tensor, dims: Shape) -> Tensor:
        ctx.shape, ctx.counts = input.shape, left_pad(dims, input.dim())
        return result.pop()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # The copies are summed in torch's order, which decides how the sums are rounded.
        added = grad.dim() - len(ctx.shape)
        for _ in range(added):
            grad = grad.sum(0)
        shape: list[int] = []
        copies = []
        for count, extent in zip(ctx.counts[added:], ctx.shape, strict=True):
            if count > 1:
                copies.append(len(shape))
                shape.append(count)
            shape.append(extent)
        return None, grad.reshape(shape).sum(copies) if copies else grad, None
