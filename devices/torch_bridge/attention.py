"""Attention's result lies in memory as it does on the CPU, so that a program may `view` it in the same ways."""

import contextlib
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from ...dispatcher import float_status, plugins
from ...dispatcher.call.aten import op_of
from ...dispatcher.call.op import PLAIN
from ...dispatcher.call.route import route_of
from ...dispatcher.errors import Unsupported
from ...dispatcher.tensors import is_bare, needs_grad, tensors_in
from ...dispatcher.torch_private import is_traced, kernel_at, overload_named

BY_PARTS = overload_named("aten::_scaled_dot_product_attention_math")
"""What torch calls for attention on a device that has no fused kernel. Its result is contiguous."""


def by_parts(device: str, query: Tensor, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """Where the CPU would use its fused kernel, the result gets the query's order of axes, as that gives it."""
    out, weights = float_status.as_one_op(plugins.enabled[device], partial(_parts, device, query, *args, **options))
    may_differ = query.device.type == device and not query.is_contiguous() and out.shape == query.shape
    if may_differ and _is_fused(query, *args[:5], **options):
        out = torch.empty_like(query).copy_(out)
    return out, weights


def _parts(device: str, *args: Any, **options: Any) -> Any:
    """Where nothing follows them, they are one record: they are a third of the ops of a language model's token."""
    op, place, tensors = op_of(BY_PARTS), torch.device(device, 0), tensors_in([*args, *options.values()])
    is_followed = is_traced() or needs_grad(tensors) or not all(is_bare(t) and t.device == place for t in tensors)
    # No record is keyed by these two.
    has_other_dtypes = torch.is_autocast_enabled(device) or torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    for step in () if is_followed or has_other_dtypes else route_of(op, place).steps:
        with contextlib.suppress(Unsupported):  # Then only the parts that must will fall back.
            return step.run(op.bind(args, options), PLAIN)
    return kernel_at(BY_PARTS, "CompositeImplicitAutograd")(*args, **options)


def _is_fused(*args: Any, dropout_mask: Tensor | None = None, **options: Any) -> bool:
    if not torch.backends.cuda.math_sdp_enabled():  # Then the CPU has no other, and to ask it might raise.
        return True
    choice: int = kernel_at(overload_named("aten::_fused_sdp_choice"), "CPU")(*args, **options)
    return choice != SDPBackend.MATH.value
