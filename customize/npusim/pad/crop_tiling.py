"""Pad's tiling when it only crops: no padding is positive and some is negative."""

from dataclasses import dataclass
from math import prod

from ....devices.npusim import BLOCK, Chip
from ..plan import REGISTER, Shape, Split, TilingKey, ceil_div, round_down, round_up
from .plan import CropPlan

MIN_CORE_BYTES = 1024  # Less output than this is not worth another core.
MIN_ROWS_CORE_BYTES = 4096  # The same, in rows mode.
MIN_BURST = 64  # Bytes. Shorter rows are not worth a DMA burst each.
MIN_UNALIGNED_OUTPUT = 512 << 10
UB_HELD_BACK = 8192
PACKED_UB_HELD_BACK = 768
GATHER_INDEX = 512
GATHER_SLACK = 256
# The widths of a DMA's stride fields.
GM_STRIDE_LIMIT = 1 << 32
UB_STRIDE_LIMIT = 1 << 16

_PACKED = (TilingKey.CROP_PACKED_GATHER, TilingKey.CROP_PACKED_UNALIGNED)


@dataclass(frozen=True)
class _Crop:
    """The collapsed shapes, and the quantities that the rules are stated in. A missing axis has extent 0."""

    source: Shape
    target: Shape
    before: Shape
    itemsize: int
    chip: Chip

    @property
    def rank(self) -> int:
        return len(self.target)

    @property
    def source_row(self) -> int:
        return self.source[-1] * self.itemsize

    @property
    def kept_row(self) -> int:
        return self.target[-1] * self.itemsize

    @property
    def source_height(self) -> int:
        return self.source[-2] if self.rank > 1 else 0

    @property
    def kept_height(self) -> int:
        return self.target[-2] if self.rank > 1 else 0

    @property
    def source_volume(self) -> int:
        """Bytes in the input's last three axes."""
        return prod(self.source[-3:]) * self.itemsize if self.rank > 2 else 0

    @property
    def kept_plane(self) -> int:
        """Bytes that the output's last two axes take in the UB."""
        return round_up(self.kept_height * self.kept_row, BLOCK)

    @property
    def output_bytes(self) -> int:
        return prod(self.target) * self.itemsize


