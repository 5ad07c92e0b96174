"""Reads a call of a `c10d::*` op. It looks at dtypes and shapes, never at data, so it never waits for a device."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch.distributed as c10d
from torch import Tensor

from .. import c10d_private
from ..account import calls
from ..account.calls import Issued
from ..c10d_ops import Arguments, reduce_op_of
from ..checks.signature import Signature, Splits, TensorType, types_of
from ..collectives.reduction import op_type_of

SPLITS_UP_TO = 32  # ranks. Each rank's splits list all the others, so beyond some size they are left out.
_IGNORE_TAGS = ("nccl", "xccl")

# Each collective's verb, and the position of the argument whose tensors must be alike on all ranks.
_COLLECTIVES = {
    "allreduce_": ("all_reduce", 0),
    "allreduce_coalesced_": ("all_reduce", 0),
    "reduce_": ("reduce", 0),
    "reduce_scatter_": ("reduce_scatter", 1),
    "_reduce_scatter_base_": ("reduce_scatter_tensor", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter_tensor", 1),
    "broadcast_": ("broadcast", 0),
    "scatter_": ("scatter", 0),
    "gather_": ("gather", 1),
    "gather_into_tensor_": ("gather", 1),
    "allgather_": ("all_gather", 1),
    "allgather_coalesced_": ("all_gather", 1),
    "_allgather_base_": ("all_gather", 1),
    "allgather_into_tensor_coalesced_": ("all_gather", 1),
}


class Watched(NamedTuple):
    """What is known of a group."""

    name: str
    ranks: tuple[int, ...]
    backends: dict[str, str]  # By the type of device.
    is_mixed: bool

    @staticmethod
    def of(group: c10d.ProcessGroup) -> Watched | None:
        if group not in c10d_private.groups_by_name().values():
            return None  # torch.distributed did not make it, so its ranks are not known.
        backends = dict(pair.split(":") for pair in c10d.get_backend_config(group).split(","))
        ranks = tuple(c10d.get_process_group_ranks(group))
        return Watched(group.group_name, ranks, backends, len(set(backends.values())) > 1)


def record(group: Watched, op: str, at: Arguments, args: tuple[Any, ...]) -> Issued:
    if "tag" in at:
        return _message(group, op, at, args)
    splits = None
    if op in _COLLECTIVES:
        signature = _collective(group, op, at, args)
    elif "barrier" in op:
        signature = Signature(op.rstrip("_"))
    else:
        signature = Signature("all_to_all", (TensorType(str(_tensors(args[1])[0].dtype)),))
        if len(group.ranks) <= SPLITS_UP_TO:
            splits = Splits(*(_parts(group, at, args, side) for side in ("input", "output")))
    flag = at.get("async_op")
    blocking = flag is None or (flag < len(args) and not args[flag])
    return calls.issue(signature, group.name, group.ranks, None, blocking, splits)


def _collective(group: Watched, op: str, at: Arguments, args: tuple[Any, ...]) -> Signature:
    verb, position = _COLLECTIVES[op]
    types = _types(group, args[position])
    if op == "allgather_" and len(set(parts := _types(group, args[0]))) > 1:
        types = parts  # NCCL gathers parts of different sizes.
    reduction = op_type_of(reduce_op_of(args[at["reduce_op"]])) if "reduce_op" in at else None
    if "root_rank" not in at:
        return Signature(verb, types, reduction)
    root = group.ranks[args[at["root_rank"]]]
    return Signature(verb, types, reduction, *((root, None) if verb in ("broadcast", "scatter") else (None, root)))


def _message(group: Watched, op: str, at: Arguments, args: tuple[Any, ...]) -> Issued:
    types, peer = _types(group, args[0]), None if op == "recv_any_source_" else group.ranks[args[2]]
    signature = Signature("send", types, None, None, peer) if op == "send" else Signature("recv", types, None, peer)
    tag = args[at["tag"]]
    if tag and group.backends.get(args[0][0].device.type) in _IGNORE_TAGS:
        tag = 0
    return calls.issue(signature, group.name, group.ranks, tag, _is_in_blocking_call())


def _is_in_blocking_call() -> bool:
    """To the op, `send` is the same as `isend`. Only the stack tells them apart."""
    frame = sys._getframe().f_back
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(("pyboost.", "torch.distributed.")):
        if frame.f_code.co_name in ("send", "recv"):
            return True
        frame = frame.f_back
    return False


def _tensors(argument: Any) -> Sequence[Tensor]:
    if isinstance(argument, Tensor):
        return [argument]
    return [tensor for row in argument for tensor in row] if argument and type(argument[0]) is list else argument


def _types(group: Watched, argument: Any) -> tuple[TensorType, ...]:
    types = types_of(*(tensors := _tensors(argument)))
    if group.is_mixed and tensors:  # A CPU tensor and a GPU's go to different backends, where they never meet.
        return tuple(each._replace(dtype=f"{tensors[0].device.type} {each.dtype}") for each in types)
    return types


def _parts(group: Watched, at: Arguments, args: tuple[Any, ...], side: str) -> list[list[int]]:
    """The shape of what an all_to_all sends to each rank, or expects from each."""
    if side not in at:
        return [list(tensor.shape) for tensor in args[at[f"{side}_tensors"]]]
    (length, *rest), size = args[at[side]].shape, len(group.ranks)
    return [[rows, *rest] for rows in args[at[f"{side}_split_sizes"]] or [length // size] * size]
