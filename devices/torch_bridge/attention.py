"""Attention's result lies in memory as it does on the CPU, so that a program may `view` it in the same ways."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from ...dispatcher import float_status, plugins
from ...dispatcher.torch_private import kernel_at, overload_named

BY_PARTS = overload_named("aten::_scaled_dot_product_attention_math")
"""What torch calls for attention on a device that has no fused kernel. Its result is contiguous."""


def by_parts(device: str, query: Tensor, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """Where the CPU would use its fused kernel, the result gets the query's order of axes, as that gives it."""
    parts = kernel_at(BY_PARTS, "CompositeImplicitAutograd")
    out, weights = float_status.as_one_op(plugins.enabled[device], partial(parts, query, *args, **options))
    may_differ = query.device.type == device and not query.is_contiguous() and out.shape == query.shape
    if may_differ and _is_fused(query, *args[:5], **options):
        out = torch.empty_like(query).copy_(out)
    return out, weights


def _is_fused(*args: Any, dropout_mask: Tensor | None = None, **options: Any) -> bool:
    if not torch.backends.cuda.math_sdp_enabled():  # Then the CPU has no other, and to ask it might raise.
        return True
    choice: int = kernel_at(overload_named("aten::_fused_sdp_choice"), "CPU")(*args, **options)
    return choice != SDPBackend.MATH.value
