"""The commonest fallback in a straight line: tensors and scalars in, one new tensor out, and nobody watching.

It does what `serving` would, in about half the time, and leaves to it whatever it does not recognise.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import profiler, torch_private
from ...dispatcher.call import fallbacks
from .aten_op import AtenOp
from .interrupts import held
from .memory import Memory, alias, set_storage
from .serving import serve

_SCALAR_TYPES = {"int", "SymInt", "float", "bool", "number", "str"}


def applies(memory: Memory, op: AtenOp) -> bool:
    arguments, returns = op.schema.arguments, op.schema.returns
    kinds = {str(a.type).replace("Optional[", "").replace("List[int", "int").rstrip("]") for a in arguments}
    return (
        memory.adopts
        and kinds <= {"Tensor", *_SCALAR_TYPES}
        and [(str(result.type), result.alias_info) for result in returns] == [("Tensor", None)]
        and not op.written_slots
        and not any(word in op.name for word in ("sparse", "quantiz", "nested", "mkldnn"))
    )


def build(memory: Memory, op: AtenOp) -> Callable[..., Any]:
    device, name, call, slots = memory.device, op.name, op.call, op.tensor_slots
    device_name, kernels, yaml_op = device.name, op.kernels, op.twin and op.twin.op
    blank_tensor, rules, profiles = torch_private.blank_tensor, fallbacks.rules, profiler.active

    def fall_back(*args: Any, **kwargs: Any) -> Any:
        if rules or profiles or held or kernels or (yaml_op and device_name in yaml_op.kernels):
            return serve(memory, op, *args, **kwargs)
        lent = list(args)
        for slot in slots:
            if slot >= len(lent):
                if op.names[slot] in kwargs:
                    return serve(memory, op, *args, **kwargs)
            elif type(tensor := lent[slot]) in (Tensor, torch.nn.Parameter) and not tensor.is_cpu:
                if (twin := _twin(tensor)) is None:
                    return serve(memory, op, *args, **kwargs)
                lent[slot] = twin
            elif isinstance(tensor, Tensor) or (tensor is not None and not op.takes_numbers):
                return serve(memory, op, *args, **kwargs)

        device.synchronize()
        result = call(*lent, **kwargs)
        host = None if result is None else result.untyped_storage()
        if host is None or not host.resizable() or result.is_conj() or result.is_neg():
            return serve(memory, op, *args, **kwargs)  # Such as an op that handed back its own input.
        fallbacks.count(name)
        output = blank_tensor(result.dtype)
        set_storage(output, memory.storage_from(host), result.storage_offset(), result.shape, result.stride())
        return output

    return fall_back


def _twin(tensor: Any) -> Tensor | None:
    """A CPU tensor over the same bytes, to be read. A block keeps its last one, as weights are lent again and again."""
    storage = tensor.untyped_storage()
    block = storage.pyboost_block
    layout = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    if storage.pyboost_start:
        return None
    kept = block.twin
    if kept is None or kept[0] != layout:
        if block.host is None:
            return None
        kept = block.twin = layout, alias(tensor, block.host)
    return kept[1]  # type: ignore[no-any-return]
