"""Cast, DynamicBroadcastTo and DataFormatDimMap."""

import torch
from torch import Tensor, float16, float32, int8, int32, int64, uint8, uint32

from ....dispatcher import OpRunner, register
from ...cpu import layouts
from ..rows import Slot, row
from .runner import kernel, run_on_rows

_CASTS = {
    torch.bool: (float16, float32, int32, uint8),
    int8: (float16, float32, int32),
    uint8: (float16, float32, int32),
    int32: (torch.bool, float16, float32),
    float16: (torch.bool, float32, int32, uint8),
    float32: (float16, int32),
}
_CAST_ROWS = [row(Slot(target), x=Slot(source)) for source, targets in _CASTS.items() for target in targets]
_BROADCAST_ROWS = [
    row(Slot(dtype), x=Slot(dtype), shape=Slot(index))
    for dtype in (float16, float32, int32, uint32)
    for index in (int32, int64)
]
_DIM_MAP_ROWS = [row(Slot(int32, layout), x=Slot(int32, layout)) for layout in ("ND", "NC1HWC0")]


@register("Cast", device="npusim", rows=_CAST_ROWS)
def cast(op: OpRunner, x: Tensor, dst_type: torch.dtype) -> Tensor:
    if x.dtype == dst_type:
        return x  # Nothing is launched, so no row is needed.
    return run_on_rows(op, _CAST_ROWS, lambda op, x, dst_type: x.to(dst_type), (x, dst_type))[0]


@kernel("DynamicBroadcastTo", _BROADCAST_ROWS)
def dynamic_broadcast_to(op: OpRunner, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x.expand(shape)


kernel("DataFormatDimMap", _DIM_MAP_ROWS, uses_cpu_code=True)(layouts.data_format_dim_map)
