"""SequenceLen. It reads no tensor, so it serves every device."""

from typing import Any

from ...dispatcher import OpRunner, register


@register("SequenceLen", device="*")
def sequence_len(op: OpRunner, sequence: tuple[Any, ...]) -> int:
    return len(sequence)
