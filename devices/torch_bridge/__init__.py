"""Makes a Device into a torch device. Only `enable_device` changes torch; importing this does not."""

from ...dispatcher.call.op import Operator, find_foreign
from .enable import enable_device

__all__ = ["enable_device"]


def _find_aten_op(name: str) -> Operator:
    from . import aten_op  # Late, so that CPU ops work even on a torch whose private APIs have moved.

    return aten_op.find(name)


find_foreign.append(_find_aten_op)