def plan_crop(source: Shape, target: Shape, before: Shape, itemsize: int, chip: Chip) -> CropPlan:
    crop = _Crop(source, target, before, itemsize, chip)
    reasons = ["some padding is negative and none is positive, so this is a crop"]
    key, row_read = _choose_mode(crop, reasons), target[-1]
    core_split: Split | None = None
    buffers: tuple[int, ...] = ()
    if key is TilingKey.CROP_EMPTY:
        block_dim, ub_split = chip.core_num, Split(0, 0)
    elif key is TilingKey.CROP_ROWS:
        block_dim, row_read = _deal_rows(crop)
        ub_split, buffers = Split(0, ceil_div(target[0], block_dim)), (chip.ub_size,)
    else:
        core_split, ub_split = _choose_splits(crop, key)
        block_dim = core_split.boxes(target)
        if key in _PACKED:
            inbound, outbound = _packed_buffers(crop)
            index = (GATHER_INDEX,) if key is TilingKey.CROP_PACKED_GATHER else ()
            buffers, row_read = (inbound, inbound, outbound, outbound, *index), source[-1]
        else:
            key, buffers = _choose_variant(crop, key, ub_split, reasons), (chip.ub_size // 2,) * 2
    return CropPlan(
        tiling_key=key,
        block_dim=block_dim,
        chip=chip,
        itemsize=itemsize,
        input_shape=source,
        output_shape=target,
        before=before,
        core_split=core_split,
        ub_split=ub_split,
        row_read=row_read,
        ub_buffers=buffers,
        ub_slack=GATHER_SLACK if key is TilingKey.CROP_PACKED_GATHER else 0,
        reasons=tuple(reasons),
    )


def _choose_mode(crop: _Crop, reasons: list[str]) -> TilingKey:
    """The key, but for the variants that depend on the split."""
    if 0 in crop.target:
        reasons.append("the output is empty")
        return TilingKey.CROP_EMPTY
    cores, ub_size = crop.chip.core_num, crop.chip.ub_size
    source_width, kept_width = crop.source[-1], crop.target[-1]
    reasons.append(f"a row keeps {crop.kept_row} of its {crop.source_row} B")
    if (
        crop.rank == 2
        and crop.kept_row < REGISTER
        and crop.kept_height == crop.source_height
        and REGISTER * crop.source_height < cores * ub_size // 4
        and (kept_width > 1 or crop.kept_height <= 1024)
    ):
        reasons.append(f"all {crop.kept_height} rows of a matrix stay, and they fit the UBs at once")
        return TilingKey.CROP_ROWS

    uncropped_plane = crop.source_row * crop.kept_height
    compact = (
        crop.rank <= 4
        and uncropped_plane >= REGISTER // 2
        and (crop.source_height - crop.kept_height) * crop.source_row < GM_STRIDE_LIMIT
        and crop.source_volume < GM_STRIDE_LIMIT
    )
    if (
        compact
        and crop.source_row <= REGISTER
        and crop.source_row % BLOCK != 0
        and (uncropped_plane >= REGISTER or uncropped_plane % BLOCK == 0)
        and crop.kept_row >= MIN_BURST
        and crop.output_bytes > MIN_UNALIGNED_OUTPUT
        and source_width < 5 * kept_width
    ):
        reasons.append("rows fit a register, are not whole blocks, and keep over a fifth")
        reasons.append(f"the output has {crop.output_bytes} B, over {MIN_UNALIGNED_OUTPUT}")
        return TilingKey.CROP_PACKED_UNALIGNED
    if crop.kept_row >= MIN_BURST:
        reasons.append(f"{MIN_BURST} B or more is worth a burst")
        return TilingKey.CROP_BURST

    reasons.append(f"under {MIN_BURST} B is too short for a burst")
    uncropped_bytes = crop.output_bytes // kept_width * source_width
    input_room = ub_size * source_width // (source_width + kept_width) * cores
    if (
        compact
        and crop.source_row < MIN_BURST
        and crop.itemsize > 1
        and source_width < 10 * kept_width
        and uncropped_bytes > input_room
    ):
        reasons.append(f"rows keep over a tenth, and uncropped their {uncropped_bytes} B fill every UB")
        return TilingKey.CROP_PACKED_GATHER
    return TilingKey.CROP_STRIDED


def _deal_rows(crop: _Crop) -> tuple[int, int]:
    """The cores that a matrix's rows go to, and the elements that are read of each row."""
    row_read = crop.source[-1] if crop.source_row < REGISTER and crop.before[-1] == 0 else crop.target[-1]
    rows_per_core = crop.chip.ub_size // 4 // round_up(row_read * crop.itemsize, BLOCK)
    wanted = max(ceil_div(crop.source_height, rows_per_core), ceil_div(crop.output_bytes, MIN_ROWS_CORE_BYTES))
    return min(crop.chip.core_num, wanted), row_read


def _choose_splits(crop: _Crop, mode: TilingKey) -> tuple[Split, Split]:
    """The split among cores, and the split into pieces."""
    depth = 4 if mode is TilingKey.CROP_BURST else 5
    if crop.output_bytes <= MIN_CORE_BYTES and crop.rank <= depth:
        core_split = ub_split = Split(0, crop.target[0])
    else:
        core_split = _split_among_cores(crop, mode)
        ub_split = _split_into_pieces(crop, mode, max(crop.rank - depth, core_split.axis))
        if ub_split.axis == core_split.axis:
            ub_split = Split(ub_split.axis, min(ub_split.factor, core_split.factor))
    while mode is TilingKey.CROP_BURST and _strides_overflow(crop, crop.rank - ub_split.axis):
        ub_split = Split(ub_split.axis + 1, crop.target[ub_split.axis + 1])
    return core_split, ub_split


def _split_among_cores(crop: _Crop, mode: TilingKey) -> Split:
    target, last = crop.target, crop.rank - 1
    least = MIN_CORE_BYTES
    if mode is TilingKey.CROP_STRIDED and crop.rank > 6:
        least = min(least, prod(target[-4:]) * crop.itemsize)
    cores = min(crop.chip.core_num, ceil_div(crop.output_bytes, least))
    if crop.rank == 2 and crop.kept_row <= 4096:
        cores = min(cores, target[0])

    axis, factor = last, target[last]
    for candidate, extent in enumerate(target):
        if cores < 2 * extent:
            axis, factor = candidate, ceil_div(extent, cores)
            break
        cores //= extent
    if mode is TilingKey.CROP_BURST and axis == last:
        factor = max(factor, min(MIN_CORE_BYTES // crop.itemsize, target[last]))
    return Split(axis, factor)


def _split_into_pieces(crop: _Crop, mode: TilingKey, outermost: int) -> Split:
    packed = mode in _PACKED
    room = _packed_buffers(crop)[0] if packed else (crop.chip.ub_size - UB_HELD_BACK) // 2
    capacity, inner = room // crop.itemsize, 1
    for axis in reversed(range(outermost, crop.rank)):
        if inner * crop.target[axis] >= capacity:
            return Split(axis, capacity // inner)
        inner *= crop.source[axis] if packed and axis == crop.rank - 1 else crop.target[axis]
        if axis == crop.rank - 2 and mode is not TilingKey.CROP_STRIDED:
            inner = round_up(inner, BLOCK // crop.itemsize)
    return Split(outermost, crop.target[outermost])


def _packed_buffers(crop: _Crop) -> tuple[int, int]:
    """Half of the UB, shared between an input and an output buffer in proportion to what they hold."""
    half = (crop.chip.ub_size - PACKED_UB_HELD_BACK) // 2
    whole, kept = round_up(crop.kept_height * crop.source_row, BLOCK), crop.kept_plane
    if whole + kept >= half:
        whole, kept = crop.source[-1], crop.target[-1]
    inbound, outbound = (round_down(half * part // (whole + kept), BLOCK) for part in (whole, kept))
    return inbound, outbound + REGISTER


def _strides_overflow(crop: _Crop, piece_axes: int) -> bool:
    """Whether the outermost stride of a burst DMA over this many axes is too large for its field."""
    if piece_axes == 4:
        return crop.source_volume >= GM_STRIDE_LIMIT or crop.target[-3] * crop.kept_plane >= UB_STRIDE_LIMIT
    if piece_axes == 3:
        return crop.source_row * crop.source_height >= GM_STRIDE_LIMIT or crop.kept_plane >= UB_STRIDE_LIMIT
    return piece_axes == 2 and crop.source_row >= GM_STRIDE_LIMIT


def _choose_variant(crop: _Crop, mode: TilingKey, ub_split: Split, reasons: list[str]) -> TilingKey:
    if ub_split.axis == crop.rank - 1:
        reasons.append("a piece lies within one row")
        return TilingKey.CROP_BURST_RUN if mode is TilingKey.CROP_BURST else TilingKey.CROP_STRIDED_RUN
    reasons.append(f"a piece has {crop.rank - ub_split.axis} of the {crop.rank} axes")
    if mode is TilingKey.CROP_STRIDED:
        return TilingKey.CROP_STRIDED
    return TilingKey.CROP_BURST_MATRIX if crop.rank == 2 else TilingKey.CROP_BURST
