"""`nn.DataParallel`, which has one device and so nothing to divide."""

import itertools
from typing import Any

import torch
from torch import nn

from ...dispatcher import torch_private
from . import patches


def patch(place: torch.device) -> None:
    """Left alone, it would move a CPU model to the device, and then look for CUDA's scatter."""
    patches.hide_from_data_parallel(place.type)
    forward = nn.DataParallel.forward

    def with_inputs_moved(self: Any, *args: Any, **kwargs: Any) -> Any:
        first = next(itertools.chain(self.parameters(), self.buffers()), None)
        if first is not None and first.device == place:
            args, kwargs = torch_private.tree_map_only(torch.Tensor, lambda tensor: tensor.to(place), (args, kwargs))
        return forward(self, *args, **kwargs)

    nn.DataParallel.forward = with_inputs_moved  # type: ignore[method-assign]
