"""`pyboost explain`: which kernel a Pad or a Tile takes on npusim, how the cores share it, and what one does."""

import argparse
import re
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import torch

from ..customize.npusim.explanation import MOVEMENT, Explanation, explain_pad, explain_tile
from ..customize.npusim.plan import family_of
from ..devices.torch_bridge import enable_device
from ..dispatcher import ArgumentValueError, OpRunner, TensorSpec
from ..dispatcher.errors import dtype_name
from ..dispatcher.schema.enums import DTYPE_BY_NAME
from ..dispatcher.signals import unless_interrupt
from ..dispatcher.text import suggest
from ..npusim import Chip, Plan, trace, use_chip
from .explain_svg import draw
from .output import add_json_flag, print_json, print_table, show

_MAX_RUN_BYTES = 1 << 30
_UNITS = {"aicore": "the AI Core", "aicpu": "the AI CPU", "fallback": "the host, as a fallback", "none": "nothing"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ops = parser.add_subparsers(dest="explained_op", metavar="{pad,tile}", required=True)
    for name, flag, metavar, meaning in (
        ("pad", "--paddings", "BEFORE,AFTER", "one pair per axis, first axis first; a negative amount crops"),
        ("tile", "--multiples", "N,N", "how many times to repeat each axis"),
    ):
        op = ops.add_parser(name, help=f"explain a call of pb.{name}")
        # argparse would take the pair -1,2 for an option.
        op._negative_number_matcher = re.compile(r"-\d")
        op.add_argument("--shape", nargs="+", required=True, metavar="N,N", help="the input's extents")
        op.add_argument("--dtype", default="float32", help="a torch dtype (default: %(default)s)")
        op.add_argument(flag, nargs="+", required=True, metavar=metavar, help=meaning)
        op.add_argument("--cores", type=int, default=Chip.core_num, metavar="N", help="default: %(default)s")
        op.add_argument("--ub-size", type=int, default=Chip.ub_size, metavar="BYTES", help="default: %(default)s")
        op.add_argument("--svg", type=Path, metavar="FILE", help="draw the pieces and each core's load")
        op.add_argument("--pipes", type=Path, metavar="FILE", help="run the call, and draw one core's pipes as SVG")
        op.add_argument("--pipes-of", type=int, metavar="CORE", help="the core that --pipes draws (default: 0)")
        # Suppressed, so that it does not undo a --json given before the op.
        add_json_flag(op, default=argparse.SUPPRESS)
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    shape = _integers("--shape", " ".join(args.shape))
    if min(shape, default=0) < 0:
        raise ArgumentValueError(f"--shape must hold no negative extent, got {shape}")
    input, chip = TensorSpec(shape, _dtype(args.dtype)), Chip(args.cores, args.ub_size)
    amounts: Sequence[object]
    if args.explained_op == "pad":
        call = explain_pad(input, amounts := _pairs(" ".join(args.paddings)), chip)
    else:
        call = explain_tile(input, amounts := _integers("--multiples", " ".join(args.multiples)), chip)

    if args.pipes_of is not None and not args.pipes:
        raise ArgumentValueError("--pipes-of needs --pipes FILE")
    pictures = {}
    if args.svg:
        pictures[args.svg] = draw(_plan_to_draw("--svg", call), _headline(call))
    if args.pipes:
        pictures[args.pipes] = _draw_pipes(call, amounts, args.pipes_of or 0)
    if args.svg and args.pipes and args.svg.resolve() == args.pipes.resolve():
        raise ArgumentValueError(f"--svg and --pipes both name {args.svg}")
    _save(pictures)
    if args.json:
        print_json(_as_json(call))
    else:
        show(_headline(call))
        print_table(["fact", "value"], _as_text(call).items(), header=False)
    return 0


def _integers(flag: str, text: str) -> tuple[int, ...]:
    """Reads 2,3 as well as 2x3, 2 3, (2, 3) and [2, 3]."""
    words = re.split(r"\s*[,x]\s*|\s+", text.strip("()[], "))
    if words == [""]:
        return ()
    if not all(re.fullmatch(r"[-+]?[0-9]{1,19}", word) for word in words):
        raise ArgumentValueError(f"{flag} must be integers that fit int64, such as 2,3, got {text!r}")
    return tuple(map(int, words))


def _pairs(text: str) -> list[tuple[int, ...]]:
    """Reads 1,2 3,4 as well as (1,2) (3,4) and [[1, 2], [3, 4]]. Pad's own rule checks the lengths."""
    groups = re.split(r"[][();]|(?<=\d)\s+(?=[-+\d])", text)
    pairs = [pair for group in groups if (pair := _integers("--paddings", group))]
    return [sum(pairs, ())] if all(len(pair) == 1 for pair in pairs) else pairs


def _dtype(name: str) -> torch.dtype:
    if (dtype := DTYPE_BY_NAME.get(name.removeprefix("torch."))) is None:
        raise ArgumentValueError(f"--dtype {name!r} is not a torch dtype{suggest(name, DTYPE_BY_NAME)}")
    return dtype


def _plan_to_draw(flag: str, call: Explanation) -> Plan:
    if call.plan is None or call.note:
        raise ArgumentValueError(f"{flag} has no pieces to draw: {call.note}")
    return call.plan


def _draw_pipes(call: Explanation, amounts: Sequence[object], core: int) -> str:
    plan = _plan_to_draw("--pipes", call)
    if not 0 <= core < plan.busy_cores:
        raise ArgumentValueError(f"--pipes-of must be a core with work, from 0 to {plan.busy_cores - 1}, got {core}")
    if (nbytes := plan.bytes_written + prod(call.input.shape) * plan.itemsize) > _MAX_RUN_BYTES:
        raise ArgumentValueError(f"--pipes runs the call, so its tensors may have 1 GiB at most, got {nbytes:,} B")
    # What Pad and Tile do never depends on the values.
    input = torch.empty(call.input.shape, dtype=call.input.dtype, device=enable_device("npusim"))
    with use_chip(plan.chip), trace() as recorded:
        OpRunner(call.op)(input, amounts)
    return recorded.svg(core)


def _save(pictures: dict[Path, str]) -> None:
    for path in pictures:  # First, so that one bad path leaves the other picture unwritten too.
        if path.is_dir() or not path.parent.is_dir():
            raise ArgumentValueError(f"cannot write {path}: it must be a file in a folder that exists")
    for path, picture in pictures.items():
        try:
            path.write_text(picture, encoding="utf-8")
        except unless_interrupt(OSError) as error:
            raise ArgumentValueError(f"cannot write {path}: {error.strerror}") from None


def _headline(call: Explanation) -> str:
    return f"{call.op} {dtype_name(call.input.dtype)} {call.input.shape} to {call.output.shape}"


def _as_json(call: Explanation) -> dict[str, Any]:
    facts = {
        "op": call.op,
        "dtype": dtype_name(call.input.dtype),
        "shape": call.input.shape,
        "output_shape": call.output.shape,
        "unit": call.unit,
        "note": call.note,
        "tiling_key": None,
    }
    if (plan := call.plan) is None:
        return facts
    return facts | {
        "tiling_key": int(plan.tiling_key),
        "kernel": plan.tiling_key.name,
        "reasons": plan.reasons,
        "core_num": plan.chip.core_num,
        "ub_size": plan.chip.ub_size,
        "block_dim": plan.block_dim,
        "workspace": plan.workspace,
        "collapsed_input": plan.input_shape,
        "collapsed_output": plan.output_shape,
        "ub_split": plan.ub_split._asdict() if plan.ub_split and plan.piece_count else None,
        "pieces": plan.piece_count,
        "ub_buffers": plan.ub_buffers,
        "ub_bytes": plan.ub_bytes,
        "idle_cores": plan.idle_cores,
        "loads": plan.loads,
        "bytes_read": plan.bytes_read,
        "bytes_written": plan.bytes_written,
    }


def _as_text(call: Explanation) -> dict[str, str]:
    facts = {"runs on": _UNITS[call.unit] + (call.note and f": {call.note}")}
    if (plan := call.plan) is None:
        return facts
    return facts | {
        "key": f"{int(plan.tiling_key)} {plan.tiling_key.name}",
        "because": "\n".join(plan.reasons),
        "kernel": MOVEMENT[family_of(plan.tiling_key)],
        "collapsed": f"{plan.input_shape} to {plan.output_shape}",
        "split": _split(plan),
        "UB": _ub(plan),
        "cores": _cores(plan),
        "moved": f"{plan.bytes_read:,} B read, {plan.bytes_written:,} B written",
        "workspace": f"{plan.workspace:,} B",
    }


def _split(plan: Plan) -> str:
    if not plan.piece_count:
        return "no pieces"
    how = f"axis {plan.ub_split.axis} by {plan.ub_split.factor:,}" if plan.ub_split else "by steps of threads"
    return (
        f"{how}: {plan.piece_count:,} piece{'s' * (plan.piece_count > 1)} of up to {plan.piece_at(0).stop:,} elements"
    )


def _ub(plan: Plan) -> str:
    if not plan.ub_buffers:
        return "not used"
    sizes = " + ".join(f"{plan.ub_buffers.count(size)} x {size:,}" for size in dict.fromkeys(plan.ub_buffers))
    over = f", within CANN's slack of {plan.ub_slack} B" if plan.ub_bytes > plan.chip.ub_size else ""
    return f"{plan.ub_bytes:,} of {plan.chip.ub_size:,} B ({plan.ub_bytes / plan.chip.ub_size:.0%}): {sizes}{over}"


def _cores(plan: Plan) -> str:
    text = f"{plan.block_dim} launched (block dim), {plan.idle_cores} of {plan.chip.core_num} idle"
    if busy := [load for load in plan.loads if load]:
        spread = " to ".join(f"{load:,}" for load in sorted({min(busy), max(busy)}))
        text += f"\na busy core writes {spread} elements"
    return text
