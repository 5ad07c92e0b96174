"""Pad's tiling: which route a call takes, and the rules of the SIMT and buffered routes."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from ....devices.npusim import BLOCK, Chip
from ....dispatcher import ArgumentValueError
from ..plan import REGISTER, Shape, Split, TilingKey, round_up, split_rows
from .crop_tiling import plan_crop
from .plan import BufferedPlan, CropPlan, SimtPlan

SIMT_MAX_OUTPUT = 4096  # Elements. Up to here, filling the UB costs more than it saves.
SIMT_THREADS = 2048
SIMT_64BIT_THREADS = {6: 1024, 7: 1024, 8: 256}  # By rank: wide coordinates leave room for fewer threads.
INT32_LIMIT = 1 << 31
MAX_ROW_BUFFER = 64 << 10
NARROW_ROW = 128  # Bytes. Rows up to this long go through an index, not one DMA burst each.
MAX_PIECE_AXES = 4
INDEXED_SLACK = 768

Paddings = tuple[tuple[int, int], ...]
PadPlan = SimtPlan | BufferedPlan | CropPlan


@lru_cache(maxsize=1024)
def pad_tiling(shape: Shape, itemsize: int, paddings: Paddings, chip: Chip) -> PadPlan:
    source, target, before = _collapse(shape, paddings)
    crops = any(amount < 0 for pair in paddings for amount in pair)
    grows = any(amount > 0 for pair in paddings for amount in pair)
    elements = prod(target)
    if crops and not grows:
        return plan_crop(source, target, before, itemsize, chip)
    if crops:
        return _plan_simt(source, target, before, itemsize, chip, "the paddings have both signs")
    if elements <= SIMT_MAX_OUTPUT:
        reason = f"the output has {elements} elements, at most {SIMT_MAX_OUTPUT}"
        return _plan_simt(source, target, before, itemsize, chip, reason)

    reasons = ["no padding is negative", f"the output has {elements} elements, over {SIMT_MAX_OUTPUT}"]
    choice = _choose_buffered_route(source, target, itemsize, chip.ub_size, reasons)
    return BufferedPlan(
        tiling_key=choice.key,
        block_dim=min(choice.split.boxes(target), chip.core_num),
        chip=chip,
        itemsize=itemsize,
        input_shape=source,
        output_shape=target,
        before=before,
        ub_split=choice.split,
        ub_buffers=choice.buffers,
        ub_slack=choice.slack,
        reasons=tuple(reasons),
    )


def _collapse(shape: Shape, paddings: Paddings) -> tuple[Shape, Shape, Shape]:
    """Fold each unpadded axis into the one before it. Gives the input's and output's extents, and `before`."""
    axes: list[tuple[int, int, int]] = []
    for size, (before, after) in zip(shape, paddings, strict=True):
        if axes and before == after == 0:
            outer_size, outer_before, outer_after = axes.pop()
            axes.append((outer_size * size, outer_before * size, outer_after * size))
        else:
            axes.append((size, before, after))
    if any(size + min(before, after, before + after) < 0 for size, before, after in axes):
        raise ArgumentValueError(f"paddings {paddings} crop more than there is of shape {shape}")
    source = tuple(size for size, _, _ in axes)
    target = tuple(sum(axis) for axis in axes)
    if max(prod(source), prod(target)) >= 1 << 63:
        raise ArgumentValueError(f"shape {shape} with paddings {paddings} has too many elements for int64")
    if 0 in source:
        return (0,), (prod(target),), (0,)
    return source, target, tuple(before for _, before, _ in axes)


def _plan_simt(source: Shape, target: Shape, before: Shape, itemsize: int, chip: Chip, why: str) -> SimtPlan:
    wide = max(prod(source), prod(target)) >= INT32_LIMIT
    return SimtPlan(
        tiling_key=TilingKey.PAD_SIMT_64BIT if wide else TilingKey.PAD_SIMT,
        block_dim=chip.core_num,
        chip=chip,
        itemsize=itemsize,
        input_shape=source,
        output_shape=target,
        before=before,
        threads=SIMT_64BIT_THREADS.get(len(target), SIMT_THREADS) if wide else SIMT_THREADS,
        reasons=(why, "a tensor has 2^31 elements or more" if wide else "32 bits can index both tensors"),
    )


class _Choice(NamedTuple):
    key: TilingKey
    split: Split
    buffers: tuple[int, ...]
    slack: int = 0


def _choose_buffered_route(source: Shape, target: Shape, itemsize: int, ub_size: int, reasons: list[str]) -> _Choice:
    rank, row = len(target), target[-1] * itemsize
    row_in_registers = round_up(row, REGISTER)
    buffer = min(MAX_ROW_BUFFER, round_up(ub_size // 2 - REGISTER, REGISTER))

    def cut_last_axis(factor: int, tile: int, reason: str) -> _Choice:
        reasons.append(reason)
        return _Choice(TilingKey.PAD_CUT_LAST_AXIS, Split(rank - 1, factor), (tile + REGISTER,) * 2)

    if row_in_registers > buffer:
        return cut_last_axis(buffer // itemsize, buffer, f"a row of {row} B overflows a buffer of {buffer} B")
    if rank == 1:
        return cut_last_axis(target[-1], buffer, f"the one row of {row} B fits a buffer of {buffer} B")
    if 2 * row_in_registers > buffer:
        return cut_last_axis(target[-1], buffer, f"a buffer of {buffer} B holds only one row of {row} B")
    reasons.append(f"a buffer of {buffer} B holds two rows of {row} B or more")

    if row <= NARROW_ROW:
        reasons.append(f"rows are narrow: at most {NARROW_ROW} B")
        return _choose_indexed_route(source, target, itemsize, ub_size, reasons)

    reasons.append(f"rows are wide: over {NARROW_ROW} B")
    pitch = round_up(row, BLOCK)
    split, tile = _split_output(target, pitch, buffer)
    if 2 * (tile + pitch) > ub_size:
        # CANN divides this count of elements by the element size. That is harmless, and block_dim shows it.
        reason = f"two buffers of {tile + pitch} B would overflow the UB"
        return cut_last_axis(target[-1] // itemsize, row_in_registers, reason)
    reasons.append(f"a piece has {rank - split.axis} axes")
    return _Choice(TilingKey[f"PAD_WIDE_ROWS_{rank - split.axis}D"], split, (tile + pitch,) * 2)


def _choose_indexed_route(source: Shape, target: Shape, itemsize: int, ub_size: int, reasons: list[str]) -> _Choice:
    split, tile = _split_output(target, target[-1] * itemsize, round_up((ub_size - 512) // 4, REGISTER))
    # A scatter touches only the input, so it wins when most of what one register covers is padding.
    spanned = next(n for n in range(2, len(target) + 1) if prod(target[-n:]) * itemsize >= REGISTER)
    data, padded = prod(source[1 - spanned :]), prod(target[1 - spanned :])
    if spanned > 3:
        how = "GATHER"
        reasons.append(f"a register spans {spanned} axes, too many to scatter")
    else:
        how, share = ("SCATTER", "under") if 2 * data < padded else ("GATHER", "at least")
        unit = "row" if spanned == 2 else "plane"
        reasons.append(f"{data} of a {unit}'s {padded} elements are input: {share} half")
    axes = len(target) - split.axis
    reasons.append(f"a piece has {axes} axes")
    buffers = tile + REGISTER, tile + REGISTER, tile, tile, REGISTER
    return _Choice(TilingKey[f"PAD_{how}_{axes}D"], split, buffers, INDEXED_SLACK)


def _split_output(target: Shape, pitch: int, capacity: int) -> tuple[Split, int]:
    """The split into pieces of whole rows, and the bytes that a full piece takes."""
    split = split_rows(target, pitch, capacity, MAX_PIECE_AXES)
    return split, round_up(split.factor * prod(target[split.axis + 1 : -1]) * pitch, BLOCK)
