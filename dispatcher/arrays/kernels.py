"""Calls a kernel that takes and returns arrays."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..call import outputs
from ..call.op import Op
from ..errors import ArgumentTypeError, DeviceError, Unsupported
from ..schema.spec import TensorSpec
from ..signals import suppress
from ..tensors import map_tensors
from .device import ArrayDevice, array_of, check_has, store, tensor_of

_ONLY_WRITE_OUT = ("PrimCopy", "PrimIota", "PrimUniform")  # Their kernels get a spec for it: there is nothing to read.


def on_arrays(device: ArrayDevice, op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
    """The kernel as one of tensors. For an argument that the op writes, it returns the new value."""
    returned = [op.names.index(result.inplace) for result in op.schema.returns if result.inplace]
    is_functional = returned == list(op.written_slots) and not any(op.schema.args[s].type.depth for s in returned)

    def as_array(tensor: Tensor) -> Any:
        return array_of(device, tensor)

    def as_tensors(value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return [as_tensors(item) for item in value]
        return value if value is None or type(value) in (bool, int, float) else tensor_of(device, value)

    def kernel(runner: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_functional:
            raise Unsupported("it writes to an argument that it does not return, which a kernel of arrays cannot")
        given = [*args, *kwargs.values()]
        if op.name == "PrimUniform" and not isinstance(given[1], Tensor):  # In a compiled graph it is one already.
            args = args[0], tensor_of(device, device.upload(torch.tensor(args[1], device="cpu")))
        elif op.name != "PrimUniform":
            with suppress(NotImplementedError):  # It may have no rule, or a shape that depends on values.
                runner.infer(*args, **kwargs)
        if op.name in _ONLY_WRITE_OUT:
            check_has(device, args[0].dtype)
            args = TensorSpec(args[0].shape, args[0].dtype), *args[1:]
        result = function(
            runner, *map_tensors(as_array, args), **{k: map_tensors(as_array, v) for k, v in kwargs.items()}
        )
        try:
            new = [as_tensors(item) for item in outputs.new_in(op, result)]
            values = result if len(op.schema.returns) > 1 else [result]
            for declared, array in zip(op.schema.returns, values, strict=False):
                if declared.inplace:
                    _write(device, given[op.names.index(declared.inplace)], array, op, declared.inplace)
        except ArgumentTypeError as error:
            raise DeviceError(f"its {device.name} kernel returned the wrong thing: {error}") from None
        return outputs.result_of(op, tuple(given), new)

    return kernel


def _write(device: ArrayDevice, target: Tensor, array: Any, op: Op, name: str) -> None:
    if name in op.keywords and hasattr(array, "shape") and target.shape != tuple(array.shape):
        target.resize_(tuple(array.shape))  # as any `out` is
    store(device, target, array)
