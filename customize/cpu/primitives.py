"""The primitives. Each rule refuses what the contract leaves out, and so the CPU's function does too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import ArgumentValueError, OpRunner, TensorSpec, register, register_infer
from ...dispatcher.call.kernel import reads_values
from ...dispatcher.decompose.primitives import DTYPES
from ...dispatcher.infer.checks import (
    INDICES,
    check_at_least,
    check_dtype,
    check_min_rank,
    check_same_dtype,
    with_rank,
    with_shape,
)
from ...dispatcher.schema.spec import UNKNOWN
from ...dispatcher.writes import check_writable
from .indexing import check_range

Dtypes = tuple[torch.dtype, ...]


def _check(dtypes: Dtypes, **specs: TensorSpec) -> None:
    for name, spec in specs.items():
        check_dtype(spec, name, dtypes)
        if 0 in spec.shape:
            raise ArgumentValueError(f"{name} has shape {spec.shape}, but a primitive takes no empty tensor")


def infer_unary(dtypes: Dtypes, x: TensorSpec) -> TensorSpec:
    _check(dtypes, x=x)
    return x


def infer_binary(dtypes: Dtypes, x: TensorSpec, y: TensorSpec) -> TensorSpec:
    _check(dtypes, x=x, y=y)
    check_same_dtype(x=x, y=y)
    return TensorSpec(with_shape(y, "y", x.shape, "like x"), x.dtype)


def infer_comparison(dtypes: Dtypes, x: TensorSpec, y: TensorSpec) -> TensorSpec:
    return TensorSpec(infer_binary(dtypes, x, y).shape, torch.bool)


def infer_where(dtypes: Dtypes, condition: TensorSpec, x: TensorSpec, y: TensorSpec) -> TensorSpec:
    _check((torch.bool,), condition=condition)
    return TensorSpec(with_shape(condition, "condition", infer_binary(dtypes, x, y).shape, "like x"), x.dtype)


def infer_scan(dtypes: Dtypes, x: TensorSpec) -> TensorSpec:
    check_min_rank(x, "x", 1)
    return infer_unary(dtypes, x)


def infer_reduction(dtypes: Dtypes, x: TensorSpec) -> TensorSpec:
    infer_scan(dtypes, x)
    return x if x.rank is None else TensorSpec(x.shape[:-1], x.dtype)


def infer_argsort(dtypes: Dtypes, x: TensorSpec) -> TensorSpec:
    return TensorSpec(infer_scan(dtypes, x).shape, torch.int64)


def infer_bmm(dtypes: Dtypes, x: TensorSpec, y: TensorSpec) -> TensorSpec:
    _check(dtypes, x=x, y=y)
    check_same_dtype(x=x, y=y)
    batch, rows, depth = with_rank(x, "x", 3)
    batch, _, columns = with_shape(y, "y", (batch, depth, UNKNOWN), "to be multiplied by x")
    return TensorSpec((batch, rows, columns), x.dtype)


def _check_index(index: TensorSpec, indexed: TensorSpec, name: str) -> None:
    _check(INDICES, index=index)
    check_min_rank(indexed, name, 1)
    if indexed.rank is not None:
        with_shape(index, "index", (*indexed.shape[:-1], UNKNOWN), f"to index the last axis of {name}")


def infer_gather(dtypes: Dtypes, x: TensorSpec, index: TensorSpec) -> TensorSpec:
    _check(dtypes, x=x)
    _check_index(index, x, "x")
    return TensorSpec(index.shape, x.dtype)


def infer_scatter(dtypes: Dtypes, out: TensorSpec, index: TensorSpec, x: TensorSpec) -> TensorSpec:
    _check(dtypes, out=out, x=x)
    check_same_dtype(out=out, x=x)
    _check_index(index, out, "out")
    with_shape(x, "x", index.shape, "like index")
    return out


def infer_copy(dtypes: Dtypes, out: TensorSpec, x: TensorSpec) -> TensorSpec:
    _check(dtypes, out=out, x=x)
    with_shape(x, "x", out.shape, "like out")
    return out


def infer_iota(dtypes: Dtypes, out: TensorSpec) -> TensorSpec:
    with_rank(out, "out", 1)
    _check(dtypes, out=out)
    return out


def infer_uniform(dtypes: Dtypes, out: TensorSpec, seed: int) -> TensorSpec:
    check_at_least(seed, "seed", 0)
    return infer_iota(dtypes, out)


def _counting(like: Tensor) -> Tensor:
    return torch.arange(like.shape[0], device=like.device)


def _uniform(out: Tensor, seed: int) -> Tensor:
    def shifted(z: Tensor, bits: int) -> Tensor:  # torch shifts no unsigned 64-bit integers.
        return (z >> bits) & ((1 << 64 - bits) - 1)

    z = (_counting(out) + 1) * (0x9E3779B97F4A7C15 - 2**64) + seed
    z = (z ^ shifted(z, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    z = (z ^ shifted(z, 27)) * (0x94D049BB133111EB - 2**64)
    return out.copy_(shifted(z ^ shifted(z, 31), 40).float() / 2**24)


def _in_range(index: Tensor, out: Tensor) -> Tensor:
    """ATen finds a bad index only when it has written those before it."""
    check_range(index, out, "out", -1)
    return index.long()


def _define(name: str, rule: Callable[..., TensorSpec], compute: Callable[..., Tensor]) -> None:
    register_infer(name)(partial(rule, DTYPES[name]))

    @register(name, device="cpu")
    @reads_values  # A scatter does; and a graph should hold a primitive whole.
    def checked(op: OpRunner, *args: Any) -> Tensor:
        op.infer(*args)
        if op.schema.args[0].written:
            check_writable(args[0], "out")
        return compute(*args)


for _name in "Exp", "Expm1", "Log", "Log1p", "Sqrt", "Sin", "Cos", "Tanh", "Erf", "Erfc", "Floor":
    _define(f"Prim{_name}", infer_unary, getattr(torch, _name.lower()))
for _name in "Pow", "Atan2", "Add", "Sub", "Mul", "Fmod", "Maximum":
    _define(f"Prim{_name}", infer_binary, getattr(torch, _name.lower()))
_define("PrimDiv", infer_binary, lambda x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"))
_define("PrimAnd", infer_binary, torch.bitwise_and)
_define("PrimXor", infer_binary, torch.bitwise_xor)
_define("PrimLt", infer_comparison, torch.lt)
_define("PrimEq", infer_comparison, torch.eq)
_define("PrimWhere", infer_where, torch.where)
_define("PrimSum", infer_reduction, lambda x: x.sum(-1, dtype=x.dtype))
_define("PrimCumsum", infer_scan, lambda x: x.cumsum(-1, dtype=x.dtype))
_define("PrimAmax", infer_reduction, lambda x: x.amax(-1))
_define("PrimArgsort", infer_argsort, lambda x: x.argsort(dim=-1, stable=True))
_define("PrimBmm", infer_bmm, torch.bmm)
_define("PrimGather", infer_gather, lambda x, index: x.gather(-1, index.long()))
_define("PrimScatter", infer_scatter, lambda out, index, x: out.scatter_(-1, _in_range(index, out), x))
_define("PrimScatterAdd", infer_scatter, lambda out, index, x: out.scatter_add_(-1, _in_range(index, out), x))
_define(
    "PrimScatterMax", infer_scatter, lambda out, index, x: out.scatter_reduce_(-1, _in_range(index, out), x, "amax")
)
_define("PrimCopy", infer_copy, lambda out, x: out.copy_(x))
_define("PrimIota", infer_iota, lambda out: out.copy_(_counting(out)))
_define("PrimUniform", infer_uniform, _uniform)
