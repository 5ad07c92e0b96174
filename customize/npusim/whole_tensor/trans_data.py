"""TransData. Its rows are picked by the formats that the call names."""

from itertools import permutations

import torch
from torch import Tensor, float16, float32, int8, int32, uint8

from ....dispatcher import OpRunner, register
from ...layouts import change_layout
from ..aicore import INTEGERS
from ..rows import Row, Slot, no_row, row
from .runner import shares_cpu_code, store

_FLOATS = (float16, float32)


def _one_way(source: str, target: str, *dtypes: torch.dtype) -> list[Row]:
    return [row(Slot(dtype, target), src=Slot(dtype, source)) for dtype in dtypes]


def _both_ways(first: str, second: str, *dtypes: torch.dtype) -> list[Row]:
    return _one_way(first, second, *dtypes) + _one_way(second, first, *dtypes)


ROWS = [
    *(each for pair in permutations(("ND", "NHWC", "HWCN"), 2) for each in _one_way(*pair, *_FLOATS, *INTEGERS)),
    *_both_ways("ND", "NC1HWC0", *_FLOATS, int8, uint8, int32, torch.bool),
    *_both_ways("NHWC", "NC1HWC0", *_FLOATS, torch.bool),
    *_one_way("HWCN", "NC1HWC0", float16),
    *_both_ways("ND", "FRACTAL_Z", *_FLOATS),
    *_both_ways("HWCN", "FRACTAL_Z", *_FLOATS),
    *_one_way("NHWC", "FRACTAL_Z", float16),
    *_one_way("ND", "FRACTAL_Z", int8),
    *_both_ways("HWCN", "C1HWNCoC0", *_FLOATS),
    *_one_way("HWCN", "C1HWNCoC0", int8),
    *_both_ways("ND", "FRACTAL_NZ", *_FLOATS),
    *_one_way("ND", "FRACTAL_NZ", int8),
    *_one_way("FRACTAL_NZ", "ND", int32),
    *_one_way("HWCN", "FRACTAL_NZ", float16),
    *_both_ways("NCDHW", "NDC1HWC0", *_FLOATS, int8, uint8, int32),
    *_both_ways("NDHWC", "NDC1HWC0", *_FLOATS),
]
_BY_SLOTS = {(each.inputs["src"], each.outputs[0]): each for each in ROWS}


@register("TransData", device="npusim", rows=ROWS)
@shares_cpu_code
def trans_data(
    op: OpRunner, src: Tensor, src_format: str, dst_format: str, shape: tuple[int, ...] | None, groups: int
) -> Tensor:
    spec = op.infer(src, src_format, dst_format, shape, groups)
    source, target = (
        Slot(src.dtype, _in_rows(src_format, dst_format)),
        Slot(src.dtype, _in_rows(dst_format, src_format)),
    )
    if (source, target) not in _BY_SLOTS:
        # There are too many rows to read, so the message keeps to those between the same layouts, if there are any.
        near = [each for (a, b), each in _BY_SLOTS.items() if (a.layout, b.layout) == (source.layout, target.layout)]
        raise no_row(str(row(target, src=source)), near or ROWS)
    op.record(unit="whole tensors", row=str(_BY_SLOTS[source, target]))
    return store(op, change_layout(op.device.host_tensor(src), src_format, dst_format, spec.shape), spec.dtype)


def _in_rows(layout: str, other: str) -> str:
    """The name that the rows use for a layout: ND is NCHW, or NCDHW beside NDC1HWC0."""
    if layout in ("ND", "NCHW", "NCDHW"):
        return "NCDHW" if other == "NDC1HWC0" else "ND"
    return layout
