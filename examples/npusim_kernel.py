"""A kernel of your own on npusim: softmax over the last axis, with its tiling.

python examples/npusim_kernel.py
"""

from dataclasses import dataclass

import torch
from torch import Tensor

import pyboost as pb
from pyboost.npusim import Chip, Core, SanitizerError, View, current_chip, launch, sanitize, use_chip


@dataclass(frozen=True)
class Tiling:
    rows: int
    width: int
    rows_per_core: int
    rows_per_piece: int


def plan_softmax(rows: int, width: int, chip: Chip) -> Tiling:
    # A float32 row takes its own bytes and one statistic. Each of the two buffers may round up by a block.
    fitting = (chip.ub_size - 64) // (4 * (width + 1))
    if fitting == 0:
        raise pb.Unsupported(f"a row of {width} elements does not fit the UB")
    rows_per_core = -(-rows // chip.core_num)
    return Tiling(rows, width, rows_per_core, min(fitting, rows_per_core))


def softmax_kernel(core: Core, x: View, out: View, tiling: Tiling) -> None:
    width = tiling.width
    values = core.alloc(tiling.rows_per_piece * width, torch.float32)
    statistics = core.alloc(tiling.rows_per_piece, torch.float32)
    first = core.index * tiling.rows_per_core
    last = min(first + tiling.rows_per_core, tiling.rows)
    for row in range(first, last, tiling.rows_per_piece):
        count = min(tiling.rows_per_piece, last - row)
        piece = values.strided((count, width), (width, 1))
        per_row = statistics.strided((count, 1), (1, 0))
        core.copy(piece, x[row * width : (row + count) * width])
        core.compute(per_row, lambda rows: rows.amax(1), piece)
        core.compute(piece, torch.sub, piece, per_row)
        core.compute(piece, torch.exp, piece)
        core.compute(per_row, lambda rows: rows.sum(1), piece)
        core.compute(piece, torch.div, piece, per_row)
        core.copy(out[row * width : (row + count) * width], piece)


def register_softmax(*, forget_last_core: bool = False) -> None:
    @pb.register("aten::_softmax", device="npusim", dtypes=[torch.float32])
    def softmax(op: pb.OpRunner, input: Tensor, dim: int, half_to_float: bool) -> Tensor:
        if dim not in (-1, input.ndim - 1) or input.ndim == 0 or input.numel() == 0:
            raise pb.Unsupported("its kernel takes only the last axis of a tensor with elements")
        tiling = plan_softmax(input.numel() // input.shape[-1], input.shape[-1], current_chip())
        cores = -(-tiling.rows // tiling.rows_per_core) - forget_last_core
        out = op.empty(pb.TensorSpec(input.shape, input.dtype))
        launch(op, softmax_kernel, [input.contiguous()], [out], tiling, block_dim=cores, tiling_key=1)
        return out


def main() -> None:
    npu = pb.enable_device("npusim")
    x = torch.randn(1000, 300, generator=torch.Generator().manual_seed(0))
    on_npu = x.to(npu)

    register_softmax()
    for chip in Chip(), Chip(core_num=2, ub_size=65536):
        with use_chip(chip), sanitize(), pb.profile() as profile:
            y = on_npu.softmax(-1)
        torch.testing.assert_close(y.cpu(), x.softmax(-1))
        details = next(event.details for event in profile.events if event.tiling_key == 1)
        print(f"{chip}: equal to torch, with {details['cores']} cores and {details['peak_ub']} B of UB each")

    print("\nWith one core too few, the sanitizer says:")
    register_softmax(forget_last_core=True)
    try:
        with sanitize():
            on_npu.softmax(-1)
    except SanitizerError as report:
        print(report)


if __name__ == "__main__":
    main()
