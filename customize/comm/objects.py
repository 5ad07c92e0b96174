"""torch.distributed's functions for Python objects.

They unpickle what they receive, so the ranks must be trusted. With `weights_only`, on every rank, they take only what
`torch.load` does with that option.
"""

from __future__ import annotations

import contextlib
import io
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...devices.gloo.errors import Call, MismatchError
from ...devices.gloo.group import Group
from ...devices.gloo.handle import complete
from ...dispatcher import ArgumentTypeError, ArgumentValueError, PyboostError
from ...dispatcher.errors import describe
from . import functional
from .common import check_root
from .functional import root_of
from .process_groups import GroupLike, resolve


def all_gather_object(object_list: list[Any], obj: object, group: GroupLike = None, weights_only: bool = False) -> None:
    """Fill `object_list` on every rank with every rank's object."""
    members = resolve(group)
    with _arguments_of("all_gather_object", members) as call:
        _check_list(call, "object_list", object_list, members.size())
        data = _pickled(call, obj, weights_only)
    object_list[:] = _exchange(members, [data] * members.size(), call.verb, weights_only)


def gather_object(
    obj: object,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: GroupLike = None,
    group_dst: int | None = None,
    weights_only: bool = False,
) -> None:
    """Fill `object_gather_list` on the global rank `dst`, by default 0, with every rank's object."""
    members = resolve(group)
    with _arguments_of("gather_object", members) as call:
        root = _root(call, members, "dst", dst, group_dst)
        if members.rank() == root:
            _check_list(call, "object_gather_list", object_gather_list, members.size())
        data = _pickled(call, obj, weights_only)
    parts = [data if rank == root else data[:0] for rank in range(members.size())]
    objects = _exchange(members, parts, f"{call.verb} to rank {members.ranks[root]}", weights_only)
    if members.rank() == root and object_gather_list is not None:
        object_gather_list[:] = objects


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: GroupLike = None,
    device: torch.device | None = None,
    group_src: int | None = None,
    weights_only: bool = False,
) -> None:
    """Copy the objects of the global rank `src`, by default 0, into every other rank's list of the same length."""
    members = resolve(group)
    with _arguments_of("broadcast_object_list", members) as call:
        root = _root(call, members, "src", src, group_src)
        _check_list(call, "object_list", object_list, None)
        data = _pickled(call, object_list, weights_only) if members.rank() == root else _bytes(0)
    parts = [data[:0] if rank == root else data for rank in range(members.size())]
    description = f"{call.verb} of {len(object_list)} object(s) from rank {members.ranks[root]}"
    for objects in _exchange(members, parts, description, weights_only):
        object_list[:] = objects


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Sequence[object] | None = None,
    src: int | None = None,
    group: GroupLike = None,
    group_src: int | None = None,
    weights_only: bool = False,
) -> None:
    """Set the first item of each rank's output list to its item of the list of the global rank `src`, by default 0."""
    members = resolve(group)
    with _arguments_of("scatter_object_list", members) as call:
        root = _root(call, members, "src", src, group_src)
        if not isinstance(scatter_object_output_list, list) or not scatter_object_output_list:
            raise call.error(ArgumentValueError, "scatter_object_output_list must be a list with room for an object")
        parts = [_bytes(0)] * members.size()
        if members.rank() == root:
            _check_list(call, "scatter_object_input_list", scatter_object_input_list, members.size())
            parts = [_pickled(call, item, weights_only) for item in scatter_object_input_list or ()]
    description = f"{call.verb} from rank {members.ranks[root]}"
    (scatter_object_output_list[0],) = _exchange(members, parts, description, weights_only)


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: GroupLike = None,
    device: torch.device | None = None,
    group_dst: int | None = None,
    use_batch: bool = False,
    weights_only: bool = False,
) -> None:
    """Send a list of objects to the global rank `dst`."""
    call = Call(None, "send_object_list", resolve(group).place)
    _check_list(call, "object_list", object_list, None)
    data = _pickled(call, object_list, weights_only)
    for tensor in (torch.tensor([len(data), bool(weights_only)], device="cpu"), data):
        functional.send(tensor, dst, group, group_dst=group_dst)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: GroupLike = None,
    device: torch.device | None = None,
    group_src: int | None = None,
    use_batch: bool = False,
    weights_only: bool = False,
) -> int:
    """Fill a list with as many objects from the global rank `src`, and return the sender's global rank."""
    call = Call(None, "recv_object_list", resolve(group).place)
    _check_list(call, "object_list", object_list, None)
    header = torch.empty(2, dtype=torch.int64, device="cpu")
    sender = functional.recv(header, src, group, group_src=group_src)
    size, as_weights = header.tolist()
    functional.recv(data := _bytes(size), sender, group)
    if as_weights != bool(weights_only):
        cause = f"rank {sender} sent with weights_only={bool(as_weights)}, but here it is {bool(weights_only)}"
        raise call.error(MismatchError, cause)
    objects = _unpickled(data, weights_only)
    if len(objects) != len(object_list):
        cause = f"rank {sender} sent {len(objects)} object(s), but object_list has {len(object_list)}"
        raise call.error(MismatchError, cause)
    object_list[:] = objects
    return sender


def _exchange(group: Group, parts: Sequence[Tensor], description: str, weights_only: bool) -> list[Any]:
    """Send each rank its part, and return the objects that came, by rank. An empty part holds none."""
    if group.checked:  # The tensors below would look alike, whatever each rank had called.
        call = Call(None, description.split()[0], group.place)
        complete(group.barrier(call, f"{description} with weights_only" if weights_only else description))
    sizes = torch.empty(group.size(), dtype=torch.int64, device="cpu")
    functional.all_to_all_single(sizes, torch.tensor([len(part) for part in parts], device="cpu"), group=group)
    received = [_bytes(size) for size in sizes.tolist()]
    functional.all_to_all(received, parts, group)
    return [_unpickled(data, weights_only) for data in received if len(data)]


@contextlib.contextmanager
def _arguments_of(verb: str, group: Group) -> Iterator[Call]:
    """If this rank's arguments are bad, the others hear of it and raise too."""
    call = Call(None, verb, group.place)
    group.check_envelope(call)
    try:
        yield call
    except PyboostError as error:
        group.excuse(verb, error)
        raise


def _root(call: Call, group: Group, name: str, rank: int | None, group_rank: int | None) -> int:
    root = root_of(group, None, call.verb, name, rank, group_rank)
    check_root(call, group, name, root)
    return root


def _check_list(call: Call, name: str, items: object, length: int | None) -> None:
    if not isinstance(items, list):
        raise call.error(ArgumentTypeError, f"{name} must be a list, not {describe(items)}")
    if length not in (None, len(items)):
        raise call.error(ArgumentValueError, f"{name} has {len(items)} item(s), but the group's size is {length}")


def _pickled(call: Call, value: object, weights_only: bool) -> Tensor:
    file = io.BytesIO()
    try:
        (torch.save if weights_only else pickle.dump)(value, file)
    except Exception as error:
        raise call.error(ArgumentTypeError, f"an object cannot be pickled: {error}") from error
    return torch.frombuffer(bytearray(file.getbuffer()), dtype=torch.uint8)


def _unpickled(data: Tensor, weights_only: bool) -> Any:
    content = data.numpy().data
    return torch.load(io.BytesIO(content), weights_only=True) if weights_only else pickle.loads(content)


def _bytes(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu")
