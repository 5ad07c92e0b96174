"""Draws one core of a traced launch: a column for each pipe, with each step as high as what it waits for allows."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .pipes import Pipe
from .sanitizer import source_text
from .state import Launch, Recording, Step
from .svg import FAINT, INK, MARGIN, RULE, WIDTH, document, escaped, nth_colour, text

_COLUMNS = {  # In the order in which data flows.
    Pipe.S: "scalar",
    Pipe.MTE2: "copies in",
    Pipe.MTE1: "copies to L0",
    Pipe.M: "cube",
    Pipe.FIX: "copies from L0C",
    Pipe.V: "vector",
    Pipe.MTE3: "copies out",
}
_LEGEND = "An arrow goes from a set to its wait. Colours are buffers. The picture shows order, not time."
_RED, _PALE = "#cf222e", "#f6f8fa"
_OPERATION_HEIGHT, _SIGNAL_HEIGHT, _GAP = 34, 15, 4
_STEPS_PER_OPERATION = 8  # Bounds the picture of a kernel that does little but synchronise.
_CHARACTER_WIDTH = 5.3


class _Box(NamedTuple):
    x: float  # Its centre.
    top: float
    width: float
    height: float

    @property
    def y(self) -> float:
        return self.top + self.height / 2


def draw(launch: Launch, recording: Recording, core: int, limit: int) -> str:
    steps = [step for step in recording.steps if step.core == core]
    blamed = [step for step in recording.blamed if step.core == core]
    shown = _choose(steps, blamed, limit, to_the_end=bool(recording.report) and core == recording.reported_core)
    pipes = [pipe for pipe in _COLUMNS if any(step.pipe is pipe for step in shown)] or [Pipe.S]
    pitch = (WIDTH - 2 * MARGIN) / len(pipes)
    centres = {pipe: MARGIN + (number + 0.5) * pitch for number, pipe in enumerate(pipes)}
    top = 128 if recording.report else 106
    boxes = _lay_out(shown, centres, min(pitch - 14, 190), top, launch.pipelined)
    bottom = max((box.top + box.height for box in boxes.values()), default=top) + 10

    parts = []
    if report := recording.report:
        parts.append(text(MARGIN, 80, report, min(13, 1700 // len(report)), _RED))
    for pipe, x in centres.items():
        parts.append(text(x, top - 16, f"{pipe.name}: {_COLUMNS[pipe]}", 13, INK, "middle"))
        parts.append(f'<path d="M{x:.1f} {top - 8}V{bottom:.1f}" stroke="{RULE}"/>')
    parts += [_arrow(boxes[step.awaited], box) for step, box in boxes.items() if step.awaited in boxes]
    colours: dict[str, str] = {}
    for step, box in boxes.items():
        parts += _step(step, box, _fill(step, colours), step in blamed)
    if len(blamed) == 2:
        parts.append(_link(*(boxes[step] for step in blamed)))
    parts.append(text(MARGIN, bottom + 22, _LEGEND))
    title = f"{launch.op}, core {core} of {launch.block_dim}"
    return document(title, _summary(launch, steps, shown), round(bottom + 38), parts)


def _summary(launch: Launch, steps: Sequence[Step], shown: Sequence[Step]) -> str:
    total, drawn = (sum(step.kind == "operation" for step in each) for each in (steps, shown))
    facts = [
        f"key {launch.tiling_key}",
        "pipelined" if launch.pipelined else "not pipelined: each operation ends before the next starts",
        f"operations {total:,}",
    ]
    if len(shown) < len(steps):
        facts.append(f"drawn {drawn}; the rest are left out")
    return "  ·  ".join(facts)


def _choose(steps: Sequence[Step], blamed: Sequence[Step], limit: int, to_the_end: bool) -> list[Step]:
    """The blamed steps, and as many others from one end as make up `limit` operations."""
    chosen = set(blamed)
    operations = sum(step.kind == "operation" for step in blamed)
    for step in (steps[::-1] if to_the_end else steps)[: limit * _STEPS_PER_OPERATION]:
        operations += step.kind == "operation" and step not in chosen
        if operations > limit:
            break
        chosen.add(step)
    return sorted(chosen, key=lambda step: step.number)


def _lay_out(
    steps: Sequence[Step], centres: dict[Pipe, float], width: float, top: float, pipelined: bool
) -> dict[Step, _Box]:
    boxes: dict[Step, _Box] = {}
    free = dict.fromkeys(centres, top)  # Where each column's next step may start.
    for step in steps:
        if step.pipe is None:
            box = _Box(WIDTH / 2, max(free.values()), WIDTH - 2 * MARGIN, _SIGNAL_HEIGHT)
        elif step.kind == "operation":
            box = _Box(centres[step.pipe], free[step.pipe], width, _OPERATION_HEIGHT)
        else:
            after = boxes[step.awaited].top + _SIGNAL_HEIGHT + _GAP if step.awaited in boxes else top
            box = _Box(centres[step.pipe], max(free[step.pipe], after), min(width, 150) - 20, _SIGNAL_HEIGHT)
        boxes[step] = box
        holds_up_all = step.pipe is None or step.pipe is Pipe.S or not pipelined
        for pipe in free:
            if holds_up_all or pipe is step.pipe:
                free[pipe] = max(free[pipe], box.top + box.height + _GAP)
    return boxes


def _fill(step: Step, colours: dict[str, str]) -> str:
    """The colour of the step's last buffer. Tensors and events have none."""
    buffers = [name for name in step.operands if " buffer " in name]
    return colours.setdefault(buffers[-1], nth_colour(len(colours), 0.86)) if buffers else _PALE


