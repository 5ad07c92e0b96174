"""The fused ops that torch's attention and encoder layers call in inference."""

import math
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from ...dispatcher.decompose.decomposition import as_parts, decomposes
from ...dispatcher.decompose.pieces import Block, in_pieces, leading
from .operands import require

_BY_KEY = 1  # the kind of mask that has a row of keys for each member of the batch


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None,
    wants_weights: bool,
    averages: bool,
    mask_kind: int | None,
) -> tuple[Tensor, Tensor | None]:
    require(query.numel() and query.shape == key.shape == value.shape == (*query.shape[:2], width), "like batches")
    inputs = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    query, key, value = (F.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in inputs)
    if mask is not None:
        require(mask.dim() == 4 or (mask.dim() == 2 and mask_kind is not None), "a mask of a known kind")
        mask = mask[:, None, None] if mask.dim() == 2 and mask_kind == _BY_KEY else mask
        mask = mask.bool().expand(*query.shape[:3], key.shape[2])

    def piece(block: Block) -> tuple[Tensor, ...]:
        scores = query[block] / math.sqrt(width // heads) @ key[block[:2]].mT
        weights = (scores if mask is None else scores.masked_fill(mask[block], -math.inf)).softmax(-1)
        return (weights @ value[block[:2]], weights)[: 1 + wants_weights]

    mixed, *weights = in_pieces(leading(query.shape[:3]), key.shape[2], 2 * query.numel(), piece)
    out = F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    return out, (weights[0].mean(1) if averages else weights[0]) if wants_weights else None


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    norms_first: bool,
    eps: float,
    first_gain: Tensor,
    first_shift: Tensor,
    second_gain: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None,
    mask_kind: int | None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = in_weight, in_bias, out_weight, out_bias
        return attention(x, x, x, width, heads, *weights, mask, False, False, mask_kind)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = F.linear(x, up_weight, up_bias)
        return F.linear(F.gelu(x) if uses_gelu else x.relu(), down_weight, down_bias)

    for block, gain, shift in (attend, first_gain, first_shift), (feed_forward, second_gain, second_shift):
        norm = partial(F.layer_norm, normalized_shape=[width], weight=gain, bias=shift, eps=eps)
        x = x + block(norm(x)) if norms_first else norm(x + block(x))
    return x


decomposes("_native_multi_head_attention", widens=False, checks=True)(partial(as_parts, attention))
decomposes("_transformer_encoder_layer_fwd", widens=False, checks=True)(partial(as_parts, encoder_layer))
