"""Draws a plan: the output cut into pieces and coloured by core, above a bar for each core's load."""

from collections.abc import Iterator
from math import prod, sqrt

from ..devices.npusim.svg import FAINT, INK, MARGIN, RULE, WIDTH, document, nth_colour, text
from ..npusim import Plan

LEFT = 124
PLOT_WIDTH = WIDTH - LEFT - MARGIN
MAP_TOP, MAX_MAP_HEIGHT, MAX_ROW_HEIGHT = 104, 300, 44
BARS_HEIGHT = 96
MAX_PIECES = 2048  # Beyond this they are specks, so the map samples them.


def draw(plan: Plan, title: str) -> str:
    total = prod(plan.output_shape)
    row_length = _row_length(plan, total)
    rows = -(-total // row_length)
    row_height = min(MAX_ROW_HEIGHT, MAX_MAP_HEIGHT / rows)
    bars_top = MAP_TOP + rows * row_height + 48
    height = round(bars_top + BARS_HEIGHT + 36)
    summary = (
        f"key {int(plan.tiling_key)} {plan.tiling_key.name}  ·  pieces {plan.piece_count:,}  ·  "
        f"idle cores {plan.idle_cores} of {plan.chip.core_num}  ·  UB {plan.ub_bytes:,} of {plan.chip.ub_size:,} B"
    )
    drawn = "sampled" if plan.piece_count > MAX_PIECES else "one box per piece"
    parts = [
        text(LEFT, MAP_TOP - 10, f"The output in memory order, {drawn}, coloured by core", size=13, colour=INK),
        text(LEFT - 8, MAP_TOP - 10, "element", anchor="end"),
        *_map(plan, total, row_length, row_height),
        text(LEFT, bars_top - 12, "Elements written by each core", size=13, colour=INK),
        *_bars(plan, bars_top),
    ]
    return document(title, summary, height, parts)


def _row_length(plan: Plan, total: int) -> int:
    """How many elements to draw side by side: enough for wide boxes, and so that the cuts line up."""
    columns = max(1, round(sqrt(1.5 * min(plan.piece_count, MAX_PIECES))))
    if plan.piece_count > MAX_PIECES:
        return -(-total // columns)
    piece = plan.piece_at(0).stop
    period = prod(plan.output_shape[plan.ub_split.axis :]) if plan.ub_split else total
    periods = round(columns * (total // period) / plan.piece_count)
    return min(total, periods * period if periods else columns * piece)


def _map(plan: Plan, total: int, row_length: int, row_height: float) -> Iterator[str]:
    least = -(-total // MAX_PIECES) if plan.piece_count > MAX_PIECES else 1
    start = 0
    while start < total:
        piece = plan.piece_at(start)
        row, column = divmod(start, row_length)
        stop = min(max(piece.stop, start + least), (row + 1) * row_length, total)
        x, y = LEFT + PLOT_WIDTH * column / row_length, MAP_TOP + row * row_height
        width = PLOT_WIDTH * (stop - start) / row_length
        tip = f"core {piece.core}: elements {piece.start:,} to {piece.stop - 1:,}"
        yield _box(x, y, width, row_height, piece.core, tip, "piece")
        if width >= 7 * len(str(piece.core)) + 4 and row_height >= 13:
            yield text(x + width / 2, y + row_height / 2 + 4, str(piece.core), colour=INK, anchor="middle")
        if column == 0 and row % -(-15 // row_height) == 0:
            yield text(LEFT - 8, y + row_height / 2 + 4, _count(start), anchor="end")
        start = stop


def _bars(plan: Plan, top: float) -> Iterator[str]:
    cores, loads, floor = plan.chip.core_num, plan.loads, top + BARS_HEIGHT
    width, most = PLOT_WIDTH / cores, max(loads)
    for core, load in enumerate(loads):
        if load:
            height = max(1.5, BARS_HEIGHT * load / most)
            yield _box(LEFT + core * width, floor - height, width, height, core, f"core {core}: {load:,}", "load")
    yield f'<path d="M{LEFT} {floor:.1f}h{PLOT_WIDTH}" stroke="{FAINT}"/>'
    # The idle cores are always the last ones.
    if (idle := plan.idle_cores * width) > 0:
        yield (
            f'<rect x="{WIDTH - MARGIN - idle:.1f}" y="{top:.1f}" width="{idle:.1f}" height="{BARS_HEIGHT}" '
            f'fill="#f6f8fa" stroke="{RULE}" stroke-dasharray="3"/>'
        )
    if idle > 30:
        yield text(WIDTH - MARGIN - idle / 2, top + BARS_HEIGHT / 2 + 4, "idle", anchor="middle")
    for core in range(0, cores, 1 if cores <= 32 else 8):
        yield text(LEFT + (core + 0.5) * width, floor + 16, str(core), anchor="middle")
    yield text(LEFT - 8, top + 9, _count(most), anchor="end")
    yield text(LEFT - 8, floor + 16, "core", anchor="end")


def _box(x: float, y: float, width: float, height: float, core: int, tip: str, kind: str) -> str:
    return (
        f'<rect class="{kind}" x="{x:.1f}" y="{y:.1f}" width="{width:.2f}" height="{height:.1f}" '
        f'fill="{nth_colour(core)}" stroke="#fff" stroke-width="{min(1, width / 8, height / 8):.2f}">'
        f"<title>{tip}</title></rect>"
    )


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**12 else f"{number:.3e}"