def _step(step: Step, box: _Box, fill: str, is_blamed: bool) -> Iterator[str]:
    names = [name.replace(" buffer ", "#") for name in step.operands]
    if step.kind == "operation":
        sources = ", ".join(name for name in dict.fromkeys(names) if name != names[-1])
        operands = f"{sources} → {names[-1]}" if sources else names[-1]
        lines = [(14, f"{step.call}, line {step.line[1]}", 11), (27, operands, 10)]
    else:
        lines = [(11, " ".join([step.call, *names]), 10)]
    filename, lineno = step.line
    tip = f"{os.path.basename(filename)}:{lineno}\n{source_text(step.line)}"
    outline = f'stroke="{_RED}" stroke-width="2.5"' if is_blamed else f'stroke="{FAINT}" stroke-width="0.6"'
    yield f'<g class="{step.kind}{" blamed" * is_blamed}"><title>{escaped(tip)}</title>'
    yield (
        f'<rect x="{box.x - box.width / 2:.1f}" y="{box.top:.1f}" width="{box.width:.1f}" height="{box.height}" '
        f'rx="{3 if step.kind == "operation" else 7}" fill="{fill}" {outline}/>'
    )
    room = int(box.width / _CHARACTER_WIDTH)
    for offset, words, size in lines:
        fitting = words if len(words) <= room else f"{words[: room - 1]}…"
        yield text(box.x, box.top + offset, fitting, size, INK, "middle")
    yield "</g>"


def _facing(start: _Box, end: _Box) -> tuple[float, float]:
    """The edges that two boxes in different columns turn to each other."""
    side = 1 if end.x > start.x else -1
    return start.x + side * start.width / 2, end.x - side * end.width / 2


def _curve(x0: float, y0: float, x1: float, y1: float, bend: float) -> str:
    return f"M{x0:.1f} {y0:.1f}C{bend:.1f} {y0:.1f} {bend:.1f} {y1:.1f} {x1:.1f} {y1:.1f}"


def _arrow(start: _Box, end: _Box) -> str:
    x0, x1 = _facing(start, end)
    back = -5 if x1 > x0 else 5
    path = _curve(x0, start.y, x1, end.y, (x0 + x1) / 2) + f"m{back} -3l{-back} 3l{back} 3"
    return f'<path class="flag" d="{path}" fill="none" stroke="{FAINT}"/>'


def _link(first: _Box, second: _Box) -> str:
    """Joins the two steps of a report."""
    if first.x == second.x:
        x0 = x1 = first.x + first.width / 2
        bend = x0 + 24
    else:
        x0, x1 = _facing(first, second)
        bend = (x0 + x1) / 2
    path = _curve(x0, first.y, x1, second.y, bend)
    return f'<path class="conflict" d="{path}" fill="none" stroke="{_RED}" stroke-width="2" stroke-dasharray="5 3"/>'
