"""int64 on a device that has only int32: each element is moved and compared as its two words.

torch's indices and labels are int64 whatever the device has, so the rules must at least take them in and give them
out. Arithmetic on them falls back.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import indices
from ...dispatcher.call.op import OPS
from ...dispatcher.call.route import launch
from ...dispatcher.device import bridge_of
from ...dispatcher.errors import Unsupported, dtype_name
from ...dispatcher.infer.checks import HALVES


def _run(name: str, *args: Any) -> Tensor:
    """A primitive, on numbers too. An op would not do, since it may be that very op's rule which is running."""
    like, constant = args[-1] if isinstance(args[-1], Tensor) else args[-2], bridge_of(indices.device_at(None)).constant
    tensors = [x if isinstance(x, Tensor) else constant(x, like.dtype).expand(like.shape) for x in args]
    result: Tensor = launch(OPS[f"Prim{name}"], like.device, tuple(tensors))
    return result


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else _run("Copy", x.new_empty(x.shape, dtype=dtype), x)


def _pairs(x: Tensor) -> Tensor:
    """A view with one more axis, which has the low word and then the high one."""
    return x.unsqueeze(-1).view(torch.int32)


def _copy(out: Tensor, x: Tensor) -> Tensor:
    if out.dtype == x.dtype:
        _run("Copy", _pairs(out), _pairs(x))
    elif x.dtype == torch.int64:
        _run("Copy", out, _narrowed(x, out.dtype))
    elif x.is_floating_point():
        raise Unsupported(f"the device has no int64 for a {dtype_name(x.dtype)} to become")
    else:
        low, high = _pairs(out).unbind(-1)
        _run("Copy", low, x := _cast(x, torch.int32))
        _run("Copy", high, _run("Sub", 0, _cast(_run("Lt", x, 0), torch.int32)))
    return out


def _narrowed(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Something that PrimCopy casts to `dtype` as it would the int64."""
    low, high = _pairs(x).unbind(-1)
    if dtype == torch.bool:
        return _run("Where", _run("Eq", high, 0), low, high)
    if not dtype.is_floating_point:
        return low
    dtype = torch.float32 if dtype in HALVES else dtype
    carried = _run("Add", _cast(high, dtype), _cast(_run("Lt", low, 0), dtype))  # The low word is taken as signed.
    return _run("Add", _run("Mul", carried, 2**32), _cast(low, dtype))


def _equal(x: Tensor, y: Tensor) -> Tensor:
    return _run("And", *_run("Eq", _pairs(x), _pairs(y)).unbind(-1))


def _less(x: Tensor, y: Tensor) -> Tensor:
    (x_low, x_high), (y_low, y_high) = _pairs(x).unbind(-1), _pairs(y).unbind(-1)
    unsigned = _run("Lt", _run("Xor", x_low, -(2**31)), _run("Xor", y_low, -(2**31)))
    return _run("Where", _run("Eq", x_high, y_high), unsigned, _run("Lt", x_high, y_high))


def _where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _run("Where", condition.unsqueeze(-1).expand(*x.shape, 2), _pairs(x), _pairs(y)).view(x.dtype).squeeze(-1)


def _rows(x: Tensor) -> Tensor:
    return _pairs(x).movedim(-1, 0)


def _gather(x: Tensor, index: Tensor) -> Tensor:
    out = x.new_empty(index.shape)
    _run("Copy", _rows(out), _run("Gather", _rows(x), index.expand(2, *index.shape)))
    return out


BY_WORDS: dict[str, Callable[..., Tensor]] = {
    "PrimCopy": _copy,
    "PrimEq": _equal,
    "PrimLt": _less,
    "PrimMaximum": lambda x, y: _where(_less(x, y), y, x),
    "PrimWhere": _where,
    "PrimGather": _gather,
}
