"""Attention on a device that has no kernel for it.

As on the CPU, its memory is linear in the length, and its result lies so that a program may `view` it in the same ways.
"""

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.utils.checkpoint import checkpoint

from ...dispatcher import float_status, indices
from ...dispatcher.call.aten import op_of
from ...dispatcher.call.op import PLAIN
from ...dispatcher.call.route import route_of
from ...dispatcher.decompose import pieces
from ...dispatcher.errors import Unsupported
from ...dispatcher.tensors import is_bare, needs_grad, tensors_in
from ...dispatcher.torch_private import is_traced, kernel_at, overload_named
from ...dispatcher.tracing import fused
from .entry import composite_entry

WHOLE = overload_named("aten::scaled_dot_product_attention")
BY_PARTS = overload_named("aten::_scaled_dot_product_attention_math")
"""What torch calls for attention on a device that has no fused kernel. Its result is contiguous."""


def entry(device: str) -> Callable[..., Any]:
    op = op_of(WHOLE)
    to_kernel = composite_entry(op)

    def from_torch(*args: Any, **options: Any) -> Any:
        if op.has_kernel(device):
            return to_kernel(*args, **options)
        bound = op.bind(args, options)
        if is_traced() or not all(map(is_bare, tensors_in(bound))):
            # A compiled graph keeps it as one node, which comes back here when the sizes are known.
            return fused.traced(op, bound, runs_in_pieces=not (needs_grad(bound) and _is_surely_small(*bound)))
        return _in_pieces(*bound) if _needs_pieces(*bound) else WHOLE.decompose(*args, **options)

    return from_torch


def _is_surely_small(query: Tensor, key: Tensor, *rest: Any) -> bool:
    """Then its parts are the faster to differentiate. A size may be symbolic, and is not guarded on."""
    scores = math.prod([*query.shape[:-1], *key.shape[-2:-1]])
    return isinstance(scores, int) and scores <= pieces.ROOM


def _needs_pieces(query: Tensor, key: Tensor, value: Tensor, mask: Any, *rest: Any) -> bool:
    """A call that broadcasts its queries, or is wrong, is left whole."""
    if not all(t.device == query.device for t in tensors_in([key, value, mask])):
        return False
    if not query.dim() == key.dim() == value.dim() > 1 or key.shape[:-1] != value.shape[:-1]:
        return False
    scores, is_causal = (*query.shape[:-1], key.shape[-2]), rest[1]
    if math.prod(scores) <= pieces.ROOM or any(a < b for a, b in zip(scores, key.shape[:-2], strict=False)):
        return False
    if mask is None:
        return True
    fits = all(n in (1, size) for n, size in zip(mask.shape[::-1], scores[::-1], strict=False))
    return fits and 2 <= mask.dim() <= query.dim() and not is_causal


def _in_pieces(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """Each piece has some rows of scores. The backward pass works them out again, so that none is kept."""
    rows, options = query.dim() - 2, {"scale": scale, "enable_gqa": enable_gqa}
    sizes = {
        axis: query.shape[axis] for axis in range(rows + 1) if axis == rows or query.shape[axis] == key.shape[axis]
    }

    def attend(at: slice, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Any:
        if is_causal:
            key, value = key[..., : at.stop, :], value[..., : at.stop, :]
            mask = query.new_ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril(at.start)
        return WHOLE.decompose(query, key, value, mask, dropout, **options)

    def piece(block: pieces.Block) -> Any:
        cut = dict(zip(sizes, block, strict=True))
        at = tuple([cut.get(axis, slice(None)) for axis in range(rows + 1)])
        parts = (
            query[at],
            key[at[:-1]],
            value[at[:-1]],
            mask if mask is None else pieces.part_of(mask, (*at, slice(None))),
        )
        if not needs_grad(parts):
            return attend(at[-1], *parts)
        return checkpoint(attend, at[-1], *parts, use_reentrant=False, preserve_rng_state=dropout > 0)

    cost = key.shape[-2] * math.prod(query.shape[:-1]) // math.prod(sizes.values())
    out = pieces.in_pieces(sizes, cost, 2 * (query.numel() + key.numel()), piece)
    return _laid_out(out, query, key, value, mask, dropout, is_causal, **options)


def by_parts(device: str, query: Tensor, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    place = indices.common_place([query])
    out, weights = float_status.as_one_op(indices.device_at(place), partial(_parts, place, query, *args, **options))
    return _laid_out(out, query, *args[:5], **options) if query.device.type == device else out, weights


def _laid_out(out: Tensor, query: Tensor, *args: Any, **options: Any) -> Tensor:
    """Where the CPU would use its fused kernel, the result gets the query's order of axes, as that gives it."""
    may_differ = not query.is_contiguous() and out.shape == query.shape
    return torch.empty_like(query).copy_(out) if may_differ and _is_fused(query, *args, **options) else out


def _parts(place: torch.device, *args: Any, **options: Any) -> Any:
    """Where nothing follows them, they are one record: they are a third of the ops of a language model's token."""
    op, device, tensors = op_of(BY_PARTS), place.type, tensors_in([*args, *options.values()])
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
