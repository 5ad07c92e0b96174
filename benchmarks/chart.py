"""Draws ratios as an SVG bar chart, on a log scale that starts each bar at 1."""

import math
from collections.abc import Mapping, Sequence
from html import escape

_COLOURS = ("#d9622b", "#2f6fad")
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW, _BAR = 820, 250, 770, 62, 26, 10


def bar_chart(title: str, series: Sequence[str], rows: Mapping[str, Sequence[float]]) -> str:
    powers = [math.log2(ratio) for ratios in rows.values() for ratio in ratios]
    low, high = min(math.floor(min(powers)), -1), math.ceil(max(powers))
    bottom = _TOP + _ROW * len(rows)

    def x(ratio: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (math.log2(ratio) - low) / (high - low)

    def text(left: float, top: float, words: str, style: str = "") -> str:
        return f'<text x="{left:.0f}" y="{top:.0f}" {style}>{escape(words)}</text>'

    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 26, title, 'font-size="16" font-weight="bold"'),
    ]
    for index, (name, colour) in enumerate(zip(series, _COLOURS, strict=True)):
        parts.append(text(_RIGHT - 200 + 110 * index, 26, f"■ {name}", f'fill="{colour}" font-size="13"'))
    for power in range(low, high + 1):
        at = x(2.0**power)
        parts.append(f'<path d="M{at:.0f} {_TOP - 4}V{bottom}" stroke="{"#ddd" if power else "#444"}"/>')
        parts.append(text(at, _TOP - 10, f"{2.0**power:g}x", 'text-anchor="middle"'))
    for row, (label, ratios) in enumerate(rows.items()):
        parts.append(text(_LEFT - 10, _TOP + _ROW * row + 15, label, 'text-anchor="end"'))
        for index, (ratio, colour) in enumerate(zip(ratios, _COLOURS, strict=True)):
            top, (start, end) = _TOP + _ROW * row + (_BAR + 1) * index, sorted((x(1), x(ratio)))
            parts.append(f'<rect x="{start:.0f}" y="{top}" width="{end - start:.0f}" height="{_BAR}" fill="{colour}"/>')
            parts.append(text(end + 4, top + 9, f"{ratio:.1f}", f'font-size="10" fill="{colour}"'))
    size, font = f'width="{_WIDTH}" height="{bottom + 12}"', 'font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([opening, *parts, "</svg>", ""])
