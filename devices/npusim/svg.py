"""The pieces of SVG that the simulator's pictures share."""

import colorsys
from collections.abc import Iterable
from html import escape

WIDTH, MARGIN = 960, 24
INK, FAINT, RULE = "#1f2328", "#59636e", "#d1d9e0"


def document(title: str, summary: str, height: int, parts: Iterable[str]) -> str:
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif">',
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8" fill="#fff" stroke="{RULE}"/>',
        text(MARGIN, 36, title, size=min(18, 1500 // len(title)), colour=INK),
        text(MARGIN, 58, summary, size=13),
    ]
    return "\n".join([*head, *parts, "</svg>\n"])


def text(x: float, y: float, words: str, size: int = 11, colour: str = FAINT, anchor: str = "start") -> str:
    style = f'font-size="{size}" fill="{colour}" text-anchor="{anchor}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escaped(words)}</text>'


def escaped(words: str) -> str:
    """XML has no way at all to write most control characters."""
    return escape("".join(char if char.isprintable() or char == "\n" else " " for char in words))


def nth_colour(number: int, lightness: float = 0.74) -> str:
    # Steps of the golden angle keep neighbouring numbers far apart in hue.
    channels = colorsys.hls_to_rgb((0.58 + number * 0.381966) % 1, lightness, 0.58)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
