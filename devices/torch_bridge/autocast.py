"""`torch.autocast` on the device. It casts the ops that it casts on the CPU, where most of them will run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import torch_private
from ...dispatcher.tensors import map_tensors, tensors_in

_LOWER_PRECISION = {
    *("conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("_convolution", "addbmm", "addmm", "baddbmm", "bmm", "linalg_vecdot", "linear", "matmul", "mm", "prelu"),
    *("_native_multi_head_attention", "scaled_dot_product_attention"),
}
_SELF_PROMOTING = {"cat", "stack"}


def kernels(device: str) -> dict[str, Callable[..., Any]]:
    found: dict[str, Callable[..., Any]] = {}
    for name in torch_private.ops_with_kernel("AutocastCPU"):
        packet = name.removeprefix("aten::").partition(".")[0]
        if name.startswith("aten::") and packet not in _SELF_PROMOTING:
            found[name] = partial(_run, device, name, packet)
    return found


def _run(device: str, name: str, packet: str, /, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype(device) if packet in _LOWER_PRECISION else torch.float32
    if packet == "index_copy":  # It takes the widest of its dtypes.
        dtypes = {tensor.dtype for tensor in tensors_in([*args, *kwargs.values()]) if _is_eligible(tensor)}
        dtype = dtypes.pop() if len(dtypes) == 1 else torch.float32

    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if _is_eligible(tensor) else tensor

    with torch_private.without_autocast():
        options = {key: map_tensors(cast, value) for key, value in kwargs.items()}
        return torch_private.overload_named(name)(*map_tensors(cast, args), **options)


def _is_eligible(tensor: Tensor) -> bool:
    return not tensor.is_cpu and tensor.is_floating_point() and tensor.dtype != torch.float64
