"""Meshgrid. Views act on the device's own memory, so it serves every device."""

import torch
from torch import Tensor

from ...dispatcher import Int64Imm, OpRunner, register
from ...dispatcher.schema.enums import WORDS_BY_ARGUMENT

_INDEXING = WORDS_BY_ARGUMENT["indexing"]


@register("Meshgrid", device="*")
def meshgrid(op: OpRunner, inputs: tuple[Tensor, ...], indexing: int) -> tuple[Tensor, ...]:
    return torch.meshgrid(*inputs, indexing=_INDEXING[indexing])


@register("Meshgrid", device="*")
def meshgrid_boxed(op: OpRunner, inputs: tuple[Tensor, ...], indexing: Int64Imm) -> tuple[Tensor, ...]:
    return meshgrid(op, inputs, indexing.value)
