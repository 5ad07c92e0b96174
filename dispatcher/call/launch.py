"""The one place where a plugin device's kernel starts, so that a tool can stand in between."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import DeviceError, describe
from ..tensors import tensors_in


class Launch(NamedTuple):
    op: str
    place: torch.device
    names: tuple[str, ...]
    args: tuple[Any, ...]  # in plain form, one for each name
    run: Callable[[], Any]  # the device's kernel on `args`
    on_cpu: Callable[..., Any] | None  # the same op, to be called with CPU copies of `args`


interceptors: list[Callable[[Launch], Any]] = []
"""If there are any, the last is called in place of `Launch.run`."""


def start(launch: Launch, outputs: int) -> Any:
    result = interceptors[-1](launch) if interceptors else launch.run()
    count = len(result) if outputs > 1 and isinstance(result, (tuple, list)) else int(result is not None)
    if outputs and count != outputs:
        raise DeviceError(f"its {launch.place.type} kernel must return {outputs} output(s), not {describe(result)}")
    for tensor in tensors_in([result]):
        if tensor.device.type != launch.place.type:
            raise DeviceError(f"its {launch.place.type} kernel returned a tensor on {tensor.device}")
    return result


def prepare(tensor: Tensor, place: torch.device) -> Tensor:
    """A tensor as a kernel may expect it: on the device, and with its values really in its memory."""
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    return tensor.to(place) if tensor.is_cpu else tensor
